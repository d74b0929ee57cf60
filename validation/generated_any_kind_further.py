"""Further development families with discrete latents, many peaks or no gradients. Each has one spelling."""

import itertools

import generated_truths as truths
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_any_kind import NOISE, over_designs
from generated_parts import Draft, family, log_uniform, pick
from pytensor.compile.ops import wrap_py
from scipy import special, stats

ANY_KIND_FURTHER = {}


@family(ANY_KIND_FURTHER, "labels")
def outliers(rng, size):
    """Each reading is either sound or five times as noisy."""
    rows = int(np.clip(size, 8, 400))
    y = rng.normal(rng.normal(), np.where(rng.random(rows) < rng.uniform(0, 0.3), 5, 1))

    def declare(_):
        is_wild = pm.Bernoulli("is_wild", pm.Beta("share", 1, 4), shape=rows)
        pm.Normal("y", pm.Normal("mean", 0, 3), pt.switch(is_wild, 5, 1), observed=y)

    def log_evidence(fineness):
        def log_joint(mean, log_odds):
            wild, sound = special.log_expit(log_odds), special.log_expit(-log_odds)
            parts = (
                chance[..., None] + truths.log_normal(y - mean[..., None], sd)
                for chance, sd in [(wild, 5), (sound, 1)]
            )
            return (
                np.logaddexp(*parts).sum(axis=-1) + truths.log_normal(mean, 3) + np.log(4) + wild + 4 * sound
            )

        return truths.log_integral(log_joint, 2, fineness)

    return Draft(f"{rows} readings", declare, log_evidence)


@family(ANY_KIND_FURTHER, "discrete")
def reporting_delay(rng, size):
    """A series follows another after a whole number of steps."""
    rows, longest, gain = int(np.clip(size, 15, 500)), pick(rng, 10, 40, 150), pick(rng, 0, 0.3, 1)
    source = rng.normal(size=rows + longest)
    delayed = source[longest + np.arange(rows) - np.arange(longest + 1)[:, None]]
    y = rng.normal(gain * delayed[rng.integers(longest + 1)])

    def declare(_):
        shifted = pt.constant(source)[longest + np.arange(rows) - pm.DiscreteUniform("delay", 0, longest)]
        pm.Normal("y", pm.Normal("gain") * shifted, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        return over_designs(delayed[..., None], -np.log(longest + 1), y, 1, fineness)

    return Draft(f"{rows} rows, up to {longest} steps, gain {gain}", declare, log_evidence)


@family(ANY_KIND_FURTHER, "switches")
def factorial_effects(rng, size):
    """Each factor's block of contrasts is in or out."""
    factors, levels, rows = int(rng.integers(1, 8)), pick(rng, 2, 3), int(np.clip(size, 25, 300))
    x = (np.eye(levels)[rng.integers(levels, size=(rows, factors))] - 1 / levels).reshape(rows, -1)
    block = np.repeat(np.arange(factors), levels)
    y = rng.normal(x @ (rng.normal(0, 0.8, len(block)) * (rng.random(factors) < 0.5)[block]))

    def declare(_):
        weights = pm.Bernoulli("matters", 0.5, shape=factors)[block] * pm.Normal("w", shape=len(block))
        pm.Normal("y", x @ weights, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        states = np.array(list(itertools.product([0, 1], repeat=factors)))
        return over_designs(x * states[:, None, block], -factors * np.log(2), y, 1, fineness)

    return Draft(f"{factors} factors of {levels} levels, {rows} rows", declare, log_evidence)


@family(ANY_KIND_FURTHER, "continuous")
def chirp(rng, size):
    """A wave whose frequency rises from zero at an unknown rate."""
    t = np.sort(rng.random(int(np.clip(size, 30, 150))))
    steepest, amplitude = pick(rng, 100, 400, 1500), pick(rng, 0, 0.7, 2)
    y = rng.normal(amplitude * np.sin(rng.uniform(0, steepest) * t**2 + 1))

    def declare(_):
        angle, a = pm.Uniform("rate", 0, steepest) * t**2, pm.Normal("a", 0, 2, shape=2)
        pm.Normal("y", a[0] * pt.sin(angle) + a[1] * pt.cos(angle), NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        count = 12 * fineness * steepest
        rates = np.array_split((np.arange(count) + 0.5) * steepest / count, 1 + count // 1000)
        waves = (np.stack([f(part[:, None] * t**2) for f in (np.sin, np.cos)], axis=-1) for part in rates)
        return special.logsumexp([over_designs(part, -np.log(count), y, 2, fineness) for part in waves])

    return Draft(f"{len(t)} times, rates to {steepest}, amplitude {amplitude}", declare, log_evidence)


@family(ANY_KIND_FURTHER, "NumPy")
def foreign_saturation(rng, size):
    """A dose-response curve that only NumPy can compute."""
    dose, half = rng.lognormal(0, 1.5, int(np.clip(size, 8, 200))), log_uniform(rng, 0.1, 10)
    y = rng.normal(rng.normal(0, 4) * dose / (half + dose), log_uniform(rng, 0.3, 1.5))

    def declare(_):
        curve = wrap_py(itypes=[pt.dscalar] * 2, otypes=[pt.dvector])(lambda top, k: top * dose / (k + dose))
        mean = curve(pm.Normal("top", 0, 4), pm.LogNormal("half", 0, 1.5))
        pm.Normal("y", mean, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        logs, step = np.linspace(-9, 9, 1200 * fineness, retstep=True)
        designs = (dose / (np.exp(logs)[:, None] + dose))[..., None]
        return over_designs(designs, truths.log_normal(logs, 1.5) + np.log(step), y, 4, fineness)

    return Draft(f"{len(dose)} doses, half at {half}", declare, log_evidence)


@family(ANY_KIND_FURTHER, "mixture")
def coin_bags(rng, _):
    """Coins of a few kinds, so few that every allocation can be listed."""
    (count, coins), tosses = pick(rng, (3, 10), (4, 8), (5, 7)), pick(rng, 20, 100, 400)
    heads = rng.binomial(tosses, rng.choice(rng.random(count), coins))

    def declare(_):
        kinds = pm.Binomial.dist(tosses, pm.Beta("bias", 1, 1, shape=count))
        pm.Mixture("y", np.full(count, 1 / count), kinds, observed=heads)

    def log_evidence(_):
        member = np.array(list(itertools.product(range(count), repeat=coins)))[..., None] == np.arange(count)
        each = special.betaln(heads @ member + 1, (tosses - heads) @ member + 1).sum(axis=1)
        ways = stats.binom.logpmf(heads, tosses, 0.5) + tosses * np.log(2)
        return special.logsumexp(each) + ways.sum() - coins * np.log(count)

    return Draft(f"{count} kinds, {coins} coins, {tosses} tosses", declare, log_evidence)
