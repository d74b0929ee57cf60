"""Discrete latents are summed out, or sampled as steps, and come back in the posterior."""

import itertools

import any_kind
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from agreement import assert_near, assert_right
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.from_pymc.clusters import Clusters
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.graph_target import GraphTarget
from ppl_gibbs.support.batches import Batched

Y = np.array([0.3, -1.2, 2.0, 0.7])
TABLE = pt.constant([[-1.0, 0.5], [0.2, 2.0], [1.5, 1.0]])


def labels():
    return pm.Categorical("z", [0.2, 0.5, 0.3], shape=4)


def switches(shape=4):
    return pm.Bernoulli("z", 0.3, shape=shape)


def two_change_points(x):
    first = pm.DiscreteUniform("first", 0, 2)
    return x * (np.arange(4) > first) + (np.arange(4) > pm.DiscreteUniform("second", first, 3))


def own_scales(x):
    z = labels()
    return pm.Normal("y", TABLE[z, 0], TABLE[z][:, 1] * pt.exp(x), observed=Y)


def rows_of_vectors(x):
    return pm.MvNormal("y", x * TABLE[labels()], np.array([[1, 0.5], [0.5, 2]]), observed=np.c_[Y, Y**2])


def invalid_in_one_row(x):
    return pm.Normal("y", x, 1.5 - switches() * np.array([0, 2.0, 1, 0]), observed=Y)


def random_chances_and_noise(x):
    z = pm.Categorical("z", pt.special.softmax(x * TABLE[:, 0]), shape=4)
    return pm.Normal("y", (x * TABLE[:, 1])[z], pt.sqrt(x), observed=Y)


def own_chances(x):
    z = pm.Categorical("z", logit_p=x * Y[:, None] * TABLE[:, 0])
    return pm.Gamma("y", mu=pt.exp(x + TABLE[z, 0]), sigma=x, observed=Y**2)


def missing_covariate(x):
    return x * pm.Bernoulli("z", 0.4, observed=np.array([1, np.nan, 0, np.nan]))


def repeated_visits(x):
    return pm.Bernoulli("y", switches(2)[:, None] * pt.sigmoid(x), observed=[[0, 1, 0], [0, 0, 0]])


def visits_in_columns(x):
    return pm.Bernoulli("y", switches(3) * pt.sigmoid(x), observed=[[0, 1, 0], [0, 1, 1]])


def repeated_counts(x):
    present = pm.Truncated("z", pm.Poisson.dist(pt.exp(x + Y[:2])), upper=4)
    return pm.Binomial("y", present[:, None], pt.sigmoid(x), observed=[[0, 2, 1], [3, 1, 1]])


def increments(x):
    return (x * switches() * Y)[[0, 2, 0]].inc(pm.Bernoulli("k", 0.6, shape=3))


