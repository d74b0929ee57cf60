"""Hierarchical: coaching effects in eight schools (data: Rubin, 1981). `centred=True` makes a funnel."""

import numpy as np
import pymc as pm
from scipy import integrate, stats

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def build(centred=False):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("y", theta, ERRORS, observed=EFFECTS, dims="school")
    return model


def log_evidence(centred=False):
    """Given tau the data are multivariate normal, which leaves one integral."""

    def joint(tau):
        return stats.halfcauchy.pdf(tau, scale=5) * stats.multivariate_normal.pdf(
            EFFECTS, cov=25 + np.diag(ERRORS**2 + tau**2)
        )

    return np.log(integrate.quad(joint, 0, 500, epsabs=0)[0])
