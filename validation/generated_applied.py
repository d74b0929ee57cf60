"""Families to develop on that add ratings, lifetimes, extremes, periodic signals and wide designs."""

import generated_truths as truths
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_parts import (
    Draft,
    Response,
    declared,
    effects,
    family,
    grouped,
    linear_gaussian,
    log_uniform,
    named,
    normal,
    normal_response,
    other_response,
    persisting,
    pick,
    scale_prior,
)
from scipy import special, stats

APPLIED = {}


@family(APPLIED, "centred", "non-centred", "indexed")
def graded_ratings(rng, size):
    """Each rater leans high or low on a scale whose cutpoints are known."""
    cutpoints = np.linspace(-1.5, 1.5, pick(rng, 2, 4))
    edges = np.concatenate([[-np.inf], cutpoints, [np.inf]])

    def log_density(y, eta):
        low, high = edges[y], edges[y + 1]
        return special.log_expit(high - eta) + special.log_expit(eta - low) + np.log(-np.expm1(low - high))

    response = Response(
        f"ordered logistic, {len(edges) - 1} grades",
        lambda eta: np.searchsorted(cutpoints, rng.logistic(eta)),
        lambda eta, y: pm.OrderedLogistic("y", eta, cutpoints, compute_p=False, observed=y),
        log_density=log_density,
        information=lambda y: np.full(len(y), 0.5),
    )
    return grouped(rng, size, response, rng.uniform(-1, 1))


@family(APPLIED, "centred", "non-centred", "indexed")
def batch_lifetimes(rng, size):
    shape = pick(rng, 0.7, 1.5, 3)
    response = Response(
        f"Weibull({shape})",
        lambda eta: np.exp(eta) * rng.weibull(shape, len(eta)),
        lambda eta, y: pm.Weibull("y", shape, pt.exp(eta), observed=y),
        log_density=lambda y, eta: np.log(shape / y) + (z := shape * (np.log(y) - eta)) - np.exp(z),
        information=lambda y: np.full(len(y), 2.0 * shape**2),
    )
    return grouped(rng, size, response, rng.uniform(-1, 1))


@family(APPLIED, "centred", "non-centred")
def wide_regression(rng, size):
    """More weights than rows. The rows are orthonormal, so each one's predictor is independent."""
    width = min(size, 200)
    rows, spread = max(round(width * rng.uniform(0.3, 0.9)), 2), log_uniform(rng, 0.1, 1.2)
    features, response = np.linalg.qr(rng.normal(size=(width, rows)))[0].T, other_response(rng)
    priors = [normal(pick(rng, 1.5, 3)), scale_prior(rng, widest=5)]
    y = response.draw(rng.normal(0.5, 0.5) + features @ rng.normal(0, spread, width))

    def declare(spelling):
        mean, sd = map(declared, ["intercept", "sd"], priors, strict=True)
        response.observe(mean + features @ effects("w", 0, sd, width, ..., spelling), y)

    def log_evidence(fineness):
        log_likelihood = truths.groups_likelihood(response, y, np.arange(rows), fineness)
        return truths.integrate_priors(log_likelihood, priors, fineness)

    description = f"{width} weights, {rows} rows, sd {priors[1]} (truly {spread}); {response}"
    return Draft(description, declare, log_evidence)


@family(APPLIED, "centred", "non-centred")
def annual_maxima(rng, size):
    """Gumbel maxima whose location persists from year to year."""
    years, width = min(size, 300), log_uniform(rng, 0.3, 1.5)
    response = Response(
        f"Gumbel, scale {width}",
        lambda eta: rng.gumbel(eta, width),
        lambda eta, y: pm.Gumbel("y", eta, width, observed=y),
        log_density=lambda y, eta: (z := (eta - y) / width) - np.exp(z) - np.log(width),
        information=lambda y: np.full(len(y), 2 / width**2),
    )
    return persisting(rng, years, response)


@family(APPLIED, "centred", "non-centred")
def periodic_signal(rng, size):
    """A Gaussian process with a known period, seen at uneven times."""
    times = rng.uniform(0, 4, min(size, 80))
    gaps = 2 * np.sin(np.pi * (times - times[:, None])) ** 2
    jitter, response, scale = 1e-4 * np.eye(len(times)), normal_response(rng), scale_prior(rng)
    length = named(pm.LogNormal, [0, 0.7], stats.lognorm(0.7))
    spread, true_length = log_uniform(rng, 0.05, 3), log_uniform(rng, 0.4, 2)

    def covariance(length):
        return np.exp(-gaps / length**2) + jitter

    y = response.draw(rng.normal() + spread * rng.multivariate_normal(0 * times, covariance(true_length)))

    def declare(spelling):
        sd, factor = declared("sd", scale), pt.linalg.cholesky(covariance(declared("length", length)))
        if spelling == "centred":
            signal = pm.MvNormal("f", 0 * times, chol=sd * factor)
        else:
            signal = sd * factor @ pm.Normal("z", shape=len(times))
        response.observe(pm.Normal("intercept", 0, 2) + signal, y)

    def log_evidence(fineness):
        summary = truths.covariance_summary(y, covariance)
        return truths.gaussian_evidence(summary, len(y), 2, response.noise, [scale], [length], fineness)

    description = f"{len(y)} times, sd {scale} (truly {spread}, length {true_length}); {response}"
    return Draft(description, declare, log_evidence)


@family(APPLIED, "centred", "non-centred")
def multiple_membership(rng, size):
    """Each pupil has spent time at up to three schools."""
    schools = min(size, 400)
    rows = round(schools * rng.uniform(1.5, 5))
    attended, shares = rng.integers(schools, size=(rows, 3)), rng.dirichlet([3, 0.6, 0.3], rows)
    design = np.zeros((rows, schools))
    np.add.at(design, (np.arange(rows)[:, None], attended), shares)

    def signal(sd, spelling):
        return (shares * effects("school", 0, sd, schools, attended, spelling)).sum(axis=1)

    return linear_gaussian(rng, f"{schools} schools, {rows} rows", design, signal)
