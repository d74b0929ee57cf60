"""A mixture of three normals. Ordering the means keeps the evidence, as the cut prior is normalised.

With `ordered=False` the posterior has six modes, which the estimator finds and NUTS does not.
"""

import itertools

import numpy as np
import pymc as pm
from scipy import special, stats

Y = np.array([-4.6, -4.1, -3.7, -0.4, 0.1, 0.5, 3.6, 4.2, 4.4])
PRIOR_SD, NOISE_SD = 5.0, 0.7


def build(ordered=True):
    ordering = {"transform": pm.distributions.transforms.ordered, "initval": [-4, 0, 4]} if ordered else {}
    with pm.Model() as model:
        means = pm.Normal("means", 0, PRIOR_SD, shape=3, **ordering)
        pm.NormalMixture("y", np.ones(3) / 3, means, NOISE_SD, observed=Y)
    return model


def log_evidence(ordered=True):
    """A sum over every assignment of the points to components, each of which is Gaussian."""
    member = np.array(list(itertools.product(range(3), repeat=len(Y))))[..., None] == np.arange(3)
    precision = member.sum(axis=1) / NOISE_SD**2 + 1 / PRIOR_SD**2
    pull = np.einsum("aik,i->ak", member, Y) / NOISE_SD**2
    gains = np.sum(pull**2 / precision - np.log(PRIOR_SD**2 * precision), axis=1) / 2
    return special.logsumexp(gains) + stats.norm.logpdf(Y, 0, NOISE_SD).sum() - len(Y) * np.log(3)
