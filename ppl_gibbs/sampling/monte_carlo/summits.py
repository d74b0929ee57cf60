"""Places where a narrow mode may lie that draws no climb: the peaks of guides, and the far sides of gaps."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from ppl_gibbs.support.arrays import Array

from ..target import Guides, Target
from .ascent import ascend
from .diagnose import border
from .programs import double_precision

# A guide's unit may be far coarser than a nat.
_LEAST_GAIN = 1e-12
_REACHES = np.geomspace(1e-4, 30, 48)
_SHORTENINGS = 0.5 ** np.arange(32)


@dataclass(frozen=True)
class Summits:
    places: Array
    """Flat values, a row for each guide; NaN in the coordinates that it does not locate."""

    @classmethod
    @double_precision()
    def of(cls, target: Target, prior_draws: Array) -> Summits:
        places = [
            _peaks(guides, target.layout.coordinates(guides.latents), np.median(prior_draws, axis=0))
            for guides in target.guides()
        ]
        return cls(np.vstack([prior_draws[:0], *places]))

    def beside(self, value: Array) -> Array:
        """Flat values at each summit, which take their other coordinates from this one."""
        return np.where(np.isnan(self.places), value, self.places)


def _peaks(guides: Guides, coordinates: Array, start: Array) -> Array:
    def height(row: jax.Array) -> jax.Array:
        """The guide's index rides along as a last coordinate, which has no gradient."""
        return guides.height(jax.numpy.asarray(start).at[coordinates].set(row[:-1]), row[-1].astype(int))

    program = jax.jit(jax.value_and_grad(height))

    def measure(rows: Array) -> tuple[Array, Array, Array]:
        heights, gradients = map(np.array, zip(*map(program, rows), strict=True))
        is_usable = np.isfinite(heights) & np.isfinite(gradients).all(axis=1)
        return np.where(is_usable, heights, -np.inf), np.where(is_usable[:, None], gradients, 0), heights

    rows = np.column_stack([np.tile(start[coordinates], (guides.count, 1)), np.arange(guides.count) + 0.5])
    places = np.tile(start, (guides.count, 1))
    places[:, coordinates] = ascend(measure, rows, 100, _LEAST_GAIN)[0][:, :-1]
    return np.where(places == start, np.nan, places)


def across_gaps(log_density: Callable[[Array], Array], start: Array, axes: Array) -> Array:
    """Where the density becomes positive again, on a line from `start` along a column of the axes."""
    lines = start + _REACHES[:, None, None] * np.vstack([axes.T, -axes.T])
    is_inside = np.isfinite(log_density(np.concatenate(lines))).reshape(lines.shape[:2])
    reentered = ~is_inside[:-1] & is_inside[1:]
    if not reentered.any():
        return lines[0, :0]
    return border(lambda at: np.isfinite(log_density(at)), lines[1:][reentered], lines[:-1][reentered])[0]


def drops(log_density: Callable[[Array], Array], top: Array, height: float, axes: Array) -> Array:
    """Along each column of the axes, the mean fall of the density on both sides. A slope cancels."""
    sides = log_density(top + np.vstack([axes.T, -axes.T])).reshape(2, -1)
    # Beside a wall, only the open side tells the width.
    return height - np.where(np.isneginf(sides), sides[::-1], sides).mean(axis=0)


def narrowed(log_density: Callable[[Array], Array], top: Array, height: float, axes: Array) -> Array:
    """The axes, each halved until the density falls by less than a nat along it."""
    falls = drops(log_density, top, height, np.kron(_SHORTENINGS, axes)).reshape(len(_SHORTENINGS), -1)
    return axes * _SHORTENINGS[np.argmax(falls < 1, axis=0)]
