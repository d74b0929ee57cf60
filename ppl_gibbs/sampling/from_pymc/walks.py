"""Sample a walk's positions where the model holds its steps, since only neighbours are then coupled."""

import math
from dataclasses import replace

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from ppl_gibbs.support.graphs import operation

from .graph import ModelGraph
from .transforms import Accumulated

_FEWEST_STEPS = 48
_MOST_SUMS = 2
_KEEPS_PLACES = {"Add", "Sub", "Neg", "Mul", "TrueDiv", "Join", "Subtensor", "IncSubtensor", "SpecifyShape"}


def with_positions(graph: ModelGraph) -> ModelGraph:
    walks = {
        name: Accumulated(*sums)
        for name in graph.continuous
        if graph.transforms[name] is None and math.prod(graph.shapes[name]) > _FEWEST_STEPS
        if (sums := _running_sums(graph, graph.latents[name]))
    }
    return replace(graph, transforms=graph.transforms | walks) if walks else graph


def _running_sums(graph: ModelGraph, latent: Variable) -> tuple[int, int] | None:
    """The axis along which the latent is accumulated on its way to the data, and how many times."""
    depths, deepest = {latent: 0}, None
    for node in toposort([*graph.observed.values(), *graph.potentials.values()]):
        reached = [depths[source] for source in node.inputs if source in depths]
        is_sum = operation(node) == "CumOp" and node.op.mode == "add"
        if reached and (is_sum or operation(node) in _KEEPS_PLACES) and node.outputs[0].ndim == latent.ndim:
            depths[node.outputs[0]] = depth = max(reached) + is_sum
            if is_sum and (not deepest or deepest[1] < depth <= _MOST_SUMS):
                deepest = node.op.axis or 0, depth
    return deepest
