"""Importance sampling of a wide regression's scales, with one annealed chain at each draw."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from ppl_gibbs.support.arrays import Array

from ..conditional.proposal import Proposal, capped
from ..effort import OutOfTime
from ..replicates import CHAINS, out_of_reach
from ..smc import systematic
from ..verdict import LIMITS, Findings, faults
from ..weighted import Weighted
from .annealing import Schedule, annealed, later, moved, scheduled, searched
from .sweeps import BATCH, Sweeps

_SEARCHERS = 2 * BATCH
_FEWEST_RUNS, _MORE_RUNS, _AFFORDABLE_RUNS = 10 * BATCH, 4 * BATCH, 30 * BATCH
_PATIENCE = 2.5
_MOST_KEPT_NUMBERS = 2e7
# Beyond this relative variance of the weights, or share out of reach, longer runs serve better than more.
_MOST_DILUTED, _MOST_MISSED = 8.0, 0.08


@dataclass
class WideLevel:
    sweeps: Sweeps
    schedule: Schedule
    proposal: Proposal
    patience: float
    replicates: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._parts: list[Array] = []
        self._ends: list[Array] = []
        self._reach = self._retraced = np.empty(0)
        self.seconds = 0.0

    def _run(
        self, values: Array, rng: np.random.Generator, *, is_backward: bool = False
    ) -> tuple[Array, Array]:
        """Each chain's log weight and final log likelihood, and its final values."""
        chains, log_prior = self.sweeps.started(values)
        log_weights = log_prior - self.proposal.log_density(chains.theta[:, self.sweeps.scales])
        log_weights += annealed(
            self.sweeps, chains, self.schedule, self.patience, rng, is_backward=is_backward
        )
        # A draw so far out that it overflows has no density; see `lost_to_overflow`.
        log_weights[np.isnan(log_weights)] = -np.inf
        return np.stack([log_weights, np.nan_to_num(chains.likelihood, neginf=0)]), self.sweeps.values(chains)

    def _hardest_first(self, scales: Array) -> Array:
        """An order that puts like with like, since a batch shares its schedule."""
        return np.argsort(-self.schedule.rounds(scales))

    def _batches(self, rows: Array) -> Iterator[tuple[Array, np.random.Generator]]:
        count = len(rows) // BATCH
        return zip(np.split(rows, count), self.rng.spawn(count), strict=True)

    def add(self, count: int) -> None:
        """All are kept or, if time runs out, none: those that had finished would be no fair sample."""
        before = self.sweeps.effort.spent
        scales = self.proposal.draw(BATCH * math.ceil(count / BATCH), self.rng)

        def run(job: tuple[Array, np.random.Generator]) -> tuple[Array, Array]:
            return self._run(self.sweeps.wide.draw_given(*job), job[1])

        jobs = self._batches(scales[self._hardest_first(scales)])
        parts, ends = zip(*self.sweeps.each(run, jobs), strict=True)
        order = self.rng.permutation(len(scales))
        self._parts.append(np.hstack(parts)[:, order])
        if sum(kept.size for kept in self._ends) < _MOST_KEPT_NUMBERS:
            self._ends.append(np.concatenate(ends)[order])
        self.seconds += self.sweeps.effort.spent - before

    def retrace(self, posterior: Array) -> None:
        """Find the weights of runs that would end at these posterior values."""
        posterior = posterior[self._hardest_first(self.sweeps.scales_of(posterior))]
        runs = self.sweeps.each(lambda job: self._run(*job, is_backward=True)[0][0], self._batches(posterior))
        self._reach, self._retraced = np.concatenate([self._reach, *runs]), posterior

    def lean(self, scales: Array) -> None:
        """Refit the proposal to posterior draws of the scales, towards the heavy retraced runs."""
        at, reach = self.sweeps.scales_of(self._retraced), self._reach
        # The best proposal is the posterior times the square root of the weight that is met there.
        slopes = np.linalg.lstsq(at - at.mean(axis=0), reach - reach.mean())[0]
        leaning = self.proposal.refitted(scales, capped(softmax(scales @ slopes / 2)), self.rng)
        self._reach = reach + self.proposal.log_density(at) - leaning.log_density(at)
        self.proposal = leaning

    def dilute(self) -> None:
        """More runs. If they cannot reach what was retraced, more of that tells how rare it is."""
        if self._missed(2 * self.size) > LIMITS.missed:
            self.retrace(later(self.sweeps, self._retraced, self.schedule.powers[-1], self.rng))
        else:
            self.add(_MORE_RUNS)

    def _missed(self, size: int) -> float:
        return float(out_of_reach(self._reach - self.summary["log_z"], size).mean())

    @property
    def size(self) -> int:
        return sum(part.shape[1] for part in self._parts)

    def extend(self, factor: float) -> None:
        goal = self.size * factor
        while self.size < goal:
            self.add(max(_MORE_RUNS, min(int(goal) - self.size, _FEWEST_RUNS)))

    @property
    def _weighted(self) -> Weighted:
        log_weights, likelihoods = np.hstack(self._parts)
        return Weighted(log_weights, likelihoods, self.size, self.replicates)

    @property
    def summary(self) -> dict[str, float]:
        return self._weighted.summary

    @property
    def findings(self) -> Findings:
        summary, missed = self.summary, self._missed(self.size)
        culprits = {"": self.sweeps.names(self.sweeps.wide.local)}
        return Findings(
            math.hypot(summary["se"], missed), missed=missed, culprits=culprits, **self._weighted.facts
        )

    @property
    def diagnostics(self) -> dict[str, Any]:
        outer = ", ".join(self.sweeps.names(self.sweeps.wide.scales))
        return {
            "route": "sparse",
            "outer": outer,
            "modes": 1,
            "stages": round(self.seconds / self.size / self.sweeps.seconds),
        } | self._weighted.diagnostics

    def draws(self, count: int, rng: np.random.Generator, *, rough: bool = False) -> Array:
        ends = np.concatenate(self._ends)
        shares = softmax(self._weighted.log_weights[: len(ends)])
        if rough:
            return ends[None, systematic(shares, count, rng)]

        def chain(rng: np.random.Generator) -> Array:
            chains, drawn = self.sweeps.started(ends[systematic(shares, BATCH, rng)])[0], []
            for _ in range(math.ceil(count / BATCH)):
                moved(self.sweeps, chains, self.schedule.tunings[-1], self.schedule.powers[-1], rng, rounds=6)
                drawn.append(self.sweeps.values(chains))
            return np.concatenate(drawn)[:count]

        return np.stack(list(self.sweeps.each(chain, rng.spawn(CHAINS))))


