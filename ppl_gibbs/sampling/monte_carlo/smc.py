"""Sequential Monte Carlo along a route of tempered densities.

A pilot adapts the stages and moves; replicates then follow its frozen plan, so that each one's estimate of
the normaliser is unbiased and independent of the others.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl_gibbs.support.arrays import Array

from .charts import Chart
from .density import LIKELIHOOD, Density, Flowed, Tempered, combine
from .kernels import DataPull
from .leaps import LEAPS, leapt

_ACCEPTANCE = 0.86
# A quarter turn makes a Gaussian's draws independent; a little more cancels skew between stages.
_TURN = 0.6 * np.pi
_MOST_STEPS = 14
_DIVERGENCE = 20.0
_MOST_PILOT_STAGES = 1000
_MOST_STARTING_NUMBERS = 2e7


@dataclass(frozen=True)
class Route:
    """Straight legs between `corners`, each a weight for the four log terms. `draw` follows the first."""

    density: Density
    chart: Chart
    data_pull: DataPull
    corners: Array
    draw: Callable[[int, np.random.Generator], Array]
    pull_power: float | None = None
    """None lets the data_pull follow the likelihood's weight, which carries hierarchical latents along."""

    def tempered(self, weights: Array) -> Tempered:
        power = weights[LIKELIHOOD] if self.pull_power is None else self.pull_power
        return Tempered(self.chart, weights, self.data_pull, power)

    def values(self, points: Array, power: float) -> Array:
        return self.density.values(points, self.data_pull, power)

    def start(self, count: int, rng: np.random.Generator) -> Cloud:
        z = self.draw(count, rng)
        terms = self.density.evaluate(self.tempered(self.corners[0]), z).terms
        return Cloud(
            z, terms, np.where(np.isfinite(combine(terms, self.corners[0])), 0, -np.inf) - np.log(count)
        )

    def reweighted(self, cloud: Cloud, old: Array, new: Array) -> Cloud:
        """The same particles under new term weights; their log weights sum to the ratio of normalisers."""
        terms = cloud.terms
        if self.density.is_hierarchical and self.tempered(old).pull_power != self.tempered(new).pull_power:
            terms = self.density.evaluate(self.tempered(new), cloud.z).terms
            increment = combine(terms, new) - combine(cloud.terms, old)
        else:
            increment = combine(terms, new - old)
        return Cloud(cloud.z, terms, np.where(np.isfinite(increment), cloud.log_weights + increment, -np.inf))


class Cloud(NamedTuple):
    z: Array
    terms: Array
    log_weights: Array

    @property
    def log_total(self) -> float:
        top = self.log_weights.max()
        return float(top + np.log(np.exp(self.log_weights - top).sum())) if top > -np.inf else -np.inf

    @property
    def weights(self) -> Array:
        return np.exp(self.log_weights - self.log_total)

    @property
    def effective_size(self) -> float:
        return float(1 / np.sum(self.weights**2)) if self.log_total > -np.inf else 0.0

    @property
    def mean_likelihood(self) -> float:
        alive = self.log_weights > self.log_total - 700
        return float(self.weights[alive] @ self.terms[alive, LIKELIHOOD])

    def resampled(self, count: int, rng: np.random.Generator) -> Cloud:
        chosen = systematic(self.weights, count, rng)
        return Cloud(self.z[chosen], self.terms[chosen], np.full(count, self.log_total - np.log(count)))


def systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (rng.random() + np.arange(count)) / count * cumulative[-1])


class Stage(NamedTuple):
    weights: Array
    frame: Array
    """The centre and scale of each coordinate, about which the moves rotate."""
    angle: float


