"""The integral of a costly density of a few unconstrained parameters, from its values alone."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from ppl_gibbs.support.arrays import Array

type LogDensity = Callable[[Array], float]

# By dimension: the lattice's spacing in standard deviations, and the nats below the peak at which it ends.
_LATTICES = {1: (0.7, 24.0), 2: (1.0, 11.0)}
# Beyond about this many standard deviations the spacing grows exponentially, to follow long tails.
_EVEN_REACH = 4.0
_MOST_POINTS = 1024
_WANTED_ERROR = 0.02
_DOF = 6


class Integral(NamedTuple):
    points: Array
    log_terms: Array
    """They sum to the integral."""
    error: float
    """In nats; infinite if there is mass beside points where the density could not be computed."""


def integrate(log_density: LogDensity, start: Array) -> Integral:
    """`log_density` gives NaN where it cannot be computed."""
    if not len(start):
        return Integral(start[None], np.array([log_density(start)]), 0.0)
    peak, root = _climb(log_density, start)
    if len(start) not in _LATTICES:
        return _over_sobol_points(log_density, peak, root)
    spacing, depth = _LATTICES[len(start)]
    while True:
        integral = _over_lattice(log_density, peak, root, spacing, depth)
        if (
            not _WANTED_ERROR < integral.error < np.inf
            or 2 ** len(start) * len(integral.points) > _MOST_POINTS
        ):
            return integral
        spacing /= 2


def _climb(log_density: LogDensity, start: Array) -> tuple[Array, Array]:
    """The peak, and a root of the covariance there, from differences about one standard deviation wide."""
    size, floor = len(start), np.nan_to_num(log_density(start), nan=-1e100)
    options = {"eps": 1e-3, "gtol": 0.5, "maxiter": 60}

    def depth(point: Array) -> float:
        return -np.fmax(log_density(point), floor - 10 - abs(floor))

    best = optimize.minimize(depth, start, method="L-BFGS-B", options=options)
    point, height, root = best.x, -best.fun, 0.2 * np.eye(size)
    for _ in range(8):
        up, down = (np.array([log_density(point + sign * axis) for axis in root.T]) for sign in (1, -1))
        curvature = np.diag(2 * height - up - down)
        for i, j in itertools.combinations(range(size), 2):
            corner = log_density(point + root[:, i] + root[:, j])
            curvature[i, j] = curvature[j, i] = up[i] + up[j] - height - corner
        if not np.isfinite(curvature).all():
            root = root / 4
            continue
        values, axes = np.linalg.eigh(curvature)
        values = np.maximum(values, 0.1)
        step = axes @ ((up - down) / 2 @ axes / values)
        step = root @ step / max(np.linalg.norm(step), 1)
        root = root @ axes / np.sqrt(values)
        if (trial := log_density(point + step)) > height:
            point, height = point + step, trial
        if values.min() > 0.1 and values.max() < 10:
            break
    return point, root


def _over_lattice(
    log_density: LogDensity, peak: Array, root: Array, spacing: float, depth: float
) -> Integral:
    """The trapezoidal rule, spreading from the peak. Every other point gives a coarser one."""
    size = len(peak)
    points: dict[tuple[int, ...], Array] = {}
    logs: list[float] = []
    waiting = [((0,) * size, -np.inf)]
    lost = [-np.inf]
    for index, beside in waiting:
        if index in points:
            continue
        if len(points) == _MOST_POINTS:
            lost.append(beside)
            continue
        even = np.multiply(index, spacing / _EVEN_REACH)
        points[index] = peak + _EVEN_REACH * root @ np.sinh(even)
        log_term = log_density(points[index]) + np.log(spacing * np.cosh(even)).sum()
        if np.isnan(log_term):
            lost.append(beside)
        logs.append(np.nan_to_num(log_term, nan=-np.inf))
        if logs[-1] > max(logs) - depth:
            steps = np.vstack([np.eye(size, dtype=int), -np.eye(size, dtype=int)])
            waiting += [(tuple(neighbour), logs[-1]) for neighbour in (index + steps).tolist()]
    total = special.logsumexp(logs)
    signs = 1 - 2 * (np.sum(list(points), axis=1) % 2)
    error = abs(signs @ special.softmax(logs)) if max(lost) < total - 7 else np.inf
    return Integral(np.array(list(points.values())), np.add(logs, np.linalg.slogdet(root)[1]), float(error))


def _over_sobol_points(log_density: LogDensity, centre: Array, root: Array) -> Integral:
    """Four independent sets under a Student t, which is refitted whenever their size doubles."""
    size, count = len(centre), 32
    while True:
        uniforms = np.vstack([stats.qmc.Sobol(size + 1, seed=seed).random(count) for seed in range(4)])
        scores = special.ndtri(uniforms[:, 1:]) / np.sqrt(stats.chi2.ppf(uniforms[:, :1], _DOF) / _DOF)
        points = centre + scores @ root.T
        logs = np.nan_to_num([*map(log_density, points)], nan=-np.inf)
        logs += np.linalg.slogdet(root)[1] - stats.multivariate_t(np.zeros(size), df=_DOF).logpdf(scores)
        weights = special.softmax(logs)
        # Four sets can agree by chance, so the error is at least a third of that of random points.
        by_sets = 2 * weights.reshape(4, -1).sum(axis=1).std(ddof=1)
        error = 2 * max(by_sets, np.std(weights) * np.sqrt(len(weights)) / 3)
        if error < 2 * _WANTED_ERROR or len(points) >= _MOST_POINTS or not np.isfinite(error):
            return Integral(points, logs - np.log(len(points)), float(error))
        centre = weights @ points
        root = np.linalg.cholesky(0.9 * np.cov(points.T, aweights=weights, ddof=0) + 0.1 * root @ root.T)
        count *= 2
