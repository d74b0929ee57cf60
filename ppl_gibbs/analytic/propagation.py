"""Expectation propagation for η = design @ w, with standard normal w and a likelihood for each row.

Each row's likelihood is replaced by a Gaussian site, exp(νᵀη − ηᵀτη/2). The sites are right when swapping
any one for its likelihood leaves the mean and covariance of that row's η as they are.
"""

import itertools
import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.fixed_point import Step, fixed_point

from .tilted import Rule, Tilted

_TOLERANCE = 1e-3
_MOST_SWEEPS = 80
# Beyond what quadrature could do to a log-concave row.
_WIDENED = 1.01
# For a row of zeros, whose η is certain.
_LEAST_VARIANCE = 1e-100
_PAIRED_ROWS = 1000
_OUTLIERS_FOLLOWED = 32


class Gaussian:
    """The prior times the sites. A row of `sites` holds τ with ν as a last column. w is (latent, column)."""

    def __init__(self, design: Array, sites: Array):
        self.design = design
        self.precisions, shifts = sites[..., :-1], sites[..., -1]
        latents, size = sites.shape[1], design.shape[1]
        self._pairs = list(itertools.combinations_with_replacement(range(latents), 2))
        hessian = np.eye(latents * size).reshape(latents, size, latents, size)
        for k, j in self._pairs:
            hessian[j, :, k] += (design.T * self.precisions[:, j, k]) @ design
        self.factor = scipy.linalg.cholesky(hessian.reshape(latents * size, -1), True, check_finite=False)
        flat = scipy.linalg.cho_solve((self.factor, True), (shifts.T @ design).ravel(), check_finite=False)
        self.weights = flat.reshape(latents, size)
        inverse = scipy.linalg.lapack.dtrtri(self.factor, lower=True)[0]
        self.root = inverse.reshape(-1, latents, size)
        """Standard normals times this are deviations of w."""
        self.mean, self.covariance = self.marginals(design)
        self.slopes = shifts - np.matvec(self.precisions, self.mean)
        """Of each site's logarithm, at the mean."""

    def marginals(self, rows: Array) -> tuple[Array, Array]:
        """The mean and covariance of η for each row."""
        latents, size = self.weights.shape
        covariance = np.empty((len(rows), latents, latents))
        # The root is triangular, so a later latent has fewer columns.
        spreads = [rows @ self.root[k * size :, k].T for k in range(latents)]
        for k, j in self._pairs:
            shared = np.einsum("ij,ij->i", spreads[k][:, (j - k) * size :], spreads[j])
            covariance[:, k, j] = covariance[:, j, k] = shared + _LEAST_VARIANCE * (k == j)
        return rows @ self.weights.T, covariance


class _Sweep(NamedTuple):
    sites: Array
    gaussian: Gaussian
    cavity_mean: Array
    cavity_covariance: Array
    tilted: Tilted


@dataclass
class Propagated:
    sites: Array
    log_partition: float
    """With the correction for pairs of rows."""
    error: float
    fit: float
    """The posterior mean of the log likelihood."""
    squared_mean: float
    dof: float
    log_masses: Array
    """By row, the log of the tempered likelihood's mean under the posterior without that row."""
    held_out_fits: Array
    """By row, the log likelihood's mean under the same."""
    converged: bool
    doubts: list[str] = field(default_factory=list)


def propagate(design: Array, rule: Rule, latents: int, start: Array | None) -> Propagated | None:
    """None if not even the prior gives finite moments. `start` holds the sites of a similar problem."""
    cold = np.zeros((len(design), latents, latents + 1))

    def update(flat: Array, is_clipped: bool) -> Step | None:
        sites = flat.reshape(cold.shape)
        try:
            gaussian = Gaussian(design, sites)
            precision = np.linalg.inv(gaussian.covariance) - gaussian.precisions
            np.linalg.cholesky(precision)  # A cavity must be a distribution.
            covariance = np.linalg.inv(precision)
            mean = gaussian.mean - np.matvec(covariance, gaussian.slopes)
            sweep = _Sweep(sites, gaussian, mean, covariance, rule(mean, covariance, gaussian.mean))
            return _matched(sweep, precision, is_clipped)
        except np.linalg.LinAlgError:
            return None

    # Heavy tails make negative precisions, which are more accurate but can keep the sweeps from settling.
    attempts = ([] if start is None else [(start, False)]) + [(cold, False), (cold, True)]
    best, was_clipped = None, False
    for sites, is_clipped in attempts:
        step = fixed_point(partial(update, is_clipped=is_clipped), np.ravel(sites), _TOLERANCE, _MOST_SWEEPS)
        if step and (best is None or step.distance < best.distance):
            best, was_clipped = step, is_clipped
        if best and best.distance < _TOLERANCE:
            break
    if best is None:
        return None
    result = _summary(best.state, best.distance < _TOLERANCE)
    if (
        was_clipped
        and latents == 1
        and np.any(best.state.tilted.covariance > _WIDENED * best.state.cavity_covariance)
    ):
        result.doubts.append("The rows disagree too much for one Gaussian, as if there were several modes.")
    if latents == 1 and _has_rival_mode(best.state, rule):
        result.doubts.append("Rows that it treats as outliers suggest another mode, which it would miss.")
    return result


