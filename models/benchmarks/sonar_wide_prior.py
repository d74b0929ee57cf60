"""Sonar with the wide prior of Dau and Chopin (2022).

Data: Gorman & Sejnowski (1988), UCI.
Pass the path of sonar_uci.csv as `data`.
"""

import pandas as pd

import ppl_gibbs as pg

# Reference method: expectation-propagation mean and covariance, multivariate-t (df 60) importance sampling,
# se over 16 replicates.
LOG_EVIDENCE = -125.44902
LOG_EVIDENCE_SE = 0.0052
PUBLISHED = -125.466516
DATA_FILE = "sonar_uci.csv"


def build(data):
    table = pd.read_csv(data)
    features = table.iloc[:, :-1]
    features = 0.5 * (features - features.mean()) / features.std(ddof=0)
    problem = pg.Regression(
        features, table["label"] == "R", "bernoulli", prior_sd=5, intercept=True, intercept_sd=20
    )
    return problem.model()
