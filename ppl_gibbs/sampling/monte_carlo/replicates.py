"""Independent runs of frozen plans, and the estimate that they give together."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logsumexp, softmax

from ppl_gibbs.support.arrays import Array, widening

from .charts import Mixture
from .settling import settle
from .smc import (
    Cloud,
    Divergence,
    Plan,
    divergence,
    follow,
    move,
    retrace,
)

_KEPT_PARTICLES = 4096
CHAINS = 4


def _standard_error(influences: Array) -> Array:
    """Of a mean over replicates (rows)."""
    return influences.std(axis=0, ddof=1) / np.sqrt(len(influences)) * widening(len(influences))


def log_mean(log_weights: Array, axis: int = -1) -> Array:
    return logsumexp(log_weights, axis=axis) - np.log(log_weights.shape[axis])


def out_of_reach(reach: Array, particles: int) -> Array:
    """For posterior points with these log weights relative to Z, the share that so many particles miss."""
    return expit(reach - np.log(particles))


def summarise(log_z: Array, likelihood: Array, log_start: Array | float = 0.0) -> dict[str, Array]:
    """Pool replicates (rows). Z is averaged, not log Z, which would be biased low."""
    log_start = np.broadcast_to(log_start, log_z.shape)
    pooled, pooled_start = log_mean(log_z, axis=0), log_mean(log_start, axis=0)
    ratio = np.exp(log_z - pooled)
    mean_likelihood = np.mean(ratio * likelihood, axis=0)
    z_influence = ratio - np.exp(log_start - pooled_start)
    return {
        "log_z": pooled - pooled_start,
        "se": _standard_error(z_influence),
        "likelihood": mean_likelihood,
        "likelihood_se": _standard_error(ratio * (likelihood - mean_likelihood)),
    }


@dataclass
class Replicates:
    """Each replicate follows every plan; `mixture` shares the density out between the plans."""

    plans: list[Plan]
    mixture: Mixture | None
    particles: int
    rng: np.random.Generator
    parts: list[list[tuple[float, float]]] = field(default_factory=list)
    """(log mass, mean log likelihood), by replicate and plan."""
    traces: list[Array] = field(default_factory=list)
    clouds: list[list[Cloud]] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The nominal cost of one replicate."""
        return self.particles * sum(plan.cost for plan in self.plans) * self.plans[0].route.density.seconds

    def extend(self, count: int) -> None:
        density = self.plans[0].route.density
        for clouds, trace in density.effort.map(
            self._run, self.rng.spawn(count), density.seconds * density.batch
        ):
            self.parts.append([(cloud.log_total, cloud.mean_likelihood) for cloud in clouds])
            self.traces.append(trace)
            if len(self.clouds) < max(2 * CHAINS, _KEPT_PARTICLES // self.particles):
                self.clouds.append(clouds)

    def _run(self, rng: np.random.Generator) -> tuple[list[Cloud], Array]:
        clouds = []
        with np.errstate(all="ignore"):
            for index, plan in enumerate(self.plans):
                cloud, trace = follow(plan, self.particles, rng)
                if self.mixture and len(self.plans) > 1:
                    shares = self.mixture.log_shares(plan.route.chart.points(cloud.z))[:, index]
                    cloud = cloud._replace(log_weights=cloud.log_weights + shares)
                clouds.append(cloud)
        return clouds, trace

    @property
    def log_masses(self) -> Array:
        """Each plan's part of the normaliser."""
        return logsumexp(np.array(self.parts)[..., 0], axis=0) - np.log(len(self.parts))

    @property
    def log_zs(self) -> Array:
        return logsumexp(np.array(self.parts)[..., 0], axis=1)

    @property
    def summary(self) -> dict[str, float]:
        masses, likelihoods = np.moveaxis(np.array(self.parts), -1, 0)
        log_zs = self.log_zs
        likelihood = np.nansum(np.exp(masses - log_zs[:, None]) * likelihoods, axis=1)
        summary = {name: float(value) for name, value in summarise(log_zs, likelihood).items()}
        # However well the particles agree, they cannot rule out something rarer than one in their number.
        summary["se"] = float(np.hypot(summary["se"], 1 / (self.particles * len(log_zs))))
        return summary

    def reach(self, points: Array, rng: np.random.Generator) -> Array:
        """For posterior points, the log of the weight that a run ending there would have, relative to Z."""
        assert self.mixture is not None
        shares = self.mixture.log_shares(points)
        owner = np.argmax(shares + rng.gumbel(size=shares.shape), axis=1)
        log_weights = np.empty(len(points))
        for index in np.unique(owner):
            plan, own = self.plans[index], owner == index
            log_weights[own] = retrace(plan, plan.route.chart.whiten(points[own]), rng) + shares[own, index]
        return np.nan_to_num(log_weights, nan=np.inf) - self.summary["log_z"]

    def divergence(self, rng: np.random.Generator) -> Divergence:
        parts = [
            (cloud.log_total, *divergence(plan, cloud, rng))
            for clouds in self.clouds[: 2 * CHAINS]
            for plan, cloud in zip(self.plans, clouds, strict=True)
            if cloud.log_total > -np.inf
        ]
        log_masses, *shares = np.transpose(parts or [(0.0, 0.0, 0.0)])
        return Divergence(*(float(share @ softmax(log_masses)) for share in shares))

    def is_drifting(self, rng: np.random.Generator) -> bool:
        """Whether further moves shift all replicates the same way, which shows a lack of equilibrium."""
        alive = [clouds[0] for clouds in self.clouds if clouds[0].log_total > -np.inf]
        shifts = [
            settle(self.plans[0], cloud.resampled(min(256, self.particles // 2), rng), 10, rng)[1].mean(
                axis=0
            )
            for cloud in alive
        ]
        return len(alive) < 2 or bool(
            np.any(np.abs(np.mean(shifts, axis=0)) > 2 * _standard_error(np.array(shifts)) + 0.05)
        )

    def draws(self, count: int, rng: np.random.Generator, moves: int = 3) -> Array:
        """Equally weighted points, (chain, draw, coordinate). Chains come from separate replicates."""
        chains = []
        for chain in range(CHAINS):
            by_plan = zip(*self.clouds[chain::CHAINS], strict=True)
            pooled = [Cloud(*map(np.concatenate, zip(*clouds, strict=True))) for clouds in by_plan]
            totals = np.array([cloud.log_total for cloud in pooled])
            counts = rng.multinomial(count, softmax(totals))
            points = []
            for plan, cloud, size in zip(self.plans, pooled, counts, strict=True):
                if size:
                    cloud = cloud.resampled(size, rng)
                    stage = plan.stages[-1]
                    for _ in range(moves):
                        cloud, _ = move(plan.route, cloud, stage, plan.steps(stage), rng)
                    points.append(plan.route.chart.points(cloud.z))
            chains.append(rng.permutation(np.concatenate(points)))
        return np.stack(chains)
