"""Choose the change of variables that best straightens a model's funnels."""

import numpy as np

from ppl_gibbs.support.arrays import Array

from .density import Density
from .kernels import DataPull

_FADINGS = (0.0, 0.25, 0.5, 0.75, 1.0)
_PAIRS = 128


def fit_data_pull(density: Density, values: Array, weights: Array) -> DataPull:
    """`values` are rough posterior draws whose second half mirrors the first."""
    mirrored = values.reshape(2, -1, density.size)[:, :_PAIRS].reshape(-1, density.size)
    return min(
        _candidates(density, values), key=lambda data_pull: _curvature(density, data_pull, mirrored, weights)
    )


def _candidates(density: Density, values: Array) -> list[DataPull]:
    gradient = density.evaluate(density.plain(np.array([0, 0, 1.0, 0])), values, gradient=True).gradient
    return [_regressed(density, values, gradient, fading) for fading in _FADINGS]


def _regressed(density: Density, values: Array, gradient: Array, fading: float) -> DataPull:
    """Regress the likelihood's gradient on each hierarchical coordinate."""
    layout, blank = density.layout, density.non_centred
    data_pull = DataPull(blank.precision.copy(), blank.shift.copy(), fading)
    _, gain, noise = density.describe(values, data_pull, 0, straighten=False)[1]
    block = layout.coordinates(layout.blocks)
    pull = np.where(gain, gradient[:, block] * noise**2 / gain, 0)
    effect = values[:, block] * gain
    usable = np.isfinite(pull + effect).all(axis=1)
    pull, effect = pull[usable], effect[usable]
    regressors = np.insert(values[usable][:, layout.coordinates(layout.shared)], 0, 1, axis=1)
    if len(regressors) >= 2 * regressors.shape[1] + 8:
        norms = np.linalg.norm(regressors, axis=0)
        inverse = np.linalg.pinv(regressors / norms) / norms[:, None]
        residual = effect - regressors @ (inverse @ effect)
        slope = -np.sum(pull * residual, axis=0) / np.sum(residual**2, axis=0)
        informed = np.isfinite(slope) & (slope > 0)
        data_pull.precision[block[informed]] = slope[informed]
        data_pull.shift[block[informed]] = (inverse @ (pull + slope * effect)[:, informed]).T
    return data_pull


def _curvature(density: Density, data_pull: DataPull, mirrored: Array, weights: Array) -> float:
    """The size of what is not linear in the parents' gradients, which no Gaussian fit can absorb."""
    tempered = density.plain(weights, data_pull)
    points = density.points(mirrored, data_pull, tempered.pull_power)
    gradient = density.evaluate(tempered, points, gradient=True).gradient[:, density.parents]
    even = np.sum(np.split(gradient, 2), axis=0)
    even = even[np.isfinite(even).all(axis=1)]
    return (
        float(np.log(np.abs(even - even.mean(axis=0)).mean(axis=0) + 1e-6).sum()) if len(even) > 8 else np.inf
    )
