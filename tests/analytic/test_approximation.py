"""Expectation propagation against closed forms, quadrature and sampling."""

import pickle

import numpy as np
import pymc as pm
import pytest
from approximation import HINGE, drawn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import ppl_gibbs as pg
from ppl_gibbs.analytic.quadrature import orthogonal_features, quadrature
from ppl_gibbs.analytic.scale_integral import integrate as over_scales
from ppl_gibbs.analytic.tilted import Panels
from ppl_gibbs.checks.likelihoods.jobs import simulated
from ppl_gibbs.problem.likelihoods import BUILT_IN

NAMES = (
    "log_partition",
    "kl",
    "bic_plus",
    "expected_risk",
    "l2_term",
    "covariance_term",
    "aic_plus",
    "dof",
    "mean",
    "variance",
)


def gaussian(n, p, **options):
    rng = np.random.default_rng([n, p])
    return pg.Regression(rng.standard_normal((n, p)), 2 * rng.standard_normal(n), **options)


def assert_same(approximate, exact, tolerance=1e-8):
    assert approximate.reliable
    for name in NAMES:
        np.testing.assert_allclose(
            getattr(approximate, name), getattr(exact, name), tolerance, tolerance, err_msg=name
        )


@settings(max_examples=12)
@given(st.integers(1, 30), st.integers(1, 30), st.floats(0.05, 3), st.floats(0.1, 5), st.booleans())
def test_it_is_exact_for_the_gaussian(n, p, noise_sd, heat, intercept):
    problem = gaussian(n, p, prior_sd=0.7, noise_sd=noise_sd, intercept=intercept)
    approximate, exact = problem.approximate(heat * n), problem.exact(heat * n)
    assert_same(approximate, exact)
    assert approximate.log_evidence == pytest.approx(exact.log_evidence, rel=1e-8)
    new = problem.features[:3] + 1
    np.testing.assert_allclose(approximate.predict(new).interval(0.9), exact.predict(new).interval(0.9), 1e-6)


def test_the_general_quadrature_finds_the_gaussian_answer():
    own = pg.Likelihood("own", lambda eta: pm.Normal.dist(eta, 0.1))
    for n, p in [(30, 5), (20, 50)]:
        exact = gaussian(n, p, prior_sd=2, noise_sd=0.1, intercept=True).exact(2 * n)
        assert_same(
            gaussian(n, p, prior_sd=2, likelihood=own, intercept=True).approximate(2 * n), exact, 1e-5
        )


def test_unknown_noise_is_integrated():
    problem = gaussian(30, 40, ridge=0.1, noise_sd=pg.VariancePrior(2, 1), intercept=True)
    approximate, exact = problem.approximate(), problem.exact()
    assert_same(approximate, exact, 1e-6)
    assert approximate.log_partition == pytest.approx(exact.log_partition, abs=1e-8)
    draws = approximate.draw(4000, seed=1)
    assert np.abs((draws.mean(axis=0) - exact.mean) / np.sqrt(exact.variance / 4000)).max() < 5
    assert np.abs(draws.var(axis=0) / exact.variance - 1).max() < 5 * np.sqrt(2.5 / 4000)
    predictive, truth = approximate.predict(problem.features[:2]), exact.predict(problem.features[:2])
    assert np.abs((predictive.mean() - truth.mean()) / truth.std()).max() < 5 / np.sqrt(4000)
    np.testing.assert_allclose(truth.cdf(predictive.ppf(0.9)), 0.9, atol=5 * 0.3 / np.sqrt(4000))


def test_raw_columns(nist):
    for problem in nist.values():
        assert problem.approximate().log_evidence == pytest.approx(problem.exact().log_evidence, abs=1e-4)


@pytest.mark.parametrize("likelihood", [*BUILT_IN.values(), HINGE], ids=lambda likelihood: likelihood.name)
def test_it_is_exact_on_orthogonal_rows(likelihood):
    rng = np.random.default_rng(1)
    problem, _ = simulated(likelihood, orthogonal_features(12, 30, 5.0, rng), False, rng)
    approximate, exact = pg.Approximation(problem, 7), quadrature(problem, 7)
    tolerance = 0.02 if problem.classes else 1e-3
    assert (approximate.log_partition, approximate.kl) == pytest.approx(
        (exact.log_partition, exact.kl), abs=tolerance
    )
    latents = approximate.predict(problem.features, noise=False)
    np.testing.assert_allclose(
        [latents.mean(), latents.var()], [exact.mean, exact.variance], atol=3 * tolerance
    )


def test_the_correction_removes_most_of_the_error():
    """Rows with correlation one half, all labelled 1, have evidence 1/(n + 1)."""
    problem = pg.Regression(
        3 * np.eye(8),
        np.ones(8),
        "bernoulli",
        link="probit",
        prior_sd=1,
        intercept=True,
        intercept_sd=10**0.5,
    )
    result = problem.approximate()
    assert abs(result.log_evidence + np.log(9)) < result.error / 2 < 0.02


