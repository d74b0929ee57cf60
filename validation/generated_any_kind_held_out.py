"""Held-out families with discrete latents, many peaks, no gradients or sparse weights."""

import generated_truths as truths
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_any_kind import NOISE, over_designs
from generated_parts import Draft, family, log_uniform, pick
from pytensor.compile.ops import wrap_py
from scipy import special, stats

ANY_KIND_HELD_OUT = {}


@family(ANY_KIND_HELD_OUT, "labels")
def guessers(rng, size):
    """Each pupil either guesses or knows the subject."""
    pupils, questions = int(np.clip(size, 8, 400)), pick(rng, 5, 12, 40)
    right = rng.binomial(questions, np.where(rng.random(pupils) < rng.random(), 0.25, rng.uniform(0.3, 0.9)))

    def declare(_):
        guesses = pm.Bernoulli("guesses", pm.Uniform("share"), shape=pupils)
        pm.Binomial("y", questions, pt.switch(guesses, 0.25, pm.Uniform("skill")), observed=right)

    def log_evidence(fineness):
        grid = (np.arange(count := 1000 * fineness) + 0.5) / count
        scores, counts = np.unique(right, return_counts=True)
        guessed, known = (stats.binom.pmf(scores, questions, p) for p in (0.25, grid[:, None]))
        heights = [np.log(share * guessed + (1 - share) * known) @ counts for share in grid]
        return special.logsumexp(heights) - 2 * np.log(count)

    return Draft(f"{pupils} pupils, {questions} questions", declare, log_evidence)


@family(ANY_KIND_HELD_OUT, "discrete")
def broken_stick(rng, size):
    """A slope starts at an unknown row."""
    rows, slope = int(np.clip(size, 15, 300)), pick(rng, 0, 2, 8)
    ramps = np.maximum(np.arange(rows) - np.arange(rows)[:, None], 0) / rows
    y = rng.normal(slope * ramps[rng.integers(rows)])

    def declare(_):
        ramp = pt.maximum(np.arange(rows) - pm.DiscreteUniform("start", 0, rows - 1), 0) / rows
        pm.Normal("y", pm.Normal("slope", 0, 5) * ramp, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        return over_designs(ramps[..., None], -np.log(rows), y, 5, fineness)

    return Draft(f"{rows} rows, slope {slope}", declare, log_evidence)


@family(ANY_KIND_HELD_OUT, "continuous")
def echo(rng, size):
    """A short pulse of ringing comes back at an unknown time."""
    t, width = np.linspace(0, 1, int(np.clip(size, 80, 200))), log_uniform(rng, 0.01, 0.05)

    def pulse(delay, library=np):
        return library.cos(4 * (t - delay) / width) * library.exp(-(((t - delay) / width) ** 2) / 2)

    y = rng.normal((height := pick(rng, 0, 2, 6)) * pulse(rng.random()))

    def declare(_):
        mean = pm.Normal("height", 0, 4) * pulse(pm.Uniform("delay"), pt)
        pm.Normal("y", mean, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        delays = (np.arange(count := 8000 * fineness) + 0.5) / count
        return over_designs(pulse(delays[:, None])[..., None], -np.log(count), y, 4, fineness)

    return Draft(f"{len(t)} times, width {width}, height {height}", declare, log_evidence)


@family(ANY_KIND_HELD_OUT, "NumPy")
def foreign_diffusion(rng, size):
    """A concentration profile that only SciPy can compute."""
    depth, reach = rng.exponential(1, int(np.clip(size, 8, 200))), log_uniform(rng, 0.3, 3)
    y = rng.normal(rng.normal(0, 4) * special.erfc(depth / reach), log_uniform(rng, 0.3, 1.5))

    def declare(_):
        profile = wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])(lambda k: special.erfc(depth / k))
        mean = pm.Normal("surface", 0, 4) * profile(pm.LogNormal("reach"))
        pm.Normal("y", mean, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        logs, step = np.linspace(-6, 6, 1000 * fineness, retstep=True)
        designs = special.erfc(depth / np.exp(logs)[:, None])[..., None]
        return over_designs(designs, truths.log_normal(logs, 1) + np.log(step), y, 4, fineness)

    return Draft(f"{len(depth)} depths, reach {reach}", declare, log_evidence)


@family(ANY_KIND_HELD_OUT, "mixture")
def rival_fixes(rng, _):
    """One of a few position fixes is right, and their errors differ by up to a thousand times."""
    dimensions, count = pick(rng, 2, 3, 6, 12), int(rng.integers(2, 6))
    errors = np.array([log_uniform(rng, 0.001, 1) for _ in range(count)])
    fixes = rng.normal(size=(count, dimensions))

    def declare(_):
        position = pm.Normal("position", shape=dimensions)
        parts = pm.MvNormal.dist(position - fixes, errors[:, None, None] ** 2 * np.eye(dimensions))
        pm.Mixture("y", np.full(count, 1 / count), parts, observed=np.zeros(dimensions))

    def log_evidence(_):
        return special.logsumexp(truths.log_normal(fixes, np.hypot(1, errors)[:, None]).sum(1)) - np.log(
            count
        )

    return Draft(f"{dimensions} dimensions, errors {errors}", declare, log_evidence)


@family(ANY_KIND_HELD_OUT, "horseshoe")
def aliased_signals(rng, size):
    """A few large weights, in pairs whose features are proportional. The design is dense."""
    rows, ratio = int(np.clip(size, 32, 60)), pick(rng, 1, 0.3)
    rotation = stats.ortho_group.rvs(rows, random_state=rng)
    unrotated = rng.normal(size=rows) + rng.normal(0, 6, rows) * (np.arange(rows) < pick(rng, 0, 2, 5))

    def declare(_):
        scales = pm.HalfCauchy("tau", 0.1) * pm.HalfCauchy("local", 1, shape=2 * rows)
        features = np.hstack([rotation, ratio * rotation])
        pm.Normal("y", features @ pm.Normal("w", 0, scales), 1, observed=rotation @ unrotated)

    def log_evidence(fineness):
        logs, step = np.linspace(-16, 16, 80 * fineness, retstep=True)
        masses, squares = step / np.pi / np.cosh(logs), np.exp(2 * logs)
        sums = squares[:, None] + ratio**2 * squares
        taus, step = np.linspace(-12, 6, 120 * fineness, retstep=True)
        heights = [
            np.log(
                stats.norm.pdf(unrotated[:, None, None], 0, np.sqrt(1 + tau**2 * sums)) @ masses @ masses
            ).sum()
            for tau in 0.1 * np.exp(taus)
        ]
        return special.logsumexp(heights, b=step / np.pi / np.cosh(taus))

    return Draft(f"{rows} rows, ratio {ratio}", declare, log_evidence)
