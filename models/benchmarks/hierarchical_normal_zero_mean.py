"""A hierarchical normal model of 20 groups, whose common mean is zero.

Data: simulated by Gronau, Singmann & Wagenmakers.
Pass the path of hier_normal.csv as `data`.
"""

import pandas as pd
import pymc as pm

# Reference method: Gaussian parts integrated exactly, then 1-d quadrature.
LOG_EVIDENCE = -37.534131
PUBLISHED = -37.53183
DATA_FILE = "hier_normal.csv"


def build(data):
    table = pd.read_csv(data)
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 1, 1)
        theta = pm.Normal("theta", 0, pm.math.sqrt(variance), shape=len(table))
        pm.Normal("y", theta, 1, observed=table["y"])
    return model