def test_sweeps_and_criteria_agree_with_sampling():
    problem = drawn("bernoulli", 9, {}, 40, 60, 0)
    table = problem.criteria()
    assert table.at["BIC+ (EP)", "valid"]
    assert abs(table.at["BIC+ (EP)", "error"]) < 0.02 + 4 * table.at["BIC+", "se"] < 0.1
    assert (
        abs(table.at["BIC+ KL (EP)", "total"] - table.at["BIC+ KL", "total"])
        < 0.1 + 4 * table.at["BIC+ KL", "se"]
    )
    total = table.at["BIC+ (EP)", "total"]
    assert problem.criteria(sample=False).at["BIC+ (EP)", "total"] == total
    ends = [
        problem.sweep_widths(approximate=True).at[60, "log_evidence"],
        problem.sweep_beta([10, 40]).at[40, "log_partition"],
        problem.sweep_ridge([1, 1 / 6])["log_evidence"].iloc[1],
    ]
    assert ends == pytest.approx([-total] * 3, abs=1e-4)
    assert pickle.loads(pickle.dumps(problem)).approximate().log_evidence == -total
    assert problem.predict(problem.features[:2], problem.approximate())["mean"].between(0, 1).all()


def test_approximate_sweeps_equal_the_closed_forms():
    problem, new = (
        gaussian(15, 20, prior_sd=0.5, noise_sd=0.4, intercept=True),
        gaussian(9, 20, ridge=1, noise_sd=1),
    )
    options = {"extra": ["aic_plus", "classical"], "test": (new.features, new.y)}
    exact, approximate = (
        problem.sweep_widths([3, 20], approximate=flag, **options) for flag in (False, True)
    )
    np.testing.assert_allclose(approximate[exact.columns], exact, 1e-6)
    exact, approximate = (problem.sweep_ridge([0.01, 2], approximate=flag) for flag in (False, True))
    np.testing.assert_allclose(approximate[exact.columns], exact, 1e-6)


def test_two_scales_with_priors():
    problem = gaussian(12, 5, prior_sd=pm.HalfNormal.dist(1), noise_sd=pm.LogNormal.dist(0, 1))
    squares, axes = np.linalg.eigh(problem.features @ problem.features.T)
    scale, noise = np.meshgrid(np.linspace(0.002, 4, 1000), np.linspace(0.3, 8, 500))
    sd = np.sqrt(scale[..., None] ** 2 * squares.clip(0) + noise[..., None] ** 2)
    joint = stats.norm.logpdf(problem.y @ axes, 0, sd).sum(axis=2)
    joint += stats.halfnorm.logpdf(scale) + stats.lognorm.logpdf(noise, 1)
    truth = special.logsumexp(joint) + np.log(np.diff(scale[0, :2]) * np.diff(noise[:2, 0])).item()
    result = problem.approximate()
    assert (result.log_evidence, result.reliable) == (pytest.approx(truth, abs=0.005), True)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_the_integral_over_scales_follows_skewed_tails(size):
    result = over_scales(lambda x: np.sum(stats.loggamma.logpdf(x, 1.5, 7, 0.2)), np.full(size, 3.0))
    assert abs(special.logsumexp(result.log_terms)) < 2 * result.error + 1e-3 < 0.2


@given(st.floats(-30, 30), st.floats(-4, 1), st.sampled_from([stats.laplace, stats.t(4), stats.norm]))
@settings(max_examples=15)
def test_a_narrow_likelihood_is_found_anywhere(place, log_width, noise):
    width = 10**log_width
    # The hint lies elsewhere, so the panels must find the peak themselves.
    panels = Panels(lambda eta: noise.logpdf((eta[..., 0] - place) / width), 1, np.zeros(1))
    tilted = panels(np.zeros((1, 1)), np.full((1, 1, 1), 9.0))
    points = [0, place / (1 + width**2 / 9), *(place + width * np.array([-100, -5, 0, 5, 100]))]

    def ratio(eta):
        return np.exp(noise.logpdf((eta - place) / width) + stats.norm.logpdf(eta, 0, 3) - tilted.log_mass[0])

    assert integrate.quad(ratio, -1100, 1100, points=[*points, -40, 40], limit=200)[0] == pytest.approx(
        1, abs=1e-3
    )


@pytest.mark.parametrize(
    "problem",
    [
        lambda: pg.Regression(
            np.ones((20, 1)), np.repeat([-3, 3.1], 10), "student_t", prior_sd=5, noise_sd=0.1
        ),
        lambda: pg.Regression(
            np.eye(2)[[0] * 20 + [1, 1]], [*np.zeros(20), -3, 4], "student_t", prior_sd=3, noise_sd=0.05
        ),
        lambda: pg.Regression(
            np.ones((20, 1)),
            np.full(20, 4),
            pg.Likelihood("square", loss=lambda eta, y: (eta**2 - y) ** 2),
            prior_sd=2,
        ),
        lambda: gaussian(12, 30, prior_sd=1, noise_sd=pg.VariancePrior(0.001, 0.001)).changed(
            prior_sd=pm.Gamma.dist(0.001, 0.001)
        ),
    ],
    ids=["two clusters", "two rows at odds", "a sign that cannot be known", "a prior beyond floats"],
)
def test_it_says_when_it_should_not_be_trusted(problem):
    result = problem().approximate()
    assert not result.reliable
    assert "NOT reliable" in repr(result)


def test_an_iteration_that_settles_only_without_negative_sites_is_not_trusted():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(30, 5))
    y = features.sum(axis=1) + 8 * (rng.random(30) < 0.2) + rng.normal(size=30)
    result = pg.Regression(features, y, "student_t", prior_sd=1, noise_sd=0.25, nu=4).approximate()
    assert result.converged
    assert "rows disagree" in result.reasons[0]


def test_an_improper_prior_is_refused():
    with pytest.raises(pg.ModelError, match="prior_sd must be proper"):
        gaussian(5, 2, prior_sd=pm.HalfFlat.dist(), noise_sd=1).approximate()
