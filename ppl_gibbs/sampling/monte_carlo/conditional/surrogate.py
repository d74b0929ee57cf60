"""A smooth stand-in for a costly log density, which gives a proposal many more draws to be fitted to."""

import numpy as np

from ppl_gibbs.support.arrays import Array

_KNOTS = np.array([-4.0, -2.0, -0.7, 0.7, 2.0, 4.0])
# In nats below the highest draw. Lower ones say nothing about the posterior.
_DEPTH = 20.0
_MOST_RESIDUAL = 1.0


def _features(z: Array) -> Array:
    """A curve in each coordinate, straight at both ends as a log scale's tail is, and products of pairs."""
    first, second = np.triu_indices(z.shape[1], 1)
    bends = np.logaddexp(0, 2 * (z[..., None] - _KNOTS)).reshape(len(z), -1)
    bounded = 4 * np.tanh(z / 4)
    return np.column_stack([np.ones(len(z)), z, bends, bounded[:, first] * bounded[:, second]])


def predicted(theta: Array, heights: Array, weights: Array, at: Array) -> Array | None:
    """By least squares. None if the draws are too few for that, or are fitted badly."""
    mean, drops = weights @ theta, heights.max() - heights
    sd = np.sqrt(weights @ (theta - mean) ** 2)
    is_near = drops < _DEPTH + theta.shape[1]
    design, trust = _features((theta[is_near] - mean) / sd), 1 / (1 + drops[is_near] / 3)
    if len(design) < 2 * design.shape[1] or not np.isfinite(design).all():
        return None
    coefficients = np.linalg.lstsq(design * trust[:, None], -drops[is_near] * trust, rcond=1e-4)[0]
    if weights[is_near] @ (design @ coefficients + drops[is_near]) ** 2 > _MOST_RESIDUAL:
        return None
    # Beyond the draws, it may fall but not rise.
    inside = np.clip(at, theta[is_near].min(axis=0), theta[is_near].max(axis=0))
    fitted = np.minimum(*(_features((points - mean) / sd) @ coefficients for points in (at, inside)))
    return np.minimum(fitted, 1.0)
