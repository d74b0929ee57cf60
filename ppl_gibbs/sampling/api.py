"""`evidence`: from a PyMC model to its marginal likelihood."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pymc as pm
import xarray as xr

from ppl_gibbs.errors import unknown
from ppl_gibbs.support.formula_models import with_free_variables

from .prepared import PreparedModel
from .result import Evidence

ROUTES = ("auto", "fitted", "prior")


def evidence(
    model: pm.Model,
    *,
    seed: int = 0,
    target_se: float = 0.1,
    potentials: Mapping[str, str] | None = None,
    posterior: xr.DataTree | None = None,
    path: bool = False,
    budget: int | None = None,
    route: Literal["auto", "fitted", "prior"] = "auto",
    beta: float | None = None,
    prior_scale: float = 1.0,
    priors: Sequence[str] | None = None,
    max_seconds: float | None = None,
    progress: bool = True,
) -> Evidence:
    """Estimate the log marginal likelihood of a PyMC or Bambi model, with an error and a verdict.

    Parameters
    ----------
    target_se
        Work is added until the standard error, in nats, is no more than this.
    potentials
        Each Potential's role: "prior" (the prior is then normalised again) or "likelihood".
    posterior
        A `pm.sample` result for this model, used to start the search and as a further check.
    path
        Also temper from the prior, to give log Z, KL and risk along β as `result.path`.
    budget
        The number of gradient evaluations after which no more work is started. The default is what
        fits into `max_seconds`, judged from the model's size.
    route
        "fitted" or "prior" runs that route alone, without the check of one against the other.
    beta
        The inverse temperature; the likelihood is raised to β/n. The default is the model's own.
    prior_scale
        Widen the priors by this factor, each effect once however the model is spelled.
    priors
        The names of the variables whose priors are widened. By default, all.
    max_seconds
        Stop after this long, with the best estimate so far. The default is 60, or no limit beside a `budget`.
    progress
        Show a line of progress in a terminal or a notebook, once the call has lasted a few seconds.
    """
    if route not in ROUTES:
        raise unknown("route", route, ROUTES)
    prepared = PreparedModel(
        model, seed, target_se, potentials, budget, beta, prior_scale, max_seconds, progress, priors
    )
    return prepared.run(route, with_free_variables(model, posterior), path=path)


def require_options(options: Mapping[str, Any]) -> None:
    """For callers that hand their options on to `evidence`."""
    known = list(inspect.signature(evidence).parameters)[1:]
    for name in options.keys() - known:
        raise unknown("option", name, known)
