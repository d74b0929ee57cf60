"""The values that a discrete latent can take."""

import itertools
import math

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched, inlined
from ppl_gibbs.support.graphs import is_fixed, is_random, plain, value_of

from .graph import ModelGraph
from .scales import TRIALS_POSITION, family, parameters, untruncated

_MOST_PARENT_STATES = 100_000


def supports(graph: ModelGraph) -> dict[str, tuple[Array, Array]]:
    """For each element of each discrete latent, the lowest value and the number of values."""
    found: dict[str, tuple[Array, Array]] = {}
    for name in graph.discrete:
        bounds = [pt.as_tensor(bound).astype("float64") for bound in _bounds(graph.latents[name])]
        # A bound may be another discrete latent, as when one change point follows another.
        parents = sorted(graph.parents(bounds) & {key for key in found if not graph.shapes[key]})
        ranges = [found[key][0] + np.arange(int(found[key][1])) for key in parents]
        if graph.parents(bounds) - set(parents) or math.prod(map(len, ranges)) > _MOST_PARENT_STATES:
            raise _unbounded(name)
        states = np.array(list(itertools.product(*ranges)), int)
        lows, highs = Batched(bounds, [graph.latents[key] for key in parents])(
            len(states), np.random.default_rng(0), *states.T
        )
        low, high = (
            np.broadcast_to(end, graph.shapes[name]) for end in (lows.min(axis=0), highs.max(axis=0))
        )
        if not np.isfinite(high - low).all():
            raise _unbounded(name)
        found[name] = np.ceil(low).astype(int), (np.floor(high) - np.ceil(low) + 1).astype(int)
    return found


def _bounds(rv: Variable) -> tuple[Variable | float, Variable | float]:
    node, kind = rv.owner, family(rv)
    if isinstance(node.op, PartialObservedRV):
        return _widest([_bounds(node.inputs[0])])
    if (base := untruncated(rv)) is not rv:
        (low, high), (lower, upper) = _bounds(base), node.inputs[-2:]
        return pt.maximum(low, lower), pt.minimum(high, upper)
    if hasattr(rv.type, "dims"):
        # Lowering copies the graph, so a bound could no longer be traced to another latent.
        lowered = [step for step in toposort(inlined([plain(rv)])) if is_random(step)]
        bounds = _widest([_bounds(lowered[-1].outputs[-1] if lowered else plain(rv))])
        return bounds if all(map(is_fixed, bounds)) else (-np.inf, np.inf)
    if kind == "bernoulli":
        return 0, 1
    if kind == "categorical":
        return 0, int(value_of(parameters(rv)[0].shape[-1])) - 1
    if kind == "discrete_uniform":
        return parameters(rv)[0], parameters(rv)[1]
    if kind == "diracdelta":
        return node.inputs[-1], node.inputs[-1]
    if kind in TRIALS_POSITION:
        return 0, parameters(rv)[TRIALS_POSITION[kind]]
    if kind in ("multinomial", "dirichlet_multinomial"):
        return 0, pt.expand_dims(parameters(rv)[0], -1)
    if type(node.op).__name__ in ("MixtureRV", "MarginalMixtureRV"):
        return _widest([_bounds(component) for component in node.inputs[2:]])
    return (0 if kind in ("poisson", "negative_binomial", "geometric") else -np.inf), np.inf


def _widest(pairs: list[tuple[Variable | float, Variable | float]]) -> tuple[Variable, Variable]:
    lows, highs = zip(*pairs, strict=True)
    return pt.min(list(map(pt.min, lows))), pt.max(list(map(pt.max, highs)))


def _unbounded(name: str) -> ModelError:
    return ModelError(
        f"{name!r} is a discrete latent with no fixed, finite set of values, so it cannot be summed out. "
        f"Bound it where its posterior is negligible, as in pm.Truncated({name!r}, pm.Poisson.dist(mu), "
        "upper=200)."
    )
