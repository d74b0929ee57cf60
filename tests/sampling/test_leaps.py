"""Leaps along a scale keep its conditional posterior, however steep the walls."""

import numpy as np
import pymc as pm
from scipy import special, stats

from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.model_target import ModelTarget
from ppl_gibbs.sampling.monte_carlo.cost import Cost
from ppl_gibbs.sampling.monte_carlo.density import Density
from ppl_gibbs.sampling.monte_carlo.effort import Effort
from ppl_gibbs.sampling.monte_carlo.leaps import leapt


def test_they_reach_the_scales_posterior_given_the_standardised_weights():
    with pm.Model() as model:
        weights = pm.Normal("w", 0, pm.LogNormal("scale", 1, 2), shape=10)
        pm.Bernoulli("y", logit_p=weights, observed=np.ones(10))
    target, rng, standardised = (
        ModelTarget(snapshot(model)),
        np.random.default_rng(0),
        np.linspace(0.1, 2, 10),
    )
    density = Density(target, Cost(target), Effort())
    tempered = density.plain(np.array([1.0, 1, 1, 0]), density.non_centred)
    z = np.tile(np.append(0, standardised), (1024, 1))
    terms = density.evaluate(tempered, z).terms
    for _ in range(20):
        z, terms = leapt(density, tempered, z, terms, rng)
    grid = np.linspace(-8, 12, 2001)
    heights = stats.norm.logpdf(grid, 1, 2) + special.log_expit(np.outer(np.exp(grid), standardised)).sum(
        axis=1
    )
    assert (
        stats.kstest(z[:, 0], lambda x: np.interp(x, grid, special.softmax(heights).cumsum())).pvalue > 1e-4
    )
    np.testing.assert_allclose(z[:, 1:], np.tile(standardised, (len(z), 1)))
