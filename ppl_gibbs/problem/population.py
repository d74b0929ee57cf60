"""The first two moments of a row of features u and of the teacher's signal ν."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.spectrum import quick_svd


class Axes(NamedTuple):
    """By eigenvalue of E uuᵀ."""

    values: Array
    counts: Array
    cross: Array
    mean: Array


@dataclass(frozen=True)
class Population:
    factor: Array
    floor: float
    """The features' covariance is factor @ factor.T + floor × I."""
    mean: Array
    cross: Array
    """The covariance of each feature with the signal."""
    signal_mean: float
    signal_variance: float

    def narrowed(self, width: int) -> "Population":
        return replace(self, factor=self.factor[:width], mean=self.mean[:width], cross=self.cross[:width])

    def with_constant(self, value: float) -> "Population":
        return replace(
            self,
            factor=np.pad(self.factor, [(1, 0), (0, 0)]),
            mean=np.append(value, self.mean),
            cross=np.append(0, self.cross),
        )

    def axes(self) -> Axes:
        """The directions that only the floor reaches share one entry."""
        factor = np.column_stack([self.factor, self.mean])
        basis, singular, _ = quick_svd(factor[:, factor.any(axis=0)])
        cross = self.cross @ basis
        return Axes(
            np.append(singular**2, 0) + self.floor,
            np.append(np.ones(len(singular)), len(basis) - len(singular)),
            np.append(cross, np.linalg.norm(self.cross - basis @ cross)),
            np.append(self.mean @ basis, 0),
        )
