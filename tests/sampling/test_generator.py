"""The generated models' truths, at tiny sizes, against importance sampling of PyMC's own density."""

import itertools

import generated
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from generated_parts import scale_prior
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from scipy import integrate, special

from ppl_gibbs.sampling.monte_carlo.conditional.proposal import Proposal
from ppl_gibbs.support.batches import inlined
from ppl_gibbs.support.numpy_mode import AS_WRITTEN

FAMILIES = generated.FOR_WORK | generated.HELD_OUT
SEEDS = {
    "iid_groups": [17, 422],
    "regression": [17, 422],
    "random_walk": [17, 422],
    "autoregression": [17, 422],
    "latent_gp": [193],
    "nested_groups": [597],
    "correlated_slopes": [2919],
    "gamma_poisson": [1],
    "beta_binomial": [0],
    "stochastic_volatility": [0],
    "proper_car": [42],
    "zero_sum_groups": [42],
    "p_spline": [40],
    "crossed_effects": [9350],
    "local_linear_trend": [4654],
    "measurement_error": [25],
    "robust_meta_analysis": [27, 10],
    "group_variances": [14],
    "dirichlet_multinomial": [6],
    "random_slopes": [210],
    "shared_frailty": [11],
    "zero_inflated_groups": [24],
    "waiting_times": [20],
    "drifting_coefficient": [146],
    "power_law_spectrum": [19],
    "two_blocks": [2111],
    "graded_ratings": [14],
    "batch_lifetimes": [14],
    "wide_regression": [38],
    "annual_maxima": [0],
    "periodic_signal": [75],
    "multiple_membership": [161],
    "detection_limit": [7],
    "attempts_to_succeed": [5],
    "wet_spells": [1],
    "kriging": [8],
    "distributed_lag": [20],
    "pedigree": [3],
    "plant_cover": [6],
    "reaction_times": [6],
    "noisy_sensor": [0],
    "league": [2],
    "deblurring": [37],
    "phylogeny": [4],
    "wind_speeds": [6],
    "pooled_tests": [6],
    "trade_durations": [1],
    "travel_times": [86],
    "diallel": [73],
    "adstock": [3],
}
"""Their priors keep the scales from zero, as importance sampling cannot cover a deep funnel."""


def batched_log_density(model):
    """Uncompiled, as compiling would take longer than the sampling."""
    points, pieces, size = pt.matrix(), {}, 0
    for value in model.value_vars:
        shape = value.type.shape
        if None in shape:
            with pytensor.config.change_flags(mode=AS_WRITTEN):
                shape = model.initial_point()[value.name].shape
        pieces[value] = points[:, size : size + np.prod(shape, dtype=int)].reshape((-1, *shape))
        size += np.prod(shape, dtype=int)
    logp = rewrite_graph(
        model.logp(), include=[], custom_rewrite=in2out(local_check_parameter_to_ninf_switch)
    )
    return pm.compile([points], vectorize_graph(*inlined([logp]), pieces), mode=AS_WRITTEN), size


def importance_sample(model):
    """A mixture is refitted until it covers a mild funnel. The estimate rests on PyMC's density alone."""
    log_density, size = batched_log_density(model)
    rng = np.random.default_rng(0)
    proposal, is_fitted = (
        Proposal(np.ones(1), np.zeros((1, size)), np.eye(size)[None], np.full(1, 6.0)),
        False,
    )
    for count in np.geomspace(1500, 80_000, 20).astype(int):
        points = proposal.draw(count := max(count, 10_000 * is_fitted), rng)
        heights = np.fmax(log_density(points.clip(-12, 12)), -np.inf)  # Overflow gives NaN.
        logs = np.where(np.abs(points).max(axis=1) < 12, heights, -np.inf) - proposal.log_density(points)
        se = special.softmax(logs).std() * np.sqrt(count)
        if is_fitted and se < 0.04:
            break
        # Capped weights keep a few draws from collapsing the next proposal.
        proposal = proposal.refitted(points, special.softmax(np.minimum(logs, np.sort(logs)[-50])), rng)
        is_fitted = se < 0.05
    return special.logsumexp(logs) - np.log(count), se


@pytest.mark.parametrize("name", FAMILIES)
def test_every_spelling_has_the_stated_evidence(name):
    # A family's two seeds are its two routes to the truth, such as quadrature and a closed form.
    for spelling, seed in zip(FAMILIES[name].spellings, itertools.cycle(SEEDS[name])):
        case = generated.generate(seed, {name: FAMILIES[name]}, spelling, size=4)
        estimate, se = importance_sample(case.model)
        assert se < 0.08, case.description
        assert estimate == pytest.approx(case.log_evidence, abs=0.05 + 4 * se), case.description


def test_scale_priors_draw_from_their_stated_densities():
    rng, grid = np.random.default_rng(0), np.geomspace(1e-6, 3, 3000)
    for prior in {
        str(prior).split("(")[0]: prior for prior in [scale_prior(rng) for _ in range(50)]
    }.values():
        with pm.Model(), np.errstate(divide="ignore"):
            draws = pm.draw(prior.declare("sd"), 1000, random_seed=0, mode=AS_WRITTEN)
        below = integrate.cumulative_trapezoid(np.exp(prior.log_density(grid)), grid, initial=0)
        assert np.abs(np.searchsorted(np.sort(draws), grid) / 1000 - below).max() < 0.07, prior


def test_spelling_changes_neither_data_nor_truth():
    first = generated.generate(3, size=6)
    for spelling in first.spellings:
        case = generated.generate(3, spelling=spelling, size=6)
        assert (case.spelling, case.log_evidence) == (spelling, first.log_evidence)
        np.testing.assert_array_equal(*(c.model.rvs_to_values[c.model["y"]].data for c in (case, first)))
