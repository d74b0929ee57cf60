"""Development families with discrete latents, many peaks or no gradients. Each has one spelling."""

import itertools

import generated_truths as truths
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from any_kind import linear_marginal
from generated_parts import Draft, family, log_uniform, named, pick
from pytensor.compile.ops import wrap_py
from scipy import special, stats

ANY_KIND = {}
NOISE = named(pm.LogNormal, [0, 0.7], stats.lognorm(0.7))


def over_designs(designs, log_chances, y, weight_sd, fineness):
    """The evidence of a linear model whose design is one of these, and whose noise has the prior `NOISE`."""
    logs, step = np.linspace(-2.5, 2.5, 250 * fineness, retstep=True)
    noises, log_priors = NOISE.unconstrained(logs)
    fits = linear_marginal(designs, y, weight_sd, noises) + np.reshape(log_chances, (-1, 1))
    return special.logsumexp(fits + log_priors) + np.log(step)


@family(ANY_KIND, "labels")
def occupancy(rng, size):
    """A species can be seen only at the sites that it occupies."""
    sites, visits = max(size, 10), pick(rng, 2, 4, 8)
    seen = rng.binomial(visits, rng.uniform(0.15, 0.7) * (rng.random(sites) < rng.uniform(0.2, 0.9)))

    def declare(_):
        occupied = pm.Bernoulli("occupied", pm.Beta("share", 1, 1), shape=sites)
        pm.Binomial("y", visits, occupied * pm.Beta("detection", 1, 1), observed=seen)

    def log_evidence(_):
        """The number of occupied sites without a sighting is all that is unknown."""
        known, empty = np.sum(seen > 0), np.arange(np.sum(seen == 0) + 1)
        ways = -np.log(len(empty)) - special.betaln(empty + 1, len(empty) - empty)
        shares = special.betaln(known + empty + 1, sites - known - empty + 1)
        sightings = special.betaln(seen.sum() + 1, visits * (known + empty) - seen.sum() + 1)
        return special.logsumexp(ways + shares + sightings) + np.log(special.comb(visits, seen)).sum()

    return Draft(f"{sites} sites, {visits} visits", declare, log_evidence)


@family(ANY_KIND, "discrete")
def level_shift(rng, size):
    times, jump = np.arange(max(size, 12)), log_uniform(rng, 0.1, 3)
    y = rng.normal(rng.normal() + jump * (times > rng.uniform(0, len(times))), log_uniform(rng, 0.5, 2))

    def declare(_):
        before, change = pm.Normal("before", 0, 2), pm.Normal("change", 0, 2)
        is_after = times > pm.DiscreteUniform("last", 0, len(times) - 2)
        pm.Normal("y", before + change * is_after, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        designs = np.stack(np.broadcast_arrays(1.0, times > times[:-1, None]), axis=-1)
        return over_designs(designs, -np.log(len(designs)), y, 2, fineness)

    return Draft(f"{len(times)} times, jump {jump}", declare, log_evidence)


@family(ANY_KIND, "switches")
def variable_selection(rng, size):
    """The share of inputs that matter is unknown too."""
    inputs, rows, overlap = int(rng.integers(3, 12)), int(np.clip(size, 20, 300)), pick(rng, 0, 0.7, 1.5)
    x = rng.normal(size=(rows, inputs)) + overlap * rng.normal(size=(rows, 1))
    y = rng.normal(x @ (rng.normal(0, 0.7, inputs) * (rng.random(inputs) < 0.4)))

    def declare(_):
        included = pm.Bernoulli("included", pm.Beta("share", 1, 1), shape=inputs)
        pm.Normal("y", x @ (included * pm.Normal("w", shape=inputs)), NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        states = np.array(list(itertools.product([0, 1], repeat=inputs)))
        chances = special.betaln(states.sum(axis=1) + 1, inputs - states.sum(axis=1) + 1)
        return over_designs(x * states[:, None], chances, y, 1, fineness)

    return Draft(f"{inputs} inputs, {rows} rows, overlap {overlap}", declare, log_evidence)


@family(ANY_KIND, "continuous")
def spectral_line(rng, size):
    """A narrow line somewhere on a flat continuum."""
    channels, width, height = np.arange(max(size, 40)), pick(rng, 1, 2, 4), pick(rng, 0, 1.5, 3, 8)

    def shape(centre):
        return 1 / (1 + ((channels - centre) / width) ** 2)

    y = rng.normal(1 + height * shape(rng.uniform(0, len(channels))))

    def declare(_):
        line = pm.Normal("height", 0, 3) * shape(pm.Uniform("centre", 0, len(channels)))
        pm.Normal("y", pm.Normal("continuum", 0, 3) + line, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        count = 16 * fineness * len(channels) // width
        centres = np.array_split((np.arange(count) + 0.5) * len(channels) / count, 1 + count // 500)
        designs = (np.stack(np.broadcast_arrays(1.0, shape(part[:, None])), axis=-1) for part in centres)
        return special.logsumexp([over_designs(part, -np.log(count), y, 3, fineness) for part in designs])

    return Draft(f"{len(channels)} channels, width {width}, height {height}", declare, log_evidence)


@family(ANY_KIND, "NumPy")
def foreign_decay(rng, size):
    """A curve that only NumPy can compute."""
    t, rate = np.sort(rng.uniform(0, 10, int(np.clip(size, 8, 200)))), log_uniform(rng, 0.1, 3)
    y = rng.normal(rng.normal() + rng.normal(0, 4) * np.exp(-rate * t), log_uniform(rng, 0.3, 1.5))

    def declare(_):
        curve = wrap_py(itypes=[pt.dvector, pt.dscalar], otypes=[pt.dvector])(
            lambda levels, rate: levels[0] + levels[1] * np.exp(-rate * t)
        )
        mean = curve(pm.Normal("levels", 0, 3, shape=2), pm.LogNormal("rate", 0, 1))
        pm.Normal("y", mean, NOISE.declare("noise"), observed=y)

    def log_evidence(fineness):
        logs, step = np.linspace(-6, 6, 1200 * fineness, retstep=True)
        designs = np.stack(np.broadcast_arrays(1.0, np.exp(-np.exp(logs)[:, None] * t)), axis=-1)
        return over_designs(designs, truths.log_normal(logs, 1) + np.log(step), y, 3, fineness)

    return Draft(f"{len(t)} times, rate {rate}", declare, log_evidence)


@family(ANY_KIND, "mixture")
def poisson_mixture(rng, _):
    """So few counts that every allocation can be listed."""
    count, rows = pick(rng, (3, 10), (4, 8), (5, 7))
    y = rng.poisson(rng.choice(rng.gamma(1.5, 20, count), rows))

    def declare(_):
        parts = pm.Poisson.dist(pm.Gamma("rates", 1.5, 0.05, shape=count))
        pm.Mixture("y", pm.Dirichlet("w", np.full(count, 2.0)), parts, observed=y)

    def log_evidence(_):
        member = np.array(list(itertools.product(range(count), repeat=rows)))[..., None] == np.arange(count)
        sizes, totals = member.sum(axis=1), y @ member
        rates = special.gammaln(1.5 + totals) - (1.5 + totals) * np.log(0.05 + sizes)
        each = rates + 1.5 * np.log(0.05) - special.gammaln(1.5) + special.gammaln(2 + sizes)
        constant = (
            special.gammaln(2 * count) - special.gammaln(2 * count + rows) - special.gammaln(y + 1).sum()
        )
        return special.logsumexp(each.sum(axis=1)) + constant

    return Draft(f"{count} components, {rows} counts", declare, log_evidence)
