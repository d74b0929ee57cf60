"""A PyMC model as a `Target` that JAX computes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.graphs import rebuilt, shape_of

from ..target import Guides, WideRegression
from .components import components
from .distances import distances
from .flat_priors import CORRECTION
from .graph import ModelGraph
from .graph_target import GraphTarget
from .hierarchy import find_hierarchy
from .log_scale import on_log_scale
from .numpy_target import NumpyTarget
from .sums import global_sums
from .to_jax import program
from .transforms import Accumulated
from .wide import wide_regression

_JAX_FAILURES = (NotImplementedError, TypeError, IndexError, ValueError)


class ModelTarget(GraphTarget):
    def __init__(self, graph: ModelGraph):
        super().__init__(graph)
        hierarchy = find_hierarchy(graph)
        blocks, shared = (tuple(map(self.layout.names.index, group)) for group in hierarchy)
        self.layout = replace(self.layout, blocks=blocks, shared=shared)
        described = on_log_scale(itertools.chain(*hierarchy.blocks.values()))
        self._program = program(self.summation.inputs, [*(term for _, term in self._terms), *described])
        self._counts = list(map(len, self.summation.groups))
        self._sums = global_sums(self._program.fgraph, self.layout.shapes)
        self.sums = len(self._sums)
        self.rounding = 1e-9 * any(
            isinstance(transform, Accumulated) for transform in graph.transforms.values()
        )
        self.is_run_often = bool(self._program.switches)
        self.structure = self._program.structure()

    @property
    def data(self) -> Sequence[Array]:  # type: ignore[override]
        return self._program.data

    @cached_property
    def log_terms(self) -> Callable[..., Any]:
        """Jitted, so that the programs which are built on it share one trace."""
        return jax.jit(partial(_grouped, self._program.function(), self._counts))

    @property
    def local_terms(self) -> Callable[..., Any]:
        return (
            partial(_grouped, self._program.function(self._sums), self._counts)
            if self._sums
            else self.log_terms
        )

    def as_wide_regression(self) -> WideRegression | None:
        return wide_regression(self.graph)

    def guides(self) -> Iterator[Guides]:
        _, constraint, likelihood = self.summation.groups
        terms, choice = [term for name, term in constraint + likelihood if name != CORRECTION], pt.lscalar()
        if sums := components(terms):
            chosen = {x: parts[choice % shape_of(parts)[0]].reshape(shape_of(x)) for x, parts in sums.items()}
            total = pt.add(*(term.sum() for term in rebuilt([term for _, term in self._terms], chosen)))
            yield self._guides(total, choice, max(shape_of(parts)[0] for parts in sums.values()), sums)
        if found := distances(terms, self.summation.inputs):
            joined = pt.concatenate(found)
            yield self._guides(-joined[choice], choice, shape_of(joined)[0], found)

    def _guides(self, height: Variable, choice: Variable, count: int, parts: Iterable[Variable]) -> Guides:
        inputs, sources = self.summation.inputs, set(ancestors(parts))
        lifted = program([*inputs, choice], [height])
        function = lifted.function()
        return Guides(
            lambda values, index: function(*self.layout.split(values), index, *lifted.data)[0],
            count,
            tuple(latent for latent, value in enumerate(inputs) if value in sources),
        )

    def obstacle(self) -> str | None:
        """Why JAX cannot run or differentiate the density, if it cannot."""
        for name, term in self._terms:
            if error := self._failure(term):
                cause = str(error).partition("\n")[0]
                return f"JAX cannot run or differentiate the density of {name!r} ({cause})."
        return None

    def _failure(self, term: Any) -> Exception | None:
        try:
            lifted = program(self.summation.inputs, [term.sum()])
            origin = map(np.zeros, self.layout.shapes)
            with jax.enable_x64(True):
                jax.eval_shape(
                    jax.grad(lambda x, data: lifted.function()(*x, *data)[0]), [*origin], lifted.data
                )
        except _JAX_FAILURES as error:
            return error
        return None


def with_a_target[R](target: ModelTarget, use: Callable[[GraphTarget], R]) -> R:
    """Use the target through JAX if that works, and otherwise without gradients.

    To look for an obstacle first would cost every model one more trace.
    """
    try:
        return use(target)
    except _JAX_FAILURES as error:
        if isinstance(error, ModelError) or not (obstacle := target.obstacle()):
            raise
    return use(NumpyTarget(target.graph, obstacle))


def _grouped(function: Callable[..., Any], counts: list[int], *arguments: Any) -> list[Any]:
    outputs = iter(function(*arguments))
    return [*(list(itertools.islice(outputs, count)) for count in counts), *outputs]
