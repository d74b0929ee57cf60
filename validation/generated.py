"""Models that nobody tuned to, each drawn from a seed together with its evidence, good to 0.002 nats.

Work on the estimator with `FOR_WORK`; keep `HELD_OUT` and `ANY_KIND_HELD_OUT` for judging it. Run this file
to see how far the truths move when every grid is made twice as fine.
"""

import argparse
import functools
import time
from dataclasses import dataclass

import generated_truths as truths
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import zoo
from generated_any_kind_held_out import ANY_KIND_HELD_OUT
from generated_applied import APPLIED
from generated_assorted import ASSORTED
from generated_everyday import EVERYDAY
from generated_field import FIELD
from generated_further import FURTHER
from generated_held_out import HELD_OUT
from generated_parts import (
    Draft,
    any_response,
    declared,
    effects,
    family,
    log_uniform,
    named,
    normal,
    normal_response,
    persistence_prior,
    pick,
    scale_prior,
    simulate_ar,
    stationary_ar,
    unbalanced_groups,
)
from generated_varied import VARIED
from scipy import stats

DEVELOPMENT = {}


@dataclass(frozen=True, kw_only=True)
class Generated(zoo.Case):
    family: str
    description: str
    spelling: str
    spellings: tuple
    """All the spellings of this family. Each gives the same data and the same evidence."""


def generate(seed, families=DEVELOPMENT, spelling=None, size=None):
    """`size` is about the number of latents. Families with dense matrices cap it."""
    name, drawn_size, drawn_spelling = _outline(seed, families)
    spelling, spellings = spelling or drawn_spelling, families[name].spellings
    if spelling not in spellings:
        raise ValueError(f"{name} can be spelled {spellings}, not {spelling!r}")
    draft, log_evidence = _solved(families[name], seed, size or drawn_size)
    with pm.Model() as model:
        draft.declare(spelling)
    description = f"{name}, {spelling}: {draft.description}"
    return Generated(
        model, log_evidence, family=name, description=description, spelling=spelling, spellings=spellings
    )


def _outline(seed, families):
    rng = np.random.default_rng([seed, 0])
    name = pick(rng, *families)
    return name, int(log_uniform(rng, 5, 1000)), pick(rng, *families[name].spellings)


@functools.lru_cache(maxsize=1)
def _solved(draw, seed, size):
    draft = draw(np.random.default_rng([seed, 1]), size)
    return draft, draft.log_evidence(1)


def _likelihood_of_groups(response, y, group, intercept_sd, scale, fineness):
    log_likelihood = truths.groups_likelihood(response, y, group, fineness)
    return truths.integrate_priors(log_likelihood, [normal(intercept_sd), scale], fineness)


@family(DEVELOPMENT, "centred", "non-centred", "indexed")
def iid_groups(rng, size):
    response, spread, scale = any_response(rng)
    group, intercept_sd = unbalanced_groups(rng, size), pick(rng, 1.5, 3)
    y = response.draw(rng.normal(rng.uniform(0, 1.5), spread, size)[group])

    def declare(spelling):
        mean = pm.Normal("intercept", 0, intercept_sd)
        response.observe(effects("effect", mean, declared("sd", scale), size, group, spelling), y)

    def log_evidence(fineness):
        if response.noise is None:
            return _likelihood_of_groups(response, y, group, intercept_sd, scale, fineness)
        counts = np.bincount(group)
        summary = truths.spectral_summary(y, np.eye(size)[group] / np.sqrt(counts), counts)
        return truths.gaussian_evidence(summary, len(y), intercept_sd, response.noise, [scale], (), fineness)

    return Draft(
        f"{size} groups, {len(y)} rows, sd {scale} (truly {spread}); {response}", declare, log_evidence
    )


@family(DEVELOPMENT, "centred", "non-centred", "scaled predictor")
def regression(rng, size):
    """A normal response has correlated features. The others need orthogonal rows, some of them repeated."""
    response, spread, scale = any_response(rng)
    if response.noise is None:
        distinct = max(4, int(size * rng.uniform(0.3, 1)))
        group = np.repeat(np.arange(distinct), pick(rng, 1, 2, 3))
        features = zoo.orthogonal_rows(distinct, size, rng)[group]
    else:
        rows = int(np.clip(size * log_uniform(rng, 0.3, 10), 6, max(600, 2e5 / size)))
        shared = rng.uniform(0, 2) * rng.normal(size=(rows, 2)) @ rng.normal(size=(2, size))
        features = (rng.normal(size=(rows, size)) + shared) / np.sqrt(size)
    y = response.draw(rng.uniform(0, 1.5) + features @ rng.normal(0, spread, size))

    def declare(spelling):
        sd = declared("sd", scale)
        if spelling == "scaled predictor":
            signal = sd * (features @ pm.Normal("z", shape=size))
        else:
            signal = features @ effects("w", 0, sd, size, ..., spelling)
        response.observe(pm.Normal("intercept", 0, 2) + signal, y)

    def log_evidence(fineness):
        if response.noise is None:
            return _likelihood_of_groups(response, y, group, 2, scale, fineness)
        summary = truths.design_summary(y, features)
        return truths.gaussian_evidence(summary, len(y), 2, response.noise, [scale], (), fineness)

    return Draft(
        f"{size} weights, {len(y)} rows, sd {scale} (truly {spread}); {response}", declare, log_evidence
    )


