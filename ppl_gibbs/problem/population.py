"""The first two moments of a row of features u and of the teacher's signal ν, and what they leave out."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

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

    def narrowed(self, width: int) -> Factored:
        return replace(self, factor=self.factor[:width])

    def with_constant(self) -> Factored:
        return replace(self, factor=np.pad(self.factor, [(1, 0), (0, 0)]))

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

    def narrowed(self, width: int) -> Dense:
        return Dense(self.matrix[:width, :width])

    def with_constant(self) -> Dense:
        return Dense(np.pad(self.matrix, (1, 0)))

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

    def narrowed(self, width: int) -> Population:
        covariance = self.covariance.narrowed(width)
        return replace(self, covariance=covariance, mean=self.mean[:width], cross=self.cross[:width])

    def with_constant(self, value: float) -> Population:
        return replace(
            self,
            covariance=self.covariance.with_constant(),
            mean=np.append(value, self.mean),
            cross=np.append(0, self.cross),
        )

    def axes(self) -> Axes:
        return self.covariance.axes(self.mean, self.cross)


class Departures(NamedTuple):
    """From Gaussian rows, in ways that more features do not average away."""

    lengths: float = 0.0
    """The relative variance of a factor that all the squared features of a row share."""
    skewness: float = 0.0
    kurtosis: float = 0.0
    """Of the signal, in excess of a normal's."""

    @classmethod
    def of(cls, features: Array, signal: Array) -> Departures:
        even, odd = (np.vecdot(half, half) for half in (features[:, ::2], features[:, 1::2]))
        shared = np.mean(even * odd) / (even.mean() * odd.mean()) - 1 if odd.any() and even.any() else 0.0
        return cls(float(shared), float(stats.skew(signal)), float(stats.kurtosis(signal)))
