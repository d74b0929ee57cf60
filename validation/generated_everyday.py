"""Families to develop on that add censoring, extra zeros, drifting slopes and structured shrinkage."""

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
    log_uniform,
    normal_response,
    pick,
    scale_prior,
    uniform,
)
from scipy import special

EVERYDAY = {}


@family(EVERYDAY, "centred", "non-centred", "indexed")
def shared_frailty(rng, size):
    """Each group has its own log hazard, and the study ends before some of the events."""
    end = log_uniform(rng, 0.5, 5)
    response = Response(
        f"exponential, censored at {end}",
        lambda eta: np.minimum(rng.exponential(np.exp(-eta)), end),
        lambda eta, y: pm.Censored("y", pm.Exponential.dist(pt.exp(eta)), None, end, observed=y),
        log_density=lambda y, eta: (y < end) * eta - y * np.exp(eta),
        information=lambda y: np.full(len(y), 2.0),
    )
    return grouped(rng, size, response, rng.uniform(-1, 0.5))


@family(EVERYDAY, "centred", "non-centred", "indexed")
def zero_inflated_groups(rng, size):
    """A group with only zeros may have a low rate, or may have been missed."""
    seen = pick(rng, 0.6, 0.8, 0.95)
    response = Response(
        f"Poisson, seen with probability {seen}",
        lambda eta: rng.poisson(np.exp(eta)) * (rng.random(len(eta)) < seen),
        lambda eta, y: pm.ZeroInflatedPoisson("y", seen, pt.exp(eta), observed=y),
        log_density=lambda y, eta: np.logaddexp(
            np.log(seen) + y * eta - np.exp(eta) - special.gammaln(y + 1),
            np.where(y == 0, np.log(1 - seen), -np.inf),
        ),
        information=lambda y: y + 1.0,
    )
    return grouped(rng, size, response, rng.uniform(0, 1.5))


@family(EVERYDAY, "centred", "cumsum")
def waiting_times(rng, size):
    """Gamma durations whose log mean drifts."""
    shape, step = pick(rng, 1, 3, 10), log_uniform(rng, 0.06, 2.4) / np.sqrt(size)
    response = Response(
        f"gamma({shape})",
        lambda eta: rng.gamma(shape, np.exp(eta) / shape),
        lambda eta, y: pm.Gamma("y", shape, shape * pt.exp(-eta), observed=y),
        log_density=lambda y, eta: (
            shape * (np.log(shape * y) - eta - y * np.exp(-eta)) - np.log(y) - special.gammaln(shape)
        ),
        information=lambda y: np.full(len(y), 2.0 * shape),
    )
    y, scale = response.draw(rng.normal() + rng.normal(0, step, size).cumsum()), scale_prior(rng, widest=5)

    def declare(spelling):
        sd = declared("sd", scale)
        if spelling == "centred":
            level = pm.GaussianRandomWalk("level", sigma=sd, init_dist=pm.Normal.dist(0, 2), shape=size)
        else:
            steps = sd * pm.Normal("z", shape=size - 1)
            level = pt.concatenate([pm.Normal("first", 0, 2, shape=1), steps]).cumsum()
        response.observe(level, y)

    def log_evidence(fineness):
        log_likelihood = truths.chain_likelihood(response, y, 0.0, 2.0, fineness)
        return truths.integrate_priors(log_likelihood, [scale, 1.0], fineness)

    return Draft(f"{size} times, step {scale} (truly {step:.2g}); {response}", declare, log_evidence)


@family(EVERYDAY, "centred", "cumsum")
def drifting_coefficient(rng, size):
    response, scale = normal_response(rng), scale_prior(rng)
    x, step = rng.normal(rng.uniform(0, 2), 1, size), log_uniform(rng, 0.05, 5) / np.sqrt(size)
    y = response.draw(rng.normal() + x * rng.normal(0, step, size).cumsum())

    def declare(spelling):
        sd = declared("sd", scale)
        if spelling == "centred":
            slope = pm.GaussianRandomWalk("slope", sigma=sd, init_dist=pm.Normal.dist(0, sd), shape=size)
        else:
            slope = (sd * pm.Normal("z", shape=size)).cumsum()
        response.observe(pm.Normal("intercept", 0, 2) + slope * x, y)

    def log_evidence(fineness):
        summary = truths.design_summary(y, x[:, None] * np.tri(size))
        return truths.gaussian_evidence(summary, size, 2, response.noise, [scale], (), fineness)

    return Draft(f"{size} times, step {scale} (truly {step:.2g}); {response}", declare, log_evidence)


@family(EVERYDAY, "centred", "non-centred")
def power_law_spectrum(rng, size):
    """A cosine series whose amplitudes fall at an unknown rate."""
    waves = min(size, 300)
    rows, orders = round(waves * rng.uniform(1.5, 4)), np.arange(1, waves + 1)
    basis = np.cos(np.pi * np.outer(np.arange(rows) + 0.5, orders) / rows)
    response, scale, decay = normal_response(rng), scale_prior(rng), uniform(0, 3)
    spread, true_decay = log_uniform(rng, 0.05, 3), round(rng.uniform(0.5, 2), 1)
    y = response.draw(rng.normal() + basis @ rng.normal(0, spread * orders**-true_decay))

    def declare(spelling):
        sd = declared("sd", scale) * pt.exp(-declared("decay", decay) * np.log(orders))
        response.observe(pm.Normal("intercept", 0, 2) + basis @ effects("w", 0, sd, waves, ..., spelling), y)

    def summary(ratio, decay):
        eigenvalues = rows / 2 * orders ** (-2 * decay[..., None])
        return truths.spectral_summary(y, basis / np.sqrt(rows / 2), eigenvalues)(ratio)

    return Draft(
        f"{waves} waves, {rows} rows, sd {scale} (truly {spread}, decay {true_decay}); {response}",
        declare,
        lambda fineness: truths.gaussian_evidence(
            summary, rows, 2, response.noise, [scale], [decay], fineness
        ),
    )


@family(EVERYDAY, "centred", "non-centred")
def two_blocks(rng, size):
    """Each block of predictors has its own shrinkage, and one of them may be idle."""
    width = min(size, 300)
    rows, cut = round(width * rng.uniform(1.5, 5)), int(np.clip(width * rng.uniform(0.1, 0.5), 2, None))
    directions, lengths = np.linalg.qr(rng.normal(size=(rows, width)))[0], rng.lognormal(0.5, 0.7, width)
    features, is_first = directions * lengths, np.arange(width) < cut
    response, scales = normal_response(rng), [scale_prior(rng), scale_prior(rng)]
    spreads = [log_uniform(rng, 0.1, 5), pick(rng, 0, log_uniform(rng, 0.02, 2))]
    y = response.draw(rng.normal() + features @ rng.normal(0, np.where(is_first, *spreads)))

    def declare(spelling):
        signal = pm.Normal("intercept", 0, 2)
        for name, scale, block in zip("ab", scales, np.hsplit(features, [cut]), strict=True):
            signal += block @ effects(name, 0, declared(f"{name}_sd", scale), block.shape[1], ..., spelling)
        response.observe(signal, y)

    def log_evidence(fineness):
        summary = truths.spectral_summary(y, directions, lengths**2 * is_first, lengths**2 * ~is_first)
        return truths.gaussian_evidence(summary, rows, 2, response.noise, scales, (), fineness)

    layout = f"{cut} + {width - cut} weights, {rows} rows"
    return Draft(
        f"{layout}, sds {scales[0]}, {scales[1]} (truly {spreads}); {response}", declare, log_evidence
    )
