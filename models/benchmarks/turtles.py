"""Turtles: probit regression of survival on birth weight.

The published Bayes factor over turtles_by_clutch.py is 1.273.

Data: Janzen, Tucker & Paukstis (2000).
Pass the path of turtles.csv as `data`.
"""

import pandas as pd
import pymc as pm

# Reference method: Laplace start, moment-matched multivariate-t (df 7) importance sampling, scrambled
# Sobol, se over 16 replicates.
LOG_EVIDENCE = -156.47859
LOG_EVIDENCE_SE = 4.8e-05
DATA_FILE = "turtles.csv"


def build(data):
    table = pd.read_csv(data)
    with pm.Model() as model:
        a = pm.Normal("a", 0, 10**0.5, shape=2)
        pm.Bernoulli("y", pm.math.invprobit(a[0] + a[1] * table["x"].to_numpy()), observed=table["y"])
    return model
