"""The limit of BIC⁺ for any likelihood."""

import numpy as np
import pymc as pm
import pytest
from approximation import HINGE
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppl_gibbs as pg


@pytest.mark.parametrize(
    ("likelihood", "p", "signal", "seen", "variance", "heat", "expected"),
    [
        ("bernoulli", 100, 9, 9, 0.09, 1, [-0.60315, 3.87635, 5.12365, 5.12365]),
        ("bernoulli", 400, 9, 5.4, 0.01, 1, [-0.68437, 3.34360, 0.64422, 0.66855]),
        ("bernoulli", 400, 9, 5.4, 0.01, 0.25, [-0.23049, 3.74507, 0.09270, 0.25285]),
        ("poisson", 400, 0.5, 0.3, 0.002, 1, [-1.55787, 0.63565, 0.12689, 0.06053]),
    ],
)
def test_reference_values(likelihood, p, signal, seen, variance, heat, expected):
    cross = np.full(p, np.sqrt(seen / p))
    row = pg.limits.from_moments(
        np.eye(p), cross, signal, 200, likelihood, prior_sd=variance**0.5, beta=200 * heat
    )
    assert [row["log_partition"] / 200, row["V"], row["q"], row["m"]] == pytest.approx(expected, abs=1e-4)


@settings(max_examples=15)
@given(st.integers(1, 150), st.floats(-6, 2), st.floats(0.2, 5))
def test_it_reproduces_theorem_1(p, log_ridge, heat):
    source = pg.Experiment(150, d=400, activation="quadratic")
    row = pg.limits.bic_plus(source, 50, [p], ridge=10**log_ridge, beta=50 * heat).loc[p]
    theorem = pg.limits.theorem_1(p / 50, 10**log_ridge / heat)
    assert row["reliable"]
    assert (heat * row["covariance_term"], row["dof"] / 50) == pytest.approx(theorem[:2], rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_it_reproduces_lemma_3(activation):
    """The experiment's own feature weights have a spectrum that is 1/n from its limit."""
    source = pg.Experiment(800, d=800, activation=activation)
    table = pg.limits.bic_plus(source, 400, [200, 400, 800], ridge=0.005)
    lemma = pg.limits.lemma_3([0.5, 1, 2], 0.005, source.features.moments, 2, 400)
    np.testing.assert_allclose(table["covariance_term"], lemma.covariance_term, atol=2 / 400)


@settings(max_examples=10)
@given(st.integers(1, 30), st.sampled_from(["relu", "tanh", "quadratic"]), st.booleans(), st.booleans())
def test_the_populations_moments_are_those_of_the_data(d, activation, is_linear, anisotropic):
    teacher = {"teacher": "linear" if is_linear else "features", "teacher_width": 6}
    source = pg.Experiment(4, d=d, activation=activation, anisotropic=anisotropic, seed=d, **teacher)
    found, table = source.population(), np.column_stack(source.noiseless(40_000))
    centred = table - np.append(found.mean, found.signal_mean)
    joint = np.block([[found.covariance.matrix, found.cross[:, None]], [found.cross, found.signal_variance]])
    for errors in (centred, centred[:, None] * centred[..., None] - joint):
        assert np.abs(errors.mean(axis=0) / stats.sem(errors)).max() < 5


def test_few_inputs_and_too_many_features_are_not_trusted():
    table = pg.limits.bic_plus(pg.Experiment(5000, d=10), 50, [5000], prior_sd=0.02)
    assert not table["reliable"].any()


@pytest.mark.parametrize(
    ("likelihood", "activation", "d", "is_reliable"),
    [
        ("normal", "quadratic", 10, False),
        ("normal", "tanh", 3, True),
        ("bernoulli", "tanh", 3, False),
        ("bernoulli", "tanh", 50, True),
    ],
)
def test_rows_that_do_not_act_as_gaussian_ones_are_not_trusted(likelihood, activation, d, is_reliable):
    shape = {"d": d, "activation": activation, "standardise": True, "likelihood": likelihood}
    source, twin = (pg.Experiment(100, teacher="features", teacher_width=100, **shape) for _ in range(2))
    assert pg.limits.bic_plus(source, 200, [100], prior_sd=0.1).reliable[100] == is_reliable
    np.testing.assert_array_equal(source.sample(3)[0], twin.sample(3)[0])


def test_few_rows_do_not_excuse_uneven_ones():
    """Simulations give a test risk about 9% above this limit."""
    source = pg.Experiment(25, d=30, activation="quadratic", standardise=True, seed=200)
    assert not pg.limits.bic_plus(source, 50, [25], prior_sd=0.2).reliable[25]


def test_quadrature_matches_the_gaussian_formulas():
    source = pg.Experiment(60, d=40, teacher="features", teacher_width=50)
    own = pg.Likelihood("own", lambda eta: pm.Normal.dist(eta, 0.5))
    closed = pg.limits.bic_plus(source, 40, [20, 60], prior_sd=0.2, noise_sd=0.5, beta=25)
    numeric = pg.limits.bic_plus(source, 40, [20, 60], prior_sd=0.2, likelihood=own, beta=25)
    np.testing.assert_allclose(numeric.astype(float), closed.astype(float), rtol=2e-3)


@pytest.mark.parametrize(
    ("teacher", "student", "shape"),
    [
        ("normal", {"intercept": True}, {"anisotropic": True}),
        ("normal", {}, {"d": 4, "teacher": "features", "teacher_width": 200}),
        ("poisson", {}, {"teacher": "features", "teacher_width": 100}),
        ("bernoulli", {"likelihood": HINGE}, {"teacher_sd": 0.3}),
    ],
)
def test_it_predicts_simulations_with_uncentred_features(teacher, student, shape):
    n, count = 120, 40
    source = pg.Experiment(150, likelihood=teacher, **{"d": 60} | shape)
    limit = pg.limits.bic_plus(source, n, [150], prior_sd=0.15, **student).loc[150]
    options = {"likelihood": teacher, "prior_sd": 0.15, **source.responses.parameters, **student}
    like, rows = pg.Regression(*source.sample(n), **options), []
    for _ in range(count):
        problem = like.redrawn(*source.sample(n))
        rows.append(problem.sweep_widths([150], approximate=True, test=source.sample(200)).loc[150])
    for key in ("bic_plus", "expected_risk", "l2_term", "covariance_term", "test_loss", "test_risk"):
        values = [row[key] for row in rows]
        se = np.std(values, ddof=1) / np.sqrt(count)
        assert abs(np.mean(values) - limit[key]) < 4 * se + 2 * (1 + limit[key]) / n, key
        assert se < 0.04 * (1 + limit[key])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda source: pg.limits.bic_plus(source, 20, [11], prior_sd=1), "from 1 to the experiment's width"),
        (lambda source: pg.limits.bic_plus(source, 20), "one of prior_sd and ridge"),
        (lambda source: pg.limits.bic_plus(source, 20, prior_sd=pm.HalfNormal.dist()), "a number for each"),
        (lambda source: pg.limits.bic_plus(source, 20, likelihood="poisson", prior_sd=1), "cannot produce"),
        (lambda _: pg.Experiment(5, likelihood="negative_binomial"), "a value for dispersion"),
        (lambda _: pg.Experiment(5, likelihood="categorical"), "one signal a row"),
        (
            lambda _: pg.limits.bic_plus(pg.Experiment(5, likelihood=HINGE), 9, prior_sd=1),
            "name the loss here",
        ),
        (lambda _: pg.limits.from_moments(np.eye(2), [1, 1], 1, 9, "bernoulli", prior_sd=1), "a covariance"),
    ],
)
def test_what_it_cannot_do_is_named(call, message):
    with pytest.raises(pg.InputError, match=message):
        call(pg.Experiment(10, d=5))
