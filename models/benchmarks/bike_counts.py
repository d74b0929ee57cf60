"""Daily bike rentals: negative binomial regression with unknown dispersion.

Data: Fanaee-T & Gama (2013), UCI.
Pass the path of bike_day.csv as `data`.
"""

import pandas as pd
import pymc as pm

import ppl_gibbs as pg

# Reference method: Laplace start, moment-matched multivariate-t (df 7) importance sampling, scrambled
# Sobol, se over 8 replicates.
LOG_EVIDENCE = -6291.9221
LOG_EVIDENCE_SE = 0.00051
DATA_FILE = "bike_day.csv"


def build(data):
    table = pd.read_csv(data)
    features = table[["yr", "workingday", "temp", "hum", "windspeed"]]
    features = (features - features.mean()) / features.std(ddof=0)
    options = {"prior_sd": 1, "intercept": True, "intercept_sd": 10, "dispersion": pm.LogNormal.dist(0, 2)}
    model = pg.Regression(features, table["cnt"], "negative_binomial", **options).model()
    return model
