"""Every way of writing a PyMC model gives the right evidence, or an error that says why not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import zoo
from agreement import assert_near, assert_right
from scipy import special, stats

import ppl_gibbs as pg

TRANSFORMS = pm.distributions.transforms
PRIORS = {
    "half normal": lambda: pm.HalfNormal("x", 3, shape=2),
    "no transform": lambda: pm.HalfNormal("x", 3, default_transform=None),
    "softplus": lambda: pm.Exponential("x", 2, default_transform=TRANSFORMS.log_exp_m1),
    "cut by a log": lambda: pm.Normal("x", 1, 2, transform=TRANSFORMS.log, initval=1),
    "cut by an interval": lambda: pm.Uniform(
        "x", -5, 5, default_transform=TRANSFORMS.Interval(0, 1), initval=0.5
    ),
    "ordered and positive": lambda: pm.Gamma(
        "x", 2, 1, shape=4, transform=TRANSFORMS.ordered, initval=[1, 2, 3, 4]
    ),
    "random bounds": lambda: pm.Uniform("x", 0, pm.Gamma("upper", 3, 1)),
    "circular": lambda: pm.VonMises("x", 3, 2),
    "truncated": lambda: pm.Truncated("x", pm.Gamma.dist(2, 1), lower=1, upper=4),
    "zero sum": lambda: pm.ZeroSumNormal("x", pm.HalfNormal("sd"), shape=4),
    "mixture": lambda: pm.NormalMixture("x", [0.3, 0.7], [-3.0, 3.0], 0.3),
    "random walk": lambda: pm.GaussianRandomWalk("x", 0, 0.5, init_dist=pm.Normal.dist(), steps=5),
    "autoregression": lambda: pm.AR("x", [0.7], 1.0, init_dist=pm.Normal.dist(), steps=5),
    "correlation": lambda: pm.LKJCorr("x", n=3, eta=2),
    "covariance": lambda: pm.MvNormal(
        "x", 0, chol=pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.HalfNormal.dist())[0], shape=(3, 2)
    ),
    "unnormalised density": lambda: pm.CustomDist("x", logp=lambda x: 7 - pt.abs(x - 40) ** 1.5),
    "derived distribution": lambda: pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=size) * 2 + 1),
    "stick breaking": lambda: pm.StickBreakingWeights("x", alpha=2, K=3),
}


@pytest.mark.parametrize("prior", PRIORS)
def test_every_prior_integrates_to_one(prior):
    with pm.Model() as model:
        PRIORS[prior]()
        pm.Normal("y", pm.Normal("t"), 1, observed=[0.5, 1, 1.5])
    result = pg.evidence(model)
    assert_right(result, -4.074963)
    assert np.isfinite(result.posterior["posterior"]["x"]).all()


def test_initial_values_change_nothing():
    assert pg.evidence(zoo.normal_mean(initval=1).model) == pg.evidence(zoo.normal_mean().model)


def test_a_point_hypothesis_has_its_likelihood_as_evidence():
    with pm.Model() as model:
        pm.Binomial("y", 10, 0.5, observed=7)
    assert pg.evidence(model).log_evidence == pytest.approx(stats.binom.logpmf(7, 10, 0.5))


def test_data_containers_are_read_at_each_call_and_never_changed():
    with pm.Model(coords={"row": list("abc")}) as model:
        x, y = pm.Data("x", [1.0, 2, 3], dims="row"), pm.Data("seen", [0.5, 1, 1.5], dims="row")
        mean = pm.Deterministic("mean", pm.Normal("t") * x, dims="row")
        pm.Normal("y", mean, 1, observed=y, dims="row")
    before = model.compile_logp(mode="FAST_COMPILE")({"t": 0.3}), list(model.named_vars)
    first = pg.evidence(model)
    assert (model.compile_logp(mode="FAST_COMPILE")({"t": 0.3}), list(model.named_vars)) == before
    pm.set_data({"x": np.ones(3)}, model)
    assert_right(pg.evidence(model), -4.074963)
    assert_right(
        first, stats.multivariate_normal.logpdf([0.5, 1, 1.5], cov=np.eye(3) + np.outer(*2 * [[1, 2, 3]]))
    )
    draws = first.posterior["posterior"]
    np.testing.assert_allclose(draws["mean"].sel(row="c"), 3 * draws["t"])


def test_several_observed_variables():
    with pm.Model() as model:
        t = pm.Normal("t")
        pm.Normal("first", t, 1, observed=0.5)
        pm.Normal("others", t, 1, observed=[1, 1.5])
    result = pg.evidence(model)
    assert_right(result, -4.074963)
    assert result.n == 3


def test_a_missing_response_is_not_an_observation():
    result = pg.evidence(zoo.missing_response().model)
    assert result.n == 3
    assert_near(result.kl, result.kl_se, 1.443147, 0.05)


@pytest.mark.parametrize("composite", [False, True])
def test_a_missing_count_is_integrated_out(composite):
    counts = np.ma.masked_invalid([2, 0, np.nan, 3, 1])
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        if composite:
            pm.Truncated("y", pm.Poisson.dist(rate), upper=200, observed=counts)
        else:
            pm.Poisson("y", rate, observed=counts)
    result = pg.evidence(model)
    assert_right(result, -6.835249)
    assert result.n == 4


def test_gaps_in_multivariate_rows_are_integrated_out():
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("t") * np.ones(2), [[1, 0.5], [0.5, 1]], observed=[[1, np.nan], [0.5, 2]])
    covariance = 1 + np.array([[1, 0, 0], [0, 1, 0.5], [0, 0.5, 1]])
    result = pg.evidence(model)
    assert_right(result, stats.multivariate_normal.logpdf([1, 0.5, 2], cov=covariance))
    assert list(result.posterior["posterior"]) == ["t"]


def test_a_missing_covariate_is_a_latent():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1, observed=[np.nan, 1])
        pm.Normal("y", x, 1, observed=[2, 0])
    assert_right(pg.evidence(model), 2 * stats.norm.logpdf(1) + stats.norm.logpdf(2, 0, np.sqrt(2)))


def test_censored_observations():
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Normal("t", 0, 30), 1), lower=None, upper=1, observed=[0.2, 1, 1])
    truth = zoo.integrate(
        lambda t: stats.norm.logpdf(t, 0, 30) + stats.norm.logpdf(0.2, t) + 2 * special.log_ndtr(t - 1),
        -20,
        20,
    )
    assert_right(pg.evidence(model), truth)


def test_a_gaussian_process_with_a_random_length_scale():
    x, y = np.linspace(0, 5, 15), np.sin(np.linspace(0, 5, 15))
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.LogNormal("length"))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, sigma=0.3, jitter=0)

    def joint(log_length):
        covariance = np.exp(-((x - x[:, None]) ** 2) / (2 * np.exp(2 * log_length))) + 0.09 * np.eye(15)
        return stats.norm.logpdf(log_length) + stats.multivariate_normal.logpdf(y, cov=covariance)

    assert_right(pg.evidence(model), zoo.integrate(np.vectorize(joint), -6, 6, 241))


def test_named_tensors():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(3)}) as model:
        pmd.Normal("y", pmd.Normal("t"), 1, observed=pmd.as_xtensor([0.5, 1, 1.5], dims=("row",)), dims="row")
    result = pg.evidence(model)
    assert_right(result, -4.074963)
    assert result.posterior["log_likelihood"]["y"].dims == ("chain", "draw", "row")


@pytest.mark.parametrize("units", [1e-8, 1, 1e6])
def test_wide_data_in_any_units(units):
    with pm.Model() as model:
        w = pm.Normal("w", 0, units, shape=3)
        pm.Normal("y", pm.math.dot([[1.0, 0, 1], [0, 1, 1]], w), units, observed=units * np.array([1, 2]))
    result = pg.evidence(model)
    assert_right(result, -3.565098 - 2 * np.log(units))
    assert_near(result.kl, result.kl_se, 0.899096, 0.05)
    assert result.diagnostics["dimensions"] == 2
    draws = result.posterior["posterior"]["w"].values.reshape(-1, 3) / units
    # Resampling leaves at least a thousand independent draws.
    np.testing.assert_allclose(draws.mean(axis=0), np.array([1, 5, 6]) / 8, atol=5 * 0.8 / np.sqrt(1000))
    np.testing.assert_allclose(draws.var(axis=0), np.array([5, 5, 4]) / 8, rtol=5 * np.sqrt(2 / 1000))


def test_reduction_keeps_unequal_prior_means_and_scales():
    rng = np.random.default_rng(0)
    features, mean, sd, y = (
        rng.normal(size=(3, 9)),
        rng.normal(size=9),
        rng.uniform(0.1, 2, 9),
        rng.normal(size=3),
    )
    with pm.Model() as model:
        pm.Normal("y", features @ pm.Normal("w", mean, sd), 1, observed=y)
    truth = stats.multivariate_normal.logpdf(y, features @ mean, np.eye(3) + features * sd**2 @ features.T)
    assert_right(pg.evidence(model), truth)


def test_weights_with_a_second_use_are_not_reduced():
    with pm.Model() as model:
        w = pm.Normal("w", shape=3)
        pm.Normal("y", np.array([[1.0, 1, 0]]) @ w, 1, observed=[1])
        pm.Normal("direct", w[2], 1, observed=2)
    assert_right(pg.evidence(model), stats.norm.logpdf([1, 2], 0, np.sqrt([3, 2])).sum())


@pytest.mark.parametrize(("table", "truth"), [("longley", -209.314367), ("filip", 166.04359)])
def test_raw_ill_conditioned_columns(nist, table, truth):
    assert_right(pg.evidence(nist[table].model()), truth)


def _refusal(build, **options):
    with pm.Model() as model:
        pm.Normal("y", build(), 1, observed=[0.5, 1, 1.5])
    with pytest.raises(pg.ModelError) as caught:
        pg.evidence(model, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    "improper",
    [
        lambda: pm.Flat("theta"),
        lambda: pm.Flat("theta", initval=1),
        lambda: pm.HalfFlat("theta"),
        lambda: pm.CustomDist("theta", logp=lambda x: 0 * x),
        lambda: pm.CustomDist("theta", logp=lambda x: -pt.log(x), transform=TRANSFORMS.log, initval=1),
    ],
)
def test_improper_priors_are_refused_by_name(improper):
    message = _refusal(improper)
    assert "'theta'" in message
    assert "improper" in message


def test_a_potential_needs_a_role():
    model = zoo.prior_potential().model
    with pytest.raises(pg.ModelError, match="'positive': 'prior'"):
        pg.evidence(model)
    with pytest.raises(pg.ModelError, match=r"no Potential named 'negative'"):
        pg.evidence(model, potentials={"negative": "prior"})


@pytest.mark.parametrize("role", ["prior", "likelihood"])
def test_nan_in_a_potential_is_named(role):
    case = zoo._forbidding(role, None, outside=np.nan)
    with pytest.raises(pg.ModelError, match="'positive' is NaN"):
        pg.evidence(case.model, **case.options)


def test_nan_in_a_covariate_is_named():
    assert "'y' is NaN" in _refusal(lambda: pm.Normal("t") * np.array([1, np.nan, 2]))


def test_overflow_under_a_vague_prior_is_not_an_error():
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=pt.exp(pm.Normal("t", 0, 1000)), alpha=2, observed=[2, 0, 3, 1])

    def joint(t):
        return stats.norm.logpdf(t, 0, 1000) + stats.nbinom.logpmf(
            [[2], [0], [3], [1]], 2, 2 / (2 + np.exp(t))
        ).sum(axis=0)

    assert_right(pg.evidence(model), zoo.integrate(joint, -15, 15))


def test_impossible_data_are_named():
    with pm.Model() as model:
        pm.Exponential("waiting", pm.HalfNormal("rate"), observed=[1, -2])
    with pytest.raises(pg.ModelError, match="'waiting' is zero"):
        pg.evidence(model)


def test_invalid_parameters_have_no_likelihood():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("sd", 0.5, 1), observed=[0.4, -1])
    truth = zoo.integrate(
        lambda sd: stats.norm.logpdf(sd, 0.5) + stats.norm.logpdf([[0.4], [-1]], 0, sd).sum(axis=0), 1e-3, 12
    )
    assert_right(pg.evidence(model), truth)
