"""Straighten the coordinates of θ that have many peaks or steps, such as a period or a switch."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppl_gibbs.support.arrays import Array

from ..scan import TRIAL_POINTS, Axis, Profile, rugged_axes, scan, with_other_lines
from .marginal import Marginal
from .proposal import Proposal

# With more, one line says too little about the rest.
MOST_SCANNED = 10
_TRIAL_SECONDS = 0.15
_FIRST_POINTS = 512
_MOST_SCANS = 4
# In nats. A best point that rises by more may see peaks that the last lines passed by.
_RISE = 3.0


def uneven_axes(
    marginal: Marginal, prior_draws: Array, stepped: tuple[int, ...]
) -> tuple[list[Axis], list[Axis]]:
    """The rugged ones, and those of the `stepped` latents."""
    split = marginal.density.split
    is_stepped = np.isin(split.layout.coordinates(split.outer), split.layout.coordinates(stepped))
    axes = Axis.each(prior_draws)
    smooth = [axis for axis in axes if not is_stepped[axis.index]]
    return _rugged(marginal, smooth), [axis for axis in axes if is_stepped[axis.index]]


def _rugged(marginal: Marginal, axes: list[Axis]) -> list[Axis]:
    """Judged with x held at its best fit, which costs no further fits."""
    density, memory = marginal.density, marginal.memory
    seconds = len(axes) * TRIAL_POINTS / density.batch * density.seconds
    if not 0 < len(axes) <= MOST_SCANNED or seconds > _TRIAL_SECONDS:
        return []
    x = np.broadcast_to(memory.means[0], (density.batch, density.chains, density.size))

    def heights(theta: Array) -> Array:
        batches = np.resize(theta, (-(-len(theta) // density.batch), density.batch, theta.shape[1]))
        return np.concatenate([density.gradients(batch, x)[0][:, 0] for batch in batches])[: len(theta)]

    return rugged_axes(heights, memory.theta[0], axes)


def straightened(
    plain: Marginal, rugged: list[Axis], steps: list[Axis], starts: Array, rng: np.random.Generator
) -> tuple[Marginal, Proposal, bool]:
    """The marginal in which these axes are measured by normal scores, a proposal, and whether that fits.

    It never fits two axes with fine detail, since lines cannot search their plane.
    """
    effort, point, laplace = plain.density.effort, plain.memory.theta[0], partial(plain.laplace, rng=rng)
    others = [axis for axis in Axis.each(starts) if axis.index not in {each.index for each in rugged + steps}]

    def located(profiles: list[Profile]) -> tuple[Marginal, Proposal, bool, Array]:
        """With the best point."""
        marginal = plain.with_split(split := replace(plain.density.split, profiles=tuple(profiles)))
        start = Proposal.initial(starts)
        proposal, is_located = marginal.locate(start, lambda: effort.left > effort.limit / 2, rng)
        fine = sum(len(profile.shares) > 4 * _FIRST_POINTS for profile in profiles)
        is_located &= all(profile.is_resolved for profile in profiles) and fine < 2
        return marginal, proposal, is_located, split.outer_values(marginal.memory.theta[0])[0]

    def has_risen(best: Array) -> bool:
        return bool(np.diff(laplace(np.stack([point, best])))[0] > _RISE)

    for _ in range(_MOST_SCANS):
        profiles = []
        for axis in rugged + steps:
            first = _FIRST_POINTS if axis in rugged else TRIAL_POINTS
            profiles.append(scan(laplace, point, axis, first, effort.left / 12 / plain.fit_seconds))
            point = profiles[-1].peak(point)
        marginal, proposal, is_located, best = located(profiles)
        if rugged and not has_risen(best):
            most = effort.left / 4 / plain.fit_seconds
            wider = [with_other_lines(laplace, point, each, others, most) for each in profiles[: len(rugged)]]
            if any(new is not old for new, old in zip(wider, profiles, strict=False)):
                marginal, proposal, is_located, best = located(wider + profiles[len(rugged) :])
        if not has_risen(best):
            return marginal, proposal, is_located
        point = best
    return marginal, proposal, False
