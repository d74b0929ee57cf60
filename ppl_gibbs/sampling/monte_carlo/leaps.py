"""Random-walk moves of one scale at a time, with the latents that it governs carried along.

They enter tails whose walls are too steep for Hamiltonian steps, as when classes are separable.
"""

import numpy as np

from ppl_gibbs.support.arrays import Array

from .density import REFERENCE, Density, Tempered, combine

LEAPS = 8
# Unconstrained scales are logarithms, so these lengths suit any units.
_LOG_LENGTHS = (-2.0, 1.0)


def leapt(
    density: Density, tempered: Tempered, z: Array, terms: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The particles and their log terms after some Metropolis steps."""
    chart, weights, data_pull, rows = tempered.chart, tempered.weights, tempered.data_pull, np.arange(len(z))
    if data_pull is None or weights[REFERENCE] or not len(density.scales):
        return z, terms
    carried = density.plain(weights, density.non_centred)
    values = density.values(chart.points(z), data_pull, tempered.pull_power)
    points = density.points(values, density.non_centred, 0)
    heights, has_moved = combine(density.evaluate(carried, points).terms, weights), np.zeros(len(z), bool)
    for _ in range(LEAPS):
        moved, lengths = points.copy(), np.exp(rng.uniform(*_LOG_LENGTHS, len(z)))
        moved[rows, rng.choice(density.scales, len(z))] += rng.normal(0, lengths)
        reached = combine(density.evaluate(carried, moved).terms, weights)
        is_accepted = reached > heights - rng.standard_exponential(len(z))
        points[is_accepted], heights[is_accepted] = moved[is_accepted], reached[is_accepted]
        has_moved |= is_accepted
    values = density.values(points, density.non_centred, 0)
    reached = chart.whiten(density.points(values, data_pull, tempered.pull_power))
    z = np.where(has_moved[:, None] & np.isfinite(reached).all(axis=1, keepdims=True), reached, z)
    return z, density.evaluate(tempered, z).terms
