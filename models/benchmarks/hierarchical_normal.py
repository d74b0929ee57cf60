"""A hierarchical normal model of 20 groups, whose common mean is unknown.

Data: simulated by Gronau, Singmann & Wagenmakers.
Pass the path of hier_normal.csv as `data`.
"""

import pandas as pd
import pymc as pm

# Reference method: Gaussian parts integrated exactly, then 1-d quadrature.
LOG_EVIDENCE = -37.798306
PUBLISHED = -37.79683
DATA_FILE = "hier_normal.csv"


def build(data):
    table = pd.read_csv(data)
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 1, 1)
        theta = pm.Normal("theta", pm.Normal("mu", 0, 1), pm.math.sqrt(variance), shape=len(table))
        pm.Normal("y", theta, 1, observed=table["y"])
    return model
