"""A model's log density, compiled and batched over particles."""

import math
import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pytensor.tensor as pt

from ppl_gibbs.arrays import Array
from ppl_gibbs.errors import ModelError
from ppl_gibbs.sampling.engine.gaussian import Gaussian
from ppl_gibbs.sampling.translate.graph import ModelGraph
from ppl_gibbs.sampling.translate.hierarchy import find_hierarchy
from ppl_gibbs.sampling.translate.jax_backend import double_precision
from ppl_gibbs.sampling.translate.kernels import Kernels, Layout, Sites
from ppl_gibbs.sampling.translate.log_scale import on_log_scale
from ppl_gibbs.sampling.translate.to_jax import Program, program

PRIOR, CUT, LIKELIHOOD, REFERENCE = range(4)
"""The four log terms: the latents' own priors, prior Potentials, the likelihood, and a fitted reference."""

MOST_DIMENSIONS = 6000
_KEPT_PROGRAMS = 16
_compiled: dict[Hashable, Kernels] = {}
_compiled_lock = threading.Lock()


@dataclass(frozen=True)
class Target:
    """exp(weights · terms), as a density of particles z with u = chart.mean + chart.basis @ z."""

    chart: Gaussian
    weights: Array
    sites: Sites | None
    """None leaves the values as they are."""
    site_power: float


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
    def __init__(self, graph: ModelGraph):
        self.graph = graph
        names = list(graph.latents)
        self.size = sum(map(math.prod, graph.shapes.values()))
        if self.size > MOST_DIMENSIONS:
            raise ModelError(
                f"The model has {self.size:,} free parameters; the limit is {MOST_DIMENSIONS:,}. "
                "Integrate out Gaussian latents, or use fewer."
            )
        hierarchy = find_hierarchy(graph)
        self.layout = Layout(
            tuple(graph.shapes.values()),
            tuple(map(names.index, hierarchy.blocks)),
            tuple(map(names.index, hierarchy.shared)),
        )
        groups = [names, graph.potentials_in("prior"), graph.likelihood_terms]
        totals = [
            sum((graph.log_terms[name].sum() for name in group), pt.constant(0.0, dtype="float64"))
            for group in groups
        ]
        described = on_log_scale(part for block in hierarchy.blocks.values() for part in block)
        lifted = program(list(graph.values.values()), [*totals, *described])
        self._data = jax.device_put([lifted.scalars, *lifted.arrays])
        try:
            self._kernels = _kernels_for(lifted, self.layout, self._data)
        except (NotImplementedError, TypeError, IndexError) as error:
            raise _unsupported(graph, error) from error
        self.seconds = self._kernels.seconds
        """Nominal seconds for one gradient, the unit in which default budgets are set."""
        fewest = 32 if self.size < 200 and jax.default_backend() == "cpu" else 256
        self.batch = int(np.clip(2 ** round(math.log2(1.2e-3 / self.seconds)), fewest, 256))
        self.non_centred = Sites(
            np.zeros(self.size), np.zeros((self.size, 1 + len(self.layout.coordinates(self.layout.shared))))
        )
        blocks = self.layout.coordinates(self.layout.blocks)
        self.parents = np.delete(np.arange(self.size), blocks) if len(blocks) else blocks
        """In a hierarchical model, the coordinates outside its blocks."""
        self._identity = Gaussian(np.zeros(self.size), np.eye(self.size))
        self.evaluations = 0
        self._count_lock = threading.Lock()

    @property
    def is_hierarchical(self) -> bool:
        return bool(self.layout.blocks)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Compile both programs side by side, while the caller does other work: XLA releases the GIL."""
        origin = np.zeros((1, self.size))
        with ThreadPoolExecutor(1) as pool:
            compiled = pool.submit(self.evaluate, self.plain(np.zeros(4)), origin)
            self.points(origin, self.non_centred, 0)
            yield
            compiled.result()

    def plain(self, weights: Array, sites: Sites | None = None) -> Target:
        """The density of the values themselves or, with `sites`, of the points."""
        return Target(self._identity, weights, sites, float(weights[LIKELIHOOD]))

    @double_precision()
    def flow(
        self, target: Target, z: Array, momentum: Array, angle: Array, frame: Array, steps: int
    ) -> Flowed:
        chart, sites = target.chart, target.sites
        settings = np.array([*target.weights, steps, target.site_power, sites is not None, chart.dof])
        fixed = (frame, settings, chart.on_device, sites or self.non_centred, self._data)
        try:
            results = [
                self._kernels.flow(*batch, *fixed) for batch in self._batches(z, momentum, angle[:, None])
            ]
        except (NotImplementedError, ValueError) as error:
            raise _unsupported(self.graph, error) from error
        z, terms, gradient = (np.concatenate(parts)[: len(z)] for parts in zip(*results, strict=True))
        with self._count_lock:
            self.evaluations += len(results) * self.batch * (steps + 1)
        terms[:, PRIOR] += chart.log_volume
        terms[:, REFERENCE] += chart.log_peak
        return Flowed(z, terms[:, :4], terms[:, 4], gradient)

    def evaluate(self, target: Target, z: Array, *, gradient: bool = False) -> Flowed:
        frame = np.stack([np.zeros(self.size), np.ones(self.size)])
        return self.flow(target, z, z, np.zeros(len(z)), frame, int(gradient))

    @double_precision()
    def describe(self, given: Array, sites: Sites, power: float, *, straighten: bool) -> tuple[Array, Array]:
        """The values, and (point, gain, noise) for the coordinates of the hierarchical blocks."""
        results = [
            self._kernels.describe(batch, sites, float(power), straighten, self._data)
            for (batch,) in self._batches(given)
        ]
        values, described = (np.concatenate(parts)[: len(given)] for parts in zip(*results, strict=True))
        return values, described.swapaxes(0, 1)

    def values(self, points: Array, sites: Sites, power: float) -> Array:
        return self.describe(points, sites, power, straighten=True)[0] if self.is_hierarchical else points

    def points(self, values: Array, sites: Sites, power: float) -> Array:
        if not self.is_hierarchical:
            return values
        points = values.copy()
        points[:, self.layout.coordinates(self.layout.blocks)] = self.describe(
            values, sites, power, straighten=False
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


def _kernels_for(lifted: Program, layout: Layout, data: list[Array]) -> Kernels:
    """Reuse the compiled programs of the last few structures; keeping them all would let memory grow."""
    key = (lifted.structure(), layout)
    if key[0] is None:
        return Kernels(lifted.function(), layout, data)
    with _compiled_lock:
        _compiled[key] = _compiled.pop(key) if key in _compiled else Kernels(lifted.function(), layout, data)
        if len(_compiled) > _KEPT_PROGRAMS:
            del _compiled[next(iter(_compiled))]
        return _compiled[key]


def _unsupported(graph: ModelGraph, error: Exception) -> ModelError:
    """Name the first variable whose term JAX cannot run or differentiate."""
    inputs = list(graph.values.values())
    culprit = "the model"
    for name, term in graph.log_terms.items():
        try:
            lifted = program(inputs, [term.sum().astype("float64")])
            function = lifted.function()
            jax.eval_shape(
                jax.grad(lambda values, data, f=function: f(*values, *data)[0]),
                [np.zeros(shape) for shape in graph.shapes.values()],
                [lifted.scalars, *lifted.arrays],
            )
        except (NotImplementedError, TypeError, IndexError, ValueError):
            culprit = repr(name)
            break
    return ModelError(
        f"JAX cannot run or differentiate the density of {culprit} ({str(error).splitlines()[0]}). Write "
        "that step with PyTensor's own operations, or as a JAX function wrapped by pytensor.wrap_jax."
    )
