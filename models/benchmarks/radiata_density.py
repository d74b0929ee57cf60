"""Radiata pine: conjugate regression of strength on density.

Data: Williams (1959), via Friel & Wyse (2012).
Pass the path of radiata_pine.csv as `data`.
"""

import pandas as pd
import pymc as pm

# Reference method: closed form by QR; agrees with the n-dimensional Student-t density to 1e-6.
LOG_EVIDENCE = -310.128286
PUBLISHED = -310.128
DATA_FILE = "radiata_pine.csv"


def build(data):
    table = pd.read_csv(data)
    predictor = (table["x"] - table["x"].mean()).to_numpy()
    with pm.Model() as model:
        precision = pm.Gamma("precision", 3, 180_000)
        alpha = pm.Normal("alpha", 3000, tau=0.06 * precision)
        beta = pm.Normal("beta", 185, tau=6 * precision)
        pm.Normal("y", alpha + beta * predictor, tau=precision, observed=table["y"])
    return model
