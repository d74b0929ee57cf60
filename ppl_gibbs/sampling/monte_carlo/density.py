"""A target's log density, compiled and batched over particles."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import betaln, gammaln

from ppl_gibbs.support.arrays import Array

from ..target import Target
from .charts import Chart, Diagonal, Gaussian
from .cost import Cost
from .effort import Effort
from .kernels import DataPull, GradientFreeKernels, Kernels
from .programs import double_precision, kept, meanwhile

# A dense fit costs the cube of the dimension at each of its steps.
MOST_DENSE = 1200
_FEW = 8
PRIOR, CONSTRAINT, LIKELIHOOD, REFERENCE = range(4)
"""The four log terms: the prior, any constraint on it, the likelihood, and a fitted reference."""


@dataclass(frozen=True)
class Tempered[C: Chart]:
    """exp(weights · terms), as a density of particles z with u = chart.points(z)."""

    chart: C
    weights: Array
    data_pull: DataPull | None
    """None leaves the values as they are."""
    pull_power: float


class Flowed(NamedTuple):
    z: Array
    terms: Array
    kinetic: Array
    gradient: Array


def combine(terms: Array, weights: Array) -> Array:
    """weights · terms, with overflow counted as zero density; `diagnose` vouches for that."""
    used = weights != 0
    with np.errstate(invalid="ignore", over="ignore"):
        total = terms[:, used] @ weights[used]
    return np.where(np.isfinite(total), total, -np.inf)


class Density:
    @double_precision()
    def __init__(self, target: Target, cost: Cost, effort: Effort, *, is_dense: bool = True):
        self.target, self.effort, self._is_dense = target, effort, is_dense
        self.layout = target.layout
        self.size = target.layout.size
        self._data = jax.device_put(list(target.data)) if target.has_gradient else list(target.data)
        self._kernels: Any = (
            kept(target, "joint", lambda: Kernels(target.log_terms, target.layout))
            if target.has_gradient
            else GradientFreeKernels(target.totals)
        )
        self.seconds = cost.gradient + 1.5e-11 * self.size**2 * is_dense
        """Nominal seconds for one gradient, with its chart."""
        fewest = 32 if self.size < 200 and jax.default_backend() == "cpu" else 256
        self.batch = int(np.clip(2 ** round(math.log2(1.2e-3 / self.seconds)), fewest, 256))
        self.batch = self.batch if is_dense else 32
        self.pilot_size = 512 if self.seconds < 1e-6 else max(self.batch, 128 if is_dense else 64)
        self.non_centred = DataPull(
            np.zeros(self.size), np.zeros((self.size, 1 + len(self.layout.coordinates(self.layout.shared))))
        )
        blocks = self.layout.coordinates(self.layout.blocks)
        self.parents = np.delete(np.arange(self.size), blocks) if len(blocks) else blocks
        """In a hierarchical model, the coordinates outside its blocks."""
        sizes = [math.prod(shape) for shape in self.layout.shapes]
        small = tuple(latent for latent, size in enumerate(sizes) if size <= _FEW < max(sizes))
        self.scales = self.parents if len(blocks) else self.layout.coordinates(small)
        """The coordinates that may scale many others, through the prior or by multiplying them."""

    @cached_property
    def _identity(self) -> Chart:
        """Of the same kind as the fits, so that one program serves both."""
        if not self._is_dense:
            return Diagonal(np.zeros(self.size), np.ones(self.size))
        return Gaussian(np.zeros(self.size), np.eye(self.size))

    @property
    def is_hierarchical(self) -> bool:
        return bool(self.layout.blocks)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Compile both programs side by side, while the caller does other work."""
        origin = np.zeros((1, self.size))
        with meanwhile(lambda: self.evaluate(self.plain(np.zeros(4)), origin)):
            self.points(origin, self.non_centred, 0)
            yield

    def plain(self, weights: Array, data_pull: DataPull | None = None) -> Tempered:
        """The density of the values themselves or, with `data_pull`, of the points."""
        return Tempered(self._identity, weights, data_pull, float(weights[LIKELIHOOD]))

    @double_precision()
    def flow(
        self, tempered: Tempered, z: Array, momentum: Array, angle: Array, frame: Array, steps: int
    ) -> Flowed:
        chart, data_pull = tempered.chart, tempered.data_pull
        settings = np.array([*tempered.weights, steps, tempered.pull_power, data_pull is not None, chart.dof])
        fixed = (frame, settings, chart.on_device, data_pull or self.non_centred, self._data)
        self.effort.charge(-(-len(z) // self.batch) * self.batch * (steps + 1) * self.seconds)
        results = [self._kernels.flow(*batch, *fixed) for batch in self._batches(z, momentum, angle[:, None])]
        z, terms, gradient = (np.concatenate(parts)[: len(z)] for parts in zip(*results, strict=True))
        terms[:, PRIOR] += chart.log_volume
        terms[:, REFERENCE] += (
            gammaln(half := self.size / 2) - betaln(chart.dof / 2, half) - half * np.log(chart.dof * np.pi)
        )
        return Flowed(z, terms[:, :4], terms[:, 4], gradient)

    def evaluate(self, tempered: Tempered, z: Array, *, gradient: bool = False) -> Flowed:
        frame = np.stack([np.zeros(self.size), np.ones(self.size)])
        return self.flow(tempered, z, z, np.zeros(len(z)), frame, int(gradient))

    def terms(self, values: Array) -> Array:
        return self.evaluate(self.plain(np.zeros(4)), values).terms[:, :3]

    @double_precision()
    def describe(
        self, given: Array, data_pull: DataPull, power: float, *, straighten: bool
    ) -> tuple[Array, Array]:
        """The values, and (point, gain, noise) for the coordinates of the hierarchical blocks."""
        results = [
            self._kernels.describe(batch, data_pull, float(power), straighten, self._data)
            for (batch,) in self._batches(given)
        ]
        values, described = (np.concatenate(parts)[: len(given)] for parts in zip(*results, strict=True))
        return values, described.swapaxes(0, 1)

    def values(self, points: Array, data_pull: DataPull, power: float) -> Array:
        return self.describe(points, data_pull, power, straighten=True)[0] if self.is_hierarchical else points

    def points(self, values: Array, data_pull: DataPull, power: float) -> Array:
        if not self.is_hierarchical:
            return values
        points = values.copy()
        points[:, self.layout.coordinates(self.layout.blocks)] = self.describe(
            values, data_pull, power, straighten=False
        )[1][0]
        return points

    def _batches(self, *arrays: Array) -> Iterator[list[Array]]:
        """Slices of one fixed length, as every other length would be compiled afresh."""
        for start in range(0, len(arrays[0]), self.batch):
            parts = [array[start : start + self.batch] for array in arrays]
            yield [
                part if len(part) == self.batch else np.resize(part, (self.batch, part.shape[1]))
                for part in parts
            ]
