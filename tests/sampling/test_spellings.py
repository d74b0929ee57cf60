"""Equivalent spellings of a model have one evidence, however its priors are scaled."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import zoo
from agreement import assert_right
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.prior_scale import Widening

GROUP = np.array([0, 0, 1, 2, 2, 2])
MEMBERS = np.eye(3)[GROUP]

# For each law of the effects' sd: its spellings, and the density of its logarithm once it is widened by c.
SCALES = {
    "half normal": (
        [
            lambda: pm.HalfNormal("tau", 0.8),
            lambda: pm.HalfNormal("tau", 800) / 1000,
            lambda: pm.TruncatedNormal("tau", 0, 0.8, lower=0),
        ],
        lambda u, c: stats.halfnorm.logpdf(np.exp(u), scale=0.8 * c) + u,
    ),
    "log normal": (
        [
            lambda: pm.LogNormal("tau", 0, 0.3),
            lambda: pt.exp(pm.Normal("log_tau", 0, 0.3)),
            lambda: pm.LogNormal("precision", 0, 0.6) ** -0.5,
        ],
        lambda u, c: stats.norm.logpdf(u, 0, 0.3 * c),
    ),
    "inverse gamma": (
        [
            lambda: pt.sqrt(pm.InverseGamma("variance", 3, 2)),
            lambda: 1 / pt.sqrt(pm.Gamma("precision", 3, 2)),
            lambda: 10 * pm.Gamma("precision", 3, 0.02) ** -0.5,
        ],
        lambda u, c: stats.invgamma.logpdf(np.exp(2 * u), 3, scale=2 * c**2) + 2 * u + np.log(2),
    ),
}
EFFECTS = {
    "centred": lambda mu, tau: pm.Normal("effect", mu, tau, shape=3)[GROUP],
    "by precision": lambda mu, tau: mu + pm.Normal("effect", 0, tau=tau**-2, shape=3)[GROUP],
    "non-centred": lambda mu, tau: (mu + tau * pm.Normal("z", shape=3))[GROUP],
    "indexed": lambda mu, tau: mu + tau * pm.Normal("z", shape=3)[GROUP],
    "other units": lambda mu, tau: mu + pm.Normal("z", 0, 4, shape=3)[GROUP] * tau / 4,
    "as a matrix": lambda mu, tau: mu + tau * pt.dot(MEMBERS, pm.Normal("z", shape=3)),
    "by covariance": lambda mu, tau: mu + pm.MvNormal("effect", np.zeros(3), tau**2 * np.eye(3))[GROUP],
}


def assert_one_evidence(law, spelling, effects, factor, y):
    spellings, log_prior = SCALES[law]
    with pm.Model() as model:
        pm.Normal("y", EFFECTS[effects](pm.Normal("mu", 0, 2), spellings[spelling]()), 1, observed=y)

    def joint(u):
        covariance = np.eye(6) + (2 * factor) ** 2 + np.exp(2 * u)[:, None, None] * (MEMBERS @ MEMBERS.T)
        fit = np.linalg.slogdet(2 * np.pi * covariance)[1] + np.linalg.solve(covariance, y) @ y
        return log_prior(u, factor) - fit / 2

    assert_right(pg.evidence(model, prior_scale=factor), zoo.integrate(joint, -20, 9, 2001))


@settings(max_examples=12)
@given(
    *(st.sampled_from(list(choices)) for choices in (SCALES, range(3), EFFECTS, [0.3, 1, 5])),
    st.integers(0, 1000).map(lambda seed: np.random.default_rng(seed).normal(GROUP, 1)),
)
def test_any_spelling_has_the_one_evidence(law, spelling, effects, factor, y):
    assert_one_evidence(law, spelling, effects, factor, y)


@pytest.mark.parametrize(
    ("law", "spelling", "effects", "factor"),
    [("half normal", 2, "indexed", 10), ("log normal", 1, "non-centred", 5)],
)
def test_a_multiplied_prior_is_widened_once(law, spelling, effects, factor):
    assert_one_evidence(law, spelling, effects, factor, GROUP + 0.5)


def widening(build):
    with pm.Model() as model:
        pm.Normal("y", build(), 1, observed=np.zeros(6))
    return Widening(snapshot(model))


@pytest.mark.parametrize("effects", EFFECTS)
@pytest.mark.parametrize("law", SCALES)
def test_every_spelling_widens_the_scale_and_not_what_it_multiplies(law, effects):
    for spelling in SCALES[law][0]:
        widened = widening(lambda: EFFECTS[effects](pm.Normal("mu"), spelling())).widened  # noqa: B023
        assert len(widened) == 2
        assert not {"z", "effect"} & set(widened)


def test_a_zero_sum_prior_is_widened():
    y = np.array([1.0, -2, 0.5])
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("effect", 0.5, shape=3), 1, observed=y)
    truth = stats.multivariate_normal.logpdf(y, cov=np.eye(3) + 25 * (np.eye(3) - 1 / 3))
    assert_right(pg.evidence(model, prior_scale=10), truth)


X = np.linspace(0, 3, 6)


def latent_gp():
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    return pm.gp.Latent(cov_func=kernel).prior("f", X=X[:, None])


def looped():
    inputs = {"sequences": [pm.Normal("z", shape=6)], "outputs_info": [pt.zeros(())]}
    return pytensor.scan(
        lambda z, last, sd: last / 2 + sd * z,
        **inputs,
        non_sequences=[pm.HalfNormal("sd")],
        return_updates=False,
    )


def correlated():
    factor = pm.LKJCholeskyCov("factor", n=6, eta=2, sd_dist=pm.HalfNormal.dist())[0]
    return factor @ pm.Normal("z", shape=6)


@pytest.mark.parametrize(
    ("build", "widened"),
    [
        (lambda: pm.Normal("a", 0, 5) * pt.exp(-pm.HalfNormal("k") * X), ["a", "k"]),
        (lambda: pm.Normal("a") * (1 + pm.Normal("b") * X), ["a", "b"]),
        (
            lambda: pm.HalfCauchy("tau", 1) * pm.HalfCauchy("own", 1, shape=6) * pm.Normal("z", shape=6),
            ["tau"],
        ),
        (lambda: pm.Normal("b", 0, pm.HalfCauchy("own", pm.HalfCauchy("tau", 1), shape=6)), ["tau"]),
        (lambda: pm.HalfNormal("tau") * pt.concatenate([[0], pt.cumsum(pm.Normal("z", shape=5))]), ["tau"]),
        (lambda: pm.HalfNormal("tau") * (pm.Normal("u", shape=6) + pm.StudentT("v", 4, shape=6)), ["tau"]),
        (lambda: pm.GaussianRandomWalk("walk", sigma=0.5, init_dist=pm.Normal.dist(), shape=6), ["walk"]),
        (lambda: pm.Truncated("t", pm.Cauchy.dist(0, 2), lower=0), ["t"]),
        (lambda: pm.NormalMixture("t", [0.5, 0.5], [0.0, 0], [0.1, 3]), ["t"]),
        (latent_gp, ["height", "length"]),
        (looped, ["sd"]),
        (correlated, ["factor"]),
    ],
)
def test_each_effect_is_widened_once(build, widened):
    found = widening(build)
    assert (found.widened, found.notes) == (widened, [])
    assert set(found.apply(3).log_terms) >= set(widened)


@pytest.mark.parametrize(
    ("build", "remark"),
    [
        (lambda: pm.Normal("a") + pm.Uniform("b", -5, 5), "cannot tell the scale of 'b'"),
        (lambda: pm.Normal("a") + pm.CustomDist("b", logp=lambda x: -abs(x)), "cannot tell the scale of 'b'"),
        (lambda: pm.Normal("a", 0, 2) * pm.Normal("b", 0, 3), "leaves 'b' unchanged"),
        (lambda: (a := pm.Normal("a")) + (b := pm.Normal("b")) + a * b, "'a', 'b' is not widened by exactly"),
    ],
)
def test_what_is_not_widened_once_is_named(build, remark):
    assert remark in widening(build).notes[0]


def test_the_remarks_reach_the_user():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("chance", 1, 1), observed=3)
    with pytest.raises(pg.ModelError, match="cannot tell the scale of 'chance'"):
        pg.evidence(model, prior_scale=2)
    with model:
        pm.Normal("other", pm.Normal("t"), observed=1)
    assert "cannot tell the scale of 'chance'" in repr(pg.evidence(model, prior_scale=2))
