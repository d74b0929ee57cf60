"""Look over a density before sampling it, and lay out the two kinds of route to it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from ppl_gibbs.support.arrays import Array

from ..target import Target
from .charts import Chart, Diagonal, Gaussian, Mixture
from .density import LIKELIHOOD, Density, Tempered, combine
from .diagnose import nowhere_positive, require_bounded, require_no_nan
from .fitting import Fit, assess, fit_gaussian, match_moments
from .funnels import fit_data_pull
from .kernels import DataPull
from .modes import Modes, find_modes, fit_highest, heights_at, with_plateaus
from .smc import Plan, Route, pilot
from .summits import Summits, across_gaps

BASE = np.array([1.0, 0, 0, 0])
WHOLE_PRIOR = np.array([1.0, 1, 0, 0])
FITTED = np.array([0, 0, 0, 1.0])
_FITTED_STAGE_LENGTH = 0.4
_MOST_GAP_AXES = 256
_MOST_SEARCHED_DRAWS = 1_000_000


class Prior:
    """A trial of the target's draws."""

    def __init__(self, target: Target, seconds: float, rng: np.random.Generator):
        self.draw = target.draw_prior
        most = 3072 if target.layout.size < 80 else 512
        trial = target.draw_prior(int(np.clip(min(1e6 / target.layout.size, 0.2 / seconds), 32, most)), rng)
        self.can_be_drawn = not np.isnan(trial).any()
        self.exact = self.can_be_drawn and target.draws_follow_prior
        self.rough_draws = np.where(np.isfinite(trial), trial, rng.uniform(-2, 2, trial.shape))
        self._target = target

    @cached_property
    def summits(self) -> Summits:
        return Summits.of(self._target, self.rough_draws)


@dataclass(frozen=True)
class Survey:
    density: Density
    prior: Prior
    weights: Array
    """The density surveyed, as weights of the four log terms."""
    data_pull: DataPull
    modes: Modes

    @property
    def power(self) -> float:
        return float(self.weights[LIKELIHOOD])

    def values(self, points: Array) -> Array:
        return self.density.values(points, self.data_pull, self.power)


def take_survey(
    density: Density, prior: Prior, weights: Array, rng: np.random.Generator, hints: Array | None
) -> Survey:
    """Find the modes, starting from prior draws, points near zero and any `hints` (values)."""
    if not density.target.has_gradient:
        return _survey_by_tempering(density, prior, weights, rng)
    power, data_pull = float(weights[LIKELIHOOD]), density.non_centred
    # A narrow mode beside a wide one draws few starts, so as many are used as are cheap.
    count = int(np.clip(min(40_000 / density.size, 3e-3 / density.seconds), 32, 3072))
    starts = prior.rough_draws[:count].copy()
    starts[::4] = rng.uniform(-2, 2, starts[::4].shape)
    if hints is not None:
        starts[1:64:4] = rng.choice(hints, len(starts[1:64:4]))
    scale = _rough_prior(density, prior)

    def search(steps: int = 60) -> tuple[Fit | None, Array]:
        return fit_highest(
            density,
            Tempered(scale, weights, data_pull, power),
            density.points(starts, data_pull, power),
            rng,
            steps,
        )

    has_funnels = density.is_hierarchical and power > 0
    fit, climbed = search(15 if has_funnels else 60)
    if not fit:
        require_no_nan(density.target, density.terms, starts, None)
        starts = _rare_starts(density, prior, weights, count, rng)
        fit, climbed = search()
    # Each fit shows how hard the data pull, which straightens the funnels for the next.
    previous_elbo = -np.inf
    for _ in range(3 * has_funnels):
        if fit and fit.elbo > previous_elbo + 2:
            values = density.values(fit.gaussian.points(fit.z), data_pull, power)
            data_pull = fit_data_pull(density, values, weights)
            starts[0] = values[0]
            previous_elbo = fit.elbo
            fit, climbed = search()
    if not fit:
        raise nowhere_positive(density, starts, weights)
    tempered, tops = Tempered(scale, weights, data_pull, power), prior.summits.places
    if len(tops):
        beside_fit = prior.summits.beside(density.values(fit.gaussian.mean[None], data_pull, power)[0])
        tops = density.points(beside_fit, data_pull, power)
    modes = find_modes(density, tempered, fit, np.vstack([tops, climbed]), rng)
    modes = with_plateaus(density, tempered, modes, tops, rng)
    best = modes.fits[0]
    if density.target.walled:
        heights, draws = partial(heights_at, density, tempered), best.gaussian.points(best.z)
        axes = scale.basis[:, density.layout.coordinates(density.target.walled)[:_MOST_GAP_AXES]]
        # Fits that lean on walls are too poor to weigh one side of a gap against the other.
        if len(across_gaps(heights, draws[np.argmax(heights(draws))], axes)):
            modes = replace(modes, complete=False)
    nearby = density.values(
        best.gaussian.points(np.vstack([0 * best.z[:1], 2 * best.z[:128]])), data_pull, power
    )
    require_no_nan(
        density.target,
        density.terms,
        np.concatenate([prior.rough_draws[: 256 if prior.exact else 0], nearby]),
        nearby[0],
    )
    require_bounded(density, best.gaussian, "posterior" if power else "prior")
    return Survey(density, prior, weights, data_pull, modes)


