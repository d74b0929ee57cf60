"""Candidates without a closed form: screened by Laplace's approximation, and sampled if they could win."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg

from ppl_gibbs.arrays import Array
from ppl_gibbs.problem.likelihoods import BUILT_IN, Likelihood, interpreted
from ppl_gibbs.regression import Regression
from ppl_gibbs.selection.candidates import INTERCEPT_SD, LOG_SCALE_MEAN, LOG_SCALE_SD, principal_axes
from ppl_gibbs.selection.encoding import Encoder

# The mean and sd of each unknown's logarithm. The noise is in units of the target's sd.
_LOG_PRIORS = {"prior_sd": (LOG_SCALE_MEAN, LOG_SCALE_SD), "noise_sd": (-1.0, 1.5), "dispersion": (0.0, 2.0)}
_KEPT_DRAWS = 800


def in_own_units(name: str, target: Encoder) -> Likelihood:
    likelihood = BUILT_IN[name]
    if "noise_sd" not in likelihood.parameters:
        return likelihood
    standard: Any = likelihood.distribution
    return replace(
        likelihood,
        distribution=lambda eta, noise_sd, **rest: standard(target.centre[0] + target.scale * eta, target.scale * noise_sd, **rest),
    )


def regression(features: Array, y: Array, likelihood: str, target: Encoder) -> Regression:
    import pymc as pm

    wanted = ["prior_sd", *BUILT_IN[likelihood].parameters]
    priors: dict[str, Any] = {name: pm.LogNormal.dist(*_LOG_PRIORS[name]) for name in wanted if name in _LOG_PRIORS}
    return Regression(features, y, in_own_units(likelihood, target), intercept=True, intercept_sd=INTERCEPT_SD, **priors)


def sample(problem: Regression, seed: int) -> dict[str, Any]:
    from ppl_gibbs.sampling.predictive_fit import leave_one_out

    result = problem.evidence(seed=seed, target_se=0.3)
    predictor, loo = problem.predictor(result), leave_one_out(result)
    kept = slice(None, None, max(len(predictor.coefficients) // _KEPT_DRAWS, 1))
    return {
        "log_evidence": result.log_evidence,
        "se": result.se,
        "fit": result.fit,
        "reasons": result.reasons,
        "loo": -loo["elpd_loo"] / problem.n if loo["pareto_k"] <= 0.7 else np.nan,
        "coefficients": predictor.coefficients[kept].round(7),
        "drawn": {name: draws[kept] for name, draws in predictor.drawn.items()},
    }


class Screen:
    """Laplace's approximation in the weights, inside a parabola for the logarithm of each unknown scale."""

    def __init__(self, problem: Regression):
        import pytensor.tensor as pt

        self._classes = max(len(problem.classes), 1)
        self._unknowns = [name for name in problem.parameters if name not in problem.fixed_parameters]
        eta, scales = pt.matrix(shape=(problem.n, self._classes)), [pt.scalar() for _ in self._unknowns]
        parameters = problem.fixed_parameters | dict(zip(self._unknowns, scales, strict=True))
        total = problem.likelihood.log_density(eta if problem.classes else eta[:, 0], problem.responses, **parameters).sum()
        self._log_likelihood = interpreted([eta, *scales], [total, pt.grad(total, eta)])

    def log_evidence(self, features: Array) -> float:
        squares, left = principal_axes(features)
        design = np.column_stack([np.ones(len(left)), left * np.sqrt(squares)])
        weights = np.zeros((design.shape[1], self._classes))
        names = ["prior_sd", *self._unknowns]
        means, sds = np.transpose([_LOG_PRIORS[name] for name in names])

        def log_joint(logs: Array) -> float:
            precision = np.append(INTERCEPT_SD**-2, np.full(len(squares), np.exp(-2 * logs[0])))
            prior = -np.sum(((logs - means) / sds) ** 2 / 2 + np.log(sds * np.sqrt(2 * np.pi)))
            return self._laplace(design, weights, precision, np.exp(logs[1:])) + prior

        logs, log_widths, peak = means.copy(), np.zeros(len(names)), -np.inf
        with np.errstate(all="ignore"):
            for axis in [*reversed(range(len(names)))] * len(names):
                peak, log_widths[axis] = _climb_axis(log_joint, logs, axis)
        return float(peak + log_widths.sum())

    def _laplace(self, design: Array, weights: Array, precision: Array, scales: Array) -> float:
        """Newton's method from `weights`, which are left at the mode for the next call."""

        def log_posterior(w: Array) -> tuple[float, Array]:
            value, slope = self._log_likelihood(design @ w, *scales)
            return value - precision @ np.sum(w**2, axis=1) / 2, design.T @ slope - precision[:, None] * w

        height, gradient = log_posterior(weights)
        for _ in range(30):
            hessian = self._hessian(design, design @ weights, scales)
            hessian[np.diag_indices_from(hessian)] += np.tile(precision, self._classes)
            factor = scipy.linalg.cho_factor(hessian, check_finite=False)
            step = scipy.linalg.cho_solve(factor, gradient.T.ravel(), check_finite=False).reshape(self._classes, -1).T
            if np.sum(step * gradient) < 0.05:
                break
            for length in 0.4 ** np.arange(25):
                if (trial := log_posterior(weights + length * step))[0] > height:
                    break
            if not trial[0] > height + 0.005:
                break
            weights += length * step
            height, gradient = trial
        return float(height + self._classes * np.log(precision).sum() / 2 - np.log(np.diag(factor[0])).sum())

    def _hessian(self, design: Array, eta: Array, scales: Array) -> Array:
        """By differences wide enough to see the curvature of a kink, and cut at zero for heavy tails."""
        step = scales[self._unknowns.index("noise_sd")] if "noise_sd" in self._unknowns else 0.1
        curvatures = [
            (self._log_likelihood(eta - shift, *scales)[1] - self._log_likelihood(eta + shift, *scales)[1]) / (2 * step)
            for shift in step * np.eye(self._classes)
        ]
        values, axes = np.linalg.eigh(np.nan_to_num(np.stack(curvatures, axis=1)))
        roots = axes * np.sqrt(np.maximum(values, 0))[:, None, :]
        stacked = np.einsum("ikm,ip->imkp", roots, design).reshape(-1, self._classes * design.shape[1])
        return stacked.T @ stacked


def _climb_axis(function: Callable[[Array], float], point: Array, axis: int, step: float = 0.4) -> tuple[float, float]:
    """Move `point` to the peak along one axis: the height there, and the log of the peak's Gaussian width."""
    shift = step * np.eye(len(point))[axis]
    middle, below, above = (function(point + k * shift) for k in (0, -1, 1))
    for _ in range(40):
        if middle >= max(below, above):
            break
        if above > below:
            point += shift
            below, middle, above = middle, above, function(point + shift)
        else:
            point -= shift
            below, middle, above = function(point - shift), below, middle
    bend = max(2 * middle - below - above, step**2 / 16)
    offset = np.clip((above - below) / (2 * bend), -1, 1)
    point += offset * shift
    return middle + bend * offset**2 / 2, float(np.log(step * np.sqrt(2 * np.pi / bend)))