@dataclass(frozen=True)
class Plan:
    route: Route
    stages: list[Stage]
    """The first is the route's start."""
    lengths: Array
    """The standard deviation of the log weight gained on the way to each later stage."""
    oversampling: int = 1
    """Starting draws for each particle, where most of the start has no likelihood."""
    most_steps: int = _MOST_STEPS
    complete: bool = True
    has_leaps: bool = False

    def steps(self, stage: Stage) -> int:
        return _steps(stage.angle, self.most_steps)

    @property
    def cost(self) -> int:
        """Evaluations for each particle."""
        return self.oversampling + sum(
            self.steps(stage) + 1 + LEAPS * self.has_leaps for stage in self.stages[1:]
        )

    def slowed(self) -> Plan:
        """The same trajectories in steps half as long."""
        stages = [stage._replace(angle=stage.angle / 2) for stage in self.stages]
        return replace(self, stages=stages, most_steps=2 * self.most_steps)

    def lingering(self) -> Plan:
        """Twice the time near the end, where mass that tempering had suppressed must diffuse back."""
        is_late = [
            stage.weights[LIKELIHOOD] > 0.8 * self.stages[-1].weights[LIKELIHOOD] for stage in self.stages[1:]
        ]
        return replace(self, lengths=self.lengths * np.where(is_late, 2, 1))

    def refined(self, length: float) -> Plan:
        """Split the stages until none is longer than `length`."""
        stages, lengths = [self.stages[0]], []
        for (before, after), whole in zip(itertools.pairwise(self.stages), self.lengths, strict=True):
            parts = max(1, round(whole / length))
            stages += [_between(before, after, i / parts) for i in range(1, parts)] + [after]
            lengths += [whole / parts] * parts
        return replace(self, stages=stages, lengths=np.array(lengths))


def _between(before: Stage, after: Stage, fraction: float) -> Stage:
    weights = before.weights + fraction * (after.weights - before.weights)
    frame = before.frame + fraction * (after.frame - before.frame)
    return Stage(weights, frame, before.angle + fraction * (after.angle - before.angle))


def _steps(angle: float, most: int) -> int:
    return int(np.clip(round(_TURN / angle), 1, most))


def _trajectory(
    route: Route, cloud: Cloud, stage: Stage, momentum: Array, angles: Array, steps: int
) -> tuple[Flowed, Array]:
    """Where each particle ends, and its log acceptance ratio."""
    flowed = route.density.flow(route.tempered(stage.weights), cloud.z, momentum, angles, stage.frame, steps)
    change = combine(flowed.terms, stage.weights) - combine(cloud.terms, stage.weights)
    return flowed, change - flowed.kinetic + np.einsum("ij,ij->i", momentum, momentum) / 2


def move(
    route: Route, cloud: Cloud, stage: Stage, steps: int, rng: np.random.Generator
) -> tuple[Cloud, float]:
    """One Metropolis-corrected Hamiltonian trajectory for each particle, and the rate of acceptance."""
    count = len(cloud.z)
    momentum = rng.standard_normal(cloud.z.shape)
    # A few much shorter steps free the particles that sit where the density is narrow.
    jitter = rng.uniform(0.75, 1.25, count) * np.where(rng.random(count) < 0.06, 0.25, 1.0)
    flowed, change = _trajectory(
        route, cloud, stage, momentum, min(stage.angle, _TURN / steps) * jitter, steps
    )
    rejected = ~(change > -rng.standard_exponential(count))
    flowed.z[rejected] = cloud.z[rejected]
    flowed.terms[rejected] = cloud.terms[rejected]
    return Cloud(flowed.z, flowed.terms, cloud.log_weights), 1 - float(rejected.mean())


def leap(route: Route, cloud: Cloud, stage: Stage, rng: np.random.Generator) -> Cloud:
    moved = leapt(route.density, route.tempered(stage.weights), cloud.z, cloud.terms, rng)
    return Cloud(*moved, cloud.log_weights)


class Divergence(NamedTuple):
    """Shares of the posterior from which a trajectory blows up."""

    one_way: float
    """As beside a steep wall, or on the way into a funnel."""
    both_ways: float
    """Forwards and backwards: only inside a neck that the steps cannot resolve."""


