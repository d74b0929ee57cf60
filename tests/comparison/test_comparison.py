import io
import threading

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
    prior = np.array([1.0, 100.0])
    shrinkage = 1 / (1 + 3 * prior)
    kl = (shrinkage + prior * (Y.sum() * shrinkage) ** 2 - 1 - np.log(shrinkage)) / 2
    for name, value in zip(["unit", "wide"], kl, strict=True):
        assert_near(table.at[name, "kl"], table.at[name, "kl_se"], value, 0.03)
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
    table = pg.prior_sensitivity({"scaled": normal(2), "built": normal}, [0.1, 3])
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


def test_the_curve_at_its_defaults_with_a_point_null():
    with pm.Model() as null:
        pm.Normal("y", 0, 1, observed=Y)
    table = pg.prior_sensitivity({"effect": normal(), "null": null})
    exact = [*map(truth, (0.1, 0.3, 1, 3, 10)), *[truth(0)] * 5]
    np.testing.assert_allclose(table["log_evidence"], exact, atol=1e-6)


def custom(prior_sd, density=lambda y, t: pm.logp(pm.Normal.dist(t), y)):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("t", 0, prior_sd), logp=density, observed=Y)
    return model


def test_any_model_runs_in_the_pool_and_on_dask(tmp_path):
    import distributed

    lock = threading.Lock()

    def unpicklable(y, t):
        with lock:
            return pm.logp(pm.Normal.dist(t), y)

    with pm.Model() as derived:
        pm.CustomDist(
            "y", pm.Normal("t", 0, 5), dist=lambda t, size: t + pm.Normal.dist(size=size), observed=Y
        )
    models = {1: normal(1), 2: normal(2), 3: custom(3), 4: custom(4, unpicklable), 5: derived}
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        for runner in (None, pg.Runner(scheduler=cluster.scheduler_address)):
            table = pg.compare(models, runner=runner)
            np.testing.assert_allclose(table["log_evidence"], list(map(truth, table.index)), atol=1e-6)
    assert runner.computed[-1] == "4"  # It alone had to run in this process.


X = np.linspace(-1, 1, 8)
OUTCOME, ANOTHER = np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.array([1, 0, 1, 0, 1, 0, 0, 1])
SHUFFLE = np.random.default_rng(0).permutation(8)


def logistic(x, y):
    return pg.Regression(np.c_[x], y, "bernoulli", prior_sd=2).model()


def observing(distribution, y):
    with pm.Model() as model:
        model.register_rv(distribution(pm.Beta("t", 2, 2)), "y", observed=y)
    return model


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        (lambda: logistic(X, OUTCOME), lambda: logistic(X, ANOTHER), "different rows of a covariate"),
        (
            lambda: observing(lambda t: pm.Binomial.dist(10, t), 2),
            lambda: observing(lambda t: pm.BetaBinomial.dist(t, 1, 100), 2),
            "different numbers of trials",
        ),
        (
            lambda: observing(lambda t: pm.Censored.dist(pm.Normal.dist(t, size=3), None, 1.5), Y),
            normal,
            "censored",
        ),
        (
            lambda: observing(lambda t: pm.HurdleGamma.dist(t, 1, 1, size=2), [0.0, 2]),
            lambda: observing(lambda t: pm.Exponential.dist(t, size=2), [0.0, 2]),
            "point masses",
        ),
        (lambda: normal(y=1e9 + Y), lambda: normal(y=1e9 + 2 * Y), "different observations"),
    ],
)
def test_data_that_only_look_the_same_are_refused(one, other, message):
    with pytest.raises(pg.ModelError, match=message):
        pg.compare({"one": one(), "other": other()})


def test_data_that_may_be_another_outcome_are_marked():
    table = pg.compare({"one": logistic(X, OUTCOME), "other": logistic(X**2, ANOTHER)}, loo=False)
    assert not table["ranking_reliable"].any()
    assert "may not be comparable with 'one'" in table.at["other", "notes"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda: logistic(X, OUTCOME), lambda: logistic(X[SHUFFLE], OUTCOME[SHUFFLE])),
        (lambda: logistic(X, OUTCOME), lambda: logistic(3 * X[SHUFFLE], OUTCOME[SHUFFLE])),
        (
            lambda: logistic(X, OUTCOME),
            lambda: observing(lambda t: pm.Bernoulli.dist(t, size=8), OUTCOME[SHUFFLE]),
        ),
        (lambda: normal(y=Y / 7), lambda: normal(y=(Y / 7).astype("float32"))),
    ],
)
def test_the_same_data_in_another_order_or_precision_are_compared(one, other, tmp_path):
    pg.evidence(one()).save(tmp_path / "one.nc")
    table = pg.compare({"one": pg.load(tmp_path / "one.nc"), "other": other()}, loo=False)
    assert table["ranking_reliable"].all()


