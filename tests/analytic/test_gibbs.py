import tracemalloc

import numpy as np
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl_gibbs as pg

SHAPES = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(0, 10_000))
SCALES = st.floats(0.05, 20)
GOLDEN_NAMES = {
    "log_evidence": "log_evidence",
    "log_partition": "log_partition",
    "kl": "kl",
    "reverse_kl": "reverse_kl",
    "expected_empirical_risk": "expected_risk",
    "prior_expected_empirical_risk": "prior_risk",
    "empirical_risk_variance": "risk_variance",
    "gibbs_loo_risk": "aic_plus",
    "posterior_mean": "mean",
    "posterior_variance": "variance",
}


def data(shape):
    n, p, seed = shape
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.normal(size=n)


def test_reference_values(references):
    for case in references["golden"]["gibbs"]["cases"]:
        problem = pg.Regression(case["B"], case["y"], ridge=case["lambda"], noise_sd=np.sqrt(case["sigma2"]))
        exact = problem.exact(case["beta"])
        for theirs, ours in GOLDEN_NAMES.items():
            expected = np.array(case[theirs], float)
            # Only a value that is exactly zero has no relative error.
            rounding = np.where(expected == 0, 1e-15, 0)
            assert np.all(np.abs(getattr(exact, ours) - expected) <= 1e-10 * np.abs(expected) + rounding), (
                case["name"],
                ours,
            )


@pytest.mark.parametrize("units", [1, 1e6])
def test_wide_data(units):
    exact = pg.Regression(
        [[1, 0, 1], [0, 1, 1]], units * np.array([1, 2]), prior_sd=units, noise_sd=units
    ).exact()
    assert exact.log_evidence == pytest.approx(-3.565098 if units == 1 else -31.196119, abs=1e-6)
    assert exact.kl == pytest.approx(0.899096, abs=1e-6)
    np.testing.assert_allclose(exact.mean / units, np.array([1, 5, 6]) / 8)
    np.testing.assert_allclose(exact.variance / units**2, np.array([5, 5, 4]) / 8)


def test_raw_ill_conditioned_columns(nist):
    for name, truth in [("longley", -209.314367), ("filip", 166.04359)]:
        assert nist[name].exact().log_evidence == pytest.approx(truth, abs=1e-5)
        assert nist[name].sweep_widths()["log_evidence"].iloc[-1] == pytest.approx(truth, abs=1e-5)


@given(SHAPES, SCALES, SCALES, st.booleans())
def test_agrees_with_dense_gaussian_algebra(shape, prior_sd, noise_sd, intercept):
    features, y = data(shape)
    problem = pg.Regression(features, y, prior_sd=prior_sd, noise_sd=noise_sd, intercept=intercept)
    exact, design = problem.exact(), problem.design(features)
    prior = np.diag([100.0] * intercept + [prior_sd**2] * shape[1])
    covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design / noise_sd**2)
    marginal = design @ prior @ design.T + noise_sd**2 * np.eye(len(y))
    assert exact.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(y, cov=marginal))
    np.testing.assert_allclose(exact.mean, covariance @ design.T @ y / noise_sd**2, atol=1e-7)
    np.testing.assert_allclose(exact.variance, np.diag(covariance), rtol=1e-7)
    np.testing.assert_allclose(
        exact.predict(features).var(), np.diag(design @ covariance @ design.T) + noise_sd**2, rtol=1e-6
    )
    assert exact.cross_entropy - exact.entropy == pytest.approx(exact.kl, abs=1e-8)


@given(SHAPES, SCALES)
def test_both_free_energies_agree_at_any_temperature(shape, beta):
    features, y = data(shape)
    problem, n = pg.Regression(features, y, ridge=0.3, noise_sd=0.7), len(y)
    # A tempered Gaussian likelihood is one with other noise, times a constant.
    variance = 0.7**2 * n / beta
    covariance = problem.prior_sd**2 * features @ features.T + variance * np.eye(n)
    constant = n * np.log(2 * np.pi * variance) / 2 - beta * np.log(2 * np.pi * 0.7**2) / 2
    truth = -(stats.multivariate_normal.logpdf(y, cov=covariance) + constant) / beta
    exact = problem.exact(beta)
    assert (exact.bic_minus, exact.bic_plus) == pytest.approx((truth, truth))


@given(SHAPES, SCALES)
def test_unknown_noise_is_the_known_noise_answer_integrated(shape, beta):
    features, y = data(shape)
    exact = pg.Regression(features, y, ridge=0.5, noise_sd=pg.VariancePrior(3, 2)).exact(beta)

    def joint(log_variance):
        known = pg.Regression(features, y, ridge=0.5, noise_sd=np.exp(log_variance / 2)).exact(beta)
        return known.log_partition + stats.invgamma.logpdf(np.exp(log_variance), 3, scale=2) + log_variance

    assert exact.log_partition == pytest.approx(zoo.integrate(np.vectorize(joint), -6, 10, 81), abs=1e-4)


@pytest.mark.parametrize("noise_sd", [0.5, pg.VariancePrior(3, 2)])
def test_predictions_are_ratios_of_evidences(noise_sd):
    features, y = data((6, 9, 0))
    whole = pg.Regression(features, y, ridge=1 / 6, noise_sd=noise_sd, intercept=True).exact()
    most = pg.Regression(features[:5], y[:5], ridge=1 / 5, noise_sd=noise_sd, intercept=True).exact()
    assert most.predict(features[5:]).logpdf(y[5:])[0] == pytest.approx(
        whole.log_evidence - most.log_evidence
    )


def test_draws_have_the_exact_moments():
    exact = pg.Regression(*data((4, 7, 1)), prior_sd=2, noise_sd=0.5, intercept=True).exact(9)
    draws = exact.draw(40_000, seed=1)
    assert np.abs((draws.mean(axis=0) - exact.mean) / np.sqrt(exact.variance / len(draws))).max() < 5
    np.testing.assert_allclose(draws.var(axis=0), exact.variance, rtol=5 * np.sqrt(2 / len(draws)))
    assert abs(exact.risk(draws).mean() - exact.expected_risk) < 5 * np.sqrt(exact.risk_variance / len(draws))


def test_kl_between_posteriors():
    problems = [pg.Regression(*data((4, 6, seed)), prior_sd=2, noise_sd=0.5) for seed in (0, 1)]
    one, other = (problem.exact() for problem in problems)
    first, second = (np.eye(6) / 4 + 4 * problem.features.T @ problem.features for problem in problems)
    ratio, shift = second @ np.linalg.inv(first), one.mean - other.mean
    assert one.kl_to(other) == pytest.approx(
        (np.trace(ratio) - 6 - np.linalg.slogdet(ratio)[1] + shift @ second @ shift) / 2
    )


@pytest.mark.parametrize("shape", [(20, 10_000, 0), (10_000, 20, 0)])
def test_no_square_matrix_of_the_larger_side(shape):
    problem = pg.Regression(*data(shape), ridge=0.1, noise_sd=1)
    tracemalloc.start()
    exact = problem.exact()
    values = [exact.variance, exact.aic_plus, exact.draw(3), problem.sweep_widths(extra=["aic_plus"])["kl"]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(np.isfinite(value).all() for value in values)
    assert peak < 8 * 10_000**2 / 20
