"""`restrict` and `bayes_factor`, against closed forms and quadrature."""

import json

import numpy as np
import pymc as pm
import pytest
import question_models
from agreement import assert_near, assert_right
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ppl_gibbs as pg

NOISE = 0.1
DIFFERENCES = np.random.default_rng(0).normal(0.7, 1, 14)


def means(y, **options):
    with pm.Model(coords={"arm": ["low", "middle", "high"]}) as model:
        pm.Normal("y", pm.Normal("b", dims="arm", **options), NOISE, observed=y)
    return model


def conjugate(y):
    """The log evidence of `means`, and the posterior of each."""
    variance = 1 + NOISE**2
    return stats.norm.logpdf(y, 0, variance**0.5).sum(), stats.norm(y / variance, NOISE / variance**0.5)


@pytest.mark.parametrize("gap", [-0.1, 3], ids=["as the data say", "against the data"])
def test_orderings_and_elements_match_quadrature(gap):
    y = np.array([gap, 0, -gap])
    model, (whole, posterior) = means(y), conjugate(y)
    middle = np.linspace(-4, 4, 200_001)[:, None]
    heights = posterior.logcdf(middle)[:, 0] + posterior.logpdf(middle)[:, 1] + posterior.logsf(middle)[:, 2]
    in_order = special.logsumexp(heights) + np.log(8 / 200_000) + np.log(6)
    result = pg.evidence(pg.restrict(model, "b[low] < b[middle] < b[high]"))
    assert_right(result, whole + in_order, 0.03)
    assert_right(pg.evidence(pg.restrict(model, "b[0] < b[1]", "b[2] > b[1]")), whole + in_order, 0.03)
    assert (np.diff(result.posterior["posterior"]["b"], axis=-1) >= 0).all()
    assert_right(
        pg.evidence(pg.restrict(model, "b[0] < 0")), whole + posterior.logcdf(0)[0] + np.log(2), 0.03
    )
    fixed = conjugate(y[:2])[0] + stats.norm.logpdf(y[2], 0.5, NOISE)
    assert_right(pg.evidence(pg.restrict(model, **{"b[high]": 0.5})), fixed, 0.03)


@pytest.mark.parametrize("seed", range(2))
def test_both_sides_of_a_gap_are_found(seed):
    y, width = np.array([1, 0.003, 2]), 3
    whole, posterior = conjugate(y)
    outside = np.logaddexp(posterior.logcdf(-width), posterior.logsf(width))[1]
    result = pg.evidence(pg.restrict(means(y), lambda named: abs(named["b"][1]) > width), seed=seed)
    assert_right(result, whole + outside - np.log(2 * stats.norm.sf(width)), 0.05)


@pytest.mark.parametrize("is_both", [True, False], ids=["four corners", "two arms of one region"])
def test_regions_that_hide_each_other_are_all_found(is_both):
    y, width = np.array([0.003, 0, 1]), 2
    whole, posterior = conjugate(y)

    def condition(named):
        b = named["b"]
        return (abs(b[0]) > width) & (abs(b[1]) > width) if is_both else (b[0] > width) | (b[1] < -width)

    above, below, tail = posterior.logsf(width), posterior.logcdf(-width), stats.norm.sf(width)
    if is_both:
        share = np.logaddexp(above, below)[:2].sum() - 2 * np.log(2 * tail)
    else:
        share = np.logaddexp(above[0], below[1]) - np.log(2 * tail - tail**2)
    assert_right(pg.evidence(pg.restrict(means(y), condition)), whole + share, 0.03)


def test_a_hypothesis_can_be_restricted_further():
    y = np.array([0.2, 0, 0])
    whole, posterior = conjugate(y)
    positive = pg.restrict(means(y), "b[0] > 0")
    between = np.log(np.diff(posterior.cdf([[0], [0.1]])[:, 0]) / np.diff(stats.norm.cdf([0, 0.1])))
    assert_right(pg.evidence(pg.restrict(positive, "b[0] < 0.1")), whole + between[0], 0.03)
    with pytest.raises(pg.ModelError, match="restricted already"):
        pg.restrict(positive, "b[0] = 1")


