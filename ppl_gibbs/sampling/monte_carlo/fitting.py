"""Fit a Gaussian to a density: by natural-gradient steps, or by the moments of weighted draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from scipy.special import softmax

from ppl_gibbs.support.arrays import Array

from .charts import Gaussian
from .density import Density, Tempered, combine
from .replicates import log_mean

_AVERAGED_STEPS = 3
_MATCHES = 8


@dataclass(frozen=True)
class Fit:
    gaussian: Gaussian
    elbo: float
    roughness: float
    """The standard deviation of log(density / fit) over draws from the fit: zero for a Gaussian density."""
    z: Array
    gradient: Array
    finite: Array

    @property
    def is_exact(self) -> bool:
        return self.roughness < 1e-3


def fit_gaussian(
    density: Density,
    tempered: Tempered,
    rng: np.random.Generator,
    first_growth: float = 10,
    most_steps: int = 60,
) -> Fit:
    """Improve `tempered.chart` until its steps are only noise.

    Regressing gradients on draws gives the Hessian averaged over the fit. Draws come in mirrored pairs,
    which cancels the cubic term, the largest source of noise.
    """
    pairs = density.batch * -(-(3 * density.size + 128) // density.batch) // 2
    fit = assess(density, tempered, pairs, rng)
    growth, stalls, last_distance = first_growth, 0, np.inf
    for _ in range(most_steps):
        if fit.roughness < 1e-6 or stalls > _AVERAGED_STEPS:
            break
        both = fit.finite[:pairs] & fit.finite[pairs:]
        if both.sum() < density.size + 8:
            retreated = assess(density, replace(tempered, chart=_retreated(fit)), pairs, rng)
            # From both sides of a gap, the way inward leads into it.
            if np.isfinite(fit.elbo) and not np.isfinite(retreated.elbo):
                break
            fit = retreated
            continue
        z = fit.z[:pairs][both]
        up = fit.gradient[:pairs][both]
        down = fit.gradient[pairs:][both]
        size = max(np.abs(up).max(), np.abs(down).max(), 1.0)  # Squares of raw gradients can overflow.
        slope = scipy.linalg.solve(z.T @ z, z.T @ ((down - up) / (2 * size)), assume_a="pos")
        curvature, axes = np.linalg.eigh((slope + slope.T) / 2)
        curvature = np.maximum(curvature * size, max(growth**-2, 1e-13 * size * curvature[-1]))
        pull = axes.T @ (up + down).mean(axis=0) / 2
        distance = pull @ (pull / curvature) / 2 + np.sum(np.log(curvature) ** 2) / 4
        noise = 2 * fit.roughness / np.sqrt(pairs)
        rate, basis = 1 / (1 + stalls), fit.gaussian.basis @ axes
        for _ in range(10):
            # Along a flat axis, the mean moves no faster than the fit is allowed to widen.
            shift = rate * pull / np.maximum(curvature, curvature**rate)
            chart = Gaussian(fit.gaussian.mean + basis @ shift, basis * curvature ** (-rate / 2))
            proposal = assess(density, replace(tempered, chart=chart), pairs, rng)
            if proposal.elbo > fit.elbo - noise:
                break
            rate /= 2
        else:
            break
        gained = proposal.elbo > fit.elbo + max(noise, 0.01)
        stalls = 0 if gained and stalls < 2 else stalls + (distance > last_distance / 2 or distance < 0.01)
        fit, growth, last_distance = proposal, 10, distance
    return fit


def assess(density: Density, tempered: Tempered, pairs: int, rng: np.random.Generator) -> Fit:
    half = rng.standard_normal((pairs, density.size))
    z = np.concatenate([half, -half])
    flowed = density.evaluate(tempered, z, gradient=True)
    log_ratio = combine(flowed.terms, tempered.weights - np.array([0, 0, 0, 1]))
    inside = log_ratio > -1e150
    if inside.sum() < 2:
        return Fit(tempered.chart, -np.inf, np.inf, z, flowed.gradient, inside)
    # The bound for the fit cut to where the density is positive, so that walls do not make it infinite.
    elbo = log_ratio[inside].mean() + np.log(inside.mean())
    finite = inside & np.isfinite(flowed.gradient).all(axis=1)
    roughness = log_ratio[inside].std() + (1 - inside.mean())
    return Fit(tempered.chart, float(elbo), float(roughness), z, flowed.gradient, finite)


def _retreated(fit: Fit) -> Gaussian:
    """Move away from a wall that most draws fell behind."""
    inward = fit.z[fit.finite].mean(axis=0) if fit.finite.any() else np.zeros(fit.z.shape[1])
    return Gaussian(fit.gaussian.points(inward), fit.gaussian.basis * (0.7 if fit.finite.any() else 0.1))


def fit_by_values(
    log_density: Callable[[Array], Array], chart: Gaussian, rng: np.random.Generator
) -> tuple[Gaussian, float]:
    """From a start inside a small region, its moments and its log mass."""
    for _ in range(_MATCHES):
        z = chart.draw(min(256 * len(chart.mean), 8192), rng)
        log_weights = log_density(points := chart.points(z)) - chart.log_density(points)
        if not np.isfinite(log_weights).any():
            break
        # Mixed with the last fit, so that one heavy draw cannot collapse it.
        chart = match_moments(chart, z, 0.8 * softmax(log_weights) + 0.2 / len(z))
    return chart, float(log_mean(log_weights))


def match_moments(gaussian: Gaussian, z: Array, weights: Array) -> Gaussian:
    """The Gaussian with the weighted particles' mean and covariance."""
    centre = weights @ z
    covariance = (z - centre).T @ (weights[:, None] * (z - centre))
    factor = np.linalg.cholesky(covariance + 1e-6 * np.eye(len(centre)))
    return replace(gaussian, mean=gaussian.points(centre), basis=gaussian.basis @ factor)
