import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.problem.likelihoods import BUILT_IN
from ppl_gibbs.problem.pointwise import Pointwise

X, Y = np.arange(6.0).reshape(3, 2), np.array([1.0, 0, 1])
KNOWN = {"prior_sd": 1, "noise_sd": 1}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:2]), KNOWN, "3 rows, but y has 2"),
        ((X[:, 0], Y), KNOWN, "features must be a table"),
        ((X, X), KNOWN, "y must be one value for each row"),
        ((np.where(X == 3, np.nan, X), Y), KNOWN, "features is NaN at row 1, column 1"),
        ((X, [1, 2, np.inf]), KNOWN, "y is infinite at row 2"),
        ((X, np.ma.masked_equal(Y, 0)), KNOWN, "y is NaN at row 1"),
        (([["a", "b"]] * 3, Y), KNOWN, "features must be a rectangular array of real numbers"),
        ((X, Y), KNOWN | {"prior_sd": 0}, "prior_sd must be a positive"),
        ((X, Y), KNOWN | {"noise_sd": -1}, "noise_sd must be a positive"),
        ((X, Y), KNOWN | {"ridge": 1}, "exactly one of prior_sd and ridge"),
        ((X, Y), {"prior_sd": 1}, "needs noise_sd"),
        ((X, Y), KNOWN | {"noise": 1}, "Did you mean 'noise_sd'"),
        ((X, Y, "bernouli"), {"prior_sd": 1}, "Did you mean 'bernoulli'"),
        ((X, [0, 1, 2], "bernoulli"), {"prior_sd": 1}, "y is 2 at row 2"),
        ((X, [0, -1, 2], "poisson"), {"prior_sd": 1}, "y is -1 at row 1"),
        ((X, [0.5, 1, 2], "negative_binomial"), {"prior_sd": 1}, "y is 0.5 at row 0"),
        ((X, [0, 4, 2], "binomial"), {"prior_sd": 1, "trials": [5, 3, 5]}, "y is 4 at row 1"),
        (
            (X, [0, 1, 2], "poisson"),
            {"prior_sd": 1, "exposure": [1, 0, 1]},
            "exposure must be positive, but is 0 at row 1",
        ),
        ((X, ["a", None, "b"], "categorical"), {"prior_sd": 1}, "at row 1"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.Regression(*arguments, **options)


@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    [
        ("normal", {"noise_sd": 2}, lambda y, eta: stats.norm.logpdf(y, eta, 2)),
        ("bernoulli", {}, lambda y, eta: special.log_expit((2 * y - 1) * eta)),
        ("bernoulli_probit", {}, lambda y, eta: special.log_ndtr((2 * y - 1) * eta)),
        (
            "binomial",
            {"trials": 4},
            lambda y, eta: np.log(special.comb(4, y)) + y * eta + 4 * special.log_expit(-eta),
        ),
        ("poisson", {"exposure": 3}, lambda y, eta: stats.poisson.logpmf(y, 3 * np.exp(eta))),
        (
            "negative_binomial",
            {"dispersion": 2, "exposure": 1},
            lambda y, eta: stats.nbinom.logpmf(y, 2, 2 / (2 + np.exp(eta))),
        ),
        ("student_t", {"noise_sd": 2, "nu": 5}, lambda y, eta: stats.t.logpdf(y, 5, eta, 2)),
        ("laplace", {"noise_sd": 2}, lambda y, eta: stats.laplace.logpdf(y, eta, 2)),
    ],
)
def test_densities_match_scipy_far_into_the_tails(name, parameters, reference):
    eta, y = np.array([-12, -1, 0.3, 40]), np.array([1, 0, 1, 0])
    np.testing.assert_allclose(
        Pointwise(BUILT_IN[name]).evaluate(eta[None], y, parameters)[0], reference(y, eta), rtol=1e-9
    )


def test_ordinary_pymc_calls_work_at_any_temperature():
    model = pg.Regression(X, Y, **KNOWN).model(beta=12)
    w = np.array([0.2, -0.1])
    expected = stats.norm.logpdf(w).sum() + 4 * stats.norm.logpdf(Y, X @ w).sum()
    assert model.compile_logp(mode="FAST_COMPILE")({"w": w}) == pytest.approx(expected)
    tree = pg.evidence(model).posterior
    ours = tree["log_likelihood"]["y"].copy()
    options = {"model": model, "progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    thinned = tree.drop_nodes("log_likelihood").isel(draw=slice(5), missing_dims="ignore")
    theirs = pm.compute_log_likelihood(thinned, **options)["log_likelihood"]["y"]
    assert theirs.dims == ("chain", "draw", "observation")
    np.testing.assert_allclose(theirs, ours[:, :5])
    with pytest.warns(UserWarning, match="Potentials"):
        assert pm.sample_posterior_predictive(thinned, **options)["posterior_predictive"]["y"].shape == (
            4,
            5,
            3,
        )


def test_features_are_nested_and_standardised():
    inputs = np.random.default_rng(0).normal(size=(2000, 400))
    narrow, wide = (
        pg.RandomFeatures(400, width, np.abs, standardise=True, seed=3)(inputs) for width in (5, 200)
    )
    np.testing.assert_allclose(narrow, wide[:, :5])
    # The columns' norms vary by 1/√(2d), which leaves a standard error near 0.004 and 0.01.
    assert abs(wide.mean()) < 0.02
    assert abs(wide.var() - 1) < 0.05
