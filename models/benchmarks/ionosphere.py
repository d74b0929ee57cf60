"""Ionosphere: logistic regression with 35 coefficients, one for a constant column.

Data: Sigillito et al. (1989), UCI.
Pass the path of ionosphere.csv as `data`.
"""

import pandas as pd

import ppl_gibbs as pg

# Reference method: expectation-propagation mean and covariance, multivariate-t (df 60) importance sampling,
# se over 16 replicates.
LOG_EVIDENCE = -111.61137
LOG_EVIDENCE_SE = 0.0017
PUBLISHED = -111.629199
DATA_FILE = "ionosphere.csv"


def build(data):
    table = pd.read_csv(data)
    features = table.iloc[:, :-1]
    features = (features - features.mean()) / features.std(ddof=0).replace(0, 1)
    problem = pg.Regression(
        features, table.iloc[:, -1] > 0, "bernoulli", prior_sd=1, intercept=True, intercept_sd=1
    )
    return problem.model()
