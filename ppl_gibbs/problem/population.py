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
class Factored:
    """The covariance factor @ factor.T + floor × I, which may be too wide to write out."""

    factor: Array
    floor: float = 0.0

    def moved(self, width: int, constants: int) -> "Factored":
        """Of the leading features, after so many constant ones."""
        return replace(self, factor=np.pad(self.factor[:width], [(constants, 0), (0, 0)]))

    def axes(self, mean: Array, cross: Array) -> Axes:
        """The directions that only the floor reaches share one entry."""
        factor = np.column_stack([self.factor, mean])
        basis, singular, _ = quick_svd(factor[:, factor.any(axis=0)])
        along = cross @ basis
        return Axes(
            np.append(singular**2, 0) + self.floor,
            np.append(np.ones(len(singular)), len(basis) - len(singular)),
            np.append(along, np.linalg.norm(cross - basis @ along)),
            np.append(mean @ basis, 0),
        )


@dataclass(frozen=True)
class Dense:
    matrix: Array

    def moved(self, width: int, constants: int) -> "Dense":
        return Dense(np.pad(self.matrix[:width, :width], (constants, 0)))

    def axes(self, mean: Array, cross: Array) -> Axes:
        values, basis = np.linalg.eigh(self.matrix + np.outer(mean, mean))
        return Axes(values.clip(0), np.ones(len(values)), cross @ basis, mean @ basis)


@dataclass(frozen=True)
class Population:
    covariance: Factored | Dense
    mean: Array
    cross: Array
    """The covariance of each feature with the signal."""
    signal_mean: float
    signal_variance: float

    def narrowed(self, width: int) -> "Population":
        covariance = self.covariance.moved(width, 0)
        return replace(self, covariance=covariance, mean=self.mean[:width], cross=self.cross[:width])

    def with_constant(self, value: float) -> "Population":
        return replace(
            self,
            covariance=self.covariance.moved(len(self.mean), 1),
            mean=np.append(value, self.mean),
            cross=np.append(0, self.cross),
        )

    def axes(self) -> Axes:
        return self.covariance.axes(self.mean, self.cross)
