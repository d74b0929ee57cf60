"""Families for development, from field studies."""

import generated_truths as truths
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_parts import (
    Draft,
    Response,
    declared,
    family,
    grouped,
    linear_gaussian,
    log_uniform,
    named,
    normal_response,
    persisting,
    pick,
    scale_prior,
    simulate_ar,
)
from scipy import linalg, spatial, special, stats

FIELD = {}


@family(FIELD, "centred", "non-centred", "indexed")
def detection_limit(rng, size):
    """Readings by site, of which those below a limit are known only to be so."""
    noise, limit = log_uniform(rng, 0.3, 1.5), pick(rng, -1.0, 0.0)
    response = Response(
        f"normal, noise {noise}, censored below {limit}",
        lambda eta: np.maximum(rng.normal(eta, noise), limit),
        lambda eta, y: pm.Censored("y", pm.Normal.dist(eta, noise), lower=limit, upper=None, observed=y),
        log_density=lambda y, eta: np.where(
            y > limit, truths.log_normal(y - eta, noise), special.log_ndtr((limit - eta) / noise)
        ),
        information=lambda y: np.full(len(y), noise**-2),
    )
    return grouped(rng, size, response, rng.uniform(-0.5, 1))


@family(FIELD, "centred", "non-centred", "indexed")
def attempts_to_succeed(rng, size):
    """Each person has their own log odds of success, and tries until they have one."""
    response = Response(
        "geometric",
        lambda eta: rng.geometric(special.expit(eta)),
        lambda eta, y: pm.Geometric("y", pt.sigmoid(eta), observed=y),
        log_density=lambda y, eta: special.log_expit(eta) + (y - 1) * special.log_expit(-eta),
        information=lambda y: np.minimum(y / 4, 2.0),
    )
    return grouped(rng, size, response, rng.uniform(-1.5, 0.5))


@family(FIELD, "centred", "non-centred")
def wet_spells(rng, size):
    """The number of wet days in each period, whose probit persists."""
    periods, days = min(size, 300), pick(rng, 5, 7, 30)
    response = Response(
        f"probit binomial({days})",
        lambda eta: rng.binomial(days, special.ndtr(eta)),
        lambda eta, y: pm.Binomial("y", days, pm.math.invprobit(eta), observed=y),
        log_density=lambda y, eta: (
            np.log(special.comb(days, y)) + y * special.log_ndtr(eta) + (days - y) * special.log_ndtr(-eta)
        ),
        information=lambda y: np.full(len(y), float(days)),
    )
    return persisting(rng, periods, response)


@family(FIELD, "centred", "non-centred")
def kriging(rng, size):
    """A rough field at scattered places in a square."""
    places = rng.random((min(size, 80), 2))
    distances, response, scale = (
        spatial.distance.cdist(places, places),
        normal_response(rng),
        scale_prior(rng),
    )
    reach = named(pm.InverseGamma, [3, 0.6], stats.invgamma(3, scale=0.6))
    spread, true_reach = log_uniform(rng, 0.05, 3), log_uniform(rng, 0.1, 0.8)

    def covariance(reach):
        return np.exp(-distances / reach)

    y = response.draw(
        rng.normal() + spread * rng.multivariate_normal(0 * places[:, 0], covariance(true_reach))
    )

    def declare(spelling):
        kernel = declared("sd", scale) ** 2 * covariance(declared("reach", reach))
        if spelling == "centred":
            field = pm.MvNormal("field", np.zeros(len(y)), kernel)
        else:
            field = pt.linalg.cholesky(kernel) @ pm.Normal("z", shape=len(y))
        response.observe(pm.Normal("intercept", 0, 2) + field, y)

    def log_evidence(fineness):
        summary = truths.covariance_summary(y, covariance)
        return truths.gaussian_evidence(summary, len(y), 2, response.noise, [scale], [reach], fineness)

    description = f"{len(y)} places, sd {scale} (truly {spread}, reach {true_reach}); {response}"
    return Draft(description, declare, log_evidence)


@family(FIELD, "centred", "non-centred")
def distributed_lag(rng, size):
    """The effect of a persistent exposure changes smoothly with its lag."""
    lags = min(size, 120)
    exposure = simulate_ar(rng, round(lags * rng.uniform(2.5, 6)), lags**-0.5, rng.uniform(0.2, 0.9))
    lagged = linalg.toeplitz(exposure[lags - 1 :], exposure[lags - 1 :: -1])

    def signal(sd, spelling):
        if spelling == "centred":
            return lagged @ pm.GaussianRandomWalk("w", sigma=sd, init_dist=pm.Normal.dist(0, sd), shape=lags)
        return lagged @ (sd * pm.Normal("z", shape=lags)).cumsum()

    return linear_gaussian(rng, f"{lags} lags, {len(lagged)} rows", lagged @ np.tri(lags), signal)


@family(FIELD, "centred", "non-centred")
def pedigree(rng, size):
    """An animal's breeding value is the mean of its parents' plus a part of its own."""
    animals = min(size, 300)
    founders, descent = max(2, animals // 5), np.eye(animals)
    for child in range(founders, animals):
        descent[child] = (
            descent[rng.choice(child, 2, replace=False)].sum(axis=0) + 2**0.5 * descent[child]
        ) / 2
    measured = rng.integers(animals, size=round(animals * rng.uniform(1.2, 3)))

    def signal(sd, spelling):
        if spelling == "centred":
            return pm.MvNormal("value", np.zeros(animals), chol=sd * descent)[measured]
        return (descent @ pm.Normal("z", shape=animals) * sd)[measured]

    return linear_gaussian(rng, f"{animals} animals, {len(measured)} rows", descent[measured], signal)
