"""Look for modes of θ that its proposal passed by, since adaptation settles in one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ppl_gibbs.support.arrays import Array

from ...target import Layout
from ..ascent import ascend
from ..summits import drops, narrowed
from .marginal import Marginal
from .proposal import Proposal

_MOST_MODES = 12
_STEPS = 30
_MIRRORS = 24
_SHARES = np.linspace(0.125, 0.875, 7)
# In standard deviations of the mode that was found: wide enough for the noise of a fit not to matter.
_DIFFERENCE = 0.3
# In nats: the excess of a point's weight that makes it a new mode, and the depth at which none matters.
_EXCESS, _DEPTH = 3.0, 10.0


def with_further_modes(
    marginal: Marginal,
    proposal: Proposal,
    prior_draws: Array,
    known: Array,
    seconds: float,
    rng: np.random.Generator,
) -> tuple[Proposal, bool]:
    """A proposal for every mode found, and whether all were fitted. `seconds` is the work for climbs."""
    split, effort, memory = marginal.density.split, marginal.density.effort, marginal.memory
    size, before = split.sizes[0], effort.spent
    # A few lucky draws may lie on a spike, far above the mode that the proposal describes.
    central = memory.heights[np.argmax(proposal.log_density(memory.theta))]
    lucky = int(np.sum(memory.heights > central + _EXCESS + size / 2))
    best = memory.theta[lucky]
    suspects = np.vstack([memory.theta[:lucky], split.parted(known)[0]])
    points = np.vstack([best, suspects, _mirrored(split.layout.only(split.outer), best, rng)])
    laplace = partial(marginal.laplace, rng=rng)
    heights = laplace(points)
    each = (effort.spent - before) / marginal.whole_batches(len(points))
    peak, typical = heights[0], heights[0] - proposal.log_density(points[:1])[0]
    if count := int(min(seconds / (each * _STEPS * (size + 1)), 32)):
        mirrors = points[1 + np.argsort(-heights[1:])[: count // 3]]
        starts = np.vstack([mirrors, prior_draws])[:count]
        climbed, reached = _climbed(laplace, proposal, starts)
        points, heights = np.vstack([points, climbed]), np.append(heights, reached)
    modes, peaks = [proposal], [best]
    for _ in range(_MOST_MODES):
        covered = np.logaddexp.reduce([mode.log_density(points) for mode in modes], axis=0)
        is_open = (heights - covered > typical + _EXCESS) & (heights > peak - _DEPTH - size)
        if not is_open.any():
            return Proposal.joined(modes, np.ones(len(modes))), True
        top = np.argmax(np.where(is_open, heights, -np.inf))
        height, heights[top] = heights[top], -np.inf
        # With no valley between, it is only a tail, which the later fits of the proposal will find.
        between = points[top] + _SHARES[:, None, None] * (peaks - points[top])
        factor = proposal.factors[-1]
        is_spike = top <= len(suspects) and height > peak + _EXCESS
        is_spike = is_spike and drops(laplace, points[top], height, factor / 4).max() > 1
        if not is_spike and not np.all(
            laplace(np.concatenate(between)).reshape(len(_SHARES), -1).min(axis=0)
            < min(height, peak) - _EXCESS
        ):
            continue
        if is_spike:
            factor = narrowed(laplace, points[top], height, factor)
        start = Proposal.at(points[[top]], factor)
        mode, is_located = marginal.locate(start, lambda: effort.left > effort.limit / 2, rng)
        if is_located:
            modes, peaks = [*modes, mode], [*peaks, points[top]]
        elif height > peak - _EXCESS:
            return proposal, False
    return Proposal.joined(modes, np.ones(len(modes))), len(modes) <= _MOST_MODES // 2


def _mirrored(layout: Layout, theta: Array, rng: np.random.Generator) -> Array:
    """Where a change of sign or of labels would put another mode."""
    rows = []
    for _ in range(_MIRRORS):
        values = layout.split(theta)
        shift, is_negated = rng.integers(0, 4), rng.random(len(values)) < rng.choice([0, 0.4])
        parts = [
            np.roll(value, shift) * (1 - 2 * sign) for value, sign in zip(values, is_negated, strict=True)
        ]
        row = np.concatenate([np.ravel(part) for part in parts])
        if not shift and not is_negated.any():
            pair = rng.integers(len(row), size=2)
            row[pair] = row[pair[::-1]]
        rows.append(row)
    negated = [
        np.where(np.isin(np.arange(len(theta)), layout.coordinates((i,))), -theta, theta)
        for i in range(len(layout.shapes))
    ]
    return np.unique([*rows, *negated, -theta], axis=0)


def _climbed(log_density: Callable[[Array], Array], proposal: Proposal, starts: Array) -> tuple[Array, Array]:
    mean, factor = proposal.means[-1], proposal.factors[0]
    offsets = _DIFFERENCE * np.eye(len(mean) + 1, len(mean), -1)

    def measure(z: Array) -> tuple[Array, Array, Array]:
        heights = log_density(mean + np.concatenate(z[:, None] + offsets) @ factor.T).reshape(len(z), -1)
        slopes = (heights[:, 1:] - heights[:, :1]) / _DIFFERENCE
        return heights[:, 0], np.where(np.abs(slopes) < 1e150, slopes, 0), heights

    z, heights, _ = ascend(measure, np.linalg.solve(factor, (starts - mean).T).T, _STEPS, 0.1)
    return mean + z @ factor.T, heights