def test_two_proportions_in_order():
    with pm.Model() as model:
        chances = [pm.Beta(name, 1, 1) for name in ("p", "q")]
        pm.Binomial("y", 100, pm.math.stack(chances), observed=[70, 30])
    p = np.linspace(0, 1, 20_001)
    in_order = np.trapezoid(stats.beta.pdf(p, 71, 31) * stats.beta.sf(p, 31, 71), p)
    assert_right(
        pg.evidence(pg.restrict(model, model["p"] < model["q"])), np.log(2 * in_order / 101**2), 0.03
    )
    equal = 2 * np.log(special.comb(100, 30)) + special.betaln(101, 101)
    assert_right(pg.evidence(pg.restrict(model, "p = q")), equal, 0.03)


def test_a_condition_on_an_ordered_vector_is_normalised_by_its_ordered_prior():
    with pm.Model() as model:
        b = pm.Normal("b", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        pm.Normal("y", pm.Normal("child", b[0], 1), observed=0.0)
    lowest = np.linspace(0, 8, 8001)
    heights = 2 * stats.norm.pdf(lowest) * stats.norm.sf(lowest) * stats.norm.pdf(0, lowest, 2**0.5)
    assert_right(
        pg.evidence(pg.restrict(model, "b[0] > 0")), np.log(np.trapezoid(heights, lowest) / 0.25), 0.03
    )


def hierarchy(y):
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 2)
        effects = pm.Normal("effects", mean, pm.HalfNormal("sd"), shape=len(y))
        pm.Normal("y", effects, 1, observed=y)
    return model


def test_hypotheses_in_a_hierarchy_condition_the_joint_prior():
    y = np.random.default_rng(0).normal(0.3, 1.3, 60)
    mean, sd = np.meshgrid(np.linspace(-8, 8, 1601), np.linspace(0.0025, 4.9975, 1000))
    prior = stats.norm.pdf(mean, 0, 2) * stats.halfnorm.pdf(sd) * 0.01 * 0.005
    variance = 1 + sd**2
    log_likelihood = -30 * np.log(2 * np.pi * variance) - 30 * (y.var() + (y.mean() - mean) ** 2) / variance
    above = stats.norm.sf(1, (mean + y[0] * sd**2) / variance, sd / np.sqrt(variance))
    truth = special.logsumexp(log_likelihood, b=prior * above) - np.log(
        np.sum(prior * stats.norm.sf(1, mean, sd))
    )
    assert_right(pg.evidence(pg.restrict(hierarchy(y), "effects[0] > 1")), truth, 0.03)
    pooled = stats.multivariate_normal.logpdf(y, cov=4 + np.eye(60))
    assert_right(pg.evidence(pg.restrict(hierarchy(y), sd=0)), pooled, 0.03)


@given(st.floats(-3, 3), st.floats(0.01, 3), st.sampled_from(["both", "lower", "upper"]))
def test_an_interval_is_normalised_in_pymc_itself(lower, width, given_ends):
    ends = (None if given_ends == "upper" else lower, None if given_ends == "lower" else lower + width)
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("d", 0, 1), observed=1)
    restricted = pg.restrict(model, d=ends)
    height = pm.logp(restricted["d"], lower + width / 2).eval(mode="FAST_COMPILE")
    mass = np.diff(
        stats.cauchy.cdf([-np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]])
    )
    assert height == pytest.approx(stats.cauchy.logpdf(lower + width / 2) - np.log(mass[0]), abs=1e-5)


def test_the_original_is_unchanged_and_pymc_samples_the_copy():
    model = means(np.array([0.3, 0.2, 0.1]), initval=np.ones(3))
    before = model.str_repr(), model.initial_point()["b"].tolist()
    restricted = pg.restrict(model, "b[0] < b[1]", **{"b[2]": (1, None)})
    assert (model.str_repr(), model.initial_point()["b"].tolist()) == before
    draws = pm.sample(
        20,
        tune=20,
        chains=1,
        model=restricted,
        nuts_sampler="pymc",
        random_seed=0,
        progressbar=False,
        compute_convergence_checks=False,
    )
    b = draws["posterior"]["b"].values[0]
    assert (b[:, 0] <= b[:, 1]).all()
    assert (b[:, 2] > 1).all()


