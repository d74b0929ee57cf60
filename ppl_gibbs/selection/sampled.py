"""Candidates without a closed form: screened by Laplace's approximation, and sampled if they could win."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
from scipy import special, stats

from ppl_gibbs.arrays import Array
from ppl_gibbs.problem.likelihoods import BUILT_IN, Likelihood, interpreted
from ppl_gibbs.regression import Regression
from ppl_gibbs.selection.candidates import INTERCEPT_SD, LOG_SCALE_MEAN, LOG_SCALE_SD, principal_axes
from ppl_gibbs.selection.encoding import Encoder
from ppl_gibbs.selection.table import CLASSES

# The mean and sd of each unknown's logarithm. The noise is in units of the target's sd.
_LOG_PRIORS = {"prior_sd": (LOG_SCALE_MEAN, LOG_SCALE_SD), "noise_sd": (-1.0, 1.5), "dispersion": (0.0, 2.0)}
# For classes the weights' sd is half-normal instead. Separable classes put no upper limit on it, so a heavy
# tail would fill the posterior with log odds in the hundreds.
_LOG_ODDS_SD = 5.0
_KEPT_DRAWS = 800


def in_own_units(name: str, target: Encoder) -> Likelihood:
    likelihood = BUILT_IN[name]
    if "noise_sd" not in likelihood.parameters:
        return likelihood
    standard: Any = likelihood.distribution
    return replace(
        likelihood,
        distribution=lambda eta, noise_sd, **rest: standard(
            target.centre[0] + target.scale * eta, target.scale * noise_sd, **rest
        ),
    )


def regression(features: Array, y: Array, likelihood: str, target: Encoder) -> Regression:
    import pymc as pm

    wanted = ["prior_sd", *BUILT_IN[likelihood].parameters]
    priors: dict[str, Any] = {
        name: pm.LogNormal.dist(*_LOG_PRIORS[name]) for name in wanted if name in _LOG_PRIORS
    }
    if likelihood in CLASSES:
        priors["prior_sd"] = pm.HalfNormal.dist(_LOG_ODDS_SD)
    return Regression(
        features, y, in_own_units(likelihood, target), intercept=True, intercept_sd=INTERCEPT_SD, **priors
    )


def sample(problem: Regression, seed: int) -> dict[str, Any]:
    result = problem.evidence(seed=seed, target_se=0.3)
    predictor = problem.predictor(result)
    kept = slice(None, None, max(len(predictor.coefficients) // _KEPT_DRAWS, 1))
    return {
        "log_evidence": result.log_evidence,
        "se": result.se,
        "fit": result.fit,
        "reasons": result.reasons,
        "coefficients": predictor.coefficients[kept].round(7),
        "drawn": {name: draws[kept] for name, draws in predictor.drawn.items()},
    }


class Screen:
    """Laplace's approximation in the weights, inside a parabola for the logarithm of each unknown scale."""

    def __init__(self, problem: Regression):
        import pytensor.tensor as pt

        self._problem = problem
        self._classes = max(len(problem.classes), 1)
        self._unknowns = [name for name in problem.parameters if name not in problem.fixed_parameters]
        eta, scales = pt.matrix(shape=(problem.n, self._classes)), [pt.scalar() for _ in self._unknowns]
        parameters = problem.fixed_parameters | dict(zip(self._unknowns, scales, strict=True))
        total = problem.likelihood.log_density(
            eta if problem.classes else eta[:, 0], problem.responses, **parameters
        ).sum()
        self._log_likelihood = interpreted([eta, *scales], [total, pt.grad(total, eta)])

    def scores(self, features: Array) -> dict[str, float]:
        squares, left = principal_axes(features)
        design = np.column_stack([np.ones(len(left)), left * np.sqrt(squares)])
        weights = np.zeros((design.shape[1], self._classes))
        precision = np.full(len(weights), INTERCEPT_SD**-2)
        names = ["prior_sd", *self._unknowns]
        means, sds = np.transpose([_LOG_PRIORS[name] for name in names])

        def log_joint(logs: Array) -> float:
            precision[1:] = np.exp(-2 * logs[0])
            prior = stats.norm.logpdf(logs, means, sds).sum()
            if self._problem.likelihood.name in CLASSES:
                prior = stats.halfnorm.logpdf(np.exp(logs[0]), scale=_LOG_ODDS_SD) + logs[0]
            return self._laplace(design, weights, precision, np.exp(logs[1:]))[0] + prior

        logs, log_widths, peak = means.copy(), np.zeros(len(names)), -np.inf
        with np.errstate(all="ignore"):
            for axis in [*reversed(range(len(names)))] * len(names):
                peak, log_widths[axis] = _climb_axis(log_joint, logs, axis)
            precision[1:] = np.exp(-2 * logs[0])
            _, factor = self._laplace(design, weights, precision, np.exp(logs[1:]))
            loo = self._leave_one_out(design, design @ weights, factor, np.exp(logs[1:]))
        return {"log_evidence": float(peak + log_widths.sum()), "loo": loo}

    def _leave_one_out(self, design: Array, eta: Array, factor: Array, scales: Array) -> float:
        """Average each row's likelihood over the posterior of its η, less the row's own Gaussian term."""
        problem, classes = self._problem, self._classes
        whitened = scipy.linalg.solve_triangular(factor, np.kron(np.eye(classes), design).T, trans=1).reshape(
            len(factor), classes, -1
        )
        roots = self._curvature_roots(eta, scales)
        covariance = np.einsum("aki,ali->ikl", whitened, whitened) + 1e-12 * np.eye(classes)
        values, axes = np.linalg.eigh(np.linalg.inv(covariance) - roots @ roots.mT)
        spread = axes / np.sqrt(np.maximum(values, 1e-12))[:, None, :]
        centre = eta - np.matvec(spread @ spread.mT, self._log_likelihood(eta, *scales)[1])
        count = 2 ** int(np.clip(np.log2(4e6 / eta.size), 4, 8))
        normals = special.ndtri(stats.qmc.Sobol(classes, seed=0).random(count))
        draws = centre + np.einsum("ikl,sl->sik", spread, normals)
        parameters = problem.fixed_parameters | dict(zip(self._unknowns, scales, strict=True))
        log_likelihood = problem.likelihood.evaluate(
            draws if problem.classes else draws[..., 0], problem.responses, parameters
        )
        return float(np.log(count) - special.logsumexp(log_likelihood, axis=0).mean())

    def _laplace(self, design: Array, weights: Array, precision: Array, scales: Array) -> tuple[float, Array]:
        """The log evidence and the Hessian's upper factor. `weights` are left at the mode."""

        def log_posterior(w: Array) -> tuple[float, Array]:
            value, slope = self._log_likelihood(design @ w, *scales)
            return value - precision @ np.sum(w**2, axis=1) / 2, design.T @ slope - precision[:, None] * w

        height, gradient = log_posterior(weights)
        for _ in range(30):
            roots = self._curvature_roots(design @ weights, scales)
            stacked = np.einsum("ikm,ip->imkp", roots, design).reshape(-1, weights.size)
            hessian = stacked.T @ stacked
            hessian[np.diag_indices_from(hessian)] += np.tile(precision, self._classes)
            factor = scipy.linalg.cho_factor(hessian, check_finite=False)
            step = (
                scipy.linalg.cho_solve(factor, gradient.T.ravel(), check_finite=False)
                .reshape(self._classes, -1)
                .T
            )
            if np.sum(step * gradient) < 0.05:
                break
            for length in 0.4 ** np.arange(25):
                if (trial := log_posterior(weights + length * step))[0] > height:
                    break
            if not trial[0] > height + 0.005:
                break
            weights += length * step
            height, gradient = trial
        return float(
            height + self._classes * np.log(precision).sum() / 2 - np.log(np.diag(factor[0])).sum()
        ), factor[0]

    def _curvature_roots(self, eta: Array, scales: Array) -> Array:
        """By differences wide enough to see the curvature of a kink, and cut at zero for heavy tails."""
        step = scales[self._unknowns.index("noise_sd")] if "noise_sd" in self._unknowns else 0.1
        curvatures = [
            (self._log_likelihood(eta - shift, *scales)[1] - self._log_likelihood(eta + shift, *scales)[1])
            / (2 * step)
            for shift in step * np.eye(self._classes)
        ]
        values, axes = np.linalg.eigh(np.nan_to_num(np.stack(curvatures, axis=1)))
        return axes * np.sqrt(np.maximum(values, 0))[:, None, :]


def _climb_axis(
    function: Callable[[Array], float], point: Array, axis: int, step: float = 0.4
) -> tuple[float, float]:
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
