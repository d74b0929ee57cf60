"""Models with many latents: that their structure is found however it is spelled, and the answer is right."""

import generated
import jax.numpy as jnp
import kinds
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.sparse
import zoo
from agreement import STANDARD_ERRORS, assert_near, assert_right
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.model_target import ModelTarget
from ppl_gibbs.sampling.monte_carlo.conditional import inner
from ppl_gibbs.sampling.monte_carlo.conditional.density import ConditionalDensity
from ppl_gibbs.sampling.monte_carlo.conditional.factor import Factor, Precision
from ppl_gibbs.sampling.monte_carlo.conditional.sparsity import find_pattern
from ppl_gibbs.sampling.monte_carlo.conditional.split import Split
from ppl_gibbs.sampling.monte_carlo.cost import Cost
from ppl_gibbs.sampling.monte_carlo.effort import Effort
from ppl_gibbs.sampling.target import Layout, Target
from ppl_gibbs.support.process import limited_cores

Y = 1 + np.random.default_rng(0).normal(0, 1.3, 300)


def one_way(y, log_tau):
    """log p(y | tau) for unit noise and a N(0, 5) mean."""
    variance, n = 1 + np.exp(2 * log_tau), len(y)
    within = -(n - 1) / 2 * np.log(2 * np.pi * variance) - n * y.var() / (2 * variance) - np.log(n) / 2
    return within + stats.norm.logpdf(y.mean(), 0, np.sqrt(25 + variance / n))


def groups(y=Y, power=1.0):
    """At another power of the likelihood, the model is the same with more noise, times a constant."""
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=len(y))
        pm.Normal("y", effect, 1, observed=y)

    def joint(u):
        variance, n = 1 / power + np.exp(2 * u), len(y)
        within = -(n - 1) / 2 * np.log(2 * np.pi * variance) - n * y.var() / (2 * variance) - np.log(n) / 2
        between = stats.norm.logpdf(y.mean(), 0, np.sqrt(25 + variance / n))
        return within + between + stats.halfnorm.logpdf(np.exp(u), scale=2) + u

    return model, zoo.integrate(joint, -20, 3) + len(y) * (
        (1 - power) * np.log(2 * np.pi) - np.log(power)
    ) / 2


@pytest.mark.parametrize("family", generated.DEVELOPMENT)
def test_every_spelling_is_right(family):
    families = {family: generated.DEVELOPMENT[family]}
    for seed, spelling in enumerate(families[family].spellings):
        case = generated.generate(seed, families, spelling, size=55)
        assert_right(pg.evidence(case.model), case.log_evidence, most_se=0.05)


def test_three_variance_components_agree_with_their_reference():
    """`validation/latents.py` runs the larger kinds."""
    name = "three_variance_components"
    result, (reference, se, _) = pg.evidence(kinds.KINDS[name]()), kinds.REFERENCES[name]
    assert result.reliable, result.reasons
    assert_near(result.log_evidence, np.hypot(result.se, se), reference, 0.06)


def test_more_groups_than_a_dense_fit_could_hold():
    model, truth = groups(np.random.default_rng(1).normal(1, 1.5, 30_000))
    result = pg.evidence(model)
    assert_right(result, truth, most_se=0.03)
    assert result.diagnostics["route"] == "conditional, Gaussian"


def test_groups_of_two_are_integrated_one_by_one():
    y = np.random.default_rng(2).binomial(4, 0.3, (80, 2))
    with pm.Model() as model:
        a, b = (pm.Normal(name, 0, 1, shape=80) for name in "ab")
        pm.Binomial("y", 4, logit_p=pm.Normal("mu") + pt.stack([a + b, a - b], axis=1), observed=y)
    z, weights = special.roots_hermitenorm(60)

    def joint(mu):
        chances = special.expit(mu[:, None] + np.sqrt(2) * z)
        each = [np.log(stats.binom.pmf(k, 4, chances) @ weights / weights.sum()) for k in range(5)]
        return np.bincount(y.ravel(), minlength=5) @ each + stats.norm.logpdf(mu)

    result = pg.evidence(model)
    assert_right(result, zoo.integrate(joint, -3, 1, 401), most_se=0.03)
    assert result.diagnostics["route"] == "conditional, groups"


def test_a_sum_to_zero_constraint_stays_sparse():
    y = np.random.default_rng(3).normal(0, 1.5, 3000)
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("effect", pm.HalfNormal("tau", 2), shape=len(y)), 1, observed=y)

    def joint(u):
        variance = 1 + np.exp(2 * u)
        within = -(len(y) - 1) / 2 * np.log(2 * np.pi * variance) - len(y) * y.var() / (2 * variance)
        return within + stats.halfnorm.logpdf(np.exp(u), scale=2) + u

    truth = zoo.integrate(joint, -3, 2) + stats.norm.logpdf(y.sum() / np.sqrt(len(y)))
    assert_right(pg.evidence(model), truth, most_se=0.03)


