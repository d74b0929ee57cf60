"""The density of θ with x integrated out, for any number of θ."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np

from ppl_gibbs.support.arrays import Array

from ..programs import meanwhile
from ..replicates import log_mean
from .density import ConditionalDensity
from .fit import Correction, Fit, Fitter
from .inner import Inner, Setting, integrate
from .proposal import Proposal, adapt
from .sparsity import Pattern
from .split import Split

_MOST_REMEMBERED_NUMBERS = 5e6
_MOST_FACTORS = 60
_SECONDS_A_ROUND = 0.03
_SECONDS_FOR_STARTS = 0.1
_POOLED_CHAINS = 8
_FITTED_DRAWS = 96
# In standard deviations: how far annealing, and a group's grid, can be trusted to reach.
_ANNEALING_REACH, _GRID_REACH = 4.0, 30.0
_NEGLIGIBLE = 30.0
# In nats: how far down a tail is compared, and a change of shape that costs a third of the draws.
_DEPTH, _MOST_RESHAPING = 8.0, 0.6


@dataclass
class Memory:
    """Fits at the best θ so far, from the nearest of which Newton's method starts."""

    theta: Array
    means: Array
    heights: Array
    correction: Correction | None = None
    only_fit: Fit | None = None

    def add(self, theta: Array, means: Array, heights: Array) -> None:
        heights = np.concatenate([self.heights, heights])
        most = int(np.clip(_MOST_REMEMBERED_NUMBERS // max(means.shape[1], 1), 8, 256))
        best = np.argsort(-heights, kind="stable")[: np.clip(np.isfinite(heights).sum(), 1, most)]
        self.theta, self.means = np.vstack([self.theta, theta])[best], np.vstack([self.means, means])[best]
        self.heights = heights[best]


class Marginal:
    def __init__(self, density: ConditionalDensity, pattern: Pattern):
        density.fit_calls_to(pattern.numbers + pattern.probes.size, is_dense=not len(pattern.core))
        self.fitter = Fitter(density, pattern)
        self._pace(density, pattern.seconds(density.each) + 3 * density.seconds / density.batch)

    def _pace(self, density: ConditionalDensity, seconds: float) -> None:
        self.density, self._outer = density, density.split.sizes[0]
        # Without θ there is one fit, and a few of its chains stand for a draw.
        is_pooled = not self._outer and not density.split.groups
        self.batch = density.chains // _POOLED_CHAINS if is_pooled else density.batch
        self.chains = _POOLED_CHAINS if is_pooled else density.chains
        self.fit_seconds = seconds
        """For one factor at one θ, and a few steps with it."""
        self.round_size = self.whole_batches(
            np.clip(_SECONDS_A_ROUND * density.effort.care / seconds, 16 + 8 * self._outer, 2048)
        )
        self._call_seconds = seconds * density.batch / 4
        self.memory = Memory(np.zeros((1, self._outer)), np.zeros((1, density.size)), np.full(1, -np.inf))
        self._whiten: Callable[[Array], Array] = np.asarray

    def with_split(self, split: Split) -> Marginal:
        """The same latents, with θ measured in another way."""
        density = copy(self.density)
        density.split = split
        return self._like(density)

    def _like(self, density: ConditionalDensity) -> Marginal:
        return Marginal(density, self.fitter.pattern)

    def compile(self) -> None:
        """Side by side, what the first fit would compile in turn."""
        density = self.density
        if not self._outer:  # Then one Hessian is a large share of all the work.
            return
        theta = np.zeros((density.batch, self._outer))
        x = np.zeros((density.batch, density.chains, density.size))
        if density.is_differenced:
            density.gradients(theta, x)
            return
        with meanwhile(lambda: (density.by_group if density.split.groups else density.gradients)(theta, x)):
            self.fitter.precision(theta, x[:, 0])
            if density.split.groups:
                density.gradients(theta, x)

    def whole_batches(self, count: float) -> int:
        return int(np.ceil(count / self.batch)) * self.batch

    def _padded(self, theta: Array) -> Array:
        return theta[np.arange(self.whole_batches(len(theta))) % len(theta)]

    def _fit(self, theta: Array, rng: np.random.Generator) -> Fit:
        memory = self.memory
        if memory.only_fit:
            return memory.only_fit
        here, there = self._whiten(theta), self._whiten(memory.theta)
        starts = memory.means[np.argmin(np.vecdot(there, there) - 2 * here @ there.T, axis=1)]
        if self._outer:
            return self.fitter.peak(theta, starts, memory.correction, rng)
        memory.only_fit = self.fitter.peak(theta, starts, memory.correction, rng, _MOST_FACTORS)
        return memory.only_fit

    def correct(self, rng: np.random.Generator) -> None:
        """Move every later fit from Laplace's towards the variational optimum."""
        theta = self.memory.theta[:1]
        correction = self.fitter.correction(theta[0], self.memory.means[0], rng)
        self.memory = Memory(theta, correction.mean[None], np.full(1, -np.inf), correction)

    def fits[R](
        self,
        theta: Array,
        use: Callable[[slice, Fit, np.random.Generator], R],
        rng: np.random.Generator,
    ) -> Iterator[R]:
        """Hand each batch's rows and fit to `use`. The θ must fill whole batches."""

        def run(task: tuple[int, np.random.Generator]) -> R:
            rows, rng = slice(task[0], task[0] + self.batch), task[1]
            with np.errstate(all="ignore"):
                return use(rows, self._fit(theta[rows][: self.density.batch], rng), rng)

        if not self._outer:
            self._fit(theta[:1], rng)
        tasks = zip(range(0, len(theta), self.batch), rng.spawn(len(theta) // self.batch), strict=True)
        return self.density.effort.map(run, tasks, self._call_seconds)

    def inner(self, theta: Array, fit: Fit, setting: Setting, rng: np.random.Generator) -> Inner:
        inner = integrate(self.fitter, theta[: self.density.batch], fit, setting, rng)
        return Inner(*(part.reshape(self.batch, -1, *part.shape[2:]) for part in inner))

    def integrals[R](
        self,
        theta: Array,
        setting: Setting,
        use: Callable[[Array, Inner, np.random.Generator], R],
        rng: np.random.Generator,
    ) -> Iterator[R]:
        return self.fits(
            theta,
            lambda rows, fit, rng: use(theta[rows], self.inner(theta[rows], fit, setting, rng), rng),
            rng,
        )

    def locate(
        self,
        start: Proposal,
        has_budget: Callable[[], bool],
        rng: np.random.Generator,
        setting: Setting | None = None,
        is_wanted: Callable[[Array], Array | bool] = lambda theta: True,
    ) -> tuple[Proposal, bool]:
        """A proposal for θ, and whether it fits. Without a `setting`, Laplace's value is the integral."""
        if self.density.split.groups:
            setting = (setting or Setting())._replace(grids=1)

        converged: list[float] = []

        def is_worthwhile() -> bool:
            """Newton's method never settles on a kink, as under a Laplace prior."""
            return has_budget() and bool(setting or len(converged) < 3 or max(converged[-2:]) > 0.2)

        def log_density(given: Array, proposal: Proposal) -> Array:
            theta = self._padded(given)

            def heights(rows: slice, fit: Fit, rng: np.random.Generator) -> tuple[Array, ...]:
                if setting:
                    return (
                        log_mean(self.inner(theta[rows], fit, setting, rng).log_weights),
                        fit.mean,
                        fit.is_converged,
                    )
                return fit.height + fit.log_volume, fit.mean, fit.is_converged

            self._whiten = proposal.whiten
            parts = self.fits(theta, heights, rng)
            values, peaks, is_converged = map(np.concatenate, zip(*parts, strict=True))
            converged.append(is_converged.mean())
            values = np.where(values < np.inf, values, -np.inf)
            self.memory.add(theta[: len(peaks)], peaks, values[: len(peaks)])
            return np.where(is_wanted(given), values[: len(given)], -np.inf)

        if self._outer:
            return adapt(log_density, start, self.round_size, is_worthwhile, rng)
        return start, bool(setting or np.isfinite(log_density(start.draw(self.batch, rng), start)).all())

    def follows_laplace(self, proposal: Proposal, setting: Setting, rng: np.random.Generator) -> bool:
        """Whether annealing only shifts Laplace's value, so that a proposal fitted to that will serve."""
        if not self._outer or self.memory.correction:
            return False
        theta = proposal.evened().draw(self.round_size, rng)

        def both(rows: slice, fit: Fit, rng: np.random.Generator) -> Array:
            annealed = log_mean(self.inner(theta[rows], fit, setting, rng).log_weights)
            return np.stack([annealed, fit.height + fit.log_volume])

        values = np.nan_to_num(np.hstack(list(self.fits(theta, both, rng))), nan=-np.inf, neginf=-np.inf)
        matters = np.any(values > values.max(axis=1, keepdims=True) - _DEPTH, axis=0)
        return bool(np.std(np.subtract(*values)[matters]) < _MOST_RESHAPING)

    def laplace(self, theta: Array, rng: np.random.Generator) -> Array:
        heights = np.concatenate(
            list(self.fits(self._padded(theta), lambda _, fit, __: fit.height + fit.log_volume, rng))
        )
        return np.where(heights < np.inf, heights, -np.inf)[: len(theta)]

    def cut(self, theta: Array) -> Array:
        """The log density at the best x so far, which shows the walls without a fit."""
        density = self.density
        x = np.tile(self.memory.means[0], (density.batch, density.chains, 1))
        batches = self._padded(theta).reshape(-1, density.batch, self._outer)
        return np.concatenate([density.gradients(rows, x)[0][:, 0] for rows in batches])[: len(theta)]

    def fitted_values(self, proposal: Proposal, rng: np.random.Generator) -> Array:
        """Draws from the proposal, and from the fit at each."""
        density, theta = self.density, proposal.draw(self.whole_batches(_FITTED_DRAWS), rng)

        def drawn(rows: slice, fit: Fit, rng: np.random.Generator) -> Array:
            u = rng.standard_normal((density.batch, self.batch // density.batch, density.size))
            return density.split.joined(theta[rows], np.concatenate(fit.values(u)))

        return np.concatenate(list(self.fits(theta, drawn, rng)))

    def _lies_below(self, value: Array, rng: np.random.Generator) -> bool:
        """Whether the density at a flat value exceeds the peak that is fitted at its θ."""
        density = self.density
        theta, x = density.split.parted(np.tile(value, (density.batch, 1)))
        height = density.gradients(theta, np.repeat(x[:, None], density.chains, axis=1))[0][0, 0]
        return bool(height > self._fit(theta, rng).height[0] + 1)

    def is_usable(self, starts: Array, tops: Array, rng: np.random.Generator) -> bool:
        """Whether x has a peak at the best θ, and no other that matters is found from the `starts`.

        `tops` are flat values at which there may be one.
        """
        density = self.density
        if not np.isfinite(self.memory.heights[0]) or any(self._lies_below(top, rng) for top in tops):
            return False
        if density.split.is_gaussian and not len(tops):
            return True
        theta, peak = (
            np.repeat(best[:1], density.batch, axis=0) for best in (self.memory.theta, self.memory.means)
        )
        fit = self.fitter.peak(theta, peak, None, rng, _MOST_FACTORS)
        if not fit.is_converged[0]:
            return False
        calls = -(-int(np.clip(_SECONDS_FOR_STARTS / self.fit_seconds, 2, 32) + len(tops)) // density.batch)
        starts = np.vstack([density.split.parted(tops)[1], -peak[:1], starts])
        for chunk in np.resize(starts, (calls, density.batch, density.size)):
            other = self.fitter.peak(theta, chunk, None, rng, _MOST_FACTORS // 2)
            offsets = fit.factor.whiten((other.mean - fit.mean)[:, None])[:, 0]
            if density.split.groups:
                is_apart = np.abs(offsets).max(axis=1) > _GRID_REACH
            else:
                is_apart = np.linalg.norm(offsets, axis=1) > _ANNEALING_REACH
                is_apart &= other.height + other.log_volume > fit.height + fit.log_volume - _NEGLIGIBLE
            if np.any(is_apart & other.is_converged):
                return False
        return True
