"""Choose a route, spend work until the error is small enough, and say whether to trust the result.

Annealing from Gaussian fits is quick, but blind to mass that the fits miss, and its replicates agree
regardless. So a pilot first tempers from the prior, knowing nothing of the fits, and its particles are
annealed backwards to them. Particles that the quick route could not have reached measure the mass that it
misses. If that mass matters, the answer comes from the slower route from the prior.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from ppl_gibbs.support.arrays import Array

from .charts import Gaussian, Mixture
from .modes import Modes
from .replicates import Replicates
from .smc import Plan, Route, pilot, settle
from .survey import Survey, fitted_plans, prior_route, resurveyed

_USUAL_REPLICATES = 16
_CHEAP_FRACTION_OF_TARGET = 1 / 8
_MOST_SETTLING_MOVES = 90
_MOST_MISSED_MASS = 0.01
# Beyond this spread of log Z, the mean of Z rests on rare replicates and its standard error is too small.
_MOST_SPREAD = 0.4
# The share of diverging moves that is put down to a steep tail, before and after signs of irregularity.
_USUAL_DIVERGENCE = 0.005
_STRICT_DIVERGENCE = 0.001
# Shorter steps recover a funnel's neck only gradually. On funnels with known answers, this much can remain.
_FUNNEL_ALLOWANCE = 0.07
_ADVICE = "Raise `budget`, order exchangeable parameters, or tighten vague priors."
_DIVERGES = (
    "Moves diverge, so a funnel or a thin ridge may hide mass, and slower runs did not settle. Give "
    "hierarchical variables their own distributions instead of Potentials, keep scale priors away from "
    "zero, or raise `budget`."
)


@dataclass
class Integral:
    replicates: Replicates
    route: str
    has_funnel: bool
    reach: Array = field(default_factory=lambda: np.full(1, -np.inf))
    """See `Replicates.reach`."""
    reasons: list[str] = field(default_factory=list)

    @property
    def missed_mass(self) -> float:
        """The share of the posterior whose weights are so large that the replicates rarely went there."""
        return float(
            expit(self.reach - np.log(self.replicates.particles * len(self.replicates.parts))).mean()
        )

    @property
    def log_z(self) -> float:
        return self.replicates.summary["log_z"]

    @property
    def se(self) -> float:
        return float(np.hypot(self.sampling_se, self.funnel_allowance))

    @property
    def sampling_se(self) -> float:
        return float(np.nan_to_num(np.hypot(self.replicates.summary["se"], self.missed_mass), nan=np.inf))

    @property
    def funnel_allowance(self) -> float:
        return _FUNNEL_ALLOWANCE if self.has_funnel else 0.0

    @property
    def spread(self) -> float:
        return float(np.nan_to_num(self.replicates.log_zs.std(ddof=1), nan=np.inf))


@dataclass
class Integrator:
    survey: Survey
    prior_survey: Survey | None
    target_se: float
    budget: float
    """The count of the density's evaluations at which no more work is started."""
    rng: np.random.Generator
    fewest_replicates: int = 8
    prior_has_funnel: bool = False
    """A funnel in the prior lowers both integrals, so its allowance is counted once, in the evidence."""

    def __post_init__(self) -> None:
        self._density = self.survey.density
        self._route: Route | None = None
        self._is_irregular = False
        # Start-up and adaptation take about this long, so as much again in replicates is cheap accuracy.
        self._cheap_seconds = float(np.clip(self._density.size / 100, 0.05, 2.0))

    @property
    def _left(self) -> float:
        return self.budget - self._density.evaluations

    @property
    def route_from_prior(self) -> Route:
        self._route = self._route or prior_route(self.survey, self.prior_survey, self.rng)
        return self._route

    def automatic(self, witnesses: Array | None = None) -> Integral:
        """`witnesses` are further posterior values that the answer must account for."""
        explored, complete = self._explore()
        if witnesses is not None:
            explored = np.concatenate(
                [explored, self._density.points(witnesses, self.survey.data_pull, self.survey.power)]
            )
        survey, explored = resurveyed(self.survey, explored, self.rng)
        if has_funnel := survey is not self.survey:
            self.survey, self._route = survey, None
        plans, mixture = fitted_plans(survey, self.rng, refit=not has_funnel)
        fitted = self._from_fits(plans, mixture, explored, 0.1 if has_funnel else 0.5, has_funnel)
        if not complete:
            fitted.reasons.append(
                "Tempering from the prior did not reach the posterior, so nothing independent confirms that "
                "the fit covers it. Tighten vague priors, or move them to where the likelihood is not zero."
            )
        if not fitted.reasons or not complete:
            return self._to_target(fitted)
        tempered = self._from_prior(compulsory=False)
        if tempered is None:
            fitted.reasons.append(f"The budget does not cover the slower route from the prior. {_ADVICE}")
            return fitted
        lower_bounds = fitted.replicates.log_masses - 4 * fitted.replicates.summary["se"]
        self._require_masses(tempered, mixture, lower_bounds)
        if tempered.reasons and not tempered.log_z > fitted.log_z:
            # Both can only have missed mass, so the larger is the nearer.
            return replace(fitted, reasons=list(dict.fromkeys(fitted.reasons + tempered.reasons)))
        return tempered

    def from_fits(self) -> Integral:
        """The quick route alone, checked only against its own particles."""
        return self._to_target(self._from_fits(*fitted_plans(self.survey, self.rng), None))

    def from_poor_fit(self) -> Integral:
        """A test of the moves and the resampling, which a good fit to a Gaussian never needs."""
        fit, size = self.survey.modes.fits[0], self._density.size
        shifted = fit.gaussian.points(4 * self.rng.standard_normal(size) / np.sqrt(size))
        poor = Gaussian(
            shifted, fit.gaussian.basis * np.exp(self.rng.uniform(0, 6, size) / np.sqrt(size + 8))
        )
        survey = replace(self.survey, modes=Modes([replace(fit, gaussian=poor)], True))
        return self._to_target(
            self._from_fits(*fitted_plans(survey, self.rng, refit=False), None, variance=2.0)
        )

    def _explore(self) -> tuple[Array, bool]:
        route = self.route_from_prior
        plan, cloud = pilot(route, self.survey.pilot_size, self.rng, 0.8)
        # Lagging particles would be mistaken for missed mass. And tempering suppresses large random scales
        # until its very end, so their tail must be given time to fill.
        moves = 30 if self._density.is_hierarchical else 3
        for _ in range(plan.complete * _MOST_SETTLING_MOVES // moves):
            cloud, changes = settle(plan, cloud, moves, self.rng)
            if np.all(np.abs(changes.mean(axis=0)) <= 1.5 * changes.std(axis=0) / np.sqrt(len(changes))):
                break
        return route.chart.points(cloud.z if plan.complete else cloud.z[:0]), plan.complete

    def _from_fits(
        self,
        plans: list[Plan],
        mixture: Mixture,
        explored: Array | None,
        variance: float = 0.5,
        has_funnel: bool = False,
    ) -> Integral:
        slowings = 0  # One mends a steep tail; a funnel needs more.
        while True:
            # The log weights' variance is about the route's length times the length of a stage.
            refined = [plan.refined(variance / max(plan.lengths.sum(), 1e-9)) for plan in plans]
            excess = (
                self.fewest_replicates
                * self._density.batch
                * sum(plan.cost for plan in refined)
                / max(self._left, 1)
            )
            if excess > 1:
                refined = [plan.refined(excess * variance / max(plan.lengths.sum(), 1e-9)) for plan in plans]
            integral = Integral(
                self._started(refined, mixture, self._density.batch), "fitted", has_funnel or slowings > 1
            )
            replicates = integral.replicates
            if np.isfinite(integral.log_z):
                points = (
                    explored
                    if explored is not None and len(explored)
                    else np.concatenate(replicates.draws(64, self.rng))
                )
                integral.reach = replicates.reach(points, self.rng)
            diverged = replicates.divergence(self.rng).both_ways
            self._is_irregular |= diverged > _STRICT_DIVERGENCE
            allowed = _MOST_MISSED_MASS * (2 if variance < 0.05 else 1)
            diverges = diverged > (_STRICT_DIVERGENCE if slowings else _USUAL_DIVERGENCE)
            is_sound = integral.missed_mass <= allowed and integral.spread <= _MOST_SPREAD and not diverges
            # Slower annealing reaches tails and ridges, but never another mode.
            is_hopeless = integral.missed_mass > 0.5 or variance < 0.05 or not self.survey.modes.complete
            if is_sound or is_hopeless or 4 * self.fewest_replicates * replicates.cost > self._left / 2:
                break
            variance /= 4
            if diverges:
                plans = [plan.slowed() for plan in plans]
                slowings = slowings + 1
        if diverges:
            integral.reasons.append(_DIVERGES)
        if not self.survey.modes.complete:
            integral.reasons.append("The posterior has more modes than could be fitted one by one.")
        if integral.missed_mass > allowed:
            integral.reasons.append(
                f"About {integral.missed_mass:.0%} of the posterior lies beyond the reach of its Gaussian "
                "fit, in another mode, a funnel or a heavy tail."
            )
        if not integral.spread <= _MOST_SPREAD or not all(plan.complete for plan in plans):
            integral.reasons.append(f"Runs from the Gaussian fit differ by {integral.spread:.2g} nats.")
        return integral

    def from_prior(self) -> Integral:
        """The slow route alone, whatever its first round costs."""
        integral = self._from_prior(compulsory=True)
        assert integral is not None
        # Each fit's variational bound is a lower bound on its mode's mass, but fits may overlap.
        mixture = self.survey.modes.mixture
        self._require_masses(integral, mixture, mixture.log_masses - np.log(len(mixture.components)) - 0.5)
        return integral

    def _from_prior(self, *, compulsory: bool) -> Integral | None:
        """Temper from the prior, with more stages and particles until the replicates agree."""
        particles = self.survey.pilot_size * (2 if self._density.seconds < 1e-6 else 1)
        plan, _ = pilot(self.route_from_prior, particles, self.rng, 0.6)
        length = float(np.clip(0.02 * particles / max(plan.lengths.sum(), 1e-9), 0.1, 0.3))
        levels: list[Integral] = []
        while True:
            refined = plan.refined(length)
            if self.fewest_replicates * particles * refined.cost > self._left / 2 and (
                levels or not compulsory
            ):
                break
            levels.append(
                Integral(
                    self._started([refined], None, particles), "prior", self._is_irregular and len(levels) > 1
                )
            )
            integral = levels[-1]
            diverged = levels[-1].replicates.divergence(self.rng)
            is_drifting = integral.replicates.is_drifting(self.rng)
            self._is_irregular |= is_drifting or diverged.one_way > 2 * _STRICT_DIVERGENCE
            is_unsettled = (
                is_drifting
                or diverged.both_ways > _STRICT_DIVERGENCE
                or (self._is_irregular and _may_rise(levels))
            )
            if is_unsettled:
                plan = plan.slowed() if diverged.one_way > _STRICT_DIVERGENCE / 2 else plan
                plan = plan.lingering()
            elif integral.spread > 0.75 * _MOST_SPREAD:
                particles *= 2
            else:
                break
            length /= 2
        if not levels:
            return None
        if is_unsettled:
            integral.reasons.append(_DIVERGES)
        if not plan.complete or not integral.spread <= _MOST_SPREAD:
            integral.reasons.append(
                f"Runs from the prior differ by {integral.spread:.2g} nats, too much for their mean or its "
                f"error to be trusted. {_ADVICE}"
            )
        return integral if integral.reasons else self._to_target(integral)

    def _require_masses(self, tempered: Integral, mixture: Mixture, log_lower_bounds: Array) -> None:
        """Tempering can pass a narrow mode by. Those that the search found must be among its particles."""
        if not np.isfinite(tempered.log_z):
            return
        points = np.concatenate(tempered.replicates.draws(512, self.rng, moves=0))
        seen = np.exp(mixture.log_shares(points)).mean(axis=0)
        owed = np.exp(log_lower_bounds - tempered.log_z - 4 * tempered.se)
        if owed.sum() > 1.02 or np.any(owed > 1.5 * seen + 0.02):
            tempered.reasons.append(
                "Tempering from the prior misses mass that a search for modes found, so the estimate is "
                f"probably too low. {_ADVICE}"
            )

    def _started(self, plans: list[Plan], mixture: Mixture | None, particles: int) -> Replicates:
        replicates = Replicates(plans, mixture, particles, self.rng.spawn(1)[0])
        cost = _USUAL_REPLICATES * replicates.cost
        is_cheap = cost * self._density.seconds < 2 * self._cheap_seconds and cost < self._left
        replicates.extend(max(_USUAL_REPLICATES * is_cheap, self.fewest_replicates))
        return replicates

    def _to_target(self, integral: Integral) -> Integral:
        replicates = integral.replicates
        integral.has_funnel |= self.prior_has_funnel
        target_se = (
            self.target_se if self.survey.power else np.hypot(self.target_se, integral.funnel_allowance)
        )
        cheap = self._cheap_seconds / (self._density.seconds * replicates.cost)
        while np.isfinite(integral.se):
            done, se = len(replicates.parts), replicates.summary["se"]
            needed = done * (integral.se / target_se) ** 2
            worthwhile = min(done * (se / (_CHEAP_FRACTION_OF_TARGET * self.target_se)) ** 2, cheap)
            if max(needed, worthwhile - 2) <= done:
                break
            wanted = min(max(1.2 * needed, worthwhile, done + 2), 8 * done) - done
            extra = int(min(np.ceil(wanted), self._left // replicates.cost))
            if extra < 1 or integral.funnel_allowance > max(target_se, se):
                break
            replicates.extend(extra)
        if integral.funnel_allowance >= target_se:
            integral.reasons.append(
                f"A funnel leaves an error of {_FUNNEL_ALLOWANCE} that more work cannot remove. Raise "
                "`target_se` above that, or reparametrise the model."
            )
        elif not integral.se <= target_se:
            integral.reasons.append(
                f"The budget ended with a standard error of {integral.se:.2g}, above the target of "
                f"{self.target_se:.2g}. Raise `budget` or `target_se`."
            )
        return integral


def _may_rise(levels: list[Integral]) -> bool:
    """Slower runs reach further into a funnel. Two slowings are needed to see that this has stopped."""
    if len(levels) < 3:
        return True
    noise = np.linalg.norm([level.replicates.summary["se"] for level in levels[-2:]])
    return bool(levels[-1].log_z - levels[-2].log_z > 1.5 * noise + 0.01)
