"""Climb from many starts and fit a Gaussian at each separate peak."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp

from ppl_gibbs.support.arrays import Array

from .ascent import ascend
from .charts import Diagonal, Gaussian, Mixture
from .density import CONSTRAINT, LIKELIHOOD, Density, Tempered, combine
from .fitting import Fit, assess, fit_by_values, fit_gaussian
from .summits import narrowed

_MOST_FITS, _MOST_FITS_IN_ORDER = 10, 3
_SHARPENING = 100.0
_MOST_WASTED_SECONDS = 0.5
# A mode this many nats below the total changes the evidence by less than 1e-4.
_NEGLIGIBLE = 10.0


@dataclass(frozen=True)
class Modes:
    fits: list[Fit]
    """The heaviest first."""
    complete: bool
    """False when there were more peaks than could be fitted."""

    @property
    def mixture(self) -> Mixture:
        return Mixture([fit.gaussian for fit in self.fits], np.array([fit.elbo for fit in self.fits]))


def fit_highest(
    density: Density, tempered: Tempered, starts: Array, rng: np.random.Generator, steps: int = 60
) -> tuple[Fit | None, Array]:
    """Fit the highest point that a short climb finds, and give the starts as far as they have climbed.

    `starts` are points; `tempered.chart` is a rough prior, which gives the scale of the search.
    """
    first = int(np.clip(8192 // density.size, 32, 256))
    points, heights, _ = climb(density, tempered, starts[:first], 25)
    fit = (
        _fit_at(density, tempered, points[np.argmax(heights)], rng, steps)
        if np.isfinite(heights).any()
        else None
    )
    return fit if fit and np.isfinite(fit.elbo) else None, np.concatenate([points, starts[first:]])


def find_modes(
    density: Density, tempered: Tempered, first: Fit, starts: Array, rng: np.random.Generator
) -> Modes:
    """Finish the climbs, and add a fit for each peak that those so far do not explain."""
    fits, most = [first], _MOST_FITS_IN_ORDER if density.target.is_in_order else _MOST_FITS
    points = np.concatenate([_likely_places(density, tempered, first.gaussian), starts])
    # In the fit's own coordinates the climb ends quickly, however badly the problem was scaled.
    points, heights, ceilings = climb(density, replace(tempered, chart=fits[0].gaussian), points, 100)
    explained_up_to = -np.inf
    wasted = 0.0
    open_peaks = np.isfinite(heights)
    tried = np.argmin(np.where(open_peaks, -fits[0].gaussian.log_density(points), np.inf))
    for attempt in range(most + 1):
        mixture = Modes(fits, True).mixture
        excess = heights - logsumexp(mixture.log_parts(points), axis=1)
        # A skewed mode has its peak well above the fit, so peaks are judged against ones already tried.
        distance = min(np.linalg.norm(part.whiten(points[[tried]])) for part in mixture.components)
        if distance < np.sqrt(density.size) + 3:
            explained_up_to = max(explained_up_to, excess[tried])
        open_peaks &= excess > max(explained_up_to, 0) + 2
        open_peaks &= ceilings > logsumexp(mixture.log_masses) - _NEGLIGIBLE
        if not attempt and open_peaks.any():
            open_peaks[open_peaks] = _beyond_a_valley(density, tempered, points[open_peaks], points[tried])
        if not open_peaks.any() or attempt == most:
            break
        tried = np.argmax(np.where(open_peaks, heights, -np.inf))
        before = density.effort.spent
        fit = _fit_at(density, tempered, points[tried], rng, 60)
        open_peaks &= (
            np.linalg.norm(fit.gaussian.whiten(points) - fit.gaussian.whiten(points[[tried]]), axis=1) > 1
        )
        open_peaks[tried] = False
        if np.isfinite(fit.elbo) and not any(_same_mode(fit.gaussian, known.gaussian) for known in fits):
            fits.append(fit)
        elif (wasted := wasted + density.effort.spent - before) > _MOST_WASTED_SECONDS:
            # Lower peaks are probably unfinished climbs too; tempering from the prior checks that.
            open_peaks[:] = False
    fits.sort(key=lambda fit: -fit.elbo)
    kept = [fit for fit in fits if fit.elbo + min(fit.roughness, 5) > fits[0].elbo - _NEGLIGIBLE]
    # Peaks are tried from the top: if the last few were negligible, so are those that remain.
    return Modes(kept, not open_peaks.any() or len(kept) <= most - 2)


def with_a_base(
    density: Density, tempered: Tempered, modes: Modes, missed: Array, rng: np.random.Generator
) -> Modes | None:
    """Add a fit to posterior points that were `missed`. A wide mode has no peak where a spike crowns it."""
    rough = Diagonal.around(missed)
    fit = fit_gaussian(density, replace(tempered, chart=Gaussian(rough.mean, np.diag(rough.sd))), rng)
    if not fit.elbo > modes.fits[0].elbo - _NEGLIGIBLE or any(
        _same_mode(fit.gaussian, known.gaussian) for known in modes.fits
    ):
        return None
    return Modes(sorted([*modes.fits, fit], key=lambda fit: -fit.elbo), True)


def with_plateaus(
    density: Density, tempered: Tempered, modes: Modes, tops: Array, rng: np.random.Generator
) -> Modes:
    """Add a fit at each of the `tops` that the fits do not explain. Gradients cannot see a peak's cliffs."""
    heights = partial(heights_at, density, tempered)

    def unexplained(points: Array) -> Array:
        found, explained = heights(points), logsumexp(modes.mixture.log_parts(points), axis=1)
        return np.where(found > explained + 2 + density.size / 2, found, -np.inf)

    for top in tops[:_MOST_FITS]:
        if not np.isfinite(height := unexplained(top[None])[0]):
            continue
        chart = Gaussian(
            top, narrowed(heights, top, height, tempered.chart.basis) / np.sqrt(density.size + 2)
        )
        chart, log_mass = fit_by_values(unexplained, chart, rng)
        if log_mass > modes.fits[0].elbo - _NEGLIGIBLE:
            fit = assess(density, replace(tempered, chart=chart), density.batch, rng)
            fits = sorted([*modes.fits, replace(fit, elbo=log_mass)], key=lambda fit: -fit.elbo)
            modes = replace(modes, fits=fits)
    return modes