def test_a_long_walk_written_by_its_steps():
    y = np.random.default_rng(4).normal(size=(2, 3000))
    y = 0.1 * y[0].cumsum() + y[1]
    with pm.Model() as model:
        pm.Normal("y", pt.cumsum(pm.HalfNormal("step") * pm.Normal("z", shape=len(y))), 1, observed=y)

    def filtered(u):
        mean, variance, total = 0, 0, stats.halfnorm.logpdf(np.exp(u)) + u
        for value in y:
            variance = variance + np.exp(2 * u)
            total = total - (np.log(2 * np.pi * (variance + 1)) + (value - mean) ** 2 / (variance + 1)) / 2
            mean, variance = mean + variance / (variance + 1) * (value - mean), variance / (variance + 1)
        return total

    assert_right(pg.evidence(model), zoo.integrate(filtered, -4, -1, 101), most_se=0.03)


def test_a_walk_whose_steps_are_a_walk():
    y, sums = np.sin(np.arange(60) / 9), np.tri(60) @ np.tri(60)
    with pm.Model() as model:
        slopes = pm.GaussianRandomWalk("slopes", sigma=0.1, init_dist=pm.Normal.dist(0, 0.1), shape=60)
        pm.Normal("y", pt.cumsum(slopes), 1, observed=y)
    truth = stats.multivariate_normal.logpdf(y, cov=0.01 * sums @ sums.T + np.eye(60))
    assert_right(pg.evidence(model), truth, most_se=0.01)


def test_scales_at_which_the_inner_integral_fails_are_not_passed_over():
    case = zoo.logistic_with_unknown_scale(n=16, spread=1.2)
    assert_right(pg.evidence(case.model), case.log_evidence, most_se=0.05)


def test_a_scale_too_small_for_one_factor_takes_another_division():
    y = np.random.default_rng(1).normal(3, 1, 100)
    with pm.Model() as model:
        tau = pt.exp(pm.Uniform("log_tau", -25, 5))
        pm.Normal("y", pm.Normal("effect", pm.Normal("mu", 0, 5), tau, shape=len(y)), 1, observed=y)
    assert_right(
        pg.evidence(model), zoo.integrate(lambda u: one_way(y, u), -25, 5) - np.log(30), most_se=0.03
    )


@pytest.mark.parametrize("t", [30, 3162])
def test_a_curved_ridge_of_two_scalars(t):
    y = np.array([-1.0, 0, 1]) + t / np.sqrt(3)
    with pm.Model() as model:
        sd = pt.exp(pm.Uniform("log_sd", -20, 20))
        pm.Normal("y", pm.Cauchy("effect", 0, 1) * sd, sd, observed=y)

    def joint(u):
        mean = special.voigt_profile(y.mean(), np.exp(u) / np.sqrt(3), np.exp(u))
        return np.log(mean / np.sqrt(3) / (2 * np.pi) / 40) - 2 * u - np.exp(-2 * u)

    assert_right(pg.evidence(model), zoo.integrate(joint, -5, 20), most_se=0.02)


@pytest.mark.parametrize("items", [6, 12, 30])
def test_a_change_of_sign_doubles_the_evidence(items):
    rng = np.random.default_rng(5)
    y = 2 * rng.normal(size=(40, 1)) + rng.normal(size=(40, items))
    results = []
    for penalty in (0, 50):
        with pm.Model() as model:
            loadings = pm.Normal("loading", 0, 2, shape=items)
            pm.Normal("y", pm.Normal("factor", shape=(40, 1)) * loadings, 1, observed=y)
            pm.Potential("sign", -penalty * pt.sigmoid(-5 * loadings.sum()))
        results.append(pg.evidence(model, potentials={"sign": "likelihood"}))
    assert all(result.reliable for result in results)
    both, one = results
    assert_near(both.log_evidence - one.log_evidence, np.hypot(both.se, one.se), np.log(2), 0.07)


