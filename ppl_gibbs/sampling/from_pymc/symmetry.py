"""Exchangeable components: integrate over one of their k! orders, and count the others."""

import math
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Chain

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.graphs import rebuilt, shape_of

from .graph import ModelGraph
from .graph_target import GraphTarget
from .log_scale import on_log_scale
from .scales import family, parameters
from .transforms import InOrder, Sorting

# The search finds the six orders of three components by itself.
_FEWEST_COMPONENTS = 4
_MOST_PARAMETERS = 200
_MONOTONE = ("log", "logodds", "interval")


def in_one_order(graph: ModelGraph) -> ModelGraph:
    """With the same evidence. The graph itself, unless its density shows a symmetry."""
    # A Potential may tell components apart only beyond some threshold, where no probe looks.
    if graph.potentials or sum(math.prod(graph.shapes[name]) for name in graph.continuous) > _MOST_PARAMETERS:
        return graph
    for count in _component_counts(graph):
        shapes = {name: shape_of(graph.latents[name]) for name in graph.continuous}
        axes = {name: shape.index(count) for name, shape in shapes.items() if count in shape}
        keys = [name for name in axes if not graph.transforms[name]]
        keys += [name for name in axes if getattr(graph.transforms[name], "name", "") in _MONOTONE]
        if keys and _is_symmetric(graph, sorting := Sorting(keys[0], axes), count):
            own, ordering = graph.transforms[sorting.key], InOrder(sorting.line(shapes[sorting.key]))
            transform = Chain([own, ordering]) if own else ordering
            return replace(graph, transforms=graph.transforms | {sorting.key: transform}, sorting=sorting)
    return graph


def in_any_order(target: GraphTarget, graph: ModelGraph, values: Array, rng: np.random.Generator) -> Array:
    """From rows of values of a target in one order, those of the `graph` that it was made from."""
    sorting = target.graph.sorting
    assert sorting
    count = target.graph.shapes[sorting.key][sorting.axes[sorting.key]]
    return _relabelled(target, graph, sorting, values, rng.random((len(values), count)).argsort())


def _component_counts(graph: ModelGraph) -> list[int]:
    chances = [
        parameters(part)[0] if family(part) == "categorical" else part.owner.inputs[1]
        for name in graph.latents | graph.observed
        for part in graph.parts(name)
        if family(part) == "MixtureRV" or (family(part) == "categorical" and name in graph.latents)
    ]
    return sorted({count for x in chances if (count := shape_of(x)[-1]) >= _FEWEST_COMPONENTS}, reverse=True)


def _is_symmetric(graph: ModelGraph, sorting: Sorting, count: int) -> bool:
    """A swap and a rotation generate every permutation."""
    target = GraphTarget(graph)
    values = np.random.default_rng(0).uniform(-2, 2, (8, target.layout.size))
    orders = np.resize([[1, 0, *range(2, count)], np.roll(np.arange(count), 1)], (len(values), count))
    moved = _relabelled(target, graph, sorting, values, orders)
    before, after = np.split(target.totals(np.vstack([values, moved])), 2)
    return bool(np.isfinite(before).all() and np.allclose(before, after, rtol=1e-9, atol=1e-9))


def _relabelled(
    source: GraphTarget, graph: ModelGraph, sorting: Sorting, values: Array, orders: Array
) -> Array:
    order, names = pt.vector(dtype="int64", shape=orders.shape[1:]), graph.continuous
    constrained = source.graph.in_values(graph.latents[name] for name in names)
    moved = {
        graph.latents[name]: sorting.reordered(name, value, order)
        for name, value in zip(names, constrained, strict=True)
    }
    expressions = on_log_scale(rebuilt(map(graph.unconstrain, names), moved))
    parts = Batched(expressions, [order, *source.summation.inputs], optimise=False)(
        len(values), np.random.default_rng(0), orders, *source.layout.split(values)
    )
    return np.hstack([part.reshape(len(values), -1) for part in parts])
