"""Turtles: probit regression with a random intercept for each of 31 clutches.

Data: Janzen, Tucker & Paukstis (2000).
Pass the path of turtles.csv as `data`.
"""

import pandas as pd
import pymc as pm

# Reference method: Laplace start, moment-matched multivariate-t (df 4) importance sampling, scrambled
# Sobol, se over 8 replicates; random effects by 24-point Gauss-Hermite.
LOG_EVIDENCE = -156.72183
LOG_EVIDENCE_SE = 0.00057
DATA_FILE = "turtles.csv"


def build(data):
    table = pd.read_csv(data)
    clutch, clutches = pd.factorize(table["clutch"])
    with pm.Model(coords={"clutch": clutches}) as model:
        a = pm.Normal("a", 0, 10**0.5, shape=2)
        # The odds of a uniform share have the density (1 + variance)⁻².
        share = pm.Uniform("share")
        b = pm.Normal("b", 0, pm.math.sqrt(share / (1 - share)), dims="clutch")
        pm.Bernoulli(
            "y", pm.math.invprobit(a[0] + a[1] * table["x"].to_numpy() + b[clutch]), observed=table["y"]
        )
    return model
