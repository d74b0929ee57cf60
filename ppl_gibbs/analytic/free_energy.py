"""log Z, KL and risk of the Gaussian regression from four sums, for known or conjugate unknown noise."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from ppl_gibbs.problem.priors import VariancePrior
from ppl_gibbs.support.arrays import Array

type Noise = float | VariancePrior
"""The noise's standard deviation, or the prior on its variance."""


def psi(x: Any, complement: Any) -> Array:
    """ψ(x) = −log(1 − x) − x, given 1 − x computed separately so that neither end loses digits."""
    series = np.polyval([*(1 / np.arange(18, 1, -1)), 0, 0], np.minimum(x, 0.1))
    return np.where(x < 0.1, series, -np.log(complement) - x)


def log_loss(mean_square: Any, variance: Any) -> Any:
    """The mean Gaussian log loss of residuals."""
    return (np.log(2 * np.pi * variance) + mean_square / variance) / 2


class Sums(NamedTuple):
    """With κ = λn²/β, h = s/(s + κ) over the eigenvalues s of BᵀB, mean m and residual e."""

    dof: Any
    """Σ h"""
    spread: Any
    """Σ ψ(h); with `dof`, it makes up log det(I + BᵀB/κ)."""
    misfit: Any
    """‖e‖²"""
    size: Any
    """κ‖m‖²"""


class NoisePosterior(NamedTuple):
    mean_precision: Any
    mean_log_variance: Any
    kl: Any
    shape: Any
    """Of the variance's inverse-gamma posterior; infinite for known noise."""

    def log_loss(self, mean_square: Any) -> Any:
        """Averaged over the noise."""
        return (np.log(2 * np.pi) + self.mean_log_variance + self.mean_precision * mean_square) / 2


def noise_posterior(sums: Sums, n: int, beta: Any, noise: Noise) -> NoisePosterior:
    if not isinstance(noise, VariancePrior):
        return NoisePosterior(noise**-2, 2 * np.log(noise), 0.0, np.inf)
    shape = noise.shape + beta / 2
    scale = noise.scale + beta / n * (sums.misfit + sums.size) / 2
    kl = beta / 2 * digamma(shape) - gammaln(shape) + gammaln(noise.shape)
    kl = kl + noise.shape * np.log(scale / noise.scale) + shape * (noise.scale / scale - 1)
    return NoisePosterior(shape / scale, np.log(scale) - digamma(shape), kl, shape)


def free_energy(sums: Sums, n: int, beta: Any, noise: Noise) -> dict[str, Any]:
    """`log_partition` and `kl` are in nats; the rest is per observation, with bic_plus = −(log Z)/β."""
    posterior = noise_posterior(sums, n, beta, noise)
    risk = posterior.log_loss(sums.misfit / n) + sums.dof / (2 * beta)
    l2_term = posterior.mean_precision * sums.size / (2 * n)
    covariance_term = sums.spread / (2 * beta)
    kl = beta * (l2_term + covariance_term) + posterior.kl
    return {
        "log_partition": -beta * risk - kl,
        "kl": kl,
        "bic_plus": risk + kl / beta,
        "expected_risk": risk,
        "l2_term": l2_term,
        "covariance_term": covariance_term,
        "dof": sums.dof,
    }


def leave_one_out_risk(residual: Array, complement: Array, sums: Sums, beta: float, noise: Noise) -> Array:
    """AIC⁺: the mean loss of each row under the Gibbs posterior without it, at the same prior and β/n.

    `complement` is 1 − H_ii. Rows lie along the first axis.
    """
    posterior = noise_without_each_row(residual, complement, sums, beta, noise)
    losses = posterior.log_loss((residual / complement) ** 2)
    spread = len(residual) / (2 * beta) * (1 / complement - 1)
    return np.mean(losses + spread, axis=0)


def noise_without_each_row(
    residual: Array, complement: Array, sums: Sums, beta: float, noise: Noise
) -> NoisePosterior:
    n = len(residual)
    misfit = np.maximum(sums.misfit - residual**2 / complement, -sums.size)
    return noise_posterior(sums._replace(misfit=misfit), max(n - 1, 1), beta * (n - 1) / n, noise)
