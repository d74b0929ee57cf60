"""Laplace's approximation at the highest mode, in PyMC's unconstrained space."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import one_blas_thread

from .from_pymc.graph import ModelGraph
from .from_pymc.model_target import ModelTarget, with_a_target
from .from_pymc.reduction import reduced
from .monte_carlo.charts import Gaussian
from .monte_carlo.density import LIKELIHOOD, Density, Tempered, combine
from .monte_carlo.effort import Effort
from .monte_carlo.modes import climb
from .monte_carlo.routes import Routes
from .target import Target


@dataclass(frozen=True)
class Laplace:
    """Both are NaN without a smooth peak or a gradient, with discrete latents, or in too many dimensions."""

    log_partition: float
    """Not divided by the mass of a prior that is not normalised."""
    log_likelihood: float
    """At the mode. The rest of `log_partition` is the log Occam factor."""


def laplace(graph: ModelGraph, seed: int = 0) -> Laplace:
    if graph.discrete:
        return Laplace(np.nan, np.nan)
    return with_a_target(
        ModelTarget(reduced(graph)), lambda target: _laplace(target, np.random.default_rng(seed))
    )


def _laplace(target: Target, rng: np.random.Generator) -> Laplace:
    weights = np.array([1.0, 1, 1, 0])
    with one_blas_thread(), np.errstate(all="ignore"):
        routes = Routes(target, rng, Effort(), "joint")
        if not routes.is_dense or not target.has_gradient:
            return Laplace(np.nan, np.nan)
        density, survey = routes.density, routes.survey(weights)
        fit = survey.modes.fits[0]
        values = survey.values(fit.gaussian.points(np.vstack([0 * fit.z[:1], fit.z])))
        chart = Gaussian(values[0], np.diag(values.std(axis=0))) if density.is_hierarchical else fit.gaussian
        tempered = Tempered(chart, weights, None, 0)
        peak = climb(density, tempered, values[:1], 300)[0][0]
        for _ in range(20):
            tempered = replace(tempered, chart=replace(tempered.chart, mean=peak))
            curvature, wider = (_hessian(density, tempered, step) for step in (1e-4, 1e-2))
            if not np.isfinite(curvature + wider).all() or np.linalg.eigvalsh(curvature)[0] <= 0:
                break
            centre = density.evaluate(tempered, np.zeros((1, density.size)), gradient=True)
            step = np.linalg.solve(curvature, centre.gradient[0])
            if step @ centre.gradient[0] < 1e-10:
                log_determinant = np.linalg.slogdet(curvature)[1]
                # At a kink, the curvature depends on how closely one looks.
                if abs(log_determinant - np.linalg.slogdet(wider)[1]) > 0.05:
                    break
                volume = (density.size * np.log(2 * np.pi) - log_determinant) / 2
                return Laplace(
                    float(combine(centre.terms, weights)[0] + volume), float(centre.terms[0, LIKELIHOOD])
                )
            peak = tempered.chart.points(step)
    return Laplace(np.nan, np.nan)


def _hessian(density: Density, tempered: Tempered, step: float) -> Array:
    """Minus the Hessian, by central differences of gradients, which needs no further compilation."""
    offsets = step * np.eye(density.size)
    down, up = np.split(density.evaluate(tempered, np.vstack([-offsets, offsets]), gradient=True).gradient, 2)
    return (down - up + (down - up).T) / (4 * step)