# Each gives the mean of Y, or observes it itself; and the states of its largest cluster.
MODELS = {
    "a label for each row": (lambda x: x * TABLE[:, 0][labels()], 3),
    "a label for each group": (lambda x: x * switches(3)[[0, 2, 2, 1]], 2),
    "two latents in each row": (lambda x: x * switches() + pm.Binomial("k", 2, pt.sigmoid(x), shape=4), 6),
    "a product that is mostly zero": (lambda x: x * switches().prod(), 16),
    "neighbours": (lambda x: x * pt.diff(switches(5)), 32),
    "pairs": (lambda x: x * switches((4, 2)).sum(axis=1), 4),
    "a matrix product": (lambda x: np.tri(4, 3) @ (x * switches(3)), 8),
    "rows without a label": (lambda x: pt.concatenate([x * switches(2), np.ones(2)]), 2),
    "a truncated count": (lambda x: x * pm.Truncated("z", pm.Poisson.dist(pt.exp(x)), lower=1, upper=5), 5),
    "two change points": (two_change_points, 12),
    "random chances and noise": (random_chances_and_noise, 3),
    "own chances": (own_chances, 3),
    "a one-hot code": (lambda x: pt.eye(3)[labels()] @ (x * TABLE[:, 0]), 3),
    "an ordinal latent": (lambda x: x * pm.OrderedLogistic("z", x * Y, [0.0, 1], compute_p=False), 3),
    "own scales": (own_scales, 3),
    "rows of vectors": (rows_of_vectors, 3),
    "a parameter that is invalid in one row": (invalid_in_one_row, 2),
    "a missing covariate": (missing_covariate, 2),
    "repeated visits": (repeated_visits, 2),
    "visits in columns": (visits_in_columns, 2),
    "repeated counts": (repeated_counts, 5),
    "survival along rows": (lambda x: x * switches((2, 2)).cumprod(axis=1).ravel(), 4),
    "sorted rows": (lambda x: x * pt.sort(switches((2, 2)), axis=1).ravel(), 4),
    "the winner of each row": (lambda x: pt.argmax(x * switches((4, 2)), axis=1), 4),
    "increments, two to one row": (increments, 8),
    "multinomial rows": (lambda x: pm.Multinomial("z", 1, [0.3, 0.7], shape=(4, 2)) @ (x * TABLE[0]), 4),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_sum_by_clusters_is_that_over_every_joint_state(name):
    build, states = MODELS[name]
    with pm.Model() as model:
        mean = build(pm.Normal("x"))
        if "y" not in model:
            pm.Normal("y", mean, 1, observed=Y)
    graph = snapshot(model)
    found = Clusters(graph)
    assert found.states == states
    # Each range is tried one value beyond its end, which must add nothing.
    is_index = "Categorical" in str(graph.latents[graph.discrete[0]].owner.op).title()
    ranges = [
        range(low, low + count + (not is_index))
        for lows, counts in found.ranges.values()
        for low, count in zip(lows.ravel(), counts.ravel(), strict=True)
    ]
    joint = np.array(list(itertools.product(*ranges)))
    ends = np.cumsum([low.size for low, _ in found.ranges.values()])[:-1]
    parts = [
        part.reshape(len(joint), *graph.shapes[key])
        for key, part in zip(found.ranges, np.split(joint, ends, axis=1), strict=True)
    ]
    total = sum(term.sum() for term in graph.log_terms.values())
    (heights,) = Batched([total], [graph.values[key] for key in ["x", *found.ranges]])(
        len(joint), np.random.default_rng(0), np.full(len(joint), 0.7), *parts
    )
    summed = GraphTarget(graph).totals(np.array([[0.7]]))[0]
    assert summed.sum() == pytest.approx(special.logsumexp(heights), abs=1e-9)
    assert summed[0] == pytest.approx(stats.norm.logpdf(0.7), abs=1e-9)


def test_labels_come_back_with_their_posterior_chances():
    y = np.random.default_rng(1).normal([0, 3] * 15)
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("label", 0.5, shape=30) * pm.Normal("shift", 0, 5), 1, observed=y)
    shift, step = np.linspace(-8, 8, 801, retstep=True)
    moved, still = stats.norm.pdf(y, shift[:, None]) / 2, stats.norm.pdf(y) / 2
    heights = np.log(moved + still).sum(axis=1) + stats.norm.logpdf(shift, 0, 5)
    result = pg.evidence(model)
    assert_right(result, special.logsumexp(heights) + np.log(step))
    assert "'label' summed out" in result.notes[0]
    chances = special.softmax(heights) @ (moved / (moved + still))
    drawn = result.posterior["posterior"]["label"].mean(["chain", "draw"]).values
    # At least 2,000 of the draws are independent.
    assert np.all(np.abs(drawn - chances) < 4.5 * np.sqrt(chances * (1 - chances) / 2000) + 1e-3)


def test_a_model_with_only_discrete_latents_is_summed_exactly_under_its_constraint():
    with pm.Model() as model:
        low, high = pm.DiscreteUniform("low", 0, 3), pm.DiscreteUniform("high", 0, 3)
        pm.Potential("order", pt.switch(low < high, 0.0, -np.inf))
        pm.Normal("y", pt.stack([low, high]), 1, observed=[0.2, 2.5])
    pairs = np.array(list(itertools.combinations(range(4), 2)))
    likelihoods = stats.norm.pdf([0.2, 2.5], pairs).prod(axis=1)
    result = pg.evidence(model, potentials={"order": "prior"})
    assert (result.log_evidence, result.se) == (pytest.approx(np.log(likelihoods.mean())), 0)
    drawn = result.posterior["posterior"]["high"].values
    assert_near(
        drawn.mean(), drawn.std() / np.sqrt(drawn.size), np.average(pairs[:, 1], weights=likelihoods), 0.02
    )


@pytest.mark.parametrize("spelling", ["product", "scale"])
def test_switches_that_act_together_are_sampled(spelling):
    case = any_kind.spike_and_slab(inputs=9, spelling=spelling)
    result = pg.evidence(case.model)
    assert_right(result, case.log_evidence)
    included = result.posterior["posterior"]["included"].values
    assert set(np.unique(included)) == {0, 1}
    assert included[..., 0].all()


def test_an_occupancy_model():
    rng = np.random.default_rng(0)
    seen = rng.random((80, 4)) < 0.4 * (rng.random((80, 1)) < 0.6)
    with pm.Model() as model:
        occupied = pm.Bernoulli("occupied", pm.Uniform("share"), shape=80)
        pm.Bernoulli("y", occupied[:, None] * pm.Uniform("detection"), observed=seen)
    # So many of the sites with no sighting may be occupied.
    found, hidden = seen.any(axis=1).sum(), np.arange(81 - seen.any(axis=1).sum())
    terms = special.betaln(found + hidden + 1, 81 - found - hidden)
    terms += special.betaln(seen.sum() + 1, 4 * (found + hidden) - seen.sum() + 1)
    assert_right(pg.evidence(model), special.logsumexp(terms, b=special.comb(80 - found, hidden)))


