"""Chains that anneal a wide regression's likelihood: a search, a schedule, and weighted runs.

Only the search moves the scales. They mix slowly, and in a weighted run they would lag behind the weights.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppl_gibbs.support.arrays import Array

from ..charts import Diagonal
from ..smc import systematic
from .sweeps import BATCH, Chains, Sweeps
from .tuning import Tuning

_ROUNDS = 16  # At each stage of a pilot.
_ROUNDS_A_RESCALING = 3
_STAGE_LENGTH = 0.4
_SETTLING_STAGES = 20


class Schedule(NamedTuple):
    """By stage, from the prior on."""

    powers: Array
    tunings: list[Tuning]
    spreads: Array
    """Of a chain's mean log likelihood over the stage, where the scales are at their `centre`."""
    slopes: Array
    """Of the spread's logarithm, on the scales."""
    centre: Array

    def distances(self, scales: Array) -> Array:
        """For each row of scales, from the prior to each power: the sum of steps times spreads."""
        spreads = self.spreads * np.exp(np.clip((scales - self.centre) @ self.slopes.T, -0.7, 1))
        return np.cumsum(np.diff(self.powers, prepend=0) * spreads, axis=1)

    def rounds(self, scales: Array) -> Array:
        """About as many as give a log weight the variance one."""
        return self.distances(scales)[:, -1] ** 2 * _ROUNDS


def started(sweeps: Sweeps, values: Array) -> list[Chains]:
    return [sweeps.started(batch)[0] for batch in np.split(values, len(values) // BATCH)]


def values_of(sweeps: Sweeps, batches: list[Chains]) -> Array:
    return np.concatenate(list(map(sweeps.values, batches)))


def moved(
    sweeps: Sweeps,
    chains: Chains,
    tuning: Tuning,
    power: float,
    rng: np.random.Generator,
    *,
    rounds: int = _ROUNDS,
    is_held: bool = False,
) -> Array:
    """In place. Gives each chain's mean log likelihood."""
    total = np.zeros(BATCH)
    for done in range(rounds):
        if not is_held and not done % _ROUNDS_A_RESCALING:
            sweeps.rescale(chains, tuning, power, rng)
        sweeps.sweep(chains, tuning, power, rng)
        total += chains.likelihood
    return total / rounds


def _stage(
    sweeps: Sweeps, batches: list[Chains], power: float, rng: np.random.Generator, *, is_held: bool = False
) -> tuple[Tuning, Array]:
    tuning = sweeps.tuned(batches, power, rng)

    def run(job: tuple[Chains, np.random.Generator]) -> Array:
        return moved(sweeps, job[0], tuning, power, job[1], is_held=is_held)

    jobs = zip(batches, rng.spawn(len(batches)), strict=True)
    return tuning, np.concatenate(list(sweeps.each(run, jobs)))


def _spread(likelihoods: Array) -> float:
    return float(Diagonal.around(likelihoods).sd)


def searched(sweeps: Sweeps, prior_draws: Array, end: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Posterior values, and many posterior draws of the scales."""
    batches, power, scales = started(sweeps, prior_draws), 0.0, []
    while power < end:
        likelihoods = np.fmax(np.concatenate([chains.likelihood for chains in batches]), -1e300)
        step = min(2 * _STAGE_LENGTH / _spread(likelihoods), end - power)
        chosen = systematic(softmax(step * likelihoods), len(likelihoods), rng)
        batches, power = started(sweeps, values_of(sweeps, batches)[chosen]), min(power + step, end)
        _stage(sweeps, batches, power, rng)
    for _ in range(_SETTLING_STAGES):
        _stage(sweeps, batches, end, rng)
        scales += [chains.theta[:, sweeps.scales] for chains in batches]
    return values_of(sweeps, batches), np.concatenate(scales[len(scales) // 3 :])


def later(sweeps: Sweeps, posterior: Array, power: float, rng: np.random.Generator) -> Array:
    """Further values of the chains that gave these."""
    batches = started(sweeps, posterior)
    for _ in range(_SETTLING_STAGES // 2):
        _stage(sweeps, batches, power, rng)
    return values_of(sweeps, batches)


def scheduled(sweeps: Sweeps, posterior: Array, power: float, rng: np.random.Generator) -> Schedule:
    """Found on the way back, by chains that know already which weights will matter."""
    batches, scales, stages = started(sweeps, posterior), sweeps.scales_of(posterior), []
    regressors = np.column_stack([np.ones(len(scales)), scales - scales.mean(axis=0)])
    while True:
        tuning, likelihoods = _stage(sweeps, batches, power, rng, is_held=True)
        likelihoods = np.fmax(likelihoods, np.percentile(likelihoods[np.isfinite(likelihoods)], 5))
        residuals = likelihoods - regressors @ np.linalg.lstsq(regressors, likelihoods)[0]
        spread = residuals.std()
        slopes = np.linalg.lstsq(regressors, np.log(np.abs(residuals) / spread + 0.1))[0][1:]
        stages.append((power, tuning, spread, slopes))
        if not power:
            powers, tunings, spreads, slopes = zip(*stages[::-1], strict=True)
            return Schedule(
                np.array(powers), list(tunings), np.array(spreads), np.array(slopes), scales.mean(axis=0)
            )
        # Near the prior the log likelihood has a long tail, so the power falls only by a share of itself.
        power -= power if power * spread < 0.02 else min(_STAGE_LENGTH / spread / 2, power * 0.6)


def annealed(
    sweeps: Sweeps,
    chains: Chains,
    schedule: Schedule,
    patience: float,
    rng: np.random.Generator,
    *,
    is_backward: bool,
) -> Array:
    """In place, for `patience` times the schedule's rounds. Gives each path's forward log weight."""
    scales = chains.theta[:, sweeps.scales]
    hard = scales[np.argsort(schedule.rounds(scales))[[3 * BATCH // 4]]]
    distances, rounds = schedule.distances(hard)[0], math.ceil(patience * schedule.rounds(hard)[0])
    marks = np.linspace(0, distances[-1], rounds + 2)
    powers, stages = np.interp(marks, distances, schedule.powers), np.searchsorted(distances, marks)
    order, log_weights = np.arange(rounds + 2)[:: -1 if is_backward else 1], np.zeros(BATCH)
    for before, now in itertools.pairwise(order):
        log_weights += abs(powers[now] - powers[before]) * chains.likelihood
        if now != order[-1]:
            sweeps.sweep(chains, schedule.tunings[stages[now]], powers[now], rng)
    return log_weights
