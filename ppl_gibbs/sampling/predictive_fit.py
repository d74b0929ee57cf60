"""Leave-one-out and WAIC from pointwise log likelihoods."""

import warnings
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ppl_gibbs.arrays import Array
from ppl_gibbs.sampling.result import Evidence

# Above this variance of a pointwise log likelihood, WAIC is known to be unreliable (Vehtari et al., 2017).
MOST_WAIC_VARIANCE = 0.4


def pointwise(result: Evidence) -> Array:
    """(chain, draw, observation), over all observed variables."""
    arrays = [array.values for array in result.posterior["log_likelihood"].data_vars.values()]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)


def leave_one_out(result: Evidence) -> dict[str, Any]:
    """ArviZ's PSIS-LOO. `loo_reliable` is False if any Pareto k is too high, or if β ≠ n."""
    import arviz as az

    if not result.is_bayesian or result.n < 2:
        return {"elpd_loo": np.nan, "loo_se": np.nan, "pareto_k": np.nan, "loo_reliable": False}
    values = pointwise(result)
    # A term that does not vary, as under a point hypothesis, has no tail to smooth.
    varies = np.ptp(values, axis=(0, 1)) > 1e-12
    elpd, worst, limit = values[0, 0].copy(), 0.0, 0.7
    if varies.any():
        dataset = xr.Dataset({"y": (("chain", "draw", "observation"), values[..., varies])})
        with warnings.catch_warnings(action="ignore"):
            loo = az.loo(xr.DataTree.from_dict({"log_likelihood": dataset}), pointwise=True, reff=1.0)
        elpd[varies], worst, limit = loo.elpd_i.values, float(loo.pareto_k.max()), float(loo.good_k)
    return {
        "elpd_loo": float(elpd.sum()),
        "loo_se": float(elpd.std() * np.sqrt(len(elpd))),
        "pareto_k": worst,
        "loo_reliable": worst <= limit and result.reliable,
    }


def waic(result: Evidence) -> tuple[float, float]:
    """The elpd, and the largest pointwise variance."""
    values = np.concatenate(pointwise(result))
    variances = values.var(axis=0, ddof=1)
    return float(np.sum(logsumexp(values, axis=0) - np.log(len(values)) - variances)), float(variances.max())
