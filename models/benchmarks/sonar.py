"""Sonar: logistic regression with 61 coefficients.

Data: Gorman & Sejnowski (1988), UCI.
Pass the path of sonar_scaled.csv as `data`.
"""

import pandas as pd

import ppl_gibbs as pg

# Reference method: expectation-propagation mean and covariance, multivariate-t (df 60) importance sampling,
# se over 16 replicates.
LOG_EVIDENCE = -108.38318
LOG_EVIDENCE_SE = 0.0016
PUBLISHED = -108.372423
DATA_FILE = "sonar_scaled.csv"


def build(data):
    table = pd.read_csv(data)
    features = table.iloc[:, :-1]
    features = (features - features.mean()) / features.std(ddof=0).replace(0, 1)
    problem = pg.Regression(
        features, table.iloc[:, -1] > 0, "bernoulli", prior_sd=1, intercept=True, intercept_sd=1
    )
    return problem.model()
