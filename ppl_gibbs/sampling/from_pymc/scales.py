"""Locations and scales of PyMC's distributions, read from their graphs."""

from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_gibbs.support.graphs import applied

from .graph import ModelGraph

ON_THE_LINE = {"normal", "t", "laplace", "cauchy", "logistic"}
POSITIVE = {"halfnormal", "halfcauchy", "halfstudentt", "exponential", "gamma"}
TRIALS_POSITION = {"binomial": 0, "beta_binomial": 0, "hypergeometric": 2}


class Family(NamedTuple):
    """Positions among a distribution's parameters."""

    scale: int
    location: int | None = None
    power: int = 1
    """2 where the parameter is a covariance."""
    is_positive: bool = False


FAMILIES = {
    **dict.fromkeys(["normal", "laplace", "cauchy", "logistic", "gumbel", "moyal"], Family(1, 0)),
    **dict.fromkeys(["skewnormal", "truncated_normal", "lognormal", "LogitNormal"], Family(1, 0)),
    **dict.fromkeys(["halfcauchy", "exponential"], Family(0, is_positive=True)),
    **dict.fromkeys(["halfnormal", "halfstudentt", "gamma", "invgamma"], Family(1, is_positive=True)),
    **dict.fromkeys(["weibull", "pareto"], Family(1, is_positive=True)),
    "t": Family(2, 1),
    "skewstudentt": Family(3, 2),
    "multivariate_normal": Family(1, 0, power=2),
    "multivariate_studentt": Family(2, 1, power=2),
    "ZeroSumNormal": Family(0),
    "AutoRegressiveRV": Family(1),
}


def family(rv: Variable) -> str:
    """The distribution's name; empty for `pymc.dims`, whose parameters broadcast by other rules."""
    op = rv.owner.op
    return "" if hasattr(rv.type, "dims") else getattr(op, "name", None) or type(op).__name__


def parameters(rv: Variable) -> list[Variable]:
    """For a truncated variable, those of the distribution that was truncated."""
    if hasattr(rv.owner.op, "base_rv_op"):
        return parameters(untruncated(rv))
    return list(rv.owner.op.dist_params(rv.owner))


def untruncated(rv: Variable) -> Variable:
    base = getattr(rv.owner.op, "base_rv_op", None)
    return base.make_node(*rv.owner.inputs[:-2]).default_output() if base else rv


def scale_of(rv: Variable) -> Variable:
    return parameters(rv)[FAMILIES[family(untruncated(rv))].scale]


def with_scale(rv: Variable, scale: Variable) -> Variable:
    """The same distribution with another scale parameter."""
    if (base := untruncated(rv)) is not rv:
        return pm.Truncated.dist(with_scale(base, scale), *rv.owner.inputs[-2:])
    inputs = list(rv.owner.inputs)
    given = parameters(rv)
    position = FAMILIES[family(rv)].scale
    # One variable may serve as several parameters.
    places = [place for place, source in enumerate(inputs) if source is given[position]]
    inputs[places[given[:position].count(given[position])]] = scale
    return applied(rv.owner, inputs)[rv.index]


def location_and_scale(graph: ModelGraph, name: str) -> tuple[Variable, Variable] | None:
    """Where a latent's unconstrained value lies and how far it spreads, given its parents.

    The scale of a multivariate normal is a Cholesky factor, with one more axis than the latent.
    """
    rv = graph.latents[name]
    kind = family(rv)
    transform = getattr(graph.transforms[name], "name", None)
    if (kind in ON_THE_LINE and transform is None) or (kind, transform) == ("lognormal", "log"):
        location, scale = parameters(rv)[-2:]
        return location, scale
    if kind in POSITIVE and transform == "log":
        return pt.log(parameters(rv)[-1]), pt.constant(1.0)
    if kind == "multivariate_normal" and transform is None:
        mean, covariance = parameters(rv)
        return mean, pt.linalg.cholesky(covariance)
    if (kind, transform) == ("ZeroSumNormal", "zerosum"):
        return pt.constant(0.0), pt.mean(parameters(rv)[0])
    return None
