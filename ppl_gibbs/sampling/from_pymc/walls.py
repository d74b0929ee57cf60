"""Potentials that forbid a region, as `switch(allowed, 0, -inf)` does."""

import math

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.graphs import REARRANGEMENTS, carried, is_fixed, operation, value_of

from .graph import ModelGraph
from .prior import as_drawn, untrusted_latents

_NUMBERS_A_BATCH, _MOST_BATCHES = 500_000, 40
_ENOUGH = 200_000


def walled_latents(graph: ModelGraph) -> set[str]:
    walls = filter(None, map(_wall, graph.potentials.values()))
    return graph.parents(condition for condition, _ in walls)


def counted_mass(prior: ModelGraph, most_se: float, rng: np.random.Generator) -> tuple[float, float] | None:
    """The log of the share of draws that the walls allow, and its error, if that is all the prior's mass."""
    potentials = [prior.potentials[name] for name in prior.potentials_in("prior")]
    if (
        not potentials
        or untrusted_latents(prior)
        or not all((wall := _wall(x)) and wall[1] for x in potentials)
    ):
        return None
    count = 1 + _NUMBERS_A_BATCH // sum(map(math.prod, prior.shapes.values()))
    total = pt.add(0.0, *(x.sum() for x in potentials))
    hits = drawn = 0
    try:
        draw = Batched(as_drawn(prior, [total]), optimise=False)
        while hits < _ENOUGH and drawn < _MOST_BATCHES * count:
            hits, drawn = hits + int(np.sum(draw(count, rng)[0] == 0)), drawn + count
            if (hits + 20) * _MOST_BATCHES * count / drawn < most_se**-2:
                return None
    except NotImplementedError, ValueError:  # It cannot be drawn, or some parameter is invalid.
        return None
    se = math.sqrt((1 - hits / (drawn + 1)) / hits) if hits else math.inf
    return (math.log(hits / drawn), se) if se <= most_se else None


def _wall(x: Variable) -> tuple[Variable, bool] | None:
    """The condition, and whether the Potential is zero wherever it is finite."""
    while x.owner and operation(x.owner) in REARRANGEMENTS | {"Sum"}:
        x = x.owner.inputs[0]
    if not x.owner or operation(x.owner) != "Switch":
        return None
    sides = [value_of(side) if is_fixed(side) else np.nan for side in carried(x.owner)]
    if not any(np.all(side == -np.inf) for side in sides):
        return None
    return x.owner.inputs[0], any(np.all(side == 0) for side in sides)
