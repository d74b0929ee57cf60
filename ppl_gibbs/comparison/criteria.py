"""The information criteria side by side, each marked valid or not for the case at hand."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs import comparison
from ppl_gibbs.analytic.classical import classical_fit
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.analytic.widths import sweep
from ppl_gibbs.errors import InputError, require_known
from ppl_gibbs.problem.features import RandomFeatures
from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.problem.specification import Problem

from .criterion import Criterion, marked, too_few
from .sweeps import covariance_limit

_OPTIONS = (
    "prior_scale",
    "target_se",
    "budget",
    "max_seconds",
    "progress",
    "potentials",
    "posterior",
    "route",
    "path",
)


def criteria(
    model: Any,
    *,
    sample: bool | None = None,
    feature_map: RandomFeatures | None = None,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Criteria for a `Regression` or any PyMC model, at β = n.

    `value` is in nats per observation and smaller is better; `total` is n times that, `se` the Monte Carlo
    error of `total`, and `error` how far an approximation's `total` lies from −log evidence. Rows such as
    "BIC+ KL" are terms of a criterion. A closed form is used where there is one; `sample=True` adds
    the sampled criteria to it. Without one, a `Regression` also gets the rows of `approximate()`, and with
    `sample=False` nothing is sampled. `options` go to `evidence`.
    """
    require_known("option", _OPTIONS, *options.keys() - {"beta"})
    if "beta" in options:
        raise InputError("The criteria are defined at β = n. For another β, use evidence() or exact().")
    rows: list[Criterion] = []
    problem = model if isinstance(model, Problem) else None
    is_exact = problem is not None and problem.has_closed_form
    if (feature_map and not is_exact) or (sample is False and not problem):
        raise InputError("feature_map needs a closed form, and sample=False a Regression.")
    n, prior_scale = problem.n if problem else 0, options.get("prior_scale", 1)
    if problem and is_exact:
        rows = list(_exact(problem.widened(prior_scale), feature_map, seed))
    if sample or (sample is None and not is_exact):
        model = problem.model() if problem else model
        named = {row.criterion for row in rows}
        n, sampled = comparison.sampled_criteria.sampled_criteria(model, options | {"seed": seed})
        rows += [
            row._replace(criterion=row.criterion + " (sampled)" * (row.criterion in named)) for row in sampled
        ]
    elif unused := ", ".join(
        sorted(options.keys() - {"prior_scale", "target_se", "budget", "max_seconds", "progress"})
    ):
        raise InputError(f"{unused} would be ignored, as nothing is sampled; add sample=True.")
    if problem and not is_exact:
        approximate = _approximate(problem, prior_scale, rows[0] if rows else None)
        rows += marked(approximate, "BIC+ (EP)") if rows else approximate
    if problem:
        rows += marked(_classical(problem, rows[0].total), "AIC", "BIC")
    table = pd.DataFrame(rows).set_index("criterion")
    return table.assign(value=table["total"] / n)[["value", "valid", "total", "se", "error", "note"]]


def _exact(problem: Problem, feature_map: RandomFeatures | None, seed: int) -> Iterator[Criterion]:
    exact = GibbsPosterior(problem)
    n = problem.n
    total = n * exact.bic_plus

    def approximation(name: str, value: float, note: str, se: float = 0.0) -> Criterion:
        return Criterion(name, value, note, se, value - total, not np.isnan(value))

    yield Criterion("BIC+", total, "exact; minus the log evidence")
    yield Criterion("BIC+ fit", n * exact.expected_risk, "the posterior mean of the loss")
    yield Criterion("BIC+ KL", exact.kl)
    yield Criterion("BIC+ l2 term", n * exact.l2_term, "the part of the KL due to the mean")
    yield Criterion(
        "BIC+ covariance term", n * exact.covariance_term, "the part of the KL due to the covariance"
    )
    if feature_map and feature_map.could_have_made(problem.features):
        error = n * (float(covariance_limit(problem, problem.p, n, feature_map)) - exact.covariance_term)
        yield approximation("BIC+ asymptotic", total + error, "with Lemma 3's limit for this activation")
    elif feature_map:
        note = "not applicable: Lemma 3 needs standard normal inputs, and features without offsets"
        yield approximation("BIC+ asymptotic", np.nan, note)
    yield Criterion("AIC+", n * exact.aic_plus, "exact Gibbs leave-one-out")
    if isinstance(problem.conjugate.noise, float):
        drawn = n * float(exact.risk(exact.draw(1, seed))[0]) + exact.kl
        yield approximation(
            "BIC+ at one draw", drawn, "as the paper writes it", n * np.sqrt(exact.risk_variance)
        )
        # From a QR factorisation, so that their errors against the decomposition above mean something.
        other = {name: values[-1] for name, values in sweep(problem.conjugate, n, reverse=True).items()}
        yield approximation("BIC-", n * other["bic_minus"], "equal to BIC+ when both are exact")
        at_mode = n * other["expected_risk"] - other["dof"] / 2
        occam = n * (other["l2_term"] + other["covariance_term"]) + other["dof"] / 2
        yield approximation("Laplace", at_mode + occam, "exact for this model")
        yield Criterion("Laplace Occam factor", occam, "minus its logarithm")


def _approximate(problem: Problem, prior_scale: float, sampled: Criterion | None) -> Iterator[Criterion]:
    from ppl_gibbs.analytic.approximation import MOST_ERROR, Approximation  # The closed forms need no PyMC.

    if prior_scale != 1 and (problem.unknowns or is_prior(problem.prior_sd)):
        raise InputError("expectation propagation takes prior_scale only where every scale is fixed")
    result = Approximation(problem if prior_scale == 1 else problem.widened(prior_scale))
    total, n = -result.log_partition, problem.n
    error, note, is_valid = np.nan, f"its last correction was {result.error:.2g} nats", result.reliable
    if sampled and sampled.valid:
        error = total - sampled.total
        note = f"off by {error:.2g} ± {sampled.se:.2g} nats"
        is_valid &= abs(error) <= MOST_ERROR + 3 * sampled.se
    note = " ".join(result.reasons) or f"expectation propagation; {note}"
    yield Criterion("BIC+ (EP)", total, note, error=error, valid=is_valid)
    for name, value in [
        ("BIC+ fit", n * result.expected_risk),
        ("BIC+ KL", result.kl),
        ("BIC+ l2 term", n * result.l2_term),
        ("BIC+ covariance term", n * result.covariance_term),
    ]:
        yield Criterion(f"{name} (EP)", value, valid=is_valid)
    yield Criterion(
        "AIC+ (EP)", n * result.aic_plus, "Gibbs leave-one-out, from the cavities", valid=is_valid
    )


def _classical(problem: Problem, total: float) -> Iterator[Criterion]:
    fit = classical_fit(problem)
    n = problem.n
    doubt = f"undefined: {fit.undefined}" if fit.undefined else too_few(n, fit.k)
    note = doubt or f"k = {fit.k}, n = {n}"
    scale = "" if fit.undefined else f"; {fit.bic_deviance:.6f} on the -2 log L scale"
    yield Criterion("AIC", n * fit.aic, note, valid=not doubt)
    yield Criterion("BIC", n * fit.bic, note + scale, error=n * fit.bic - total, valid=not doubt)
