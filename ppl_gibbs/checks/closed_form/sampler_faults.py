"""Faults inside the sampler, on a model with unknown noise, whose posterior is not Gaussian.

The plan has long stages and badly scaled moves, so that it leans on its resampling and its Metropolis test.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.problem.priors import VariancePrior
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.model_target import ModelTarget
from ppl_gibbs.sampling.monte_carlo.density import PRIOR, Flowed, Tempered, combine
from ppl_gibbs.sampling.monte_carlo.effort import Effort
from ppl_gibbs.sampling.monte_carlo.replicates import summarise
from ppl_gibbs.sampling.monte_carlo.routes import Routes
from ppl_gibbs.sampling.monte_carlo.smc import Cloud, Route, follow, pilot, systematic
from ppl_gibbs.sampling.monte_carlo.survey import prior_route

SOUND = "SMC on a coarse plan"
FAULTS = ("no Metropolis step", "a dropped Jacobian", "biased resampling", "adapting on the scored particles")
# Few runs show a fault, but with few the sound estimate is too skewed for its threshold.
_SOUND_RUNS, _FAULTY_RUNS = 150, 40
_PARTICLES = 256
_SELF_SCORED = 64
_POSTERIOR = np.array([1.0, 1, 1, 0])
_STAGE_LENGTH = 0.55


class _Greedy(Cloud):
    def resampled(self, count: int, rng: np.random.Generator) -> Cloud:
        """Each copy gets the typical weight of those that were chosen, not the mean of all."""
        chosen = systematic(self.weights, count, rng)
        log_weight = self.log_weights[chosen].mean()
        return Cloud(self.z[chosen], self.terms[chosen], np.full(count, log_weight))


class _GreedyRoute(Route):
    def reweighted(self, cloud: Cloud, old: Any, new: Any) -> Cloud:
        return _Greedy(*super().reweighted(cloud, old, new))


def _with(fault: str, route: Route) -> Route:
    density: Any = copy.copy(route.density)

    def flow(tempered: Tempered, *arguments: Any) -> Flowed:
        flowed = route.density.flow(tempered, *arguments)
        if fault == FAULTS[0]:
            flowed.kinetic[:] = -np.inf  # Every move is then accepted.
        if fault == FAULTS[1]:
            flowed.terms[:, PRIOR] -= tempered.chart.points(flowed.z)[:, 0]  # The noise's log variance.
        return flowed

    density.flow = flow
    return (_GreedyRoute if fault == FAULTS[2] else Route)(**vars(route) | {"density": density})


def _self_scored(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    """Gelfand and Dey's estimate, which is sound only if its Gaussian was fitted to other particles."""
    few = cloud.resampled(_SELF_SCORED, rng)
    fit = stats.multivariate_normal(few.z.mean(axis=0), np.cov(few.z.T), allow_singular=True)
    log_z = np.log(len(few.z)) - logsumexp(fit.logpdf(few.z) - combine(few.terms, _POSTERIOR))
    return cloud._replace(log_weights=cloud.log_weights - cloud.log_total + log_z)


def runs(seed: int) -> dict[str, Any]:
    """The sound sampler's estimate, and each faulty one's."""
    data = np.random.default_rng(0)
    features = data.standard_normal((20, 6))
    y = features @ data.normal(0, 0.5, 6) + data.normal(0, 0.2, 20)
    problem = Problem(features, y, ridge=0.02, noise_sd=VariancePrior(3, 0.5))
    rng = np.random.default_rng(seed)
    records = {}
    with np.errstate(all="ignore"):
        routes = Routes(ModelTarget(snapshot(problem.model())), rng, Effort(), "prior")
        route = prior_route(routes.survey(_POSTERIOR), None, rng)
        plan, _ = pilot(route, 2 * _PARTICLES, rng, _STAGE_LENGTH)
        plan = replace(
            plan,
            stages=[stage._replace(frame=stage.frame * [[1], [1.8]], angle=0.6) for stage in plan.stages],
        )
        for fault in (SOUND, *FAULTS):
            faulty = replace(plan, route=_with(fault, route))
            count = _SOUND_RUNS if fault == SOUND else _FAULTY_RUNS
            clouds = [follow(faulty, _PARTICLES, rng)[0] for _ in range(count)]
            if fault == FAULTS[3]:
                clouds = [_self_scored(cloud, rng) for cloud in clouds]
            totals = [(cloud.log_total, cloud.mean_likelihood) for cloud in clouds]
            records[fault] = summarise(*np.transpose(totals))
    exact = GibbsPosterior(problem)
    return {"runs": records, "log_z": exact.log_partition, "likelihood": -problem.n * exact.expected_risk}
