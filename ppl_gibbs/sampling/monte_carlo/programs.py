"""Compiled programs are kept by a target's structure, so that new data need no compilation."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import cachetools
import jax
import jax.numpy as jnp
import numpy as np

from ppl_gibbs.support.arrays import Array

from ..target import Target

# Keeping the programs of every structure would let memory grow.
_kept: cachetools.LRUCache[Hashable, Any] = cachetools.LRUCache(48)
_lock = threading.Lock()
_BATCH, _SMALL = 32, 5000


@contextmanager
def double_precision() -> Iterator[None]:
    """For this thread alone, whatever the user's own code has chosen."""
    with jax.enable_x64(True):
        yield


def kept[T](target: Target, purpose: Hashable, build: Callable[[], T]) -> T:
    """`build` must not hold on to the target's data."""
    if target.structure is None:
        return build()
    with _lock:
        key = (target.structure, target.layout, purpose)
        if key not in _kept:
            _kept[key] = build()
        return _kept[key]


@contextmanager
def meanwhile(first_call: Callable[[], object]) -> Iterator[None]:
    """Compile a program while the caller does other work: XLA releases the GIL."""
    with ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(first_call)
        yield
        compiled.result()


def total(terms: Any) -> Any:
    return sum((jnp.sum(term) for term in jax.tree.leaves(terms)), jnp.zeros(()))


def flattened(terms: Any) -> Any:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(term) for term in jax.tree.leaves(terms))])


class Pointwise:
    """The prior's, the constraint's and the likelihood's terms at one value."""

    @double_precision()
    def __init__(self, target: Target):
        layout, self._data = target.layout, jax.device_put(list(target.data))

        # A small model's calls cost far more than their arithmetic, but batches take longer to compile.
        is_small = layout.size + sum(map(np.size, target.data)) < _SMALL
        self._batch = batch = _BATCH if is_small and target.is_run_often else 1

        def build() -> Any:
            function = target.log_terms

            def terms(values: Any, data: Any) -> list[Any]:
                return list(map(flattened, function(*layout.split(values), *data)[:3]))

            if batch > 1:
                return jax.jit(jax.vmap(terms, (0, None)))
            return jax.jit(lambda rows, data: [part[None] for part in terms(rows[0], data)])

        self._program = kept(target, ("pointwise", batch), build)

    @double_precision()
    def _rows(self, values: Array) -> list[Array]:
        padded = values if len(values) == self._batch else np.resize(values, (self._batch, values.shape[1]))
        return [np.asarray(terms)[: len(values)] for terms in self._program(padded, self._data)]

    def __call__(self, values: Array) -> list[Array]:
        return [terms[0] for terms in self._rows(values[None])]

    def totals(self, values: Array) -> Array:
        """A row of the three sums for each row of values."""
        batches = (
            self._rows(values[start : start + self._batch]) for start in range(0, len(values), self._batch)
        )
        return np.vstack(
            [np.empty((0, 3)), *(np.transpose([terms.sum(axis=1) for terms in batch]) for batch in batches)]
        )
