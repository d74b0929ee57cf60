"""A PyMC model as a `Target`."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched

from ..target import Layout, Target
from .graph import ModelGraph
from .hierarchy import find_hierarchy
from .log_scale import on_log_scale
from .prior import prior_sampler, untrusted_latents
from .sums import global_sums
from .to_jax import program
from .transforms import Accumulated

_JAX_FAILURES = (NotImplementedError, TypeError, IndexError, ValueError)
# Floats end near exp(±709).
_EXTREME_LOG = 700.0


class ModelTarget(Target):
    def __init__(self, graph: ModelGraph):
        self.graph, self._inputs = graph, list(graph.values.values())
        names, hierarchy = tuple(graph.latents), find_hierarchy(graph)
        blocks, shared = (tuple(map(names.index, group)) for group in hierarchy)
        self.layout = Layout(tuple(graph.shapes.values()), names, blocks, shared)
        groups = (names, graph.potentials_in("prior"), graph.likelihood_terms)
        terms = [graph.log_terms[name].astype("float64") for name in itertools.chain(*groups)]
        described = on_log_scale(itertools.chain(*hierarchy.blocks.values()))
        self._program = program(self._inputs, [*terms, *described])
        self._counts = list(map(len, groups))
        self._sums = global_sums(self._program.fgraph, self.layout.shapes)
        self.sums = len(self._sums)
        self.rounding = 1e-9 * any(
            isinstance(transform, Accumulated) for transform in graph.transforms.values()
        )
        self.data = self._program.data
        self.structure = self._program.structure()
        self.draws_follow_prior = not untrusted_latents(graph)
        self.is_constrained = bool(graph.potentials_in("prior"))
        self._draw = prior_sampler(graph)

    @cached_property
    def log_terms(self) -> Callable[..., Any]:
        return partial(_grouped, self._program.function(), self._counts)

    @property
    def local_terms(self) -> Callable[..., Any]:
        return (
            partial(_grouped, self._program.function(self._sums), self._counts)
            if self._sums
            else self.log_terms
        )

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        return self._draw(count, rng)

    def _in_numpy(self, expressions: list[Any], values: Array, *, optimise: bool = False) -> list[Array]:
        evaluate = Batched(expressions, self._inputs, optimise=optimise)
        return evaluate(len(values), np.random.default_rng(0), *self.layout.split(values))

    def terms_at_fault(self, values: Array, is_faulty: Callable[[Array], Array]) -> list[str]:
        def total(term: Any) -> Array:
            try:
                return self._in_numpy([term.sum()], values, optimise=True)[0]
            except IndexError, AssertionError, ValueError:  # Where JAX gives NaN.
                return np.full(1, np.nan)

        return [name for name, term in self.graph.log_terms.items() if is_faulty(total(term)).all()]

    def overflowing(self, values: Array) -> list[list[str]]:
        steps = [x for x in ancestors(self.graph.log_terms.values()) if isinstance(x.type, pt.TensorType)]
        steps = [x for x in steps if x.dtype == "float64" and x.owner]
        sizes = [np.abs(np.log(np.abs(x.reshape(len(values), -1)))) for x in self._in_numpy(steps, values)]
        is_extreme = np.transpose([np.any((size > _EXTREME_LOG) & (size < np.inf), axis=1) for size in sizes])
        sources = [set(ancestors(itertools.compress(steps, row))) for row in is_extreme]
        return [[name for name, value in self.graph.values.items() if value in source] for source in sources]

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except ModelError:
            raise
        except _JAX_FAILURES as error:
            culprits = (
                repr(name) for name, term in self.graph.log_terms.items() if not self._has_gradient(term)
            )
            raise ModelError(
                f"JAX cannot run or differentiate the density of {next(culprits, 'the model')} "
                f"({str(error).splitlines()[0]}). Write that step with PyTensor's own operations, or as a "
                "JAX function wrapped by pytensor.wrap_jax."
            ) from error

    def _has_gradient(self, term: Any) -> bool:
        try:
            lifted = program(self._inputs, [term.sum().astype("float64")])
            origin = map(np.zeros, self.layout.shapes)
            with jax.enable_x64(True):
                jax.eval_shape(
                    jax.grad(lambda x, data: lifted.function()(*x, *data)[0]), [*origin], lifted.data
                )
        except _JAX_FAILURES:
            return False
        return True


def _grouped(function: Callable[..., Any], counts: list[int], *arguments: Any) -> list[Any]:
    outputs = iter(function(*arguments))
    return [*(list(itertools.islice(outputs, count)) for count in counts), *outputs]
