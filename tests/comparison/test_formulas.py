"""Bambi models, against values computed without PyMC."""

import math

import bambi as bmb
import numpy as np
import pytest
import question_models
from agreement import assert_near

import ppl_gibbs as pg

pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted", "ignore:DataTree.ds is deprecated")


@pytest.mark.parametrize("name", ["linear", "mixed", "logistic", "ordinal", "spline"])
def test_a_formula_model_agrees_with_an_independent_value(name):
    model, (truth, error) = question_models.FORMULAS[name](2000)
    result = pg.evidence(model)
    assert result.reliable
    assert_near(result.log_evidence, math.hypot(result.se, error), truth, 0.04)
    assert "depend on the data" in result.notes[0]
    assert not model.built


def test_draws_pass_between_bambi_and_the_evidence():
    table = question_models.regression_table(60, 2).assign(
        site=np.resize(list("abc"), 60), plot=np.arange(60) % 10, sex=np.repeat(["f", "m"], 30)
    )
    model = bmb.Model("y ~ x0 + site + sex + (1 | plot)", table)
    fitted = model.fit(
        200, 300, chains=2, cores=1, random_seed=0, inference_method="nutpie", progressbar=False
    )
    result = pg.evidence(model, posterior=fitted)
    assert result.reliable
    predicted = model.predict(result.posterior, inplace=False)
    np.testing.assert_allclose(predicted["posterior"]["mu"], result.posterior["posterior"]["mu"], atol=1e-9)


def test_priors_of_ones_own_get_no_note_and_flat_ones_cancel():
    y = np.random.default_rng(0).normal(0.5, 1, 40)
    table = question_models.regression_table(40, 1).assign(y=y)
    priors = {"Intercept": bmb.Prior("Flat"), "x0": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 1}
    null = bmb.Model("y ~ 1", table, priors={key: priors[key] for key in ("Intercept", "sigma")})
    ranking = pg.compare({"slope": bmb.Model("y ~ x0", table, priors=priors), "null": null}, loo=False)
    x = table["x0"] - table["x0"].mean()
    truth = ((x @ y) ** 2 / (1 + x @ x) - np.log1p(x @ x)) / 2
    factor = np.subtract(*ranking.loc[["slope", "null"], "log_bayes_factor"])
    assert_near(factor, ranking["log_bayes_factor_se"].max(), truth, 0.01)
    assert not ranking["notes"].str.contains("Bambi").any()