def divergence(plan: Plan, cloud: Cloud, rng: np.random.Generator) -> Divergence:
    if not plan.route.density.target.has_gradient:
        return Divergence(0.0, 0.0)
    stage = plan.stages[-1]
    momentum = rng.standard_normal(cloud.z.shape)
    angles = np.full(len(cloud.z), min(stage.angle, _TURN / 2))
    blown = []
    for sign, steps in [(1, plan.steps(stage)), (1, 2), (-1, 2)]:
        flowed, change = _trajectory(plan.route, cloud, stage, sign * momentum, angles, steps)
        # Crossing a hard wall gives minus infinity with ordinary momentum, and is no fault of the step.
        is_wild = ~(flowed.kinetic < 1000 + momentum.shape[1])
        blown.append(is_wild | (np.isfinite(change) & (change < -_DIVERGENCE)))
    return Divergence(cloud.weights @ blown[0], cloud.weights @ (blown[1] & blown[2]))


def follow(plan: Plan, count: int, rng: np.random.Generator) -> tuple[Cloud, Array]:
    """One replicate: its final cloud, and (log normaliser, mean log likelihood, resampled) at each stage."""
    cloud = plan.route.start(count * plan.oversampling, rng)
    trace = np.tile([-np.inf, 0.0, 0.0], (len(plan.stages), 1))
    trace[0, 0] = 0.0
    for i, (before, stage) in enumerate(itertools.pairwise(plan.stages), start=1):
        cloud = plan.route.reweighted(cloud, before.weights, stage.weights)
        if cloud.log_total == -np.inf:
            break
        is_degenerate = len(cloud.z) > count or cloud.effective_size < count / 2
        trace[i] = cloud.log_total, cloud.mean_likelihood, is_degenerate
        if is_degenerate:
            cloud = cloud.resampled(count, rng)
        if i < len(plan.stages) - 1:
            cloud, _ = move(plan.route, cloud, stage, plan.steps(stage), rng)
            cloud = leap(plan.route, cloud, stage, rng) if plan.has_leaps else cloud
    return cloud, trace


def retrace(plan: Plan, z: Array, rng: np.random.Generator) -> Array:
    """Anneal posterior particles backwards: the log weight that a forward run would give each one's path."""
    route, last = plan.route, plan.stages[-1]
    cloud = Cloud(z, route.density.evaluate(route.tempered(last.weights), z).terms, np.zeros(len(z)))
    for stage, before in itertools.pairwise(reversed(plan.stages)):
        cloud = route.reweighted(cloud, stage.weights, before.weights)
        if before is not plan.stages[0]:
            cloud, _ = move(route, cloud, before, plan.steps(before), rng)
    return -cloud.log_weights


def pilot(route: Route, count: int, rng: np.random.Generator, length: float) -> tuple[Plan, Cloud]:
    """Adapt a plan whose stages have about the given length; also give its final, equally weighted cloud."""
    cloud, oversampling = _viable_start(route, count, rng)
    size = route.density.size
    weights, angle = route.corners[0], np.pi / 4
    alive = cloud.z[cloud.log_weights > -np.inf]
    frame = np.stack([np.zeros(size), np.ones(size)])
    stages, lengths = [Stage(weights, frame, angle)], []
    complete = len(alive) > 0
    for corner, end in itertools.pairwise(route.corners):
        done, stride = 0.0, 1.0
        while done < 1 and complete:
            # Past the limit on stages, finish at any price; the plan then says that it is incomplete.
            allowed = length if len(stages) < _MOST_PILOT_STAGES else np.inf
            stride, cloud, reached = _next_stage(
                route, cloud, weights, end - corner, 1 - done, stride, allowed
            )
            done = 1.0 if stride >= 1 - done else done + stride
            weights = end if done == 1 else corner + done * (end - corner)
            if cloud.log_total == -np.inf:
                complete = False
                break
            cloud = cloud.resampled(count, rng)
            frame = _frame(route, cloud, weights, frame)
            cloud, stage, angle = _tuned_move(route, cloud, Stage(weights, frame, angle), rng)
            stages.append(stage)
            lengths.append(reached)
    if len(stages) > 1:
        stages[0] = stages[1]._replace(weights=route.corners[0])
    complete = complete and len(stages) <= _MOST_PILOT_STAGES
    return Plan(route, stages, np.array(lengths), oversampling, complete=complete), cloud


