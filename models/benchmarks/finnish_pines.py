"""Finnish pines: a log-Gaussian Cox process on a 40 × 40 grid, with 1,600 parameters.

As published, the likelihood leaves out the Poisson constants; with them, the evidence is 941.2112 lower.

Data: Penttinen; Moller, Syversveen & Waagepetersen (1998); spatstat finpines.
Pass the path of finpines_grid40.csv as `data`.
"""

import numpy as np
import pandas as pd
import pymc as pm

# Reference method: Gaussian importance sampling from an expectation-propagation fit.
LOG_EVIDENCE = 501.8132
LOG_EVIDENCE_SE = 0.021
PUBLISHED = 501.806
DATA_FILE = "finpines_grid40.csv"
POTENTIALS = {"points": "likelihood"}


def build(data):
    table = pd.read_csv(data)
    cells, counts = table[["i", "j"]].to_numpy(), table["count"].to_numpy()
    covariance = 1.91 * np.exp(-33 / 40 * np.linalg.norm(cells[:, None] - cells, axis=2))
    with pm.Model() as model:
        f = pm.MvNormal("f", np.full(len(cells), np.log(126) - 1.91 / 2), covariance)
        pm.Potential("points", counts * f - pm.math.exp(f) / len(cells))
    return model
