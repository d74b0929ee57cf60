"""Narrow peaks, plateaus and exchangeable components."""

import many_modes
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import zoo
from agreement import assert_right
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.symmetry import in_one_order
from ppl_gibbs.sampling.monte_carlo.scan import Axis, scan


@pytest.mark.parametrize(
    "build",
    [many_modes.transit, lambda: many_modes.period_search(cycles=300, amplitude=0, is_noise_known=False)],
    ids=["a transit", "a period search in noise"],
)
def test_a_rugged_line_is_scanned(build):
    case = build()
    assert_right(pg.evidence(case.model), case.log_evidence)


def test_two_rugged_lines_are_declined():
    t = np.sort(np.random.default_rng(0).uniform(0, 300, 40))
    with pm.Model() as model:
        waves = pt.sin(t[:, None] * pm.Uniform("frequencies", 0, 6, shape=2))
        pm.Normal("y", waves @ pm.Normal("a", shape=2), 1, observed=np.sin(2 * t) + np.cos(5 * t))
    result = pg.evidence(model)
    assert not result.reliable
    assert "'frequencies'" in result.reasons[0]


@given(st.floats(0.5, 400), st.floats(0, 30), st.floats(-3, 3), st.floats(0.1, 10))
def test_normal_scores_keep_the_integral(frequency, height, centre, scale):
    def log_density(points):
        return height * np.cos(frequency * points[:, 0]) + stats.norm.logpdf(points[:, 0])

    profile = scan(log_density, np.zeros(1), Axis(0, centre, scale), 512, 2e4)
    scores = stats.norm.ppf((np.arange(10_000) + np.random.default_rng(0).random(10_000)) / 10_000)[:, None]
    points, log_jacobian = profile.unscored(scores)
    weights = np.exp(log_density(points) - height + log_jacobian - stats.norm.logpdf(scores[:, 0]))
    orders = np.arange(-60, 61)
    exact = special.ive(orders, height) @ np.exp(-((orders * frequency) ** 2) / 2)
    assert abs(weights.mean() - exact) < min(4 * weights.std() / np.sqrt(len(weights)), 0.05 * exact)
    assert profile.scored(points) == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize("centres", [(1, 1), (1, -1)], ids=["inside", "opposite"])
def test_a_spike_beside_a_wide_mode_is_found(centres):
    case = zoo._two_modes(10, (0.05, 0.5), centres)
    assert_right(pg.evidence(case.model, **case.options), case.log_evidence)


@pytest.mark.parametrize("spelling", ["potential", "mixture", "label"])
def test_a_spike_that_is_written_as_a_component_is_found_anywhere(spelling):
    shares, widths = np.array([0.3, 0.4, 0.3]), np.array([0.5, 0.01, 0.8])
    centres = np.random.default_rng(0).choice([-1.0, 1.0], (3, 10))
    with pm.Model() as model:
        t = pm.Normal("t", shape=10)
        parts = [
            pm.MvNormal.dist(t - centre, width**2 * np.eye(10))
            for centre, width in zip(centres, widths, strict=True)
        ]
        if spelling == "potential":
            logs = [
                np.log(share) + pm.logp(part, np.zeros(10)) for share, part in zip(shares, parts, strict=True)
            ]
            pm.Potential("y", pt.logaddexp(pt.logaddexp(*logs[:2]), logs[2]))
        elif spelling == "mixture":
            pm.Mixture("y", shares, parts, observed=np.zeros(10))
        else:
            label = pm.Categorical("label", shares)
            pm.Normal("y", t - pt.constant(centres)[label], pt.constant(widths)[label], observed=np.zeros(10))
    result = pg.evidence(model, potentials={"y": "likelihood"} if spelling == "potential" else None)
    assert_right(result, np.log(shares @ stats.norm.pdf(1, 0, np.hypot(1, widths)) ** 10))


BUMPS = {
    "gaussian": (lambda u: pt.exp(-(u @ u) / 0.02), lambda square: np.exp(-square / 0.02), 56),
    "product": (lambda u: pt.exp(-(u**2) / 0.02).prod(), lambda square: np.exp(-square / 0.02), 56),
    "plateau": (lambda u: (u**2).sum() < 0.01, lambda square: square < 0.01, 49),
}


@pytest.mark.parametrize(("bump", "profile", "height"), BUMPS.values(), ids=BUMPS)
def test_a_bump_far_from_the_wide_mode_is_found(bump, profile, height):
    centre, variance = np.array([4, -3.5, 3, 4, -3]), 0.9
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=5)
        pm.Potential("y", -(x**2).sum() / 2 + height * bump(x - centre))
    # Without the bump x is normal, so its squared distance from the centre is a non-central χ².
    squares = np.geomspace(1e-8, 200, 200_000)
    density = stats.ncx2.pdf(squares, 5, centre @ centre / variance, scale=variance)
    gain = np.log(np.trapezoid(density * np.exp(height * profile(squares)), squares))
    assert 0.5 < gain < 1.5
    assert_right(pg.evidence(model, potentials={"y": "likelihood"}), 2.5 * np.log(variance / 9) + gain)


@pytest.mark.parametrize("size", [2, 30], ids=["among the scales", "among the latents"])
def test_a_spike_in_a_hierarchical_model_is_found(size):
    widths, y = np.array([0.01, 0.5]), np.random.default_rng(0).normal(size=40)
    centres = np.random.default_rng(1).choice([-1.0, 1.0], (2, size))
    masses = size * stats.norm.logpdf(1, 0, np.hypot(1, widths))
    with pm.Model() as model:
        t = pm.Normal("t", shape=size)
        parts = pm.logp(pm.Normal.dist(centres, widths[:, None]), t).sum(axis=1)
        pm.Potential("two", pt.logsumexp(parts - masses - np.log(2)))
        pm.Normal("y", pm.Normal("effect", 0, pm.HalfNormal("sd"), shape=len(y)), 1, observed=y)
    sd = np.linspace(0, 7, 2000)
    heights = stats.halfnorm.pdf(sd) * stats.norm.pdf(y[:, None], 0, np.hypot(1, sd)).prod(axis=0)
    assert_right(pg.evidence(model, potentials={"two": "likelihood"}), np.log(np.trapezoid(heights, sd)))


def test_exchangeable_components_are_counted_and_come_back_in_every_order():
    case = many_modes.separated_clusters(5, 30)
    result = pg.evidence(case.model)
    assert_right(result, case.log_evidence)
    means = result.posterior["posterior"]["mean"].values.reshape(-1, 5)
    shares = np.bincount(means.argmin(axis=1)) / len(means)
    assert np.all(np.abs(shares - 0.2) < 4.5 * np.sqrt(0.16 / len(means)))
    assert np.sort(means).mean(axis=0) == pytest.approx(15 * np.arange(-2, 3), abs=1.5)


@pytest.mark.parametrize(
    ("weights", "centres", "is_symmetric"),
    [([1] * 4, [0] * 4, True), ([1, 1, 1, 2], [0] * 4, False), ([1] * 4, [0, 0.001, 0, 0], False)],
)
def test_only_a_symmetric_density_is_put_in_order(weights, centres, is_symmetric):
    with pm.Model() as model:
        means = pm.Normal("means", np.array(centres)[:, None], 5, shape=(4, 2))
        parts = [pm.MvNormal.dist(means[k], np.eye(2)) for k in range(4)]
        pm.Mixture("y", pm.Dirichlet("w", np.array(weights)), parts, observed=[[0.0, 1], [3, 2]])
    assert bool(in_one_order(snapshot(model)).sorting) == is_symmetric
