"""Exact answers for any likelihood, where the features' rows are orthogonal.

The latents η = Bw are then independent under the prior, so the evidence is a product of one-dimensional
integrals in any dimension. An intercept, shared by all rows, adds one outer integral.
"""

from dataclasses import dataclass

import numpy as np
from scipy import signal, stats
from scipy.special import logsumexp, softmax

from ppl_gibbs.errors import ModelError
from ppl_gibbs.problem.pointwise import Pointwise
from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import Array

_REACH = 9.0
_POINTS = 8000


@dataclass(frozen=True)
class Quadrature:
    log_partition: float
    kl: float
    mean: Array
    """Of each row's η."""
    variance: Array
    error: float
    """The change in `log_partition` from a grid half as fine."""


def orthogonal_features(n: int, p: int, norm: float, rng: np.random.Generator) -> Array:
    """Orthogonal rows of the given length, in a random orientation that hides this from a sampler."""
    return norm * np.linalg.qr(rng.standard_normal((p, n)))[0].T


def quadrature(problem: Problem, beta: float | None = None) -> Quadrature:
    gram = problem.features @ problem.features.T
    square = gram[0, 0]
    if not np.allclose(gram, square * np.eye(problem.n), atol=1e-9 * square):
        raise ModelError("Quadrature needs features whose rows are orthogonal and of equal length.")
    if is_prior(problem.prior_sd) or problem.unknowns:
        raise ModelError(
            "Quadrature needs fixed values for the prior's scale and the likelihood's parameters."
        )
    power = (beta or problem.n) / problem.n
    latent_sd = problem.prior_sd * np.sqrt(square)
    integrate = _over_classes if problem.classes else _over_the_line
    coarse, *_ = integrate(problem, latent_sd, power, _POINTS // 2)
    log_z, fit, mean, variance = integrate(problem, latent_sd, power, _POINTS)
    return Quadrature(log_z, power * fit - log_z, mean, variance, abs(log_z - coarse))


def _over_the_line(
    problem: Problem, sd: float, power: float, points: int
) -> tuple[float, float, Array, Array]:
    shift_sd = problem.intercept_sd * problem.intercept
    step = 2 * _REACH * (sd + shift_sd) / points
    half = int(_REACH * sd / step)
    half_shift = int(_REACH * shift_sd / step)

    def grid(reach: int) -> Array:
        return step * np.arange(-reach, reach + 1)

    kernel = step * stats.norm.pdf(grid(half), 0, sd)
    eta = grid(half + half_shift)
    log_likelihood = Pointwise(problem.likelihood).evaluate(
        np.tile(eta[:, None], problem.n), problem.responses, problem.parameters
    )
    peak = power * log_likelihood.max(axis=0)
    likelihood = np.exp(power * log_likelihood - peak)

    def smoothed(factor: Array | float) -> Array:
        """For each intercept and row, the integral of factor × likelihood over the row's own latent."""
        return signal.fftconvolve(
            np.where(likelihood > 0, factor, 0) * likelihood, kernel[:, None], "valid", axes=0
        )

    # The transform's rounding error is near 1e-17; intercepts at which a row falls below it have no mass.
    masses = np.maximum(smoothed(1.0), 1e-15)
    log_joint = np.log(masses).sum(axis=1)
    if shift_sd:
        log_joint += stats.norm.logpdf(grid(half_shift), 0, shift_sd) + np.log(step)
    weights = softmax(log_joint)
    if np.max(weights @ (masses < 1e-10)) > 1e-6:
        raise ModelError("A response lies too far from its prior for this quadrature.")
    fit, mean, square = (
        weights @ (smoothed(f) / masses) for f in (log_likelihood, eta[:, None], eta[:, None] ** 2)
    )
    return float(logsumexp(log_joint) + peak.sum()), float(fit.sum()), mean, square - mean**2


def _over_classes(
    problem: Problem, sd: float, power: float, points: int
) -> tuple[float, float, Array, Array]:
    """A product grid over one row's three latents; rows with the same class share the integral."""
    size = len(problem.classes)
    if size > 3 or problem.intercept:
        raise ModelError("Quadrature handles at most three classes, without an intercept.")
    axis = np.linspace(-7 * sd, 7 * sd, points // 100)
    eta = np.stack(np.meshgrid(*[axis] * size), axis=-1).reshape(-1, size)
    log_prior = np.sum(stats.norm.logpdf(eta, 0, sd) + np.log(axis[1] - axis[0]), axis=1)
    log_likelihood = np.vstack(
        [
            Pointwise(problem.likelihood).evaluate(eta[None], np.full(len(eta), c), problem.parameters)
            for c in range(size)
        ]
    )
    log_joint = log_prior + power * log_likelihood
    log_masses = logsumexp(log_joint, axis=1)
    weights = softmax(log_joint, axis=1)
    rows = problem.y.astype(int)
    mean = weights @ eta
    fit = np.sum(weights * log_likelihood, axis=1)
    return (
        float(log_masses[rows].sum()),
        float(fit[rows].sum()),
        mean[rows],
        (weights @ eta**2 - mean**2)[rows],
    )
