"""The criteria that come from sampling a PyMC model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl_gibbs.errors import InputError
from ppl_gibbs.sampling.api import evidence
from ppl_gibbs.sampling.laplace import laplace
from ppl_gibbs.sampling.predictive_fit import MOST_WAIC_VARIANCE, leave_one_out, not_pointwise, waic
from ppl_gibbs.sampling.prepared import PreparedModel
from ppl_gibbs.sampling.result import Evidence

from .criterion import Criterion, marked, too_few

_MOST_LAPLACE_ERROR = 1.0


def sampled_criteria(model: Any, options: dict[str, Any]) -> tuple[int, list[Criterion]]:
    """The number of observations, and the rows."""
    prepared = PreparedModel(
        model, potentials=options.get("potentials"), prior_scale=options.get("prior_scale", 1)
    )
    if prepared.beta != prepared.n:
        raise InputError("The criteria are defined at β = n, but this model has another β.")
    result = evidence(model, **options)
    note = " ".join([*result.reasons, *result.notes]) or "minus the log evidence"
    rows = [
        Criterion("BIC+", -result.log_evidence, note, result.se, valid=result.reliable),
        Criterion(
            "BIC+ fit", -result.fit, "the posterior mean of the loss", result.fit_se, valid=result.reliable
        ),
        Criterion("BIC+ KL", result.kl, se=result.kl_se, valid=result.reliable),
    ]
    if result.diagnostics["dimensions"]:
        rows += marked(_laplace(prepared, result), "Laplace", "Laplace Occam factor")
    if result.n > 1:
        rows += marked(_wbic(model, result, options | {"posterior": None}), "WBIC")
        rows += marked(_predictive(result), "WAIC", "LOO")
    return result.n, rows


def _laplace(prepared: PreparedModel, result: Evidence) -> Iterator[Criterion]:
    peak = laplace(prepared.graph, result.settings["seed"])
    approximate = result.diagnostics["log_prior_mass"] - peak.log_partition
    error = approximate + result.log_evidence
    is_close = result.reliable and abs(error) <= _MOST_LAPLACE_ERROR
    note = "the density has no smooth peak" if np.isnan(approximate) else f"off by {error:.2g} nats"
    yield Criterion("Laplace", approximate, note, error=error, valid=is_close)
    yield Criterion(
        "Laplace Occam factor", approximate + peak.log_likelihood, "minus its logarithm", valid=is_close
    )


def _wbic(model: Any, result: Evidence, options: dict[str, Any]) -> Iterator[Criterion]:
    log_n = np.log(result.n)
    doubt = too_few(result.n, result.diagnostics["dimensions"])
    warm = evidence(model, beta=result.n / log_n, **options)
    error = result.log_evidence - warm.fit * log_n
    note = doubt or f"off by {error:.2g} nats"
    yield Criterion("WBIC", -warm.fit * log_n, note, warm.fit_se * log_n, error, warm.reliable and not doubt)


def _predictive(result: Evidence) -> Iterator[Criterion]:
    if obstacle := not_pointwise(result, result.n):
        yield from (
            Criterion(name, np.nan, f"undefined: {obstacle}", valid=False) for name in ("WAIC", "LOO")
        )
        return
    elpd, variance = waic(result)
    note = f"largest pointwise variance {variance:.2g}; the limit is {MOST_WAIC_VARIANCE}"
    yield Criterion("WAIC", -elpd, note, np.nan, valid=result.reliable and variance <= MOST_WAIC_VARIANCE)
    loo, obstacle = leave_one_out(result, result.n)
    note = obstacle or f"largest Pareto k {loo['pareto_k']:.2f}"
    yield Criterion("LOO", -loo["elpd_loo"], note, np.nan, valid=loo["loo_reliable"])