@family(DEVELOPMENT, "centred", "cumsum", "cumsum of centred steps")
def random_walk(rng, size):
    response, spread, scale = any_response(rng)
    step = 2 * spread / np.sqrt(size)
    path = rng.normal(0, step, size).cumsum()
    y = response.draw(rng.uniform(0, 1.5) + path - path.mean())

    def declare(spelling):
        sd = declared("sd", scale)
        if spelling == "centred":
            level = pm.GaussianRandomWalk("level", sigma=sd, init_dist=pm.Normal.dist(0, 2), shape=size)
        else:
            steps = effects("steps", 0, sd, size - 1, ..., "indexed" if spelling == "cumsum" else "centred")
            level = pt.concatenate([pm.Normal("first", 0, 2, shape=1), steps]).cumsum()
        response.observe(level, y)

    def log_evidence(fineness):
        if response.noise is None:
            log_likelihood = truths.chain_likelihood(response, y, 0.0, 2.0, fineness)
            return truths.integrate_priors(log_likelihood, [scale, 1.0], fineness)
        summary = truths.kalman_summary(y, stationary=False)
        return truths.gaussian_evidence(summary, size, 2, response.noise, [scale], [1.0], fineness)

    return Draft(f"{size} times, step {scale} (truly {step:.2g}); {response}", declare, log_evidence)


@family(DEVELOPMENT, "centred", "non-centred", "MvNormal")
def autoregression(rng, size):
    """A grid filter is slow: with one, the mean is known, and in a long series so is the persistence."""
    response, spread, scale = any_response(rng)
    mean, true_persistence = round(rng.uniform(0, 1.5), 1), pick(rng, 0.3, 0.7, 0.9, 0.97)
    persistence = true_persistence if response.noise is None and size > 100 else persistence_prior(rng)
    y = response.draw(mean + simulate_ar(rng, size, spread, true_persistence))

    def declare(spelling):
        path = stationary_ar(declared("sd", scale), declared("persistence", persistence), size, spelling)
        response.observe((mean if response.noise is None else pm.Normal("intercept", 0, 2)) + path, y)

    def log_evidence(fineness):
        if response.noise is None:
            log_likelihood = truths.chain_likelihood(response, y, mean, None, fineness)
            return truths.integrate_priors(log_likelihood, [scale, persistence], fineness)
        summary = truths.kalman_summary(y, stationary=True)
        return truths.gaussian_evidence(summary, size, 2, response.noise, [scale], [persistence], fineness)

    truly = f"truly {true_persistence}, spread {spread}"
    return Draft(
        f"{size} times, step {scale}, persistence {persistence} ({truly}); {response}", declare, log_evidence
    )


KERNELS = {
    "Matern12": lambda r: np.exp(-r),
    "Matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "Matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "ExpQuad": lambda r: np.exp(-(r**2) / 2),
}


@family(DEVELOPMENT, "gp.Latent", "centred", "Cholesky by hand")
def latent_gp(rng, size):
    """Each length scale costs an eigendecomposition, so beyond 200 points it is known."""
    size, kernel = min(size, 500), pick(rng, *KERNELS)
    response, spread, scale = normal_response(rng), log_uniform(rng, 0.05, 3), scale_prior(rng)
    x, true_length = np.sort(rng.uniform(0, 10, size)), log_uniform(rng, 0.4, 3)
    length = pick(
        rng,
        named(pm.InverseGamma, [4, 4], stats.invgamma(4, scale=4)),
        named(pm.Gamma, [3, 2], stats.gamma(3, scale=0.5)),
        named(pm.LogNormal, [0, 1], stats.lognorm(1)),
    )
    length = length if size <= 200 else true_length

    def correlation(length):
        return KERNELS[kernel](np.abs(x - x[:, None]) / length) + 1e-4 * np.eye(size)

    y = response.draw(
        rng.normal() + spread * np.linalg.cholesky(correlation(true_length)) @ rng.normal(size=size)
    )

    def declare(spelling):
        amplitude = declared("amplitude", scale)
        # The jitter is part of the kernel, so that it scales with the amplitude in every spelling.
        unit = getattr(pm.gp.cov, kernel)(1, declared("length", length)) + pm.gp.cov.WhiteNoise(0.01)
        if spelling == "Cholesky by hand":
            f = amplitude * (pt.linalg.cholesky(unit(x[:, None])) @ pm.Normal("z", shape=size))
        else:
            gp = pm.gp.Latent(cov_func=amplitude**2 * unit)
            f = gp.prior("f", X=x[:, None], reparameterize=spelling == "gp.Latent", jitter=0)
        response.observe(pm.Normal("intercept", 0, 2) + f, y)

    def log_evidence(fineness):
        summary = truths.covariance_summary(y, correlation)
        return truths.gaussian_evidence(summary, size, 2, response.noise, [scale], [length], fineness)

    priors = f"amplitude {scale} (truly {spread}), length {length}"
    return Draft(f"{size} points, {kernel}, {priors}; {response}", declare, log_evidence)


FOR_WORK = DEVELOPMENT | FURTHER | VARIED | EVERYDAY | APPLIED | FIELD | ASSORTED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 50], metavar=("FIRST", "END"))
    parser.add_argument("--held-out", action="store_true")
    options = parser.parse_args()
    families = HELD_OUT | ANY_KIND_HELD_OUT if options.held_out else FOR_WORK
    for seed in range(*options.seeds):
        name, size, _ = _outline(seed, families)
        start = time.process_time()
        draft, log_evidence = _solved(families[name], seed, size)
        seconds = time.process_time() - start
        change = draft.log_evidence(2) - log_evidence
        print(f"{seed:4} {change:+.5f} {seconds:5.2f} s  {name}: {draft.description}", flush=True)


if __name__ == "__main__":
    main()