def varied():
    with pm.Model() as model:
        a, b, sd = pm.Normal("a"), pm.Normal("b", shape=2), pm.HalfNormal("sd")
        pm.Deterministic("gap", a - b[0])
        pm.Normal("y", a + b * pm.Dirichlet("w", [1, 1]), sd, observed=[0.0, 1])
    return model


@pytest.mark.parametrize(
    ("conditions", "values", "message"),
    [
        ((), {}, "Give a hypothesis"),
        ((), {"sdd": 1}, "Did you mean 'sd'"),
        ((), {"sd": -1}, "cannot take the value"),
        ((), {"sd": (None, 0)}, "no mass"),
        ((), {"a": (1, 0)}, "no mass"),
        ((), {"a": "zero"}, "Expected a number"),
        ((), {"a": [0, 1]}, "does not suit"),
        ((), {"gap": 0}, "reach the data in other ways"),
        (("w[0] = 0.5",), {}, "constrain each other"),
        (("b[2] > 0",), {}, "Unknown element"),
        (("a",), {}, "Expected a condition"),
        (("__import__('os').getpid() > 0",), {}, "Unknown parameter"),
        ((lambda named: named["a"] == 0,), {}, "Boolean tensor"),
    ],
)
def test_a_bad_hypothesis_is_refused(conditions, values, message):
    with pytest.raises(pg.InputError, match=message):
        pg.restrict(varied(), *conditions, **values)


@pytest.mark.parametrize(
    ("null", "direction", "alternative"),
    [(0, "two-sided", (-np.inf, np.inf)), (0, "less", (-np.inf, 0)), ((-0.2, 0.2), "greater", (0.2, np.inf))],
)
def test_the_t_test(null, direction, alternative):
    test = pg.bayes_factor(question_models.t_test(DIFFERENCES), "d", null, direction)
    truth = question_models.t_test_factor(DIFFERENCES, *alternative)
    truth -= question_models.t_test_factor(DIFFERENCES, *null) if null else 0
    assert test.reliable
    assert_near(test.log_bayes_factor, test.se, truth, 0.02)
    assert test.sentence.index(test.hypotheses["alternative" if truth > 0 else "null"]) < test.sentence.index(
        " as under "
    )
    prior, posterior = (line.get_xydata().T for line in test.plot().lines[:2])
    assert np.trapezoid(posterior[1], posterior[0]) == pytest.approx(1, abs=0.03)
    cauchy, inside = stats.cauchy(0, 0.5**0.5), prior[1] > 0
    exact = cauchy.pdf(prior[0][inside]) / np.diff(cauchy.cdf(alternative))
    assert np.median(np.abs(prior[1][inside] / exact - 1)) < 0.05


def test_the_command_tests_an_interval_and_scales_its_prior(run_cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import pymc as pm\n"
        "def build():\n"
        "    with pm.Model() as model:\n"
        "        pm.Normal('y', pm.Normal('d') + pm.Normal('other'), observed=[2.0])\n"
        "    return model\n"
    )
    status, printed = run_cli("bayes-factor", "model.py", "d", "--null", "-0.5,0.5", "--prior-scales", "2")
    results = json.loads((tmp_path / "ppl-gibbs-report/results.json").read_text())
    odds = [np.diff(law.cdf([-0.5, 0.5]))[0] for law in (stats.norm(), stats.norm(2 / 3, (2 / 3) ** 0.5))]
    assert (status, "for the priors of d." in printed) == (0, True)
    assert_near(results["log_bayes_factor"], results["se"], np.subtract(*special.logit(odds)), 0.03)
    assert run_cli("bayes-factor", "model.py", "d", "--null", "big")[0] == 2