def test_labels_with_named_dimensions():
    y = np.tile(Y, 6)
    with pm.Model(coords={"row": range(len(y)), "kind": range(2)}) as model:
        label = pmd.Categorical("z", p=pmd.as_xtensor([0.3, 0.7], dims="kind"), core_dims="kind", dims="row")
        means = pmd.as_xtensor([-1.0, 2], dims="kind")
        pmd.Normal("y", means.isel(kind=label), 1, observed=pmd.as_xtensor(y, dims="row"))
    result = pg.evidence(model)
    assert result.log_evidence == pytest.approx(
        np.log(stats.norm.pdf(y[:, None], [-1, 2]) @ [0.3, 0.7]).sum()
    )
    assert result.posterior["posterior"]["z"].dims == ("chain", "draw", "row")


def test_an_array_whose_length_is_a_latent_is_refused():
    with pm.Model() as model:
        last = pm.DiscreteUniform("last", 1, 3)
        means = pt.concatenate([pt.repeat(pm.Normal("x"), last), pt.zeros(4 - last)])
        pm.Normal("y", means, 1, observed=Y)
    with pytest.raises(pg.ModelError, match=r"length of an array depends on 'last'.*switch"):
        pg.evidence(model)


def test_a_long_hidden_chain_is_refused_with_a_way_out_that_works():
    y, moves, means = np.tile(Y, 6), np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([-1.0, 1])
    with pm.Model() as model:
        states = [pm.Categorical("z0", [0.5, 0.5])]
        for step in range(1, len(y)):
            states.append(pm.Categorical(f"z{step}", pt.constant(moves)[states[-1]]))
        pm.Normal("y", pm.Normal("x") + pt.constant(means)[pt.stack(states)], 1, observed=y)
    with pytest.raises(pg.ModelError, match="forward algorithm"):
        pg.evidence(model)
    with pm.Model() as model:
        fits = pm.logp(pm.Normal.dist(pm.Normal("x") + means, 1), y[:, None])
        paths = pytensor.scan(
            lambda fit, so_far: fit + pt.logsumexp(so_far[:, None] + np.log(moves), axis=0),
            sequences=fits[1:],
            outputs_info=fits[0] + np.log(0.5),
            return_updates=False,
        )
        pm.Potential("y", pt.logsumexp(paths[-1]))
    x, step = np.linspace(-4, 4, 801, retstep=True)
    chances = np.full((len(x), 2), 0.5)
    for reading in y:
        chances = chances * stats.norm.pdf(reading, x[:, None] + means) @ moves
    truth = np.log(stats.norm.pdf(x) @ chances.sum(axis=1) * step)
    assert_right(pg.evidence(model, potentials={"y": "likelihood"}), truth)


def test_too_many_switches_are_refused_with_a_way_out_that_works():
    x = np.linalg.qr(np.random.default_rng(0).normal(size=(25, 25)))[0]
    y = x @ np.linspace(-2, 2, 25)
    with pm.Model() as model:
        pm.Normal("y", x @ (switches(25) * pm.Normal("w", shape=25)), 1, observed=y)
    with pytest.raises(pg.ModelError, match=r"'z' act together.*pm\.Laplace"):
        pg.evidence(model)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Laplace("w", 0, 1, shape=25), 1, observed=y)
    w, step = np.linspace(-12, 12, 4801, retstep=True)
    each = stats.norm.pdf((y @ x)[:, None], w) @ stats.laplace.pdf(w) * step
    assert_right(pg.evidence(model), np.log(each).sum())


def test_an_unbounded_count_is_refused_with_a_way_out_that_works():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("total", 20), 0.3, observed=5)
    with pytest.raises(pg.ModelError, match=r"pm\.Truncated\('total'"):
        pg.evidence(model)
    with pm.Model() as model:
        pm.Binomial("y", pm.Truncated("total", pm.Poisson.dist(20), upper=200), 0.3, observed=5)
    assert pg.evidence(model).log_evidence == pytest.approx(stats.poisson.logpmf(5, 6))


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.HurdleLogNormal("x", 0.7, 0, 1),
        lambda: pm.Mixture("x", [0.3, 0.7], [pm.DiracDelta.dist(0.0), pm.LogNormal.dist()]),
    ],
)
@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_a_point_mass_in_a_prior_is_refused(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=0.7)
    with pytest.raises(pg.ModelError, match=r"'x' has a point mass.*pm\.Bernoulli"):
        pg.evidence(model)


def test_a_switch_stands_for_a_point_mass():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.7) * pm.Normal("x"), 1, observed=2.0)
    assert_right(pg.evidence(model), np.log(stats.norm.pdf(2, 0, [1, 2**0.5]) @ [0.3, 0.7]))


def test_a_label_beyond_its_table_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("means", shape=2)[labels()], 1, observed=Y)
    with pytest.raises(pg.ModelError, match="out of range"):
        pg.evidence(model)
