"""The routes that treat all latents together: annealing from Gaussian fits, and tempering from the prior.

The first is quick, but blind to mass that the fits miss, and its replicates agree regardless. So a pilot
tempers from the prior, knowing nothing of the fits, and its particles are annealed backwards to them.
Particles that the quick route could not have reached measure the mass that it misses.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_gibbs.support.arrays import Array

from ..target import Layout
from .charts import Gaussian, Mixture
from .density import Density, Tempered
from .modes import Modes, with_a_base
from .replicates import Replicates, out_of_reach
from .settling import settle
from .smc import Plan, Route, pilot
from .survey import Survey, fitted_plans
from .verdict import LIMITS, Findings

_USUAL_REPLICATES = 16
_MOST_SETTLING_ROUNDS = 30
_FEWEST_MISSED = 16


@dataclass
class JointLevel:
    replicates: Replicates
    route: str
    modes: int
    facts: dict[str, Any] = field(default_factory=dict)
    """The findings that further replicates do not change."""
    reach: Array = field(default_factory=lambda: np.full(1, -np.inf))
    """See `Replicates.reach`."""

    @property
    def summary(self) -> dict[str, float]:
        return self.replicates.summary

    @property
    def seconds(self) -> float:
        return self.replicates.seconds * len(self.replicates.parts)

    @property
    def particles(self) -> int:
        return self.replicates.particles * len(self.replicates.parts)

    @property
    def findings(self) -> Findings:
        runs = self.replicates
        missed = float(out_of_reach(self.reach, self.particles).mean())
        is_complete = all(plan.complete for plan in runs.plans)
        spread = float(runs.log_zs.std(ddof=1)) if is_complete else math.inf
        return Findings(math.hypot(self.summary["se"], missed), spread, missed, **self.facts)

    @property
    def diagnostics(self) -> dict[str, Any]:
        runs = self.replicates
        return {
            "route": self.route,
            "modes": self.modes,
            "stages": max(len(plan.stages) for plan in runs.plans) - 1,
            "resamplings": float(np.mean([trace[:, 2].sum() for trace in runs.traces])),
            "particles": runs.particles,
            "replicates": runs.log_zs.tolist(),
        }

    def extend(self, factor: float) -> None:
        self.replicates.extend(math.ceil(len(self.replicates.parts) * (factor - 1)))

    def points(self, count: int, rng: np.random.Generator) -> Array:
        return np.concatenate(self.replicates.draws(count // 4, rng, moves=0))

    def draws(self, count: int, rng: np.random.Generator, *, rough: bool = False) -> Array:
        points = self.points(count, rng)[None] if rough else self.replicates.draws(count, rng)
        return self.replicates.plans[0].route.values(np.concatenate(points), self.power).reshape(points.shape)

    @property
    def power(self) -> float:
        plan = self.replicates.plans[0]
        return plan.route.tempered(plan.stages[-1].weights).pull_power

    def rise_over(self, earlier: JointLevel) -> float:
        noise = math.hypot(self.summary["se"], earlier.summary["se"])
        return (self.summary["log_z"] - earlier.summary["log_z"] - 0.01) / noise


@dataclass
class Joint:
    """A source of levels, each slower than the last."""

    _density: Density
    _route_from_prior: Callable[[], Route]
    survey: Survey | None
    """None where a dense fit would cost too much."""
    fewest_replicates: int
    cheap_seconds: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._effort = self._density.effort
        # With no search to confirm it, tempering must show that slower runs find no more.
        self._is_irregular = not self.survey
        self._lower_bounds: tuple[Mixture, Array] | None = None
        if self.survey:
            # Each fit's variational bound is a lower bound on its mode's mass, but fits may overlap.
            mixture = self.survey.modes.mixture
            self._lower_bounds = mixture, mixture.log_masses - np.log(len(mixture.components)) - 0.5

    @cached_property
    def tempering(self) -> Route:
        return self._route_from_prior()

    def levels(self, route: str, witnesses: Array | None = None) -> Iterator[JointLevel]:
        """By "fitted", "prior" or, for validation, "poor fit" alone; by any other name, both in turn.

        `witnesses` are posterior values that the answer must account for.
        """
        survey = self.survey
        if route == "prior" or not survey:
            yield from self._from_prior(is_compulsory=True)
        elif route == "fitted":
            yield from self._from_fits(survey, None)
        elif route == "poor fit":
            yield from self._from_fits(_spoiled(survey, self.rng), None, is_spoiled=True)
        else:
            explored = self._explore()
            is_confirmed = bool(len(explored))
            if witnesses is not None:
                given = self._density.points(witnesses, survey.data_pull, survey.power)
                explored = np.concatenate([explored, given])
            for level in self._from_fits(survey, explored):
                level.facts["is_unconfirmed"] = not is_confirmed
                yield level
                if not is_confirmed:
                    return
            missed = (
                explored[out_of_reach(level.reach, level.particles) > 0.5]
                if len(level.reach) > 1
                else explored[:0]
            )
            if wider := self._widened(survey, missed):
                yield from self._from_fits(wider, explored)
            yield from self._from_prior(is_compulsory=False)

    def _widened(self, survey: Survey, missed: Array) -> Survey | None:
        if len(missed) < _FEWEST_MISSED or not survey.modes.complete or not self._density.target.has_gradient:
            return None
        tempered = Tempered(survey.modes.fits[0].gaussian, survey.weights, survey.data_pull, survey.power)
        modes = with_a_base(self._density, tempered, survey.modes, missed, self.rng)
        return replace(survey, modes=modes) if modes else None

    def _explore(self) -> Array:
        self._effort.activity = "tempering from the prior, as a check"
        plan, cloud = pilot(self.tempering, self._density.pilot_size, self.rng, 0.8)
        # Lagging particles would be mistaken for missed mass. And tempering suppresses large random scales
        # until its very end, so their tail must be given time to fill.
        rounds = 10 if len(self._density.scales) else 1
        for _ in range(plan.complete * _MOST_SETTLING_ROUNDS // rounds):
            cloud, changes = settle(plan, cloud, rounds, self.rng)
            if np.all(np.abs(changes.mean(axis=0)) <= 1.5 * changes.std(axis=0) / np.sqrt(len(changes))):
                break
        return self.tempering.chart.points(cloud.z if plan.complete else cloud.z[:0])

    def _from_fits(
        self, survey: Survey, explored: Array | None, *, is_spoiled: bool = False
    ) -> Iterator[JointLevel]:
        self._effort.activity = "annealing from the fit"
        plans, mixture = fitted_plans(survey, self.rng, refit=not is_spoiled)
        particles, earlier = self._density.batch, None
        for variance in np.array([1, 1 / 4, 1 / 16]) * (2 if is_spoiled else 0.5):
            # The log weights' variance is about the route's length times the length of a stage.
            lengths = [variance / max(plan.lengths.sum(), 1e-9) for plan in plans]
            cost = sum(plan.refined(length).cost for plan, length in zip(plans, lengths, strict=True))
            excess = max(self._round_seconds(particles, cost) / max(self._effort.left, 1e-9), 1)
            refined = [plan.refined(excess * length) for plan, length in zip(plans, lengths, strict=True)]
            level = self._started(refined, mixture, particles, "fitted")
            level.facts["has_further_modes"] = not survey.modes.complete
            if np.isfinite(level.summary["log_z"]):
                self._retrace(level, explored)
                self._lower_bounds = mixture, level.replicates.log_masses - 4 * level.summary["se"]
            level.facts["diverging"] = diverged = level.replicates.divergence(self.rng).both_ways
            level.facts["is_irregular"] = self._is_irregular
            level.facts["rise"] = level.rise_over(earlier) if earlier and self._is_irregular else 0.0
            yield level
            self._is_irregular |= diverged > LIMITS.diverging_again
            # Slower annealing reaches tails and ridges, but never another mode.
            if (
                level.findings.missed > 0.5
                or not survey.modes.complete
                or 8 * level.seconds > self._effort.left
            ):
                return
            if diverged > LIMITS.diverging_again:
                plans = [plan.slowed() for plan in plans]
            earlier = level

    def _retrace(self, level: JointLevel, explored: Array | None) -> None:
        runs = level.replicates
        points = (
            explored if explored is not None and len(explored) else np.concatenate(runs.draws(64, self.rng))
        )
        level.reach = runs.reach(points, self.rng)
        assert runs.mixture
        fit = runs.mixture.merged()
        distances = ((points - fit.mean) / np.linalg.norm(fit.basis, axis=1)) ** 2
        beyond = out_of_reach(level.reach, level.particles) + 1e-300
        level.facts["culprits"]["missed"] = _largest(self._density.layout, beyond @ distances)

    def _from_prior(self, *, is_compulsory: bool) -> Iterator[JointLevel]:
        self._effort.activity = "tempering from the prior"
        particles = self._density.pilot_size * (2 if self._density.seconds < 1e-6 else 1)
        plan, _ = pilot(self.tempering, particles, self.rng, 0.6)
        is_gaussian = self.survey and self.survey.modes.fits[0].is_exact
        plan = replace(plan, has_leaps=bool(len(self._density.scales)) and not is_gaussian)
        length = float(np.clip(0.02 * particles / max(plan.lengths.sum(), 1e-9), 0.1, 0.3))
        levels: list[JointLevel] = []
        while True:
            excess = self._round_seconds(particles, plan.refined(length).cost) / max(self._effort.left, 1e-9)
            if excess > 1 / 2 and (levels or not is_compulsory):
                return
            level = self._started([plan.refined(length * max(excess, 1))], None, particles, "prior")
            levels.append(level)
            diverged = level.replicates.divergence(self.rng)
            is_drifting = level.replicates.is_drifting(self.rng)
            self._is_irregular |= is_drifting or diverged.one_way > 2 * LIMITS.diverging_again
            # Two slowings are needed to see that the estimate has stopped rising.
            rise = level.rise_over(levels[-2]) if len(levels) > 2 else math.inf
            level.facts |= {
                "diverging": diverged.both_ways,
                "is_irregular": True,
                "is_drifting": is_drifting,
                "rise": rise if self._is_irregular else 0.0,
                "passes_modes_by": self._passes_modes_by(level),
            }
            yield level
            if level.facts["passes_modes_by"] and len(levels) > 1:
                return
            if self._is_irregular:
                plan = (plan.slowed() if diverged.one_way > LIMITS.diverging_again / 2 else plan).lingering()
            else:
                particles *= 2
            length /= 2

    def _passes_modes_by(self, level: JointLevel) -> bool:
        """Tempering can pass a narrow mode by. Those that the search found must be among its particles."""
        if not self._lower_bounds or not np.isfinite(level.summary["log_z"]):
            return False
        mixture, log_bounds = self._lower_bounds
        points = level.points(2048, self.rng)
        # The nearest fit is no witness to a point that lies far from them all.
        distances = np.transpose([np.linalg.norm(part.whiten(points), axis=1) for part in mixture.components])
        is_near = distances < 2 * np.sqrt(self._density.size) + 4
        seen = np.mean(np.exp(mixture.log_shares(points)) * is_near, axis=0)
        owed = np.exp(log_bounds - level.summary["log_z"] - 4 * level.summary["se"])
        return bool(owed.sum() > 1.02 or np.any(owed > 1.5 * seen + 0.02))

    def _round_seconds(self, particles: int, cost: int) -> float:
        return self.fewest_replicates * particles * cost * self._density.seconds

    def _started(self, plans: list[Plan], mixture: Mixture | None, particles: int, route: str) -> JointLevel:
        runs = Replicates(plans, mixture, particles, self.rng.spawn(1)[0])
        is_cheap = _USUAL_REPLICATES * runs.seconds < min(2 * self.cheap_seconds, self._effort.left)
        runs.extend(max(_USUAL_REPLICATES * is_cheap, self.fewest_replicates))
        layout = self._density.layout
        blocks = tuple(layout.names[latent] for latent in layout.blocks)
        culprits = {"": layout.names, "diverging": blocks, "rise": blocks}
        if self.survey and len(fits := self.survey.modes.fits) > 1:
            widths = np.linalg.norm(fits[0].gaussian.basis, axis=1)
            apart = _largest(layout, np.ptp([fit.gaussian.mean for fit in fits], axis=0) / widths)
            culprits |= dict.fromkeys(["has_further_modes", "passes_modes_by"], apart)
        modes = mixture or (self.survey and self.survey.modes.mixture)
        return JointLevel(runs, route, len(modes.components) if modes else 1, {"culprits": culprits})


def _largest(layout: Layout, sizes: Array) -> tuple[str, ...]:
    """The latents that hold one of the largest coordinates."""
    parts = zip(layout.names, layout.split(sizes), strict=True)
    return tuple(name for name, part in parts if np.any(part > sizes.max() / 2))


def _spoiled(survey: Survey, rng: np.random.Generator) -> Survey:
    """A test of the moves and the resampling, which a good fit to a Gaussian never needs."""
    fit, size = survey.modes.fits[0], survey.density.size
    shifted = fit.gaussian.points(4 * rng.standard_normal(size) / np.sqrt(size))
    poor = Gaussian(shifted, fit.gaussian.basis * np.exp(rng.uniform(0, 6, size) / np.sqrt(size + 8)))
    return replace(survey, modes=Modes([replace(fit, gaussian=poor)], True))
