"""Locations and scales of PyMC's distributions, read from their graphs."""

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_gibbs.sampling.translate.graph import ModelGraph

# In each of these families the scale is the last parameter, and any location the one before it.
ON_THE_LINE = {"normal", "t", "laplace", "cauchy", "logistic"}
POSITIVE = {"halfnormal", "halfcauchy", "halfstudentt", "exponential", "gamma"}


def family(rv: Variable) -> str | None:
    """The distribution's name; none for `pymc.dims`, whose parameters broadcast by other rules."""
    return None if hasattr(rv.type, "dims") else getattr(rv.owner.op, "name", None)


def parameters(rv: Variable) -> list[Variable]:
    return list(rv.owner.op.dist_params(rv.owner))


def location_and_scale(graph: ModelGraph, name: str) -> tuple[Variable, Variable] | None:
    """Where a latent's unconstrained value lies and how far it spreads, given its parents.

    The scale of a multivariate normal is a Cholesky factor, with one more axis than the latent.
    """
    rv = graph.latents[name]
    kind, transform = family(rv), getattr(graph.transforms[name], "name", None)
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
