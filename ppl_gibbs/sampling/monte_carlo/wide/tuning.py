"""Which sites a round visits, and what it proposes there. Any choice leaves the posterior as it is."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from ppl_gibbs.support.arrays import Array

from .programs import Births

SLOTS = 40
"""The sites that one round visits."""
# Signed effects are cut at these quantiles, and each part gets a Gaussian.
_STRATA = (0.04, 0.12, 0.3, 0.5, 0.7, 0.88, 0.96)


class Visits(NamedTuple):
    """A site's chance of a visit is its floor, plus the square of its weight over a limit."""

    floors: Array
    limits: Array
    """Where the scales are at their `centre`."""
    centre: Array
    slopes: Array
    """Of the limits' logarithm, on the scales."""

    def stretch(self, scales: Array) -> Array:
        return np.exp((scales - self.centre) @ self.slopes)[:, None]

    def chosen(self, weights: Array, scales: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """For each chain's slots, the site, and whether there is one. High floors go first."""
        chances = np.multiply(weights, 1 / self.limits, dtype=np.float32)
        chances *= (1 / self.stretch(scales)).astype(np.float32)
        chances *= chances
        chances += self.floors.astype(np.float32)
        rows, places = np.divmod(
            np.flatnonzero(rng.random(weights.shape, np.float32) < chances), len(self.floors)
        )
        # Which are dropped, if there are too many, must not depend on the weights.
        order = np.argsort(rows + 1 / (1 + self.floors[places] * rng.uniform(0.5, 1, len(places)) + 1e-6))
        counts = np.bincount(rows, minlength=len(weights))[:, None]
        slots = np.cumsum(counts, axis=0) - counts + np.arange(SLOTS)
        return np.append(places[order], 0).take(slots, mode="clip"), np.arange(SLOTS) < counts


class Tuning(NamedTuple):
    visits: Visits
    births: Births
    lengths: Array
    """Of each site's random steps."""
    spreads: Array
    """Of θ."""
    offsets: Array
    """For each coordinate of θ, the direction in which a site keeps a large weight as it is."""


def fitted_visits(weights: Array, norms: Array, scales: Array, gains: Array) -> Visits:
    """Half the slots go to large weights, and half to sites that are often large or that promise `gains`."""
    effects, centre = np.abs(weights * norms), scales.mean(axis=0)
    levels = np.log(np.partition(effects, -SLOTS // 4)[:, -SLOTS // 4] + 1e-300)
    slopes = np.linalg.lstsq(scales - centre, levels - levels.mean())[0]
    sizes = (effects / np.exp((scales - centre) @ slopes)[:, None]) ** 2
    factor = _filling(sizes)
    activity = np.minimum(factor * sizes, 1)
    promise = np.minimum(activity + activity.mean() * np.exp(np.minimum(gains, 50)), 1).mean(axis=0)
    odds = promise / (1.05 - promise)
    return Visits(np.minimum(_filling(odds) * odds, 1), 1 / (np.sqrt(factor) * norms), centre, slopes)


def _filling(sizes: Array) -> float:
    """The factor that makes these chances fill half the slots."""

    def excess(log_factor: float) -> float:
        return np.minimum(np.exp(log_factor) * (sizes + 1e-300), 1).sum(axis=-1).mean() - SLOTS / 2

    return np.exp(brentq(excess, -700, 700, xtol=0.05))


def fitted_births(theta: Array, sites: Array, effects: Array, places: Array, width: int) -> Births:
    """From visited sites, a row each. `places` are their indices."""
    counts = np.full((width, len(_STRATA) + 1), 2.0)
    regressors, parts = np.column_stack([np.ones(len(theta)), theta]), []
    strata = np.split(np.argsort(effects), (np.array(_STRATA) * len(effects)).astype(int))
    for stratum, rows in enumerate(strata):
        counts[:, stratum] += np.bincount(places[rows], minlength=width)
        slopes = np.linalg.lstsq(regressors[rows], sites[rows])[0]
        covariance = np.cov((sites[rows] - regressors[rows] @ slopes).T)
        parts.append((slopes, np.linalg.cholesky(1.5 * covariance + 1e-4 * np.diag(sites.var(axis=0)))))
    slopes, factors = map(np.array, zip(*parts, strict=True))
    return Births(slopes, factors, counts / counts.sum(axis=1, keepdims=True))
