"""Walls can part the posterior of θ into regions out of each other's sight. Each needs its own proposal."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from ppl_gibbs.support.arrays import Array

from ..charts import Diagonal
from ..replicates import log_mean
from ..summits import across_gaps
from .marginal import Marginal
from .proposal import Proposal

_MOST_REGIONS = 16
_PRIOR_DRAWS, _POSTERIOR_DRAWS, _STARTS = 512, 256, 32
# Of the way along a line of sight. A peak leans on the wall that hides the rest.
_SHARES = np.array([1 / 256, 1 / 16, 1 / 2])
# In nats: the excess of a draw's weight beyond which a proposal misses it, and a share too small to matter.
_EXCESS, _NEGLIGIBLE = 3.0, 7.0


def across_walls(
    marginal: Marginal, proposal: Proposal, prior_draws: Array, rng: np.random.Generator
) -> tuple[Proposal, bool]:
    """A proposal for each region, and whether all were found.

    Adaptation settles in some of them, so it is repeated on what those hide, until that adds nothing.
    """
    regions = _Regions(marginal, prior_draws[:_PRIOR_DRAWS], rng)
    if not len(regions.unseen(marginal.memory.theta[:1])):
        return proposal, True
    search, is_located = proposal, False
    while added := regions.add_from(search):
        if not regions.is_sound:
            return proposal, False
        if not len(starts := regions.unseen(regions.peaks)[:_STARTS]):
            break
        search, is_located = regions.locate(
            Proposal.at(starts, np.diag(regions.scales) / 2), partial(regions.is_hidden, regions.peaks)
        )
    if not added and not is_located:
        return proposal, False
    return Proposal.joined(regions.modes, np.ones(len(regions.modes))), True


class _Regions:
    def __init__(self, marginal: Marginal, prior_draws: Array, rng: np.random.Generator):
        self._marginal, self._rng, self._log_mass = marginal, rng, -np.inf
        self._allowed = prior_draws[np.isfinite(marginal.cut(prior_draws))]
        self.scales = Diagonal.around(prior_draws).sd
        self.peaks, self.is_sound = prior_draws[:0], True
        self.modes: list[Proposal] = []

    def is_hidden(self, peaks: Array, theta: Array) -> Array:
        """From the nearest of the peaks."""
        nearest = peaks[KDTree(peaks / self.scales).query(theta / self.scales)[1]]
        between = np.concatenate(nearest + _SHARES[:, None, None] * (theta - nearest))
        return np.isinf(self._marginal.cut(between)).reshape(len(_SHARES), -1).any(axis=0)

    def unseen(self, peaks: Array) -> Array:
        """Allowed points that are hidden. Lines from the peaks find regions that the prior rarely visits."""
        edges = [across_gaps(self._marginal.cut, peak, np.diag(self.scales)) for peak in peaks]
        points = np.vstack([*edges, self._allowed])
        return points[self.is_hidden(peaks, points)] if len(points) else points

    def locate(self, start: Proposal, is_wanted: Callable[[Array], Array]) -> tuple[Proposal, bool]:
        effort = self._marginal.density.effort
        return self._marginal.locate(
            start, lambda: effort.left > effort.limit / 2, self._rng, is_wanted=is_wanted
        )

    def add_from(self, search: Proposal) -> int:
        """Add regions until the draws of the search are accounted for, and count them."""
        before, rng = len(self.modes), self._rng
        theta = search.draw(max(self._marginal.round_size, _POSTERIOR_DRAWS), rng)
        heights = self._marginal.laplace(theta, rng)
        log_weights = heights - search.log_density(theta)
        while self.is_sound:
            if self.modes:
                covered = np.logaddexp.reduce([mode.log_density(theta) for mode in self.modes], axis=0)
                is_covered = heights - covered < self._log_mass + _EXCESS
                log_weights[is_covered | ~self.is_hidden(self.peaks, theta)] = -np.inf
            if not log_mean(log_weights) > self._log_mass - _NEGLIGIBLE:
                break
            peak = theta[[np.argmax(np.where(np.isfinite(log_weights), heights, -np.inf))]]
            own = np.where(self.is_hidden(peak, theta), -np.inf, log_weights)
            mode, is_located = self.locate(
                search.refitted(theta, softmax(own), rng),
                lambda at, peak=peak: ~self.is_hidden(peak, at),  # type: ignore[misc]
            )
            self.peaks, self.modes = np.vstack([self.peaks, peak]), [*self.modes, mode]
            self._log_mass = float(np.logaddexp(self._log_mass, log_mean(own)))
            self.is_sound = is_located and len(self.modes) <= _MOST_REGIONS
        return len(self.modes) - before