@pytest.mark.parametrize(
    "series",
    [
        lambda t, y: pm.AR("y", [t], 1, init_dist=pm.Normal.dist(), observed=y),
        lambda t, y: pm.GARCH11("y", 0.5, t / 2, 0.3, 1, observed=y),
        lambda t, y: pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, t)).marginal_likelihood(
            "y", np.c_[X], y, 1
        ),
    ],
)
def test_a_series_has_as_many_observations_as_its_rows(series):
    with pm.Model() as model:
        series(pm.Beta("t", 2, 2), X)
    result = pg.evidence(model)
    table = pg.compare({"series": result, "rows": normal(y=X)})
    assert result.n == 8
    np.testing.assert_allclose(table["bic_plus"], -table["log_evidence"] / 8)
    assert "1 joint term for 8 observations" in table.at["series", "notes"]
    assert table["elpd_loo"].isna().to_dict() == {"series": True, "rows": False}


def change_point():
    counts, rates = np.array([5, 7, 6, 1, 0, 2]), np.where(np.arange(6) < np.arange(1, 6)[:, None], 6, 1)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.switch(np.arange(6) < pm.Uniform("when", 0, 5), 6.0, 1.0), observed=counts)
    likelihoods = stats.poisson.pmf(counts, rates)
    return model, np.log(likelihoods.prod(axis=1).mean())


def test_tied_weights_do_not_end_a_comparison():
    model, exact = change_point()
    row, criteria = pg.compare({"a": model}).iloc[0], pg.criteria(model)
    assert_near(row["log_evidence"], row["se"], exact, 0.1)
    assert criteria.at["LOO", "total"] == -row["elpd_loo"] > 0


def test_a_side_column_that_fails_is_marked(monkeypatch):
    def failing(*_, **__):
        raise ValueError("no tail")

    monkeypatch.setattr("arviz.loo", failing)
    row = pg.compare({"a": normal()}).iloc[0]
    assert (row["reliable"], row["loo_reliable"], "no tail" in row["notes"]) == (True, False, True)
    assert pg.criteria(normal()).loc[["BIC+", "WAIC", "LOO"], "total"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("noise", [{"noise_sd": 0.5}, {"noise_sd": pg.VariancePrior(3, 1)}])
def test_every_criterion_follows_the_priors_scale(noise):
    problem = pg.Regression(np.c_[X], X**2, ridge=0.1, intercept=True, intercept_sd=1, **noise)
    table = problem.criteria(prior_scale=30, sample=True)
    sampled, exact = table.loc["BIC+ (sampled)"], table.at["BIC+", "total"]
    assert_near(sampled["total"], sampled["se"], exact, 0.1)
    assert exact > problem.criteria().at["BIC+", "total"] + 1
    assert abs(table.loc[table.index.str.fullmatch(r"Laplace( \(sampled\))?"), "error"]).max() < 1


GAUSSIAN = pg.Regression(np.c_[X], X, prior_sd=1, noise_sd=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GAUSSIAN.criteria(beta=77), "defined at β = n"),
        (lambda: GAUSSIAN.criteria(beta=77, nonsense=1), "Unknown option 'nonsense'"),
        (lambda: GAUSSIAN.criteria(route="prior"), "route would be ignored"),
        (lambda: pg.criteria(GAUSSIAN.model(3)), "another β"),
        (lambda: pg.criteria(normal(), sample=False), "a Regression"),
        (lambda: pg.compare({"a": normal()}, sead=1), "Did you mean 'seed'"),
        (lambda: pg.compare({"a": normal()}, potentials={"typo": "prior"}), "Potential named 'typo'"),
        (lambda: pg.compare({"a": pg.evidence(normal()), "b": normal()}, prior_scale=2), "already estimated"),
        (lambda: pg.prior_sensitivity({"a": normal()}, prior_scale=2), "scales="),
        (lambda: pg.Runner(workers=2, scheduler="tcp://127.0.0.1:1"), "not both"),
        (lambda: pg.Regression(np.c_[X], X, prior_sd=1, noise_sd=1, classes=[0, 1]), "classes="),
    ],
)
def test_options_are_applied_or_refused(call, message):
    with pytest.raises(pg.InputError, match=message):
        call()


def test_names_stay_as_they_are_written(capsys):
    names = ["tax $%, fee $", "_base", "y ~ a:b:c"]
    models = {name: normal() for name in names}
    table = pg.compare(models, runner=pg.Runner(progress=True), loo=False)
    assert "y ~ a:b:c" in capsys.readouterr().err
    ranking = pg.plot_compare(table)
    curve = pg.plot_compare(pg.prior_sensitivity(models, [2]))
    for axes in (ranking, curve):
        axes.figure.savefig(io.BytesIO())
    assert [label.get_text() for label in ranking.get_xticklabels()] == names
    assert [label.get_text() for label in curve.get_legend().get_texts()] == names
