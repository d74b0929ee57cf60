"""Regressions on more weights than rows, each with a scale of its own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from agreement import assert_right
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.model_target import ModelTarget
from ppl_gibbs.sampling.monte_carlo.effort import Effort
from ppl_gibbs.sampling.monte_carlo.programs import Pointwise
from ppl_gibbs.sampling.monte_carlo.wide.levels import wide_levels
from ppl_gibbs.sampling.monte_carlo.wide.sweeps import BATCH, Sweeps
from ppl_gibbs.sampling.monte_carlo.wide.tuning import SLOTS, Visits

ROWS, WIDTH = 32, 64
# Each row sees two weights of its own, so that given the global scale the rows are independent.
FEATURES = np.kron(np.eye(ROWS), [1.0, -0.5])
Y = np.random.default_rng(0).normal(size=ROWS) + np.pad([7, -5, 4], (0, ROWS - 3))

SPELLINGS = {
    "non-centred": lambda tau: FEATURES @ (pm.Normal("z", shape=WIDTH) * local(1) * tau),
    "centred": lambda tau: pm.math.dot(pm.Normal("z", 0, local(tau), shape=WIDTH), FEATURES.T),
    "scaled afterwards": lambda tau: tau * (FEATURES @ pm.Normal("z", 0, local(1), shape=WIDTH)),
    "by weight": lambda tau: FEATURES @ (pm.Normal("z", shape=WIDTH) * local(np.linspace(1, 2, WIDTH)) * tau),
}


def local(scale):
    return pm.HalfCauchy("local", scale, shape=WIDTH)


def horseshoe(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.LogNormal("tau", -2, 1)), 1, observed=Y)
    return model


def by_quadrature():
    """The log evidence, and the posterior mean of the log global scale."""
    logs, step = np.linspace(-14, 14, 113, retstep=True)
    masses = np.outer(*[step / np.pi / np.cosh(logs)] * 2)
    squares = np.add.outer(np.exp(2 * logs), np.exp(2 * logs) / 4)
    log_taus, step = np.linspace(-8, 2, 61, retstep=True)
    heights = stats.norm.logpdf(log_taus, -2) + [
        np.log(
            np.sum(stats.norm.pdf(Y[:, None, None], 0, np.sqrt(1 + tau**2 * squares)) * masses, (1, 2))
        ).sum()
        for tau in np.exp(log_taus)
    ]
    return special.logsumexp(heights) + np.log(step), special.softmax(heights) @ log_taus


def test_a_horseshoe_matches_quadrature():
    result, (log_evidence, log_tau) = pg.evidence(horseshoe(SPELLINGS["centred"])), by_quadrature()
    assert result.diagnostics["route"] == "sparse"
    assert_right(result, log_evidence)
    # At least 128 chains, and a posterior sd of 0.5.
    assert np.log(result.posterior["posterior"]["tau"]).mean() == pytest.approx(
        log_tau, abs=4 * 0.5 / 128**0.5
    )


def test_points_out_of_reach_are_met_with_more_points_and_not_with_more_runs():
    target, rng = ModelTarget(snapshot(horseshoe(SPELLINGS["centred"]))), np.random.default_rng(0)
    sweeps = Sweeps(target, target.as_wide_regression(), Effort())
    level = next(wide_levels(sweeps, target.draw_prior(BATCH, rng), 0.1, None, 8, rng))
    level._reach[:4] = np.inf
    size, missed = level.size, level.findings.missed
    level.dilute()
    assert level.size == size
    assert 0.4 * missed < level.findings.missed < 0.7 * missed


@pytest.mark.parametrize("scale", [1, 1e4])
def test_a_logistic_likelihood_keeps_its_value_as_the_logarithm_of_one_product(scale):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=SPELLINGS["non-centred"](pm.HalfNormal("tau", scale)), observed=Y > 0)
    target = ModelTarget(snapshot(model))
    values = target.draw_prior(BATCH, np.random.default_rng(0))
    chains, _ = Sweeps(target, target.as_wide_regression(), Effort()).started(values)
    assert chains.likelihood == pytest.approx(
        stats.logistic.logcdf(chains.predictor * np.sign(Y)).sum(axis=1)
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_parts_of_a_wide_regression_make_up_its_density(spelling):
    target, rng = ModelTarget(snapshot(horseshoe(SPELLINGS[spelling]))), np.random.default_rng(0)
    sweeps, values = Sweeps(target, target.as_wide_regression(), Effort()), target.draw_prior(BATCH, rng)
    chains, _ = sweeps.started(values)
    assert chains.likelihood == pytest.approx(Pointwise(target).totals(values)[:, 2])
    assert sweeps.values(chains) == pytest.approx(values)


@pytest.mark.parametrize(
    "mean",
    [
        lambda tau: FEATURES @ pt.cumsum(pm.Normal("z", shape=WIDTH) * local(tau)),
        lambda tau: FEATURES @ (pm.Normal("z", shape=WIDTH) * pt.mean(local(tau))),
        lambda tau: FEATURES @ (pm.Normal("z", shape=WIDTH) * local(tau)[::-1]),
        lambda tau: FEATURES @ ((z := pm.Normal("z", shape=WIDTH)) * local(tau)) + z[0],
    ],
)
def test_weights_that_mix_are_not_taken_for_independent(mean):
    assert ModelTarget(snapshot(horseshoe(mean))).as_wide_regression() is None


@given(st.integers(0, 2**32), st.floats(-4, 4))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_no_site_is_visited_twice_and_none_is_left_out_while_a_slot_is_free(seed, log_limit):
    rng = np.random.default_rng(seed)
    weights, limits = rng.standard_cauchy((4, 100)), np.full(100, np.exp(log_limit))
    visits = Visits(rng.random(100) ** 8, limits, np.zeros(0), np.zeros(0))
    for row, indices, is_chosen in zip(weights, *visits.chosen(weights, np.zeros((4, 0)), rng), strict=True):
        assert len(visited := set(indices[is_chosen])) == is_chosen.sum()
        assert len(visited) == SLOTS or visited >= set(np.flatnonzero(np.abs(row) > 1.01 * limits))
