"""Constrained parameters: chances on a simplex, and a mean that a Potential keeps positive."""

import numpy as np
import pymc as pm
from scipy import stats

COUNTS = np.array([12, 5, 2, 1])
MEASUREMENTS = np.array([1.5, 2, 2.5])

# The restriction belongs to the prior, so the prior is normalised again after the cut.
POTENTIALS = {"positive": "prior"}


def build():
    with pm.Model() as model:
        chances = pm.Dirichlet("chances", np.ones(len(COUNTS)))
        pm.Multinomial("counts", COUNTS.sum(), chances, observed=COUNTS)
        mean = pm.Normal("mean", 0, 1, initval=1.5)
        pm.Potential("positive", pm.math.switch(mean > 0, 0.0, -np.inf))
        pm.Normal("measurements", mean, 0.5, observed=MEASUREMENTS)
    return model


def log_evidence():
    """Dirichlet-multinomial, times the uncut evidence and the posterior over the prior chance of the cut."""
    precision = 1 + len(MEASUREMENTS) / 0.25
    cut = stats.norm.logcdf(MEASUREMENTS.sum() / 0.25 / np.sqrt(precision)) - np.log(0.5)
    uncut = stats.multivariate_normal.logpdf(MEASUREMENTS, cov=1 + 0.25 * np.eye(len(MEASUREMENTS)))
    return stats.dirichlet_multinomial.logpmf(COUNTS, np.ones(len(COUNTS)), COUNTS.sum()) + uncut + cut
