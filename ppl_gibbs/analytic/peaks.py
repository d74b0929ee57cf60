"""Answers from a peak, for any likelihood: the maximum likelihood, and Laplace's approximation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.linalg
import scipy.optimize
from scipy import special, stats

from ppl_gibbs.problem.pointwise import Pointwise
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.numpy_mode import interpreted


def maximum_likelihood(problem: Problem, basis: Array, unknowns: dict[str, Any], size: int) -> float:
    likelihood = problem.likelihood
    free = pt.vector(shape=(size,))
    start = np.zeros(size)
    estimated = {}
    used = 0
    for name, value in unknowns.items():
        part = slice(used, used := used + np.size(value))
        is_positive = name in likelihood.positive
        start[part] = np.ravel(np.log(value) if is_positive else value)
        estimated[name] = (pt.exp(free[part]) if is_positive else free[part]).reshape(np.shape(value))
    weights = free[used:]
    if problem.classes:
        others = pt.dot(basis, weights.reshape((basis.shape[1], len(problem.classes) - 1)))
        eta = pt.concatenate([np.zeros((problem.n, 1)), others], axis=1)
    else:
        eta = pt.dot(basis, weights)
    parameters = problem.fixed_parameters | estimated
    loss = -Pointwise(likelihood).log_density(eta, problem.responses, **parameters).mean()
    objective = interpreted([free], [loss, pt.grad(loss, free)])
    if problem.responses.dtype == float:
        start[used:] = problem.y @ basis / problem.n
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 2000}
    with np.errstate(all="ignore"):
        result = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        # At a true maximum, doubling the weights costs something; with separable classes it only gains.
        doubled = objective(np.concatenate([result.x[:used], 2 * result.x[used:]]))[0]
    runs_off = np.abs(result.x).max() > 5 and doubled <= result.fun + 1e-12
    return np.nan if runs_off or not np.isfinite(result.fun) else float(-result.fun * problem.n)


class WeightLaplace:
    """Laplace's approximation in the weights, inside a parabola for the logarithm of each unknown scale."""

    def __init__(self, problem: Problem):
        self._problem = problem
        self._classes = max(len(problem.classes), 1)
        self._unknowns = problem.unknowns
        self._pointwise = Pointwise(problem.likelihood)
        eta = pt.matrix(shape=(problem.n, self._classes))
        scales = [pt.scalar() for _ in self._unknowns]
        latents = eta if problem.classes else eta[:, 0]
        total = self._pointwise.log_density(latents, problem.responses, **self._parameters(scales)).sum()
        self._log_likelihood = interpreted([eta, *scales], [total, pt.grad(total, eta)])

    def _parameters(self, scales: Any) -> dict[str, Any]:
        return self._problem.parameters | dict(zip(self._unknowns, scales, strict=True))

    def scores(self, features: Array, log_prior: Callable[[Array], float], start: Array) -> dict[str, float]:
        """The prior and the start are of the logarithms of the weights' sd and of the other unknowns."""
        design = np.column_stack([np.ones(len(features)), features])
        weights = np.zeros((design.shape[1], self._classes))
        precision = np.full(len(weights), self._problem.intercept_sd**-2)

        def laplace(logs: Array) -> tuple[float, Array]:
            precision[1:] = np.exp(-2 * logs[0])
            return self._laplace(design, weights, precision, np.exp(logs[1:]))

        logs = start.copy()
        log_widths = np.zeros(len(start))
        peak = -np.inf
        with np.errstate(all="ignore"):
            for axis in [*reversed(range(len(logs)))] * len(logs):
                peak, log_widths[axis] = _climb_axis(lambda at: laplace(at)[0] + log_prior(at), logs, axis)
            factor = laplace(logs)[1]
            loo = self._leave_one_out(design, design @ weights, factor, np.exp(logs[1:]))
        return {"log_evidence": float(peak + log_widths.sum()), "loo": loo}

    def _leave_one_out(self, design: Array, eta: Array, factor: Array, scales: Array) -> float:
        """Average each row's likelihood over the posterior of its η, less the row's own Gaussian term."""
        problem = self._problem
        classes = self._classes
        stacked = np.kron(np.eye(classes), design)
        whitened = scipy.linalg.solve_triangular(factor, stacked.T, trans=1).reshape(len(factor), classes, -1)
        roots = self._curvature_roots(eta, scales)
        covariance = np.einsum("aki,ali->ikl", whitened, whitened) + 1e-12 * np.eye(classes)
        values, axes = np.linalg.eigh(np.linalg.inv(covariance) - roots @ roots.mT)
        spread = axes / np.sqrt(np.maximum(values, 1e-12))[:, None, :]
        centre = eta - np.matvec(spread @ spread.mT, self._log_likelihood(eta, *scales)[1])
        count = 2 ** int(np.clip(np.log2(4e6 / eta.size), 4, 8))
        normals = special.ndtri(stats.qmc.Sobol(classes, seed=0).random(count))
        draws = centre + np.einsum("ikl,sl->sik", spread, normals)
        latents = draws if problem.classes else draws[..., 0]
        log_likelihood = self._pointwise.evaluate(latents, problem.responses, self._parameters(scales))
        return float(np.log(count) - special.logsumexp(log_likelihood, axis=0).mean())

    def _laplace(self, design: Array, weights: Array, precision: Array, scales: Array) -> tuple[float, Array]:
        """The log evidence and the Hessian's upper factor. `weights` are left at the mode."""

        def log_posterior(w: Array) -> tuple[float, Array]:
            value, slope = self._log_likelihood(design @ w, *scales)
            pull = precision[:, None] * w
            return value - np.sum(pull * w) / 2, design.T @ slope - pull

        height, gradient = log_posterior(weights)
        for _ in range(30):
            roots = self._curvature_roots(design @ weights, scales)
            stacked = np.einsum("ikm,ip->imkp", roots, design).reshape(-1, weights.size)
            hessian = stacked.T @ stacked
            hessian[np.diag_indices_from(hessian)] += np.tile(precision, self._classes)
            factor = scipy.linalg.cho_factor(hessian, check_finite=False)
            flat = scipy.linalg.cho_solve(factor, gradient.T.ravel(), check_finite=False)
            step = flat.reshape(self._classes, -1).T
            if np.sum(step * gradient) < 0.05:
                break
            for length in 0.4 ** np.arange(25):
                if (trial := log_posterior(weights + length * step))[0] > height:
                    break
            if not trial[0] > height + 0.005:
                break
            weights += length * step
            height, gradient = trial
        log_z = height + self._classes * np.log(precision).sum() / 2 - np.log(np.diag(factor[0])).sum()
        return float(log_z), factor[0]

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


def _climb_axis(function: Callable[[Array], float], point: Array, axis: int) -> tuple[float, float]:
    """Move `point` to the peak along one axis: the height there, and the log of the peak's Gaussian width."""
    step = 0.4
    shift = step * np.eye(len(point))[axis]
    middle, below, above = (function(point + k * shift) for k in (0, -1, 1))
    for _ in range(40):
        if middle >= max(below, above):
            break
        if above > below:
            point += shift
            below = middle
            middle = above
            above = function(point + shift)
        else:
            point -= shift
            below, middle, above = function(point - shift), below, middle
    bend = max(2 * middle - below - above, step**2 / 16)
    offset = np.clip((above - below) / (2 * bend), -1, 1)
    point += offset * shift
    width = step * np.sqrt(2 * np.pi / bend)
    return middle + bend * offset**2 / 2, np.log(width)