def wide_levels(
    sweeps: Sweeps,
    prior_draws: Array,
    power: float,
    given: Array | None,
    replicates: int,
    rng: np.random.Generator,
) -> Iterator[WideLevel]:
    """Each has longer runs than the last."""
    effort, starts = sweeps.effort, np.resize(prior_draws, (_SEARCHERS, prior_draws.shape[1]))
    if not np.isfinite(sweeps.started(starts[:BATCH])[0].likelihood).any():
        return
    effort.activity = "searching for the weights that matter"
    posterior, scales = searched(sweeps, starts, power, rng)
    schedule, proposal = scheduled(sweeps, posterior, power, rng), Proposal.around(scales, rng)
    if given is not None:
        posterior = np.vstack([posterior, rng.choice(given, _SEARCHERS)])
    seconds = schedule.rounds(scales).mean() * sweeps.seconds
    patience = min(_PATIENCE, effort.left / _AFFORDABLE_RUNS / seconds)
    while True:
        effort.activity = "annealing a few weights at a time"
        level = WideLevel(sweeps, schedule, proposal, patience, replicates, rng.spawn(1)[0])
        level.retrace(posterior)
        level.lean(scales)
        level.add(_FEWEST_RUNS - _MORE_RUNS)  # So that a slow machine still has an estimate.
        with suppress(OutOfTime):
            level.add(_MORE_RUNS)
            while faults(found := level.findings) and _can_dilute(level, found):
                level.dilute()
        yield level
        patience *= 3
        if 2 * _FEWEST_RUNS * patience * seconds > effort.left:
            return


def _can_dilute(level: WideLevel, found: Findings) -> bool:
    is_affordable = _MORE_RUNS / level.size * level.seconds < level.sweeps.effort.left
    is_near = found.relative_variance < _MOST_DILUTED and found.missed < _MOST_MISSED
    return is_affordable and is_near and level.size < 2 * _AFFORDABLE_RUNS
