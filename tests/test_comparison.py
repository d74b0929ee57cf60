import numpy as np
import pymc as pm
import pytest
import zoo
from agreement import assert_near
from scipy import stats

import ppl_gibbs as pg

Y = np.array([0.5, 1, 1.5])


def normal(prior_sd=1.0, y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("t", 0, prior_sd), 1, observed=y)
    return model


def truth(prior_sd):
    return stats.multivariate_normal.logpdf(Y, cov=prior_sd**2 + np.eye(3))


def test_models_results_and_point_hypotheses_are_ranked_together():
    with pm.Model() as null:
        pm.Normal("other name", 0, 1, observed=Y[::-1])
    table = pg.compare({"wide": normal(10), "null": null, "unit": pg.evidence(normal())})
    exact = np.array([truth(1), truth(0), truth(10)])
    assert list(table.index) == ["unit", "null", "wide"]
    np.testing.assert_allclose(table["log_bayes_factor"], exact - exact[0], atol=1e-6)
    np.testing.assert_allclose(table["probability"], np.exp(exact) / np.exp(exact).sum(), atol=1e-6)
    np.testing.assert_allclose(table["fit"] - table["kl"], table["log_evidence"])
    assert table["probability_se"].between(1e-9, 1e-3).all()
    # The Monte Carlo error of this elpd from 4,000 draws is about 0.015.
    assert table.at["unit", "elpd_loo"] == pytest.approx(-3.646672, abs=5 * 0.015)
    assert pg.plot_compare(table).get_ylabel() == "log Bayes factor"


def test_other_data_or_temperatures_are_refused():
    with pytest.raises(pg.ModelError, match="different observations"):
        pg.compare({"a": normal(), "b": normal(y=np.log(Y))})
    with pytest.raises(pg.ModelError, match="density"):
        pg.compare({"a": normal(y=[2.0, 0, 3, 1]), "b": zoo.poisson_rate().model})
    problem = pg.Regression(np.ones((3, 1)), Y, prior_sd=1, noise_sd=1)
    with pytest.raises(pg.ModelError, match="temperatures"):
        pg.compare({"a": problem, "b": problem.model(beta=6)})
    assert "log_evidence" not in pg.compare({"a": problem.model(beta=6), "b": problem.evidence(beta=6)})


def test_the_curve_against_the_priors_scale():
    table = pg.prior_sensitivity(
        {"scaled": normal(2), "built": normal}, [0.1, 3], runner=pg.Runner(workers=1)
    )
    np.testing.assert_allclose(table["log_evidence"], [truth(0.2), truth(6), truth(0.1), truth(3)], atol=1e-6)
    assert table["rank"].tolist() == [1, 2, 2, 1]
    assert pg.plot_compare(table).get_xscale() == "log"


def test_sampled_criteria():
    table = pg.criteria(normal())
    assert table.at["BIC+", "value"] == pytest.approx(4.074963 / 3, abs=1e-6)
    assert table.at["Laplace", "error"] == pytest.approx(0, abs=1e-6)
    assert_near(table.at["WBIC", "total"], table.at["WBIC", "se"], 3.516655, 0.03)
    assert table.loc[["WAIC", "LOO"], "total"].tolist() == pytest.approx([3.632156, 3.646672], abs=5 * 0.015)
    assert not table.at["WBIC", "valid"]


def test_criteria_that_do_not_apply_are_marked():
    experiment = pg.Experiment(60, d=40)
    problem = pg.Regression(*experiment.sample(30), ridge=0.005, noise_sd=0.3)
    table = problem.criteria(sample=True, feature_map=experiment.features)
    assert set(table.index[~table["valid"]]) == {"WBIC", "WAIC", "LOO", "AIC", "BIC"}
    same = table.loc[["BIC-", "Laplace", "BIC+ (sampled)", "Laplace (sampled)"], "total"]
    np.testing.assert_allclose(same, table.at["BIC+", "total"], atol=1e-4)
    kinked = pg.Regression(
        np.ones((5, 1)), [0.1, 0.3, 0.5, 0.9, 2], "laplace", prior_sd=3, noise_sd=0.3
    ).criteria()
    assert not kinked.at["Laplace", "valid"]


def test_a_non_centred_prior_is_scaled_once():
    def hierarchical(centred):
        with pm.Model() as model:
            tau = pm.HalfNormal("tau")
            theta = pm.Normal("theta", 0, tau, shape=3) if centred else tau * pm.Normal("z", shape=3)
            pm.Normal("y", theta, 1, observed=Y)
        return pg.evidence(model, prior_scale=5)

    one, other = hierarchical(True), hierarchical(False)
    assert_near(one.log_evidence, np.hypot(one.se, other.se), other.log_evidence, 0.12)
