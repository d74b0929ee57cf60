"""Inclusion probabilities, and averaged draws and predictions."""

import itertools

import bambi as bmb
import numpy as np
import pymc as pm
import pytest
import question_models
from agreement import assert_near
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.comparison.subsets import marginal_subsets

X = np.random.default_rng(0).normal(size=(30, 2))
Y = X @ [0.6, 0.3] + np.random.default_rng(1).normal(size=30)
SUBSETS = list(itertools.product([False, True], repeat=2))


def exact():
    """Each subset's probability, and its posterior mean."""
    designs = [X * np.array(subset) for subset in SUBSETS]
    chances = special.softmax(
        [stats.multivariate_normal.logpdf(Y, cov=x @ x.T + np.eye(30)) for x in designs]
    )
    return chances, np.array([np.linalg.solve(x.T @ x + np.eye(2), x.T @ Y) for x in designs])


def regression(subset):
    with pm.Model() as model:
        x = pm.Data("x", X)
        mean = sum(pm.Normal(name) * x[:, i] for i, name in enumerate("ab") if subset[i])
        pm.Normal("y", mean, observed=Y, shape=x.shape[0])
    return model


@pytest.mark.parametrize("is_nested", [True, False], ids=["subsets of one model", "a set of models"])
def test_an_average_matches_the_closed_form(is_nested):
    models = (
        regression([True, True]) if is_nested else {str(subset): regression(subset) for subset in SUBSETS}
    )
    result = pg.average(models, ["a", "b"])
    chances, means = exact()
    assert result.reliable
    for row, truth in zip(result.inclusion.itertuples(), chances @ np.array(SUBSETS), strict=True):
        assert_near(row.probability, row.probability_se, truth, 0.003)
        assert_near(row.log_bayes_factor, row.log_bayes_factor_se, special.logit(truth), 0.02)
    tree = result.predict({"x": [[1.0, 0], [0, 10]]})
    assert float((tree["posterior"]["b"] != 0).mean()) == pytest.approx(
        result.inclusion.at["b", "probability"], abs=0.002
    )
    predicted = tree["posterior_predictive"]["y"].values.reshape(4000, 2)
    assert np.all(
        np.abs(predicted.mean(axis=0) - chances @ means * [1, 10]) < 5 * predicted.std(axis=0) / 4000**0.5
    )
    assert np.corrcoef(predicted[:, 1], tree["posterior"]["b"].values.ravel())[0, 1] > 0.7


def test_a_formulas_subsets_in_worker_processes():
    table = question_models.regression_table(80, 3)
    model = bmb.Model("y ~ x0 * x1 + x2", table)
    result = pg.average(
        model, prior_probabilities=lambda terms: 0.5 ** len(terms), runner=pg.Runner(workers=2)
    )
    subsets = [[] if name == "(none)" else name.split(" + ") for name in result.models.index]
    truths = np.array([question_models.gaussian_evidence(model, terms) for terms in subsets])
    assert (len(subsets), result.reliable) == (10, True)
    assert np.all(np.abs(result.models["log_evidence"] - truths) < 5 * result.models["se"].clip(upper=0.03))
    chances = special.softmax(truths + np.log(0.5) * np.array(list(map(len, subsets))))
    for term, row in result.inclusion.iterrows():
        assert_near(
            row["probability"],
            row["probability_se"] + 1e-12,
            chances @ [term in terms for terms in subsets],
            0.005,
        )
    assert result.predict(table.head(3))["posterior_predictive"]["y"].shape == (4, 1000, 3)


@given(st.sets(st.frozensets(st.sampled_from("abc"), min_size=1), min_size=1))
def test_subsets_respect_marginality(factors):
    terms = {":".join(sorted(each)): each for each in factors}
    allowed = {
        row
        for row in itertools.product([False, True], repeat=len(terms))
        if all(
            has_lower
            for (each, has), (lower, has_lower) in itertools.product(
                zip(terms.values(), row, strict=True), repeat=2
            )
            if has and lower < each
        )
    }
    assert sorted(marginal_subsets(list(terms), []).values()) == sorted(allowed)


def test_an_unreliable_member_spoils_the_verdict():
    doubtful = pg.evidence(regression([True, False]))
    doubtful.reasons.append("It ran out of time.")
    result = pg.average({"a": doubtful, "none": regression([False, False])})
    assert (result.reliable, result.inclusion["reliable"].any()) == (False, False)
    assert result.reasons == ["a: It ran out of time."]
    assert "NOT RELIABLE" in repr(result)
    assert not result.posterior["posterior"].attrs["reliable"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pg.average(regression([True, True])), "Name the coefficients"),
        (lambda: pg.average(regression([True, True]), ["c"]), "Unknown parameter 'c'"),
        (lambda: pg.average(question_models.t_test(Y), ["log_sd"]), "cannot be left out"),
        (lambda: marginal_subsets(["a"], ["a:b"]), "'a:b' is in every model"),
        (lambda: marginal_subsets(list(map(str, range(2, 40))), []), "more than 4,096 subsets"),
    ],
)
def test_bad_terms_are_refused(call, message):
    with pytest.raises(pg.InputError, match=message):
        call()
