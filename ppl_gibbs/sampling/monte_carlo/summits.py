"""Where a density is written as the sum of a few, the peak of each. A narrow one may draw no other climb."""

from dataclasses import dataclass

import jax
import numpy as np

from ppl_gibbs.support.arrays import Array

from ..target import Target
from .ascent import ascend
from .programs import double_precision


@dataclass(frozen=True)
class Summits:
    coordinates: Array
    """Those in which the components differ."""
    places: Array
    """A row for each component."""

    @classmethod
    @double_precision()
    def of(cls, target: Target, prior_draws: Array) -> Summits:
        if not (found := target.components()):
            return cls(np.arange(0), np.empty((0, 0)))
        coordinates, start = target.layout.coordinates(found.latents), np.median(prior_draws, axis=0)

        def log_density(row: jax.Array) -> jax.Array:
            """The component's index rides along as a last coordinate, which has no gradient."""
            values = jax.numpy.asarray(start).at[coordinates].set(row[:-1])
            return found.log_density(values, row[-1].astype(int))

        program = jax.jit(jax.value_and_grad(log_density))

        def measure(rows: Array) -> tuple[Array, Array, Array]:
            heights, gradients = map(np.array, zip(*map(program, rows), strict=True))
            is_usable = np.isfinite(heights) & np.isfinite(gradients).all(axis=1)
            return np.where(is_usable, heights, -np.inf), np.where(is_usable[:, None], gradients, 0), heights

        rows = np.column_stack([np.tile(start[coordinates], (found.count, 1)), np.arange(found.count) + 0.5])
        return cls(coordinates, ascend(measure, rows, 100, 1e-3)[0][:, :-1])

    def beside(self, value: Array) -> Array:
        """Flat values at each summit, which take their other coordinates from this one."""
        values = np.tile(value, (len(self.places), 1))
        values[:, self.coordinates] = self.places
        return values