def heights_at(density: Density, tempered: Tempered, points: Array) -> Array:
    terms = density.evaluate(tempered, tempered.chart.whiten(points)).terms
    return combine(terms, tempered.weights) - tempered.chart.log_volume


def _likely_places(density: Density, tempered: Tempered, first: Gaussian) -> Array:
    """Starts for modes too narrow for a draw to find.

    A spike in the likelihood may crown its peak, from which the prior has drawn the fit away. Other modes
    often lie across the prior from the first, as under a change of sign.
    """
    sharpened = tempered.weights * np.where(np.arange(4) == LIKELIHOOD, _SHARPENING, 1)
    summit = climb(density, replace(tempered, chart=first, weights=sharpened), first.mean[None], 12)[0]
    centre = tempered.chart.mean
    return np.vstack([summit, 2 * centre - summit, centre + np.outer([0.5, 1, 1.5, 2], centre - first.mean)])


def _beyond_a_valley(density: Density, tempered: Tempered, points: Array, peak: Array) -> Array:
    """Whether the density dips on the way to the peak. If not, the point is only an unfinished climb."""
    fractions = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95])[:, None, None]
    z = tempered.chart.whiten(np.vstack(points + fractions * (peak - points)))
    heights = combine(density.evaluate(tempered, z).terms, tempered.weights).reshape(len(fractions), -1)
    return np.any(heights < np.maximum.accumulate(heights) - 0.5, axis=0)


def _same_mode(one: Gaussian, other: Gaussian) -> bool:
    apart = max(np.linalg.norm(one.whiten(other.mean[None])), np.linalg.norm(other.whiten(one.mean[None])))
    is_as_wide = abs(one.log_volume - other.log_volume) < 1 + len(one.mean) / 2
    return bool(apart < 1 + 0.1 * np.sqrt(len(one.mean)) and is_as_wide)


def _fit_at(density: Density, tempered: Tempered, point: Array, rng: np.random.Generator, steps: int) -> Fit:
    """Start narrow, so that the first step is Laplace's approximation, no wider than the search's scale."""
    narrow = Gaussian(point, tempered.chart.basis * 1e-4)
    return fit_gaussian(density, replace(tempered, chart=narrow), rng, 1e4, steps)


def climb(density: Density, tempered: Tempered, starts: Array, steps: int) -> tuple[Array, Array, Array]:
    """The points reached, their log density and its likelihood part."""

    def measure(z: Array) -> tuple[Array, Array, Array]:
        flowed = density.evaluate(tempered, z, gradient=True)
        usable = np.abs(flowed.gradient).max(axis=1) < 1e150
        heights = np.where(usable, combine(flowed.terms, tempered.weights), -np.inf)
        return heights, np.where(usable[:, None], flowed.gradient, 0.0), flowed.terms

    reached, heights, terms = ascend(measure, tempered.chart.whiten(starts), steps, 1e-3)
    # The prior holds a mass of at most one, so the rest of the density bounds the mass of a peak.
    rest = np.where(np.isin(np.arange(4), [CONSTRAINT, LIKELIHOOD]), tempered.weights, 0)
    return tempered.chart.points(reached), heights - tempered.chart.log_volume, combine(terms, rest)
