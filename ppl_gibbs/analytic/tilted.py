"""Integrals of a Gaussian times a power of each row's likelihood, from the likelihood's values alone.

The Gaussian is called the cavity, and the normalised product the tilted distribution. Arrays have the axes
(node, row, latent), and a row has one latent unless there are classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.polynomial import legendre
from scipy import special, stats

from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import Array

type LogLikelihood = Callable[[Array], Array]

# Finite, so that a weight of zero silences it.
_IMPOSSIBLE = -1e300
_NEGLIGIBLE = -100.0
# The first panels' edges, in cavity standard deviations. The outer ones find a product that lies far away.
_EDGES = np.array([-1e4, -11, -7, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 7, 11, 1e4])
# For a panel's highest coefficients. That is about the error at a kink, and its square the error elsewhere.
_TOLERANCE = 2e-5
_MOST_REFINEMENTS = 40
_CLOUD_NUMBERS = 2**20


def _lobatto(count: int) -> tuple[Array, Array]:
    """Nodes on [-1, 1], and the map from values to the integral and the two highest coefficients.

    The ends are nodes, so a peak that one panel sees at its edge is seen by the next one too.
    """
    nodes = np.concatenate([[-1], legendre.Legendre.basis(count - 1).deriv().roots().real, [1]])
    coefficients = np.linalg.inv(legendre.legvander(nodes, count - 1))
    return nodes, coefficients[[0, -2, -1]] * [[2], [1], [1]]


_NODES, _RULE = _lobatto(9)


@dataclass
class Tilted:
    points: Array
    values: Array
    """The log likelihood at the points."""
    weights: Array
    log_mass: Array
    error: Array
    """Of each row's `log_mass`."""
    cavity_weights: Callable[[], Array]

    @cached_property
    def mean(self) -> Array:
        return np.einsum("kn,knc->nc", self.weights, self.points)

    @cached_property
    def covariance(self) -> Array:
        centred = self.points - self.mean
        return np.einsum("knc,knd->ncd", centred * self.weights[..., None], centred)

    def average(self, values: Array) -> Array:
        return np.einsum("kn,kn->n", self.weights, values)

    @property
    def fit(self) -> Array:
        """The mean log likelihood."""
        return self.average(self.values)

    @property
    def cavity_fit(self) -> Array:
        """The mean log likelihood under the cavity alone."""
        fit = np.einsum("kn,kn->n", self.cavity_weights(), self.values)
        return np.where(fit < 1e-100 * _IMPOSSIBLE, -np.inf, fit)

    @property
    def meets_nan(self) -> bool:
        """Whether the likelihood is undefined right beside a point that has weight."""
        is_undefined = self.values == 2 * _IMPOSSIBLE
        beside = (is_undefined[1:] * self.weights[:-1], is_undefined[:-1] * self.weights[1:])
        return bool(max(weights.max() for weights in beside) > 1e-12)


def _finite(values: Array) -> Array:
    """NaN counts as impossible, since overflow far from the data gives it. Its mark stays apart."""
    return np.fmax(np.maximum(values, _IMPOSSIBLE), 2 * _IMPOSSIBLE)


def _exp(logs: Array) -> Array:
    return np.exp(np.maximum(logs, _NEGLIGIBLE)) * (logs > _NEGLIGIBLE)


