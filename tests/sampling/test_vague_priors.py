"""Underflow and overflow never change what is computed."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import zoo
from agreement import assert_right
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.model_target import ModelTarget
from ppl_gibbs.sampling.from_pymc.vague_priors import tamed
from ppl_gibbs.sampling.monte_carlo.programs import Pointwise

TINY = 0.001
ORDERED = pm.distributions.transforms.ordered
EFFECTS = np.random.default_rng(3).normal(0, 2.2, 20)


def log_gamma(u):
    """The density of the logarithm of a Gamma(TINY, TINY)."""
    return TINY * (np.log(TINY) + u - np.exp(u)) - special.gammaln(TINY)


def one_way(y, variance, mean_sd):
    within = -(len(y) - 1) / 2 * np.log(2 * np.pi * variance) - len(y) * y.var() / (2 * variance)
    return (
        within - np.log(len(y)) / 2 + stats.norm.logpdf(y.mean(), 0, np.sqrt(mean_sd**2 + variance / len(y)))
    )


def gamma_poisson(y, exposure):
    normaliser = (
        TINY * np.log(TINY) - special.gammaln(TINY) + np.sum(y * np.log(exposure) - special.gammaln(y + 1))
    )
    return normaliser + special.gammaln(TINY + y.sum()) - (TINY + y.sum()) * np.log(TINY + exposure.sum())


def vague_precision(label=""):
    precision = pm.Gamma(f"precision{label}", TINY, TINY)
    effect = pm.Normal(f"effect{label}", pm.Normal(f"mu{label}", 0, 1000), tau=precision, shape=20)
    pm.Normal(f"y{label}", effect, 1, observed=EFFECTS)
    return zoo.integrate(lambda u: one_way(EFFECTS, 1 + np.exp(-u), 1000) + log_gamma(u), -20, 14)


def three_vague_precisions():
    return sum(map(vague_precision, "abc"))


def beside_an_ordered_mean():
    pm.Normal("pair", pm.Normal("means", shape=2, transform=ORDERED, initval=[-1, 1]), 1, observed=[-1, 1])
    return vague_precision() - 2.510631


def empty_groups():
    y, exposure = np.array([[0, 0], [3, 4], [0, 0]]), np.array([0.5, 3])
    rate = pm.Gamma("rate", TINY, TINY, shape=3)[np.repeat(range(3), 2)]
    pm.Poisson("y", rate * np.tile(exposure, 3), observed=y.ravel())
    return sum(gamma_poisson(row, exposure) for row in y)


def all_or_none():
    pm.Binomial("y", 10, pm.Beta("chance", TINY, TINY, shape=3)[[2, 0, 1]], observed=[0, 10, 4])
    return stats.betabinom.logpmf([0, 10, 4], 10, TINY, TINY).sum()


def a_scale_that_may_vanish():
    y = np.array([0.3, -1, 0.8, 1.9, 0.1])
    pm.Normal(
        "y", pm.Normal("effect", pm.Normal("mu", 0, 5), pm.Gamma("sd", TINY, TINY), shape=5), 1, observed=y
    )
    return zoo.integrate(lambda u: one_way(y, 1 + np.exp(2 * u), 5) + log_gamma(u), -20_000, 14, 10**6)


def a_scale_that_may_be_infinite():
    pm.Normal("unseen", 0, tau=pm.Gamma("precision", TINY, TINY), shape=3)
    pm.Normal("y", pm.Normal("t"), 1, observed=[0.5, 1, 1.5])
    return -4.074963


def a_sparse_simplex():
    shapes, counts = np.full(4, 0.01), [0, 5, 0, 2]
    pm.Multinomial("y", 7, pm.Dirichlet("shares", shapes), observed=counts)
    return stats.dirichlet_multinomial.logpmf(counts, shapes, 7)


def a_vague_logarithm():
    pm.Poisson("y", pm.LogNormal("rate", 0, 1000), observed=[0, 0])
    return zoo.integrate(lambda u: stats.norm.logpdf(u, 0, 1000) - 2 * np.exp(u), -9000, 10, 10**6)


def a_chance_that_rounds_to_one():
    pm.Bernoulli("y", pm.math.invprobit(pm.Normal("t", 9, 0.3, shape=1))[[0]], observed=[0])
    return stats.norm.logcdf(-9 / np.sqrt(1.09))


@pytest.mark.parametrize(
    "build",
    [
        *(vague_precision, three_vague_precisions, beside_an_ordered_mean, empty_groups, all_or_none),
        *(
            a_scale_that_may_vanish,
            a_scale_that_may_be_infinite,
            a_sparse_simplex,
            a_vague_logarithm,
            a_chance_that_rounds_to_one,
        ),
    ],
)
def test_a_proper_prior_keeps_all_its_mass(build):
    with pm.Model() as model:
        truth = build()
    result = pg.evidence(model)
    assert_right(result, truth)
    assert result.diagnostics["log_prior_mass"] == 0


def test_only_the_part_that_needs_it_is_normalised():
    with pm.Model() as model:
        pm.Normal("pair", pm.Normal("means", [-1, 1], transform=ORDERED), 1, observed=[-1, 1])
        cut = stats.norm.logcdf(2) - stats.norm.logcdf(np.sqrt(2))
        truth = vague_precision() + 2 * stats.norm.logpdf(0, 0, np.sqrt(2)) + cut
    assert_right(pg.evidence(model), truth)


def test_a_series_that_cannot_be_drawn_is_still_known_to_be_normalised():
    with pm.Model() as model:
        level = pm.AR("level", [0.7], 1.0, init_dist=pm.Normal.dist(), steps=2)
        pm.Normal("y", level[0], 1, observed=1)
    result = pg.evidence(model)
    assert_right(result, stats.norm.logpdf(1, 0, np.sqrt(2)))
    assert result.diagnostics["log_prior_mass"] == 0


def test_mass_that_underflow_does_cut_off_is_not_passed_over():
    with pm.Model() as model:
        rate = pm.Gamma("rate", TINY, 100)
        pm.Potential("loss", pt.log(pt.tanh(rate)) - pt.log(rate))
    result = pg.evidence(model, potentials={"loss": "likelihood"})
    assert "'rate' lies where the density overflows or underflows" in " ".join(result.reasons)


@pytest.mark.parametrize("family", [pm.Laplace, pm.Cauchy])
def test_a_scale_below_the_rounding_of_its_location_adds_no_height(family):
    with pm.Model() as model:
        pm.Normal("y", family("effect", 1, pm.Exponential("scale", 1), shape=3), 1, observed=[0, 1, 2])
    terms = Pointwise(ModelTarget(tamed(snapshot(model))))
    coarse, fine, finer = (terms(np.array([log_scale, 1, 1, 1]))[0][-1] for log_scale in (-20.0, -40, -60))
    assert coarse < fine == finer


def timings(origin, unit):
    """Effects around a large location, beside some around zero that share their scale."""
    centres = np.repeat([origin, 0.0], 3)
    y = centres + unit * np.array([1.2, -0.7, 0.3, 2.1, -1.5, 0.4])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("time", centres, pm.Uniform("jitter", 0, 3 * unit)), unit, observed=y)
    return model, zoo.integrate(
        lambda s: stats.norm.logpdf((y - centres)[:, None], 0, np.hypot(3 * unit * s, unit)).sum(axis=0), 0, 1
    )


def test_fine_differences_around_a_large_location_are_kept():
    model, truth = timings(1.7e9, 1e-3)
    assert_right(pg.evidence(model), truth)


def test_differences_that_floats_barely_hold_are_declined():
    result = pg.evidence(timings(1.7e9, 1e-5)[0])
    assert any("Subtract a reference" in reason for reason in result.reasons)
