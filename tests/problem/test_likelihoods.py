"""Sampled evidences for each likelihood against quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import zoo
from agreement import assert_near, assert_right
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.analytic.quadrature import orthogonal_features, quadrature
from ppl_gibbs.checks.likelihoods.jobs import simulated
from ppl_gibbs.problem.likelihoods import BUILT_IN

FEATURES = orthogonal_features(12, 30, 5.0, np.random.default_rng(0))


def test_quadrature_matches_closed_forms():
    problem = pg.Regression(
        FEATURES, np.linspace(-2, 3, 12), prior_sd=0.3, noise_sd=0.5, intercept=True, intercept_sd=1
    )
    numeric, exact = quadrature(problem, beta=5), problem.exact(5)
    assert (numeric.log_partition, numeric.kl) == pytest.approx((exact.log_partition, exact.kl), abs=1e-8)
    np.testing.assert_allclose(numeric.variance, exact.predict(FEATURES, noise=False).var(), rtol=1e-7)
    # Latent correlation one half, noise included, and every response 1.
    probit = pg.Regression(
        FEATURES, np.ones(12), "bernoulli", link="probit", prior_sd=0.2, intercept=True, intercept_sd=2**0.5
    )
    assert quadrature(probit).log_partition == pytest.approx(-np.log(13), abs=1e-8)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_likelihood_at_another_temperature(name):
    problem, _ = simulated(BUILT_IN[name], FEATURES, name != "categorical", np.random.default_rng(1))
    result, exact = pg.evidence(problem.model(7)), quadrature(problem, beta=7)
    assert_right(result, exact.log_partition)
    assert_near(result.kl, result.kl_se, exact.kl, 0.15)


def test_all_zero_counts():
    problem = pg.Regression(
        FEATURES,
        np.zeros(12),
        "poisson",
        prior_sd=0.6,
        intercept=True,
        intercept_sd=3,
        exposure=np.arange(1, 13),
    )
    assert_right(problem.evidence(), quadrature(problem).log_partition)


def test_perfectly_separable_classes():
    x = np.linspace(-3, 3, 40)
    truth = zoo.integrate(
        lambda w: stats.norm.logpdf(w, 0, 100) + special.log_expit(np.abs(x)[:, None] * w).sum(axis=0),
        -50,
        900,
    )
    assert_right(pg.Regression(x[:, None], x > 0, "bernoulli", prior_sd=100).evidence(), truth)


@pytest.mark.parametrize("name", ["student_t", "laplace"])
def test_gross_outliers(name):
    y = np.array([0.3, -1, 0.8, 6.5, -7, 1e4, 0, 0.1, -0.4, 2, -60, 1])
    problem = pg.Regression(FEATURES, y, name, prior_sd=0.3, noise_sd=0.3)

    def joint(eta):
        errors = (y[:, None] - eta) / 0.3
        standard = stats.t.logpdf(errors, 4) if name == "student_t" else -np.abs(errors) - np.log(2)
        return stats.norm.logpdf(eta, 0, 1.5) + standard - np.log(0.3)

    assert_right(problem.evidence(), zoo.integrate(joint, -25, 25).sum())


def test_priors_on_the_scales():
    y = np.array([0, 3, 1, 9, 0, 2, 14, 1, 0, 5, 1, 2])
    problem = pg.Regression(
        FEATURES,
        y,
        "negative_binomial",
        prior_sd=pm.LogNormal.dist(-1, 0.5),
        dispersion=lambda name: pm.LogNormal(name, 1, 0.5),
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    eta = np.linspace(-8, 8, 801)

    def given(scale, dispersion):
        mean = np.exp(5 * scale * eta)
        return zoo.integrate(
            lambda z: (
                stats.norm.logpdf(z)
                + stats.nbinom.logpmf(y[:, None], dispersion, dispersion / (dispersion + mean))
            ),
            -8,
            8,
            801,
        ).sum()

    grid = [[given(np.exp(-1 + a / 2), np.exp(1 + b / 2)) for b in nodes] for a in nodes]
    assert_right(problem.evidence(), special.logsumexp(grid, b=np.outer(weights, weights) / (2 * np.pi)))


def test_conjugate_noise_is_sampled_to_its_closed_form():
    problem = pg.Regression(
        FEATURES,
        np.linspace(-2, 3, 12),
        ridge=2,
        noise_sd=pg.VariancePrior(3, 2),
        intercept=True,
        intercept_sd=2,
    )
    result, exact = problem.evidence(beta=20), problem.exact(20)
    assert_right(result, exact.log_partition)
    assert_near(result.kl, result.kl_se, exact.kl, 0.15)


def test_a_loss_gives_a_gibbs_posterior():
    quantile = pg.Likelihood(
        "quantile",
        loss=lambda eta, y, level: pm.math.maximum(level * (y - eta), (level - 1) * (y - eta)),
        parameters={"level": 0.8},
    )
    problem = pg.Regression(FEATURES, np.linspace(-2, 3, 12), quantile, prior_sd=0.3)
    result = problem.evidence(beta=30)
    assert result.is_loss
    assert_right(result, quadrature(problem, beta=30).log_partition)


def test_sampled_predictions_match_the_closed_form():
    problem = pg.Regression(FEATURES, np.linspace(-2, 3, 12), prior_sd=0.3, noise_sd=0.5, intercept=True)
    new = np.random.default_rng(2).normal(size=(4, 30))
    exact, sampled = problem.predict(new), problem.predict(new, problem.evidence())
    # A 5% quantile of 2,000 independent draws has an error of 0.05 sd, which is 0.015 of the interval.
    assert np.abs((sampled - exact).div(exact["upper"] - exact["lower"], axis=0)).max().max() < 5 * 0.015


def test_class_probabilities_and_new_exposures():
    classes = pg.Regression(np.ones((40, 1)), ["b"] * 30 + ["a"] * 8 + ["c"] * 2, "categorical", prior_sd=3)
    table = classes.predict([[1]])
    assert list(table) == ["a", "b", "c"]
    np.testing.assert_allclose(table.iloc[0], [0.2, 0.75, 0.05], atol=0.02)
    counts = pg.Regression(np.ones((3, 1)), [200, 400, 600], "poisson", prior_sd=10, exposure=[1, 2, 3])
    result = counts.evidence()
    assert counts.predict([[1]], result, exposure=[10])["mean"][0] == pytest.approx(2000, rel=0.01)
    with pytest.raises(pg.InputError, match="needs exposure"):
        counts.predict([[1]], result)


def test_a_sampled_sweep_has_errors():
    problem, _ = simulated(BUILT_IN["bernoulli"], FEATURES, False, np.random.default_rng(1))
    table = pg.Regression(FEATURES, problem.y, "bernoulli", prior_sd=problem.prior_sd).sweep_widths([3, 30])
    assert table["reliable"].all()
    assert_near(table.at[30, "log_evidence"], table.at[30, "se"], quadrature(problem).log_partition, 0.1)


def test_new_columns_are_matched_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=list("abc"))
    problem = pg.Regression(frame, frame @ [1, 5, -3], prior_sd=5, noise_sd=0.1)
    assert problem.predict(frame[list("cab")].assign(note="text")).equals(problem.predict(frame.to_numpy()))
    with pytest.raises(pg.InputError, match="column named 'b'"):
        problem.predict(frame.rename(columns={"b": "B"}))


@pytest.mark.parametrize(
    "distribution",
    [
        lambda eta: pm.Gamma.dist(3, 3 / pm.math.exp(eta)),
        lambda eta: pm.Truncated.dist(pm.Poisson.dist(pm.math.exp(eta)), lower=1),
    ],
)
def test_a_rows_prediction_depends_on_that_row_alone(distribution):
    problem = pg.Regression(np.ones((4, 1)), [1, 2, 2, 3], pg.Likelihood("own", distribution), prior_sd=1)
    result = problem.evidence()
    table = problem.predict([[1.0], [0.2], [1], [1]], result)
    assert table.duplicated().tolist() == [False, False, True, True]
    assert table.iloc[0].equals(problem.predict([[1.0]], result).iloc[0])


def ordinal_density(eta, y, cutpoints):
    edges = pm.math.concatenate([[-50.0], cutpoints, [50.0]])
    above, below = edges[y.astype(int)], edges[y.astype(int) + 1]
    return pm.math.log(pm.math.sigmoid(below - eta) - pm.math.sigmoid(above - eta))


@pytest.mark.parametrize(
    "form",
    [
        {"distribution": lambda eta, cutpoints: pm.OrderedLogistic.dist(eta=eta, cutpoints=cutpoints)},
        {"loss": lambda eta, y, cutpoints: -ordinal_density(eta, y, cutpoints)},
    ],
)
def test_a_vector_parameter(form):
    x, y = np.linspace(-2, 2, 9), np.array([0, 0, 1, 0, 1, 2, 1, 2, 2])
    ordinal = pg.Likelihood("ordinal", parameters={"cutpoints": None}, **form)

    def log_joint(w, low, high):
        edges = np.stack(np.broadcast_arrays(-np.inf, low, high, np.inf, w)[:4], axis=-1)
        chances = special.expit(edges[..., y + 1] - w[..., None] * x) - special.expit(
            edges[..., y] - w[..., None] * x
        )
        return stats.norm.logpdf(w) + np.log(np.maximum(chances, 1e-300)).sum(axis=-1)

    fixed = pg.Regression(np.c_[x], y, ordinal, prior_sd=1, cutpoints=[-1, 1])
    assert_right(result := fixed.evidence(), zoo.integrate(lambda w: log_joint(w, -1, 1), -6, 6))
    assert fixed.predict([[-2.0], [0], [2]], result)["mean"].is_monotonic_increasing

    def prior(name):
        return pm.Normal(name, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])

    grid = np.arange(-5, 5, 0.2)
    w, low, high = np.meshgrid(grid, grid, grid)
    ordered = np.log(2 * 0.2**3) + stats.norm.logpdf(low) + stats.norm.logpdf(high) + log_joint(w, low, high)
    free = pg.Regression(np.c_[x], y, ordinal, prior_sd=1, cutpoints=prior)
    assert_right(result := free.evidence(), special.logsumexp(ordered))
    assert free.predict([[-2.0], [0], [2]], result)["mean"].is_monotonic_increasing
    assert (free.classical().k, free.classical().undefined) == (3, "")


def test_numpy_in_a_loss_is_named():
    huber = pg.Likelihood(
        "huber", loss=lambda eta, y: np.where(abs(y - eta) < 1, (y - eta) ** 2, abs(y - eta))
    )
    with pytest.raises(pg.InputError, match=r"'huber' failed.*pm\.math\.where"):
        pg.Regression([[1.0]], [1.0], huber, prior_sd=1)
