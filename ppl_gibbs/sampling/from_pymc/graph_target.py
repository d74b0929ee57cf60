"""What a PyMC model offers as a `Target`, whichever back end computes its density."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.graphs import operation

from ..target import Layout, Target
from .graph import ModelGraph
from .prior import prior_sampler, untrusted_latents
from .summation import Summation
from .transforms import Steps
from .walls import walled_latents

# Floats end near exp(±709).
_EXTREME_LOG = 700.0


class GraphTarget(Target):
    """Its latents are the model's continuous ones."""

    def __init__(self, graph: ModelGraph):
        self.graph, self.summation = graph, Summation(graph)
        self.layout = Layout(tuple(graph.shapes[name] for name in graph.continuous), tuple(graph.continuous))
        self.draws_follow_prior = not untrusted_latents(graph)
        self.is_constrained = bool(graph.potentials_in("prior"))
        self.is_in_order = bool(graph.sorting)
        self.stepped = tuple(
            latent
            for latent, name in enumerate(self.layout.names)
            if isinstance(graph.transforms[name], Steps)
        )
        self.walled = tuple(
            sorted(map(self.layout.names.index, walled_latents(graph) & {*self.layout.names}))
        )
        self._terms = list(itertools.chain(*self.summation.groups))
        self._draw = prior_sampler(graph)

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        return self._draw(count, rng)

    def totals(self, values: Array) -> Array:
        return by_rows(self.summation.totals(), self.layout, values)

    def _in_numpy(self, expressions: list[Any], values: Array, *, optimise: bool = False) -> list[Array]:
        evaluate = Batched(expressions, self.summation.inputs, optimise=optimise)
        return evaluate(len(values), np.random.default_rng(0), *self.layout.split(values))

    def terms_at_fault(self, values: Array, is_faulty: Callable[[Array], Array]) -> list[str]:
        def total(term: Any) -> Array:
            try:
                return self._in_numpy([term.sum()], values, optimise=True)[0]
            except IndexError, AssertionError, ValueError:  # Where JAX gives NaN.
                return np.full(1, np.nan)

        return list(dict.fromkeys(name for name, term in self._terms if is_faulty(total(term)).all()))

    def overflowing(self, values: Array) -> list[list[str]]:
        steps = [x for x in ancestors([term for _, term in self._terms]) if isinstance(x.type, pt.TensorType)]
        steps = [x for x in steps if x.dtype == "float64" and x.owner and not _may_be_unset(x)]
        sizes = [np.abs(np.log(np.abs(x.reshape(len(values), -1)))) for x in self._in_numpy(steps, values)]
        is_extreme = np.transpose([np.any((size > _EXTREME_LOG) & (size < np.inf), axis=1) for size in sizes])
        sources = [set(ancestors(itertools.compress(steps, row))) for row in is_extreme]
        return [
            [name for name in self.layout.names if self.graph.values[name] in source] for source in sources
        ]


def _may_be_unset(x: Variable) -> bool:
    """An array that is being filled holds whatever was in memory, which often reads as an underflow."""
    name = operation(x.owner)
    return name == "AllocEmpty" or (
        "IncSubtensor" in name and bool(x.owner.inputs[0].owner) and _may_be_unset(x.owner.inputs[0])
    )


def by_rows(totals: Batched, layout: Layout, values: Array) -> Array:
    return np.column_stack(totals(len(values), np.random.default_rng(0), *layout.split(values)))
