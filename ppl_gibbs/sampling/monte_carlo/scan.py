"""Search a line point by point, where climbing would stop at the nearest of many peaks, or at a step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import logsumexp, ndtr, ndtri, softmax

from ppl_gibbs.support.arrays import Array

from .charts import Diagonal

type LogDensity = Callable[[Array], Array]

TRIAL_POINTS = 64
# Unrelated heights have a peak at every third point.
_FEWEST_PEAKS = 5
# In nats: by how much a new point must lie outside its neighbours to show detail between them.
_SURPRISE = 0.3
# Cells on either side. Where there is detail, about every other new point is a surprise.
_NEIGHBOURHOOD = 8
_UNCERTAIN_SHARE = 0.005
_MOST_HALVINGS = 30
_OTHER_LINES = 10
# Every so many points are tried first, and the rest only within so many nats of the top.
_STRIDE, _DEPTH = 4, 35.0
# The share of points at which two lines bend the same way. Unrelated ones do at half.
_ALIKE = 0.8
# Powers of the scanned density, and their shares of a proposal: other lines have their peaks elsewhere.
_FLATTENINGS = {1: 0.75, 1 / 4: 0.15, 1 / 16: 0.08, 0: 0.02}
_LEAST_SHARE = 1e-15


@dataclass(frozen=True)
class Axis:
    """A coordinate, by the quantiles of a Student-t with two degrees of freedom that spans its prior."""

    index: int
    centre: float
    scale: float

    @classmethod
    def each(cls, prior_draws: Array) -> list[Axis]:
        rough = Diagonal.around(prior_draws)
        return list(map(cls, range(len(rough.mean)), rough.mean, rough.sd, strict=True))

    def place(self, shares: Array) -> Array:
        return self.centre + self.scale * (shares - 0.5) / np.sqrt(shares * (1 - shares))

    def share(self, places: Array) -> Array:
        z = (places - self.centre) / self.scale
        return (1 + z / np.hypot(1, z)) / 2

    def log_slope(self, shares: Array) -> Array:
        return np.log(self.scale / 4) - 1.5 * np.log(shares * (1 - shares))

    def through(self, point: Array, shares: Array) -> Array:
        points = np.repeat(point[None], len(shares), axis=0)
        points[:, self.index] = self.place(shares)
        return points


def rugged_axes(log_density: LogDensity, point: Array, axes: list[Axis]) -> list[Axis]:
    """Those along which the density rises and falls again and again, the most rugged first."""
    shares = _midpoints(TRIAL_POINTS)
    lines = log_density(np.concatenate([axis.through(point, shares) for axis in axes])).reshape(len(axes), -1)
    valleys = np.maximum(lines[:, :-2], lines[:, 2:])
    rises = lines[:, 1:-1] - valleys
    peaks = np.sum((rises > 0.05 + 1e-6 * np.abs(valleys)) & np.isfinite(rises), axis=1)
    return [axes[index] for index in np.argsort(-peaks, kind="stable") if peaks[index] >= _FEWEST_PEAKS]


def _midpoints(count: int) -> Array:
    """Unevenly spaced, so that no period of the density matches theirs."""
    return (np.arange(count) + 0.25 + np.arange(count) * (5**0.5 - 1) / 2 % 1 / 2) / count


@dataclass(frozen=True)
class Profile:
    """A density along one axis. Its normal scores are a coordinate in which it is nearly Gaussian."""

    axis: Axis
    shares: Array
    heights: Array
    """The log density of the shares."""
    is_resolved: bool

    @cached_property
    def _edges(self) -> Array:
        return np.concatenate([[0], self.shares, [1]])

    @cached_property
    def _masses(self) -> Array:
        padded = np.pad(np.maximum(self.heights - self.heights.max(), -1e6), 1, mode="edge")
        tops, log_widths = np.maximum(padded[1:], padded[:-1]), np.log(np.diff(self._edges))
        return sum(share * softmax(power * tops + log_widths) for power, share in _FLATTENINGS.items())  # type: ignore[return-value]

    @cached_property
    def _cumulative(self) -> Array:
        return np.concatenate([[0], np.cumsum(self._masses)])

    def peak(self, point: Array) -> Array:
        """The point, moved along the axis to where the density of the values is highest."""
        heights = self.heights - self.axis.log_slope(self.shares)
        return self.axis.through(point, self.shares[[np.argmax(heights)]])[0]

    def scored(self, points: Array) -> Array:
        scores, index = points.copy(), self.axis.index
        levels = np.interp(self.axis.share(points[..., index]), self._edges, self._cumulative)
        scores[..., index] = ndtri(np.clip(levels, _LEAST_SHARE, 1 - _LEAST_SHARE))
        return scores

    def unscored(self, scores: Array) -> tuple[Array, Array]:
        """The points, and the log Jacobian."""
        points, own = scores.copy(), scores[..., self.axis.index]
        levels = ndtr(own)
        shares = np.clip(np.interp(levels, self._cumulative, self._edges), _LEAST_SHARE, 1 - _LEAST_SHARE)
        cells = np.searchsorted(self._cumulative[1:-1], levels, side="right")
        points[..., self.axis.index] = self.axis.place(shares)
        stretch = np.log((self._edges[cells + 1] - self._edges[cells]) / self._masses[cells])
        return points, self.axis.log_slope(shares) + stretch - (own**2 + np.log(2 * np.pi)) / 2


def scan(log_density: LogDensity, point: Array, axis: Axis, first_points: int, most_points: float) -> Profile:
    """Halve cells until no new point is a surprise, and no cell leaves much of the mass in doubt."""

    def measured(shares: Array) -> Array:
        return log_density(axis.through(point, shares)) + axis.log_slope(shares)

    tail = np.geomspace(1e-7, 0.125 / first_points, 16)
    shares = np.concatenate([tail, _midpoints(first_points), 1 - tail[::-1]])
    heights, is_open = measured(shares), np.ones(len(shares) - 1, bool)
    for _ in range(_MOST_HALVINGS):
        cells = np.flatnonzero(is_open)
        if not len(cells) or len(shares) + len(cells) > most_points:
            break
        middles = (shares[cells] + shares[cells + 1]) / 2
        found, ends = measured(middles), np.stack([heights[cells], heights[cells + 1]])
        is_surprise = np.zeros(len(is_open), bool)
        is_surprise[cells] = np.abs(found - np.clip(found, *np.sort(ends, axis=0))) > _SURPRISE
        is_near = maximum_filter1d(is_surprise, 2 * _NEIGHBOURHOOD + 1) & is_open
        shares, heights = np.insert(shares, cells + 1, middles), np.insert(heights, cells + 1, found)
        is_open = np.repeat(is_near, 1 + is_open) | _is_uncertain(shares, heights)
    return Profile(axis, shares, heights, not is_open.any())


def with_other_lines(
    log_density: LogDensity, point: Array, profile: Profile, others: list[Axis], most_points: float
) -> Profile:
    """Add parallel lines across the other axis that most moves the peaks, as a phase or a width does."""
    axis, trial = profile.axis, _midpoints(TRIAL_POINTS)[TRIAL_POINTS // 8 : -TRIAL_POINTS // 8]
    own = log_density(axis.through(point, trial))

    def is_another(origin: Array) -> bool:
        """Whether its line has other detail, whatever its trend and scale, and is not far lower."""
        line = log_density(axis.through(origin, trial))
        alike = np.mean((np.diff(line, 2) > 0) == (np.diff(own, 2) > 0))
        return bool(alike < _ALIKE and line.max() > np.median(own))

    shares = (np.arange(_OTHER_LINES) + 0.5) / _OTHER_LINES
    origins = max(
        (list(filter(is_another, other.through(point, shares))) for other in others), key=len, default=[]
    )
    if len(origins) * len(profile.shares) > most_points:
        return replace(profile, is_resolved=False)
    heights, slopes = profile.heights, axis.log_slope(profile.shares)
    for origin in origins:
        # A strong signal was scanned far more finely than its low ground needs.
        rough = log_density(axis.through(origin, profile.shares[::_STRIDE])) + slopes[::_STRIDE]
        line = np.repeat(rough, _STRIDE)[: len(heights)]
        if (is_high := maximum_filter1d(line, 2 * _STRIDE + 1) > heights.max() - _DEPTH).any():
            line[is_high] = log_density(axis.through(origin, profile.shares[is_high])) + slopes[is_high]
        heights = np.logaddexp(heights, line)
    return replace(profile, heights=heights) if origins else profile


def _is_uncertain(shares: Array, heights: Array) -> Array:
    low, high = np.sort([heights[1:], heights[:-1]], axis=0) + np.log(np.diff(shares))
    return np.exp(high - (total := logsumexp(high))) - np.exp(low - total) > _UNCERTAIN_SHARE
