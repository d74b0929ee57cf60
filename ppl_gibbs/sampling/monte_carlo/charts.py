"""Fits that serve as reference distributions and as systems of coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np
import scipy.linalg
from scipy.special import logsumexp

from ppl_gibbs.support.arrays import Array

# Degrees of freedom at which a Student-t is a Gaussian to rounding error.
NORMAL = 1e15


class Chart(Protocol):
    """An affine map from particles z to points, with any structure. z is a standard Student-t with `dof`."""

    mean: Array
    dof: float

    @property
    def log_volume(self) -> float: ...

    @property
    def on_device(self) -> Any:
        """`points` as a `jax.tree_util.Partial`, whose arrays are arguments of the compiled programs."""

    def points(self, z: Array) -> Array: ...

    def whiten(self, points: Array) -> Array: ...

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((count, len(self.mean)))
        return z * np.sqrt(self.dof / rng.chisquare(self.dof, (count, 1)))


def _affine(mean: Any, basis: Any, z: Any) -> Any:
    return mean + z @ basis.T


@dataclass(frozen=True)
class Gaussian(Chart):
    """The dense chart: the law of mean + basis @ z."""

    mean: Array
    basis: Array
    dof: float = NORMAL

    @cached_property
    def _factors(self) -> Any:
        return scipy.linalg.lu_factor(self.basis, check_finite=False)

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(np.abs(np.diag(self._factors[0]))).sum())

    @cached_property
    def on_device(self) -> Any:
        return jax.tree_util.Partial(_affine, *jax.device_put((self.mean, self.basis)))

    def points(self, z: Array) -> Array:
        return _affine(self.mean, self.basis, z)

    def whiten(self, points: Array) -> Array:
        return self.solve((points - self.mean).T).T

    def solve(self, matrix: Array) -> Array:
        return scipy.linalg.lu_solve(self._factors, matrix, check_finite=False)

    def log_density(self, points: Array) -> Array:
        """The Gaussian density, whatever `dof` is."""
        squares = np.sum(self.whiten(points) ** 2, axis=1)
        return -(squares + len(self.mean) * np.log(2 * np.pi)) / 2 - self.log_volume


def _stretched(mean: Any, sd: Any, z: Any) -> Any:
    return mean + sd * z


@dataclass(frozen=True)
class Diagonal(Chart):
    mean: Array
    sd: Array
    dof: float = NORMAL

    @classmethod
    def around(cls, draws: Array) -> Diagonal:
        lower, centre, upper = np.percentile(draws, [16, 50, 84], axis=0)
        return cls(centre, np.where(upper > lower, (upper - lower) / 2, 1.0))

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.sd).sum())

    @cached_property
    def on_device(self) -> Any:
        return jax.tree_util.Partial(_stretched, *jax.device_put((self.mean, self.sd)))

    def points(self, z: Array) -> Array:
        return _stretched(self.mean, self.sd, z)

    def whiten(self, points: Array) -> Array:
        return (points - self.mean) / self.sd


@dataclass(frozen=True)
class Mixture:
    """A Gaussian for each mode, and a rough log mass for each."""

    components: list[Gaussian]
    log_masses: Array

    def log_parts(self, points: Array) -> Array:
        return np.stack([part.log_density(points) for part in self.components], axis=1) + self.log_masses

    def log_shares(self, points: Array) -> Array:
        """A partition of unity: how much of each point is counted with each component."""
        if len(self.components) == 1:
            return np.zeros((len(points), 1))
        parts = self.log_parts(points)
        return parts - logsumexp(parts, axis=1, keepdims=True)

    def merged(self) -> Gaussian:
        """One Gaussian that spans all components."""
        if len(self.components) == 1:
            return self.components[0]
        mean = np.mean([part.mean for part in self.components], axis=0)
        columns = np.hstack([np.column_stack([part.basis, part.mean - mean]) for part in self.components])
        return Gaussian(mean, np.linalg.qr(columns.T / np.sqrt(len(self.components)), mode="r").T)
