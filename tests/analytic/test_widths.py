import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl_gibbs as pg

NAMES = ["kl", "bic_plus", "expected_risk", "l2_term", "covariance_term", "aic_plus"]


@given(st.integers(2, 12), st.integers(1, 25), st.floats(0.5, 30), st.booleans(), st.booleans())
def test_each_row_is_that_width_solved_alone(n, p, beta, intercept, is_known):
    rng = np.random.default_rng([n, p])
    noise_sd = 0.5 if is_known else pg.VariancePrior(2, 1)
    problem = pg.Regression(
        rng.normal(size=(n, p)), rng.normal(size=n), ridge=0.1, noise_sd=noise_sd, intercept=intercept
    )
    table = problem.sweep_widths(beta=beta, extra=["aic_plus"])
    assert table["p"].tolist() == list(range(1, p + 1))
    for width in {1, (p + 1) // 2, p}:
        alone = problem.narrowed(width).exact(beta)
        np.testing.assert_allclose(
            table.loc[width, NAMES], [getattr(alone, name) for name in NAMES], rtol=1e-7, atol=1e-9
        )


@pytest.mark.parametrize("ridge", [0.005, 1e-10])
def test_many_blocks_agree_with_the_decomposition(ridge):
    experiment = pg.Experiment(700, d=100)
    problem, (features, y) = (
        pg.Regression(*experiment.sample(150), ridge=ridge, noise_sd=0.3),
        experiment.sample(30),
    )
    table = problem.sweep_widths(extra=["bic_minus"], test=(features, y))
    for p in (1, 149, 150, 151, 246, 247, 700):
        alone = problem.narrowed(p).exact()
        predictive = alone.predict(features[:, :p], noise=False)
        loss = -stats.norm.logpdf(y, predictive.mean(), 0.3).mean()
        assert table.at[p, "log_evidence"] == pytest.approx(alone.log_evidence, abs=1e-8)
        assert table.at[p, "test_loss"] == pytest.approx(loss)
        assert table.at[p, "test_risk"] == pytest.approx(loss + predictive.var().mean() / 0.18)
        assert abs(table.at[p, "bic_minus"] - alone.bic_plus) < 1e-13 * alone.prior_risk + 1e-10


def test_sweeps_over_ridge_and_beta():
    features, y = pg.Experiment(30, d=10).sample(20)
    problem = pg.Regression(features, y, ridge=0.1, noise_sd=0.3)
    other = pg.Regression(features, y, ridge=2, noise_sd=0.3)
    assert problem.sweep_ridge([0.1, 2])["log_evidence"].tolist() == pytest.approx(
        [problem.exact().log_evidence, other.exact().log_evidence]
    )
    assert problem.sweep_beta([3, 70])["kl"].tolist() == pytest.approx(
        [problem.exact(3).kl, problem.exact(70).kl]
    )
    assert "log_evidence" not in problem.sweep_widths(beta=3)


def test_the_asymptotic_criterion_uses_the_activations_own_limit():
    experiment = pg.Experiment(400, activation="sigmoid")
    table = pg.Regression(*experiment.sample(200), ridge=0.005, noise_sd=0.3).sweep_widths(
        feature_map=experiment.features
    )
    # One draw's term lies within 12/n of its limit; Theorem 1 would be 1.2 away.
    assert np.abs(table["bic_plus_asymptotic"] - table["bic_plus"]).max() < 12 / 200


@pytest.mark.parametrize(
    ("change", "bias"),
    [(lambda x: 0.3 * x, False), (lambda x: x + 1, False), (np.cumsum, False), (np.array, True)],
)
def test_the_asymptotic_criterion_needs_standard_inputs(change, bias):
    rng, feature_map = np.random.default_rng(0), pg.RandomFeatures(50, 60, bias=bias)
    inputs = np.apply_along_axis(change, 1, rng.normal(size=(40, 50)))
    problem = pg.Regression(feature_map(inputs), rng.normal(size=40), ridge=0.005, noise_sd=0.3)
    table = problem.sweep_widths(feature_map=feature_map)
    assert table["bic_plus_asymptotic"].isna().all()
    assert not table["limit_applies"].any()
    assert "not applicable" in problem.criteria(feature_map=feature_map).at["BIC+ asymptotic", "note"]


@given(
    st.integers(2, 9), st.integers(0, 12), st.floats(0.5, 30), st.sampled_from([0.4, pg.VariancePrior(2, 1)])
)
def test_a_sweep_over_ridge_keeps_the_intercepts_own_prior(n, p, beta, noise_sd):
    rng, options = np.random.default_rng(n), {"noise_sd": noise_sd, "intercept": True, "intercept_sd": 3}
    features, y = rng.normal(1, 1, (n, p)), rng.normal(2, 1, n)
    table = pg.Regression(features, y, ridge=1, **options).sweep_ridge([0.01, 7], beta)
    for ridge, row in table.iterrows():
        exact = pg.Regression(features, y, ridge=ridge, **options).exact(beta)
        for name in ("bic_plus", "kl", "l2_term", "dof"):
            assert row[name] == pytest.approx(getattr(exact, name), rel=1e-8)
