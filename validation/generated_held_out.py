"""Families kept for judging the estimator. They stop being a fair test once it is tuned to them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_parts import Response, effects, family, grouped, linear_gaussian, persisting, pick
from scipy import special

HELD_OUT = {}


@family(HELD_OUT, "centred", "non-centred", "indexed")
def wind_speeds(rng, size):
    """Each mast has its own scale."""
    shape = pick(rng, 1.3, 2, 3)
    response = Response(
        f"Weibull, shape {shape}",
        lambda eta: np.exp(eta) * rng.weibull(shape, len(eta)),
        lambda eta, y: pm.Weibull("y", shape, pt.exp(eta), observed=y),
        log_density=lambda y, eta: np.log(shape / y) + (z := shape * (np.log(y) - eta)) - np.exp(z),
        information=lambda y: np.full(len(y), 2.0 * shape**2),
    )
    return grouped(rng, size, response, rng.uniform(0, 1.5))


@family(HELD_OUT, "centred", "non-centred", "indexed")
def pooled_tests(rng, size):
    """How many of a district's pools are positive, under a complementary log-log link."""
    pools = pick(rng, 3, 8, 20)
    response = Response(
        f"{pools} pools",
        lambda eta: rng.binomial(pools, -np.expm1(-np.exp(eta))),
        lambda eta, y: pm.Binomial("y", pools, -pt.expm1(-pt.exp(eta)), observed=y),
        log_density=lambda y, eta: (
            np.log(special.comb(pools, y))
            + special.xlogy(y, -np.expm1(-np.exp(eta)))
            - (pools - y) * np.exp(eta)
        ),
        information=lambda y: np.full(len(y), float(pools)),
    )
    return grouped(rng, size, response, rng.uniform(-1.5, -0.5))


@family(HELD_OUT, "centred", "non-centred")
def trade_durations(rng, size):
    """The time between trades follows a persistent mean."""
    shape = pick(rng, 1, 2, 5)
    response = Response(
        f"gamma, shape {shape}",
        lambda eta: rng.gamma(shape, np.exp(eta) / shape),
        lambda eta, y: pm.Gamma("y", shape, shape * pt.exp(-eta), observed=y),
        log_density=lambda y, eta: (
            shape * (np.log(shape * y) - eta - y * np.exp(-eta)) - np.log(y) - special.gammaln(shape)
        ),
        information=lambda y: np.full(len(y), 2.0 * shape),
    )
    return persisting(rng, min(size, 300), response)


@family(HELD_OUT, "centred", "non-centred")
def travel_times(rng, size):
    """A trip's time adds up the delays on a stretch of road."""
    links = min(size, 200)
    first = rng.integers(links, size=(round(links * rng.uniform(1.2, 4)), 1))
    is_used = (first <= np.arange(links)) & (np.arange(links) < first + rng.geometric(0.25, first.shape))
    routes = is_used.astype(float)

    def signal(sd, spelling):
        return routes @ effects("delay", 0, sd, links, ..., spelling)

    return linear_gaussian(rng, f"{links} links, {len(routes)} trips", routes, signal)


@family(HELD_OUT, "centred", "non-centred", "indexed")
def diallel(rng, size):
    """A cross takes half of each parent's value."""
    lines = min(size, 300)
    parents = rng.integers(lines, size=(2, round(lines * rng.uniform(1.5, 5))))

    def signal(sd, spelling):
        return effects("line", 0, sd, lines, parents, spelling).mean(axis=0)

    return linear_gaussian(
        rng, f"{lines} lines, {parents.shape[1]} crosses", np.eye(lines)[parents].mean(0), signal
    )


@family(HELD_OUT, "centred", "non-centred")
def adstock(rng, size):
    """Each week's campaign goes on acting, and fades."""
    weeks, retention = min(size, 250), pick(rng, 0.3, 0.6, 0.9)
    lags = rng.uniform(0, weeks, (round(weeks * rng.uniform(1.2, 3)), 1)) - np.arange(weeks)
    carried = (lags >= 0) * retention ** np.abs(lags)

    def signal(sd, spelling):
        return pt.dot(effects("campaign", 0, sd, weeks, ..., spelling), carried.T)

    return linear_gaussian(
        rng, f"{weeks} weeks, {len(lags)} readings, retention {retention}", carried, signal
    )
