"""Priors that span more orders of magnitude than floats can resolve, or than one step size can cross."""

from collections.abc import Collection
from dataclasses import replace

import pytensor.tensor as pt
from pymc.distributions.transforms import Chain
from pytensor.graph.basic import Variable

from ppl_gibbs.support.graphs import is_fixed, value_of

from ..target import FINEST_RELATIVE_STEP
from .graph import ModelGraph
from .scales import (
    FAMILIES,
    ON_THE_LINE,
    POSITIVE,
    family,
    parameters,
    scale_of,
    untruncated,
    with_scale,
)
from .transforms import Sticks, Stretch

_WIDEST_SCALE = 1e100
# The logarithm's tail has the length 1/shape. The values are how many leading parameters are shapes.
_SHAPES = {"gamma": 1, "invgamma": 1, "weibull": 1, "beta": 2, "dirichlet": 1}
_SMALL_SHAPE = 0.2
_NORMAL = {"normal", "lognormal", "ZeroSumNormal"}


def tamed(graph: ModelGraph) -> ModelGraph:
    """The same evidence and posterior, in terms that a sampler can follow."""
    stretched = {
        name: Chain([Sticks() if transform.name == "simplex" else transform, Stretch()])
        for name, transform in graph.transforms.items()
        if name in graph.latents and _has_vast_tail(graph.latents[name], transform)
    }
    limited = {
        rv: _resolvable(rv) for rv in graph.latents.values() if _may_have_extreme_scale(graph, rv, stretched)
    }
    if not stretched and not limited:
        return graph
    return replace(graph, transforms=graph.transforms | stretched).substitute(limited)


def _has_vast_tail(rv: Variable, transform: object) -> bool:
    count = _SHAPES.get(family(untruncated(rv)))
    if not count or getattr(transform, "name", "") not in ("log", "logodds", "simplex", "interval"):
        return False
    return any(is_fixed(shape) and value_of(shape).min() < _SMALL_SHAPE for shape in parameters(rv)[:count])


def _may_have_extreme_scale(graph: ModelGraph, rv: Variable, stretched: Collection[str]) -> bool:
    """Not for a normal whose scale has a prior such as the half-Cauchy, with a short tail in its logarithm.

    A climb over other families can overshoot to any scale, and rounding would then keep it there.
    """
    if family(rv) not in ON_THE_LINE | _NORMAL:
        return False
    scale = scale_of(rv)
    return not is_fixed(scale) and any(
        name in stretched
        or family(rv) not in _NORMAL
        or family(graph.latents[name]) not in POSITIVE | {"invgamma"}
        or not all(map(is_fixed, parameters(graph.latents[name])))
        for name in graph.parents([scale])
    )


def _resolvable(rv: Variable) -> Variable:
    """Keep the scale within what floats can resolve at the latent's location.

    Beyond that the latent is its location, or infinite, as far as a likelihood can tell; the sampler checks
    that. Its prior stays normalised, so the mass out there is kept.
    """
    position = FAMILIES[family(rv)].location
    location = 0.0 if position is None else pt.abs(parameters(rv)[position])
    finest = FINEST_RELATIVE_STEP * (location + int(family(rv) == "lognormal")) + 1 / _WIDEST_SCALE
    scale = scale_of(rv)
    return with_scale(rv, pt.switch(scale < 0, scale, pt.clip(scale, finest, _WIDEST_SCALE)))
