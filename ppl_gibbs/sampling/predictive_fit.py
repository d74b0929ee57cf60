"""Leave-one-out and WAIC from pointwise log likelihoods."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import ignoring_warnings

from .result import Evidence

# Above this variance of a pointwise log likelihood, WAIC is known to be unreliable (Vehtari et al., 2017).
MOST_WAIC_VARIANCE = 0.4


def pointwise(result: Evidence) -> Array:
    """(chain, draw, observation), over all observed variables."""
    arrays = [array.values for array in result.posterior["log_likelihood"].data_vars.values()]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)


def not_pointwise(result: Evidence, n: int) -> str:
    """Why criteria that leave out one of n observations do not apply, if they do not."""
    terms = pointwise(result).shape[2]
    if not result.is_bayesian:
        return "β is not n"
    if terms != n:
        return f"its likelihood has {terms} joint term{'s' * (terms > 1)} for {n} observations"
    return "there is one observation" * (n < 2)


def leave_one_out(result: Evidence, n: int) -> tuple[dict[str, Any], str]:
    """ArviZ's PSIS-LOO over n observations, and why it is not available, if it is not."""
    elpd, worst, limit = np.full(1, np.nan), np.nan, 0.0
    try:
        obstacle = not_pointwise(result, n)
        if not obstacle:
            elpd, worst, limit = _psis(pointwise(result))
    except Exception as error:  # A side column must not cost the evidence.
        obstacle = f"{type(error).__name__}: {error}"
    row = {
        "elpd_loo": float(elpd.sum()),
        "loo_se": float(elpd.std() * np.sqrt(len(elpd))),
        "pareto_k": worst,
        "loo_reliable": worst <= limit and result.reliable,
    }
    return row, obstacle


def _psis(values: Array) -> tuple[Array, float, float]:
    """Each observation's elpd, the largest Pareto k, and its limit."""
    import arviz as az  # Slow to load, and an evidence alone does not need it.

    draws = np.concatenate(values)
    elpd = np.log(len(draws)) - logsumexp(-draws, axis=0)
    # Where the largest weights are tied, as under a point hypothesis or a change point, they are bounded.
    ties = np.sum(draws <= draws.min(axis=0) + 1e-12, axis=0)
    has_tail = ties < min(np.sqrt(len(draws)), len(draws) / 5)
    if not has_tail.any():
        return elpd, 0.0, 0.7
    dataset = xr.Dataset({"y": (("chain", "draw", "observation"), values[..., has_tail])})
    with ignoring_warnings():
        loo = az.loo(xr.DataTree.from_dict({"log_likelihood": dataset}), pointwise=True, reff=1.0)
    elpd[has_tail] = loo.elpd_i.values
    return elpd, float(np.max(loo.pareto_k.values)), float(loo.good_k)


def waic(result: Evidence) -> tuple[float, float]:
    """The elpd, and the largest pointwise variance."""
    values = np.concatenate(pointwise(result))
    variances = values.var(axis=0, ddof=1)
    log_densities = logsumexp(values, axis=0) - np.log(len(values))
    return np.sum(log_densities - variances), variances.max()
