"""Pima diabetes: logistic regression on five predictors.

Data: Smith et al. (1988), NIDDK; 532-row subset of Friel & Wyse (2012).
Pass the path of pima532.csv as `data`.
"""

import pandas as pd

import ppl_gibbs as pg

# Reference method: Laplace start, moment-matched multivariate-t (df 7) importance sampling, scrambled
# Sobol, se over 16 replicates.
LOG_EVIDENCE = -259.85767
LOG_EVIDENCE_SE = 0.00028
DATA_FILE = "pima532.csv"


def build(data):
    table = pd.read_csv(data)
    features = table[["npreg", "glu", "bmi", "ped", "age"]]
    problem = pg.Regression(features, table["y"], "bernoulli", prior_sd=10, intercept=True, intercept_sd=10)
    return problem.model()