def _viable_start(route: Route, count: int, rng: np.random.Generator) -> tuple[Cloud, int]:
    oversampling = 1
    while True:
        cloud = route.start(count * oversampling, rng)
        survivors = np.isfinite(combine(cloud.terms, route.corners[-1]) + cloud.log_weights).sum()
        if survivors >= count / 4 or 4 * len(cloud.z) * (route.density.size + 16) > _MOST_STARTING_NUMBERS:
            return cloud, oversampling
        oversampling *= 4


def _next_stage(
    route: Route, cloud: Cloud, weights: Array, direction: Array, left: float, guess: float, allowed: float
) -> tuple[float, Cloud, float]:
    """Bisect for a stride of about the allowed length: (stride, reweighted cloud, its length)."""
    low, high, stride = 1e-300, np.inf, min(1.5 * guess, left)
    for _ in range(40):
        moved = route.reweighted(cloud, weights, weights + stride * direction)
        # Particles behind a wall are lost at any stride, so only the survivors count.
        survivors = np.isfinite(moved.log_weights).sum()
        length = np.sqrt(max(np.log(survivors / moved.effective_size), 0)) if survivors else 0.0
        if length <= 1.1 * allowed and (length >= 0.8 * allowed or stride == left or high < 1.2 * low):
            break
        low, high = (stride, high) if length <= allowed else (low, stride)
        guessed = stride * allowed / max(length, 1e-3 * allowed)
        is_bracketed = low > 1e-300 and high < np.inf
        if is_bracketed or (length > 2 * allowed and stride < 1e-6 * guess):
            guessed = np.sqrt(low) * np.sqrt(high)
        stride = min(guessed, left)
    return stride, moved, float(length)


def _frame(route: Route, cloud: Cloud, weights: Array, previous: Array) -> Array:
    """Centres and scales from particles and their gradients: exact for a Gaussian, and robust to tails."""
    if not route.density.target.has_gradient:
        return np.stack([cloud.z.mean(axis=0), np.maximum(cloud.z.std(axis=0), 1e-8 * previous[1])])
    gradient = route.density.evaluate(route.tempered(weights), cloud.z, gradient=True).gradient
    usable = np.isfinite(gradient).all(axis=1)
    if usable.sum() < 8:
        return previous
    z, gradient = cloud.z[usable], gradient[usable]
    centre, pull = z.mean(axis=0), gradient.mean(axis=0)
    spread = np.abs(z - centre).mean(axis=0)
    scale = np.fmin(np.sqrt(spread / np.abs(gradient - pull).mean(axis=0)), 1.5 * spread)
    scale = np.where(scale > 1e-8 * previous[1], scale, previous[1])
    return np.stack([centre + np.clip(scale**2 * pull, -0.2 * scale, 0.2 * scale), scale])


def _tuned_move(
    route: Route, cloud: Cloud, stage: Stage, rng: np.random.Generator
) -> tuple[Cloud, Stage, float]:
    """Move, with shorter steps until enough are accepted: (cloud, the stage that worked, the next angle)."""
    for _ in range(8):
        cloud, accepted = move(route, cloud, stage, _steps(stage.angle, _MOST_STEPS), rng)
        # Walls reject long trajectories whatever the step, and shrinking without end would freeze the cloud.
        angle = float(np.clip(stage.angle * np.exp(2 * (accepted - _ACCEPTANCE)), 1e-4, _TURN))
        if accepted > _ACCEPTANCE - 0.25:
            break
        stage = stage._replace(angle=angle)
    return cloud, stage._replace(angle=float(np.sqrt(angle * stage.angle))), angle
