"""Improper priors cancel where they are shared and tamed by the data, and are refused elsewhere."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import question_models
from agreement import assert_near

import ppl_gibbs as pg

X, NOISE = np.random.default_rng(0).normal(size=(2, 30))
Y, GROUP = X + NOISE + 0.5, np.repeat(np.arange(6), 5)


def built(write):
    with pm.Model() as model:
        write()
    return model


def test_the_published_bayes_factors(data_folder):
    sleep, teeth = (pd.read_csv(data_folder / f"{name}.csv") for name in ("sleep", "toothgrowth"))
    paired = pg.bayes_factor(question_models.t_test(sleep["drug_2"] - sleep["drug_1"]), "d")
    dose = pg.bayes_factor(question_models.anova(teeth["length"], teeth["dose"]), "effect")
    for test, truth in [(paired, 2.848), (dose, 29.237)]:
        assert test.reliable
        assert_near(test.log_bayes_factor, test.se, truth, 0.015)


def jeffreys(y, power=1, scale=0.5**0.5):
    with pm.Model() as model:
        sd = pm.HalfFlat("sd")
        pm.Potential("jeffreys", -power * pm.math.log(sd))
        pm.Normal("y", pm.Cauchy("d", 0, scale * sd), sd, observed=y)
    return model


def test_a_shared_jeffreys_prior_cancels_on_any_scale():
    model = jeffreys(1e6 * Y)
    models = {"above": pg.restrict(model, d=(0, None)), "null": pg.restrict(model, d=0)}
    table = pg.compare(models, potentials={"jeffreys": "prior"})
    assert table["ranking_reliable"].all()
    assert table[["log_evidence", "kl", "bic_plus"]].isna().all(axis=None)
    factor = np.subtract(*table.loc[list(models), "log_bayes_factor"])
    assert_near(factor, table["log_bayes_factor_se"].max(), question_models.t_test_factor(Y, 0), 0.03)


def test_only_the_prior_that_differs_is_widened():
    model = question_models.t_test(Y)
    curve = pg.prior_sensitivity({"effect": model, "null": pg.restrict(model, d=0)}, [0.2, 5])
    assert curve["priors"].tolist() == ["d", "d", "", ""]
    for row in curve.iloc[:2].itertuples():
        truth = question_models.t_test_factor(Y, scale=row.scale * 0.5**0.5)
        assert_near(row.log_bayes_factor, row.log_bayes_factor_se, truth, 0.02)
    assert pg.plot_compare(curve).get_ylabel() == "log Bayes factor against null"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: built(lambda: pm.Normal("y", 0, pm.HalfNormal("sd"), observed=Y)), "'sd' .* but not in 'b'"),
        (lambda: pg.evidence(built(lambda: pm.Normal("y", observed=Y))), "but not in 'b'"),
        (lambda: jeffreys(Y, power=2), "improper priors of 'sd' differ"),
        (lambda: pg.restrict(jeffreys(Y), sd=(1, None)), "improper priors of 'sd' differ"),
        (lambda: pg.restrict(jeffreys(Y), d=(-0.1, 0.1)), "probability of the hypothesis depends on 'sd'"),
    ],
)
def test_a_prior_that_does_not_cancel_is_refused(other, message):
    with pytest.raises(pg.ModelError, match=message):
        pg.compare({"b": other(), "a": jeffreys(Y)}, potentials={"jeffreys": "prior"}, loo=False)


IMPROPER = {
    "unused": lambda: (pm.Flat("t"), pm.Normal("y", pm.Flat("mean"), observed=Y)),
    "a dummy for each level": lambda: pm.Normal("y", pm.Flat("t") + pm.Flat("u", shape=6)[GROUP], observed=Y),
    "separable": lambda: pm.Bernoulli("y", logit_p=pm.Flat("u") + pm.Flat("t") * X, observed=X > 0.3),
    "the log of a spread, far below the peak": lambda: pm.Normal(
        "y", pm.Normal("u", 0, pm.math.exp(pm.Flat("t")), shape=6)[GROUP], observed=Y + 5 * GROUP
    ),
    "only zeros": lambda: pm.Poisson("y", pm.math.exp(pm.Flat("t")), observed=[0, 0, 0]),
    "a mixture": lambda: pm.NormalMixture("y", [0.5, 0.5], pm.Flat("t", shape=2), observed=np.r_[Y, Y + 10]),
    "degrees of freedom": lambda: pm.StudentT("y", pm.HalfFlat("t"), observed=X / NOISE),
    "too few rows": lambda: pm.Normal("y", pm.Flat("u"), pm.HalfFlat("t"), observed=Y[:2]),
}


@pytest.mark.parametrize("write", IMPROPER.values(), ids=IMPROPER)
def test_an_improper_posterior_is_refused(write):
    with pytest.raises(pg.ModelError, match=r"posterior of .*'t'.* is improper"):
        pg.compare({"a": built(write), "b": built(write)}, loo=False)