def _survey_by_tempering(density: Density, prior: Prior, weights: Array, rng: np.random.Generator) -> Survey:
    """With no gradient to climb by, the one fit is to particles from the prior."""
    if not np.isfinite(density.terms(prior.rough_draws[:256])[:, LIKELIHOOD]).any():
        require_no_nan(density.target, density.terms, prior.rough_draws[:4], None)
    route = _from_the_prior(
        density, prior, _heavy_tailed(rough := _rough_prior(density, prior)), density.non_centred, weights
    )
    plan, cloud = pilot(route, 512, rng, _FITTED_STAGE_LENGTH)
    if not plan.complete:
        raise nowhere_positive(density, prior.rough_draws, weights)
    fitted = Tempered(match_moments(rough, cloud.z, cloud.weights), weights, None, 0)
    return Survey(
        density, prior, weights, density.non_centred, Modes([assess(density, fitted, 256, rng)], True)
    )


def _rough_prior(density: Density, prior: Prior) -> Gaussian:
    rough = _rough_scales(density, prior)
    return Gaussian(rough.mean, np.diag(rough.sd))


def _rough_scales(density: Density, prior: Prior) -> Diagonal:
    points = density.points(prior.rough_draws[:512], density.non_centred, 0)
    return Diagonal.around(np.where(np.isfinite(points), points, 0))


def _rare_starts(
    density: Density, prior: Prior, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    """Search the prior for the few points at which the density is positive."""
    identity = density.plain(weights)
    rare = np.empty((0, density.size))
    for _ in range(int(min(_MOST_SEARCHED_DRAWS, 1 / density.seconds)) // 4096 + 1):
        values = prior.draw(4096, rng) if prior.exact else rng.standard_cauchy((4096, density.size))
        rare = np.concatenate(
            [rare, values[np.isfinite(combine(density.evaluate(identity, values).terms, weights))]]
        )
        if len(rare) >= 16:
            break
    if not len(rare):
        raise nowhere_positive(density, prior.rough_draws, weights)
    return rare[:count]


def _heavy_tailed[C: (Gaussian, Diagonal)](gaussian: C) -> C:
    """Tails that bound the weights, at a cost that does not grow with the dimension."""
    return replace(gaussian, dof=4.0 + 2 * len(gaussian.mean))


def fitted_plans(
    survey: Survey, rng: np.random.Generator, *, refit: bool = True
) -> tuple[list[Plan], Mixture]:
    """For each mode, a plan from its Gaussian fit to the density."""
    density, plans = survey.density, []
    mixture = survey.modes.mixture
    # Gradients cannot see walls and undervalue tails; with few dimensions, particles can estimate both.
    count = 2048 if density.seconds < 1e-6 else density.pilot_size
    for index, fit in enumerate(survey.modes.fits):
        chart = fit.gaussian if fit.is_exact else _heavy_tailed(fit.gaussian)
        route = Route(
            density, chart, survey.data_pull, np.stack([FITTED, survey.weights]), chart.draw, survey.power
        )
        is_refitted = refit and fit.roughness > 0.3 and count >= 30 * density.size
        plan, cloud = pilot(route, count if is_refitted else density.pilot_size, rng, _FITTED_STAGE_LENGTH)
        if is_refitted and plan.complete:
            shares = np.exp(mixture.log_shares(chart.points(cloud.z))[:, index]) + 1e-300
            chart = match_moments(chart, cloud.z, shares / shares.sum())
            other, _ = pilot(replace(route, chart=chart), density.pilot_size, rng, _FITTED_STAGE_LENGTH)
            plan = other if other.complete and other.lengths.sum() < 1.25 * plan.lengths.sum() else plan
        plans.append(plan)
    return plans, Mixture([cast(Gaussian, plan.route.chart) for plan in plans], mixture.log_masses)


def prior_route(survey: Survey, prior_survey: Survey | None, rng: np.random.Generator) -> Route:
    """The route that raises the likelihood's power from zero.

    Its axes make both the prior's fit and the posterior's diagonal, so that a centre and a scale for each
    coordinate describe every stage in between.
    """
    density, prior = survey.density, survey.prior
    if not prior.exact:
        start = _heavy_tailed((prior_survey or survey).modes.mixture.merged())
    elif density.target.has_gradient:
        start = fit_gaussian(
            density, Tempered(_rough_prior(density, prior), BASE, survey.data_pull, 0), rng
        ).gaussian
    else:
        start = _rough_prior(density, prior)
    axes, _, _ = np.linalg.svd(start.solve(survey.modes.fits[0].gaussian.basis))
    return _from_the_prior(
        density, prior, replace(start, basis=start.basis @ axes), survey.data_pull, survey.weights
    )


def blind_route(density: Density, prior: Prior, weights: Array) -> Route:
    """The same route with no fit to guide it."""
    chart = _rough_scales(density, prior)
    return _from_the_prior(
        density, prior, chart if prior.exact else _heavy_tailed(chart), density.non_centred, weights
    )


def _from_the_prior(
    density: Density, prior: Prior, chart: Chart, data_pull: DataPull, weights: Array
) -> Route:
    def draw(count: int, rng: np.random.Generator) -> Array:
        return chart.whiten(density.points(prior.draw(count, rng), data_pull, 0))

    corners = [BASE, *[WHOLE_PRIOR] * density.target.is_constrained] if prior.exact else [FITTED, WHOLE_PRIOR]
    corners += [weights] if weights[LIKELIHOOD] else []
    return Route(density, chart, data_pull, np.stack(corners), draw if prior.exact else chart.draw)