class Panels:
    """For one latent a row: panels that are split wherever the product is not yet a polynomial.

    They are kept while the cavity stays close, which saves evaluations and makes an iteration smooth.
    """

    def __init__(self, log_likelihood: LogLikelihood, power: float, y: Array, tolerance: float = _TOLERANCE):
        self._tolerance = tolerance
        self.log_likelihood = log_likelihood
        self.power = power
        self._y = y
        self._laid_for = (np.full(len(y), np.nan), np.ones(len(y)))

    def __call__(self, mean: Array, covariance: Array, _centre: Array | None = None) -> Tilted:
        location, sd = mean[:, 0], np.sqrt(covariance[:, 0, 0])
        old_location, old_sd = self._laid_for
        if not np.all(np.abs(location - old_location) / 4 + np.abs(sd - old_sd) < old_sd / 4):
            self._laid_for = location, sd
            # Noise about η has its peak or its kink at y.
            edges = np.sort(np.vstack([location + sd * _EDGES[:, None], self._y]), axis=0)
            self._points, self._values = self._evaluated(edges[:-1], edges[1:])
        for refinement in range(_MOST_REFINEMENTS + 1):
            log_cavity = np.square((self._points - location) / (np.sqrt(2) * sd))
            logs = self.power * self._values - log_cavity
            top = logs.max(axis=(0, 1))
            widths = (self._points[:, -1:] - self._points[:, :1]) / (2 * np.sqrt(2 * np.pi) * sd)
            product = _exp(logs - top) * widths
            parts = _RULE @ product
            mass = parts[:, 0].sum(axis=0)
            errors = np.nan_to_num(np.abs(parts[:, 1:]).sum(axis=1) / mass)
            rough = int(np.sum(errors > self._tolerance, axis=0).max())
            if not rough or refinement == _MOST_REFINEMENTS:
                break
            self._split(np.argsort(errors, axis=0)[-min(rough, 3) :, None])
        shape, rule = (-1, len(sd)), _RULE[0, :, None]
        return Tilted(
            self._points.reshape(*shape, 1),
            self._values.reshape(shape),
            (product * (rule / mass)).reshape(shape),
            top + np.log(mass),
            errors.max(axis=0),
            lambda: (_exp(-log_cavity) * widths * rule).reshape(shape),
        )

    def _evaluated(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The points and values of these panels, as (panel, node, row)."""
        points = low[:, None] + (high - low)[:, None] * (_NODES[:, None] + 1) / 2
        return points, _finite(self.log_likelihood(points.reshape(-1, low.shape[1], 1))).reshape(points.shape)

    def _split(self, chosen: Array) -> None:
        """Each row's chosen panels, in three."""
        low, high = np.take_along_axis(self._points[:, [0, -1]], chosen, axis=0).transpose(1, 0, 2)
        edges = np.linspace(low, high, 4)
        points, values = self._evaluated(np.concatenate(edges[:-1]), np.concatenate(edges[1:]))
        self._points, self._values = (
            np.concatenate([old, new[len(chosen) :]])
            for old, new in [(self._points, points), (self._values, values)]
        )
        np.put_along_axis(self._points, chosen, points[: len(chosen)], axis=0)
        np.put_along_axis(self._values, chosen, values[: len(chosen)], axis=0)


@cache
def _normal_points(rows: int, latents: int) -> Array:
    """Sobol points as (row, node, latent), each beside its mirror image and with exactly unit covariance.

    Every row has its own, so that the rows' errors do not add up with one sign.
    """
    half = 2 ** int(np.log2(max(min(_CLOUD_NUMBERS / (2 * rows * latents), 512), 8 * latents)))
    count = 2 ** int(np.ceil(np.log2(rows * half)))
    uniforms = stats.qmc.Sobol(latents, seed=0).random(count)[: rows * half]
    normals = special.ndtri(uniforms + 2.0**-31).reshape(rows, half, latents)
    normals = normals @ np.linalg.inv(np.linalg.cholesky(normals.mT @ normals / half)).mT
    return np.concatenate([normals, -normals], axis=1)


@dataclass
class Cloud:
    """For several latents a row: fixed points with the cavity's spread, about where the product lies."""

    log_likelihood: LogLikelihood
    power: float

    def __call__(self, mean: Array, covariance: Array, centre: Array | None = None) -> Tilted:
        centre = mean if centre is None else centre
        normals = _normal_points(*mean.shape)
        count = normals.shape[1]
        root = np.linalg.cholesky(covariance)
        shift = np.linalg.solve(root, (centre - mean)[..., None])
        log_ratio = -((normals + shift.mT / 2) @ shift)[..., 0].T
        points = (centre[:, None] + normals @ root.mT).transpose(1, 0, 2)
        values = _finite(self.log_likelihood(points))
        logs = self.power * values + log_ratio
        log_total = special.logsumexp(logs, axis=0)
        weights = _exp(logs - log_total)
        quarters = weights.reshape(2, 4, -1, len(mean)).sum(axis=(0, 2))
        return Tilted(
            points,
            values,
            weights,
            log_total - np.log(count),
            2 * quarters.std(axis=0, ddof=1),
            lambda: special.softmax(log_ratio, axis=0),
        )


@dataclass
class Parabola:
    """For Gaussian noise about η, where three nodes on the product and three on the cavity are exact."""

    log_likelihood: LogLikelihood
    power: float
    y: Array

    def __call__(self, mean: Array, covariance: Array, _centre: Array | None = None) -> Tilted:
        location, variance = mean[:, 0], covariance[:, 0, 0]
        step = 1 + np.abs(self.y) + np.sqrt(variance)
        top, aside = self.power * self.log_likelihood(np.stack([self.y, self.y + step])[..., None])
        precision = 2 * (top - aside) / step**2
        kept = 1 / (1 + precision * variance)
        centre = location + precision * variance * kept * (self.y - location)
        nodes, weights = np.sqrt(3) * np.array([[-1], [0], [1]]), np.array([[1], [4], [1]]) / 6 + 0 * kept
        points = np.vstack([centre + np.sqrt(variance * kept) * nodes, location + np.sqrt(variance) * nodes])
        return Tilted(
            points[..., None],
            self.log_likelihood(points[..., None]),
            np.vstack([weights, 0 * weights]),
            top + (np.log(kept) - precision * kept * (self.y - location) ** 2) / 2,
            0 * kept,
            lambda: np.vstack([0 * weights, weights]),
        )


type Rule = Panels | Cloud | Parabola
"""A function from the cavities' means and covariances, and the product's likely centre, to `Tilted`."""


def rule_for(problem: Problem, parameters: dict[str, Array], power: float, responses: Array) -> Rule:
    log_likelihood = partial(problem.log_likelihood, y=responses, parameters=parameters)
    if problem.classes:
        return Cloud(log_likelihood, power)
    return (Parabola if problem.is_gaussian else Panels)(log_likelihood, power, responses)
