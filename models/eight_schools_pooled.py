"""One common effect for the eight schools (data: Rubin, 1981), to compare with eight_schools.py."""

import numpy as np
import pymc as pm
from eight_schools import EFFECTS, ERRORS
from scipy import stats

LOG_EVIDENCE = stats.multivariate_normal.logpdf(EFFECTS, cov=25 + np.diag(ERRORS**2))


def build():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 5), ERRORS, observed=EFFECTS)
    return model
