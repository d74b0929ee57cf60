"""Look over a density before sampling it, and lay out the two kinds of route to it."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_gibbs.arrays import Array
from ppl_gibbs.sampling.engine.diagnose import nowhere_positive, require_bounded, require_no_nan
from ppl_gibbs.sampling.engine.fitting import Fit, fit_gaussian, match_moments, widen_margin
from ppl_gibbs.sampling.engine.gaussian import Gaussian, Mixture
from ppl_gibbs.sampling.engine.modes import Modes, find_modes, fit_highest
from ppl_gibbs.sampling.engine.sites import fit_sites, likeliest_sites
from ppl_gibbs.sampling.engine.smc import Plan, Route, pilot
from ppl_gibbs.sampling.translate.density import LIKELIHOOD, Density, Target, combine
from ppl_gibbs.sampling.translate.kernels import Sites
from ppl_gibbs.sampling.translate.prior import Prior

BASE = np.array([1.0, 0, 0, 0])
WHOLE_PRIOR = np.array([1.0, 1, 0, 0])
FITTED = np.array([0, 0, 0, 1.0])
_FITTED_STAGE_LENGTH = 0.4
_MOST_SEARCHED_DRAWS = 1_000_000


@dataclass(frozen=True)
class Survey:
    density: Density
    prior: Prior
    weights: Array
    """The density surveyed, as weights of the four log terms."""
    sites: Sites
    modes: Modes

    @property
    def power(self) -> float:
        return float(self.weights[LIKELIHOOD])

    @property
    def pilot_size(self) -> int:
        return 512 if self.density.seconds < 1e-6 else max(self.density.batch, 128)


def survey(
    density: Density, prior: Prior, weights: Array, rng: np.random.Generator, hints: Array | None
) -> Survey:
    """Find the modes, starting from prior draws, points near zero and any `hints` (values)."""
    power, sites = float(weights[LIKELIHOOD]), density.non_centred
    # A narrow mode beside a wide one draws few starts, so as many are used as are cheap.
    count = int(np.clip(min(40_000 / density.size, 3e-3 / density.seconds), 32, 3072))
    starts = prior.rough_draws[:count].copy()
    starts[::4] = rng.uniform(-2, 2, starts[::4].shape)
    if hints is not None:
        starts[1:64:4] = rng.choice(hints, len(starts[1:64:4]))
    scale = _rough_prior(density, prior)

    def search(steps: int = 60) -> tuple[Fit | None, Array]:
        return fit_highest(
            density, Target(scale, weights, sites, power), density.points(starts, sites, power), rng, steps
        )

    needs_sites = density.is_hierarchical and power > 0
    fit, climbed = search(15 if needs_sites else 60)
    if not fit:
        require_no_nan(density, starts, None)
        starts = _rare_starts(density, prior, weights, count, rng)
        fit, climbed = search()
    # Each fit shows how hard the data pull, which straightens the funnels for the next.
    previous_elbo = -np.inf
    for _ in range(3 * needs_sites):
        if fit and fit.elbo > previous_elbo + 2:
            values = density.values(fit.gaussian.points(fit.z), sites, power)
            sites, starts[0], previous_elbo = fit_sites(density, values, weights), values[0], fit.elbo
            fit, climbed = search()
    if not fit:
        raise nowhere_positive(density, starts, weights)
    modes = find_modes(density, Target(scale, weights, sites, power), fit, climbed, rng)
    best = modes.fits[0]
    nearby = density.values(best.gaussian.points(np.vstack([0 * best.z[:1], 2 * best.z[:128]])), sites, power)
    require_no_nan(
        density, np.concatenate([prior.rough_draws[: 256 if prior.exact else 0], nearby]), nearby[0]
    )
    require_bounded(density, best.gaussian, "posterior" if power else "prior")
    return Survey(density, prior, weights, sites, modes)


def resurveyed(found: Survey, explored: Array, rng: np.random.Generator) -> tuple[Survey, Array]:
    """Fit again if posterior points show that the random scales range further than the fit lets them.

    A natural-gradient fit keeps to the scales at which the rest is most nearly Gaussian. Also gives the
    points in the new survey's coordinates.
    """
    density, parents, fit = found.density, found.density.parents, found.modes.fits[0]
    if len(found.modes.fits) > 1 or not len(parents) or not len(explored):
        return found, explored
    deviations = (explored - fit.gaussian.mean)[:, parents] / np.linalg.norm(
        fit.gaussian.basis[parents], axis=1
    )
    if np.mean(deviations**2, axis=0).max() < 2:
        return found, explored
    values = density.values(explored, found.sites, found.power)
    sites = likeliest_sites(density, values, found.weights)
    points = density.points(values, sites, found.power)
    start = Gaussian(points.mean(axis=0), np.diag(points.std(axis=0) + 1e-12))
    fit = fit_gaussian(density, Target(start, found.weights, sites, found.power), rng)
    if not np.isfinite(fit.elbo):
        return found, explored
    wide = replace(fit, gaussian=widen_margin(fit.gaussian, parents, points))
    return replace(found, sites=sites, modes=replace(found.modes, fits=[wide])), points


def _rough_prior(density: Density, prior: Prior) -> Gaussian:
    points = density.points(prior.rough_draws[:512], density.non_centred, 0)
    lower, centre, upper = np.percentile(np.where(np.isfinite(points), points, 0), [16, 50, 84], axis=0)
    return Gaussian(centre, np.diag(np.where(upper > lower, (upper - lower) / 2, 1.0)))


def _rare_starts(
    density: Density, prior: Prior, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    """Search the prior for the few points at which the density is positive."""
    identity = density.plain(weights)
    found = np.empty((0, density.size))
    for _ in range(int(min(_MOST_SEARCHED_DRAWS, 1 / density.seconds)) // 4096 + 1):
        values = prior.draw(4096, rng) if prior.exact else rng.standard_cauchy((4096, density.size))
        found = np.concatenate(
            [found, values[np.isfinite(combine(density.evaluate(identity, values).terms, weights))]]
        )
        if len(found) >= 16:
            break
    if not len(found):
        raise nowhere_positive(density, prior.rough_draws, weights)
    return found[:count]


def _heavy_tailed(gaussian: Gaussian) -> Gaussian:
    """Tails that bound the weights, at a cost that does not grow with the dimension."""
    return replace(gaussian, dof=4.0 + 2 * len(gaussian.mean))


def fitted_plans(
    found: Survey, rng: np.random.Generator, *, refit: bool = True
) -> tuple[list[Plan], Mixture]:
    """For each mode, a plan from its Gaussian fit to the density."""
    density, plans = found.density, []
    mixture = found.modes.mixture
    # Gradients cannot see walls and undervalue tails; with few dimensions, particles can estimate both.
    count = 2048 if density.seconds < 1e-6 else found.pilot_size
    for index, fit in enumerate(found.modes.fits):
        chart = fit.gaussian if fit.roughness < 1e-3 else _heavy_tailed(fit.gaussian)
        route = Route(density, chart, found.sites, np.stack([FITTED, found.weights]), chart.draw, found.power)
        is_refitted = refit and fit.roughness > 0.3 and count >= 30 * density.size
        plan, cloud = pilot(route, count if is_refitted else found.pilot_size, rng, _FITTED_STAGE_LENGTH)
        if is_refitted and plan.complete:
            shares = np.exp(mixture.log_shares(chart.points(cloud.z))[:, index]) + 1e-300
            chart = match_moments(chart, cloud.z, shares / shares.sum())
            other, _ = pilot(replace(route, chart=chart), found.pilot_size, rng, _FITTED_STAGE_LENGTH)
            plan = other if other.complete and other.lengths.sum() < 1.25 * plan.lengths.sum() else plan
        plans.append(plan)
    return plans, Mixture([plan.route.chart for plan in plans], mixture.log_masses)


def prior_route(found: Survey, found_prior: Survey | None, rng: np.random.Generator) -> Route:
    """The route that raises the likelihood's power from zero.

    Its axes make both the prior's fit and the posterior's diagonal, so that a centre and a scale for each
    coordinate describe every stage in between.
    """
    density, prior = found.density, found.prior
    if prior.exact:
        start = fit_gaussian(
            density, Target(_rough_prior(density, prior), BASE, found.sites, 0), rng
        ).gaussian
        corners = [BASE, WHOLE_PRIOR] if density.graph.potentials_in("prior") else [BASE]
    else:
        start = _heavy_tailed((found_prior or found).modes.mixture.merged())
        corners = [FITTED, WHOLE_PRIOR]
    axes, _, _ = np.linalg.svd(start.solve(found.modes.fits[0].gaussian.basis))
    chart = replace(start, basis=start.basis @ axes)

    def draw(count: int, rng: np.random.Generator) -> Array:
        return chart.whiten(density.points(prior.draw(count, rng), found.sites, 0))

    corners += [found.weights] if found.power else []
    return Route(density, chart, found.sites, np.stack(corners), draw if prior.exact else chart.draw)