def test_the_posterior_the_kl_and_the_path():
    model, truth = groups(Y[:40])
    result = pg.evidence(model, path=True)
    assert_right(result, truth, most_se=0.02)
    for row in result.path.itertuples():
        assert_near(row.log_partition, row.se, groups(Y[:40], row.beta / 40)[1], 0.05)
    slope = (groups(Y[:40], 1.0001)[1] - groups(Y[:40], 0.9999)[1]) / 0.0002
    assert_near(result.kl, result.kl_se, slope - truth, 0.2)
    fits = result.posterior["log_likelihood"]["y"].sum("y_dim_0").values
    # A quarter of the draws count as independent.
    assert_near(fits.mean(), fits.std() / np.sqrt(fits.size / 4), slope, 0.3)
    assert pg.compare({"groups": result})["elpd_loo"].notna().all()


def test_given_draws_are_checked_on_the_conditional_route():
    model, truth = groups(Y[:40])
    assert_right(pg.evidence(model, seed=1, posterior=pg.evidence(model).posterior), truth, most_se=0.02)


def test_any_target_can_be_met():
    case = zoo.centred_eight_schools()
    assert_right(pg.evidence(case.model, target_se=0.001), case.log_evidence, most_se=0.001)


def test_threads_do_not_change_the_numbers():
    model = zoo.logistic_with_unknown_scale(n=30, spread=0.3).model
    with limited_cores(1):
        serial = pg.evidence(model)
    assert serial == pg.evidence(model)


def test_annealing_needs_its_weights(monkeypatch):
    case, swung = zoo.poisson_p400(), inner._swung
    monkeypatch.setattr(inner, "_swung", lambda *given: (swung(*given)[0], 0.0))
    result = pg.evidence(case.model)
    is_wrong = abs(result.log_evidence - case.log_evidence) > STANDARD_ERRORS * result.se
    assert is_wrong or not result.diagnostics["route"].startswith("conditional")


class Quadratic(Target):
    def __init__(self, precision, border):
        self.layout = Layout(((len(precision) - border,), (border,)), ("x", "shared"))
        self.data = [precision]

    def log_terms(self, x, shared, precision):
        return -(whole := jnp.concatenate([x, shared])) @ precision @ whole / 2, 0.0, 0.0


@settings(max_examples=8)
@given(st.sampled_from([2, 3, 10]), st.integers(-9, 9), st.integers(0, 99))
def test_differences_give_a_quadratics_hessian_at_any_distance(size, exponent, seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size + 1, size + 1))
    target = Quadratic(precision := root @ root.T, 1)
    density = ConditionalDensity(target, Split(target.layout, (0, 1)), np.ones(4), Cost(target), Effort())
    x = rng.normal(size=(1, size + 1)) * 10.0**exponent
    assert density.differences(np.zeros((1, 0)), x, np.eye(size + 1))[0] == pytest.approx(
        precision, abs=1e-10
    )


@settings(max_examples=12)
@given(
    st.sampled_from([20, 120, 400]), st.integers(0, 3), st.integers(0, 3), st.booleans(), st.integers(0, 99)
)
def test_any_sparse_precision_is_recovered_and_factored(size, neighbours, border, is_chain, seed):
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(size), neighbours)
    columns = (rows + rng.integers(1, 4 if is_chain else size, len(rows))) % size
    order = np.append(rng.permutation(size), size + np.arange(border))
    root = np.eye(size + border) * 3 + np.pad(rng.normal(size=(border, size + border)), [(size, 0), (0, 0)])
    links = scipy.sparse.coo_array((rng.uniform(-1, 1, len(rows)), (rows, columns)), root.shape).toarray()
    precision = (np.diag(np.abs(links + links.T).sum(axis=1)) + links + links.T + root @ root.T)[order][
        :, order
    ]
    target = Quadratic(precision, border)
    density = ConditionalDensity(target, Split(target.layout, (0, 1)), np.ones(4), Cost(target), Effort())
    pattern, origin = find_pattern(density, rng), np.zeros((1, size + border))
    products = density.products(np.zeros((1, 0)), origin, pattern.probes, is_local=False)
    factor, u = Factor(pattern, Precision.of(pattern, products)), rng.normal(size=(1, 3, size + border))
    assert factor.log_volume == pytest.approx(-np.linalg.slogdet(precision)[1] / 2)
    assert factor.pull(factor.spread(u) @ precision) == pytest.approx(u)
    assert factor.whiten(factor.spread(u)) == pytest.approx(u)
    assert size < 400 or not is_chain or len(pattern.core) == size


def test_the_nominal_cost_counts_work_inside_the_density():
    def cost(states):
        with pm.Model() as model:
            is_early = np.arange(len(Y)) <= pm.DiscreteUniform("last", 1, states)
            pm.Normal("y", pt.switch(is_early, pm.Normal("mean"), 0), observed=Y)
        return Cost(ModelTarget(snapshot(model, None))).gradient

    assert cost(200) > 10 * cost(2)
