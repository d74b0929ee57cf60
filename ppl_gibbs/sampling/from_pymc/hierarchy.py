"""Find the latents whose spread depends on other latents: the ones that make funnels."""

import graphlib
import math
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Mul

from ppl_gibbs.support.graphs import shape_of

from .graph import ModelGraph
from .reduction import OBSERVATIONS_PER_WEIGHT, users_of
from .scales import ON_THE_LINE, family, location_and_scale, parameters

_MOST_SHARED = 32


class Hierarchy(NamedTuple):
    blocks: dict[str, list[Variable]]
    """Parents first: each such latent's (location, scale, gain, noise), as functions of the values.

    The gain multiplies the latent on its way to the data, as in a non-centred model, and the noise is the
    scale of the observations.
    """
    shared: list[str]


def find_hierarchy(graph: ModelGraph) -> Hierarchy:
    users = users_of(graph)
    sizes = {name: math.prod(shape) for name, shape in graph.shapes.items()}
    observations = sum(data.size for data in graph.data.values())
    one, noise = pt.constant(1.0), _noise_scale(graph)
    blocks: dict[str, list[Variable]] = {}
    discrete = set(graph.discrete)
    needs: dict[str, set[str]] = {name: graph.parents(rv.owner.inputs) for name, rv in graph.latents.items()}

    def usable(name: str, variable: Variable) -> bool:
        """Whether the variable is random and the latent can be made to depend on it without a cycle."""
        parents = graph.parents([variable])
        if parents & discrete:
            return False
        try:
            graphlib.TopologicalSorter(needs | {name: needs[name] | parents}).prepare()
        except graphlib.CycleError:
            return False
        needs[name] |= parents
        return bool(parents)

    for name, rv in graph.latents.items():
        described = location_and_scale(graph, name)
        if described is None or graph.parents(described) & discrete:
            continue
        location, scale = described
        is_weights = family(rv) == "normal" and sizes[name] > 1
        gain = _gain(rv, users) if is_weights else one
        has_gain = usable(name, gain)
        has_noise = (
            is_weights and sizes[name] * OBSERVATIONS_PER_WEIGHT >= observations and usable(name, noise)
        )
        # A positive latent is sampled by its logarithm, where a random scale is a random location.
        has_scale = graph.parents([scale]) or (
            graph.transforms[name] is not None and graph.parents([location])
        )
        if has_gain or has_noise or has_scale:
            blocks[name] = [location, scale, gain if has_gain else one, noise if has_noise else one]
    if not blocks:
        return Hierarchy({}, [])
    taken = set(blocks).union(*(needs[name] for name in blocks))
    shared: list[str] = []
    for name in sorted((name for name in graph.continuous if name not in taken), key=sizes.__getitem__):
        if sum(sizes[other] for other in [*shared, name]) <= _MOST_SHARED:
            shared.append(name)
    order = [name for name in graphlib.TopologicalSorter(needs).static_order() if name in blocks]
    return Hierarchy({name: graph.in_values(blocks[name]) for name in order}, shared)


def _noise_scale(graph: ModelGraph) -> Variable:
    """The typical scale of the largest observed variable, where it has one."""
    if graph.observed:
        rv = graph.observed[max(graph.data, key=lambda name: graph.data[name].size)]
        if family(rv) in ON_THE_LINE | {"lognormal"}:
            return pt.exp(pt.mean(pt.log(parameters(rv)[-1])))
    return pt.constant(1.0)


def _gain(rv: Variable, users: dict[Variable, list[Apply]]) -> Variable:
    """The product of the factors that the variable is multiplied by before any other use."""
    gain, current = pt.constant(1.0), rv
    while len(users[current]) == 1 and isinstance(getattr(users[current][0].op, "scalar_op", None), Mul):
        node = users[current][0]
        if shape_of(node.outputs[0]) != shape_of(rv):
            break
        gain = pt.mul(gain, *(factor for factor in node.inputs if factor is not current))
        current = node.outputs[0]
    return gain