def _matched(sweep: _Sweep, cavity_precision: Array, is_clipped: bool) -> Step:
    gaussian, tilted = sweep.gaussian, sweep.tilted
    precisions = np.linalg.inv(tilted.covariance) - cavity_precision
    if is_clipped:
        values, axes = np.linalg.eigh(precisions)
        precisions = (axes * np.maximum(values, 0)[:, None]) @ axes.mT
    slopes = np.matvec(cavity_precision, tilted.mean - sweep.cavity_mean)
    target = np.dstack([precisions, slopes + np.matvec(precisions, tilted.mean)])
    change = target - sweep.sites
    root = np.linalg.cholesky(gaussian.covariance)
    pull = change[..., -1] - np.matvec(change[..., :-1], gaussian.mean)
    mismatch = np.dstack([root.mT @ change[..., :-1] @ root, np.vecmat(pull, root)])
    # Where many rows share few parameters, their small changes add up.
    return Step(target.ravel(), mismatch.ravel() * len(target) / max(_dof(gaussian), 1), sweep)


def _dof(gaussian: Gaussian) -> float:
    return float(np.sum(gaussian.precisions * gaussian.covariance))


def _summary(sweep: _Sweep, converged: bool) -> Propagated:
    gaussian, tilted = sweep.gaussian, sweep.tilted
    # With each site centred at the mean, no large numbers cancel.
    shrinkage = np.linalg.slogdet(sweep.cavity_covariance)[1] - np.linalg.slogdet(gaussian.covariance)[1]
    of_sites = (np.sum(gaussian.slopes * (gaussian.mean - sweep.cavity_mean)) + shrinkage.sum()) / 2
    squared_mean = float(np.sum(gaussian.weights**2))
    log_z = tilted.log_mass.sum() + of_sites - squared_mean / 2 - np.log(np.diag(gaussian.factor)).sum()
    corrections = _pair_corrections(gaussian, tilted)
    directions = max(gaussian.mean.shape[1] - 1, 1)  # Between classes; only one is corrected.
    return Propagated(
        sweep.sites,
        float(log_z + corrections.sum()),
        float(np.abs(corrections).sum() * directions + np.linalg.norm(tilted.error)),
        float(tilted.fit.sum()),
        squared_mean,
        _dof(gaussian),
        tilted.log_mass,
        tilted.cavity_fit,
        converged,
        ["The likelihood is NaN where the posterior has mass."] * tilted.meets_nan,
    )


def _pair_corrections(gaussian: Gaussian, tilted: Tilted) -> Array:
    """The leading terms of log Z less its approximation (Opper, Paquet and Winther, 2013).

    Two rows with correlation ρ add ρᵏ h h′/k!, where h is the tilted mean of the k-th Hermite polynomial.
    With classes, each row's η is taken along its site's slope.
    """
    rows, latents = gaussian.mean.shape
    directions = np.ones((rows, 1)) if latents == 1 else gaussian.slopes + 1e-50 * np.arange(latents)
    sd = np.sqrt(np.sum(directions * np.matvec(gaussian.covariance, directions), axis=1))
    directions = directions / sd[:, None]
    scores = np.einsum("knc,nc->kn", tilted.points - gaussian.mean, directions)
    squares = scores * scores
    moments = [tilted.average(power) for power in (squares, squares * scores, squares * squares)]
    hermite = np.array([moments[0] - 1, moments[1], moments[2] - 6 * moments[0] + 3])
    units = sum(gaussian.design * directions[:, [k]] @ gaussian.root[:, k].T for k in range(latents))
    # Beyond the least Gaussian rows, an even sample stands for the rest.
    order = np.argsort(-np.abs(hermite).sum(axis=0))
    stride = max(1, (rows - _PAIRED_ROWS) // _PAIRED_ROWS)
    chosen = np.concatenate([order[:_PAIRED_ROWS], order[_PAIRED_ROWS::stride]])
    weighted = hermite[:, chosen] * np.where(np.arange(len(chosen)) < _PAIRED_ROWS, 1, stride)
    correlations = units[chosen] @ units[chosen].T  # type: ignore[index]
    np.fill_diagonal(correlations, 0)
    terms, raised = [], correlations
    for degree, coefficients in enumerate(weighted, start=2):
        raised = raised * correlations
        terms.append(coefficients @ raised @ coefficients / (2 * math.factorial(degree)))
    return np.array(terms)


def _has_rival_mode(sweep: _Sweep, rule: Rule) -> bool:
    """A row is an outlier if its likelihood rises above its tangent, which no log-concave one does.

    Giving way to an outlier must cost about what the Gaussian says, or else cost much.
    """
    gaussian, tilted = sweep.gaussian, sweep.tilted
    design, rows, power = gaussian.design, np.arange(len(gaussian.design)), rule.power
    mean, slopes, points = gaussian.mean[:, 0], gaussian.slopes[:, 0], tilted.points[..., 0]
    prior_variance = np.einsum("ij,ij->i", design, design) + _LEAST_VARIANCE
    best = np.argmax(power * tilted.values - points**2 / (2 * prior_variance), axis=0)
    moves = points[best, rows] - mean
    gains = power * (tilted.values[best, rows] - tilted.fit) - slopes * moves
    expected = gains - moves**2 / (2 * sweep.cavity_covariance[:, 0, 0])
    (unseen,) = np.nonzero((gains > 2) & (expected < -2))
    if len(unseen) > len(rows) / 4:
        return True
    if not len(unseen):
        return False
    followed = unseen[np.argsort(-expected[unseen])[:: -(-len(unseen) // _OUTLIERS_FOLLOWED)]]
    root = gaussian.root[:, 0]
    steps = (design[followed] @ root.T @ root) * (moves / gaussian.covariance[:, 0, 0])[followed, None]
    weights = gaussian.weights + np.vstack([0 * steps[0], steps])
    heights = power * rule.log_likelihood((weights @ design.T)[..., None]).sum(axis=1)
    heights -= np.sum(weights**2, axis=1) / 2
    found = heights[1:] - heights[0]
    return bool(np.any((found > -3) & (found > expected[followed] + 2)))
