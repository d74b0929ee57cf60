"""The information criteria side by side, each marked valid or not for the case at hand."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError, unknown
from ppl_gibbs.problem.features import RandomFeatures
from ppl_gibbs.regression import Regression
from ppl_gibbs.sweeps import covariance_limit

# Criteria derived for n → ∞ at fixed size are called valid from this many observations a parameter.
_OBSERVATIONS_PER_PARAMETER = 10
_MOST_LAPLACE_ERROR = 1.0
_OPTIONS = ("prior_scale", "target_se", "budget", "potentials", "posterior", "route", "path")


class _Row(NamedTuple):
    criterion: str
    total: float
    se: float = 0.0
    error: float = np.nan
    valid: bool = True
    note: str = ""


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
    the sampled criteria to it. `options` go to `evidence`.
    """
    for name in options.keys() - {*_OPTIONS, "beta"}:
        raise unknown("option", name, _OPTIONS)
    if "beta" in options:
        raise InputError("The criteria are defined at β = n. For another β, use evidence() or exact().")
    rows: list[_Row] = []
    problem = model if isinstance(model, Regression) else None
    is_exact = problem is not None and problem.has_closed_form
    if not is_exact and (feature_map or sample is False):
        raise InputError("feature_map and sample=False need a closed form, which this model lacks.")
    if problem and is_exact:
        widened = problem.widened(options.get("prior_scale", 1))
        n, rows = problem.n, list(_exact_rows(widened, feature_map, seed))
    if sample or not is_exact:
        from ppl_gibbs.sampling.api import evidence

        model = problem.model() if problem else model
        if any(hasattr(potential.tag, "beta") for potential in getattr(model, "potentials", [])):
            raise InputError("The criteria are defined at β = n, but this model has another β.")
        result = evidence(model, seed=seed, **options)
        named = {row.criterion for row in rows}
        n, sampled = result.n, _sampled_rows(model, result, options | {"seed": seed})
        rows += [
            row._replace(criterion=f"{row.criterion} (sampled)") if row.criterion in named else row
            for row in sampled
        ]
    elif unused := options.keys() - {"prior_scale", "target_se", "budget"}:
        raise InputError(
            f"{', '.join(sorted(unused))} would be ignored, as nothing is sampled; add sample=True."
        )
    if problem:
        rows += _marked(["AIC", "BIC"], lambda: _classical_rows(problem, rows[0].total))
    table = pd.DataFrame(rows).set_index("criterion")
    table.insert(0, "value", table["total"] / n)
    return table[["value", "valid", "total", "se", "error", "note"]]


def _exact_rows(problem: Regression, feature_map: RandomFeatures | None, seed: int) -> Iterator[_Row]:
    exact, n = problem.exact(), problem.n
    total = n * exact.bic_plus
    yield _Row("BIC+", total, note="exact; minus the log evidence")
    yield _Row("BIC+ fit", n * exact.expected_risk, note="the posterior mean of the loss")
    yield _Row("BIC+ KL", exact.kl)
    yield _Row("BIC+ l2 term", n * exact.l2_term, note="the part of the KL due to the mean")
    yield _Row(
        "BIC+ covariance term", n * exact.covariance_term, note="the part of the KL due to the covariance"
    )
    if feature_map:
        error = n * (float(covariance_limit(problem, problem.p, n, feature_map)) - exact.covariance_term)
        if feature_map.could_have_made(problem.features):
            yield _Row(
                "BIC+ asymptotic", total + error, error=error, note="with Lemma 3's limit for this activation"
            )
        else:
            note = "not applicable: Lemma 3 needs standard normal inputs, and features without offsets"
            yield _Row("BIC+ asymptotic", np.nan, valid=False, note=note)
    yield _Row("AIC+", n * exact.aic_plus, note="exact Gibbs leave-one-out")
    if isinstance(problem.conjugate.noise, float):
        drawn = n * float(exact.risk(exact.draw(1, seed))[0]) + exact.kl
        yield _Row(
            "BIC+ at one draw",
            drawn,
            n * np.sqrt(exact.risk_variance),
            drawn - total,
            note="as the paper writes it",
        )
        yield _Row(
            "BIC-",
            n * exact.bic_minus,
            error=n * exact.bic_minus - total,
            note="equal to BIC+ when both are exact",
        )
        occam = exact.l2_term * n + (exact.dof / 2 + n * exact.covariance_term)
        laplace = n * float(exact.risk(exact.mean)) + occam
        yield _Row("Laplace", laplace, error=laplace - total, note="exact for this model")
        yield _Row("Laplace Occam factor", occam, note="minus its logarithm")


def _marked(names: list[str], rows: Callable[[], Iterable[_Row]]) -> list[_Row]:
    """A side criterion that fails must not cost the others."""
    try:
        return list(rows())
    except Exception as error:
        return [_Row(name, np.nan, valid=False, note=f"failed: {error}") for name in names]


def _sampled_rows(model: Any, result: Any, options: dict[str, Any]) -> Iterator[_Row]:
    note = " ".join([*result.reasons, *result.notes]) or "minus the log evidence"
    yield _Row("BIC+", -result.log_evidence, result.se, valid=result.reliable, note=note)
    yield _Row(
        "BIC+ fit", -result.fit, result.fit_se, valid=result.reliable, note="the posterior mean of the loss"
    )
    yield _Row("BIC+ KL", result.kl, result.kl_se, valid=result.reliable)
    if result.diagnostics["dimensions"]:
        yield from _marked(["Laplace", "Laplace Occam factor"], lambda: _laplace_rows(model, result, options))
    if result.n > 1:
        yield from _marked(["WBIC"], lambda: _wbic_rows(model, result, options))
        yield from _marked(["WAIC", "LOO"], lambda: _predictive_rows(result))


def _laplace_rows(model: Any, result: Any, options: dict[str, Any]) -> Iterator[_Row]:
    from ppl_gibbs.sampling.api import Estimation
    from ppl_gibbs.sampling.laplace import laplace

    job = Estimation(model, potentials=options.get("potentials"), prior_scale=options.get("prior_scale", 1))
    peak = laplace(job.graph, options["seed"])
    approximate = result.diagnostics["log_prior_mass"] - peak.log_partition
    error = approximate + result.log_evidence
    is_close = result.reliable and abs(error) <= _MOST_LAPLACE_ERROR
    note = "the density has no smooth peak" if np.isnan(approximate) else f"off by {error:.2g} nats"
    yield _Row("Laplace", approximate, 0.0, error, is_close, note)
    yield _Row(
        "Laplace Occam factor", approximate + peak.log_likelihood, valid=is_close, note="minus its logarithm"
    )


def _wbic_rows(model: Any, result: Any, options: dict[str, Any]) -> Iterator[_Row]:
    from ppl_gibbs.sampling.api import evidence

    n, size = result.n, result.diagnostics["dimensions"]
    warm = evidence(
        model, beta=n / np.log(n), **{key: options[key] for key in options.keys() - {"posterior"}}
    )
    value, is_large = -warm.fit * np.log(n), n >= _OBSERVATIONS_PER_PARAMETER * size
    error = value + result.log_evidence
    note = f"off by {error:.2g} nats" if is_large else _too_few(n, size)
    yield _Row("WBIC", value, warm.fit_se * np.log(n), error, is_large and warm.reliable, note)


def _predictive_rows(result: Any) -> Iterator[_Row]:
    from ppl_gibbs.sampling.predictive_fit import MOST_WAIC_VARIANCE, leave_one_out, not_pointwise, waic

    if obstacle := not_pointwise(result, result.n):
        yield from (
            _Row(name, np.nan, valid=False, note=f"undefined: {obstacle}") for name in ("WAIC", "LOO")
        )
        return
    elpd, variance = waic(result)
    note = f"largest pointwise variance {variance:.2g}; the limit is {MOST_WAIC_VARIANCE}"
    yield _Row("WAIC", -elpd, np.nan, valid=result.reliable and variance <= MOST_WAIC_VARIANCE, note=note)
    loo, obstacle = leave_one_out(result, result.n)
    note = obstacle or f"largest Pareto k {loo['pareto_k']:.2f}"
    yield _Row("LOO", -loo["elpd_loo"], np.nan, valid=loo["loo_reliable"], note=note)


def _classical_rows(problem: Regression, total: float) -> list[_Row]:
    fit, n = problem.classical(), problem.n
    is_large = n >= _OBSERVATIONS_PER_PARAMETER * fit.k
    note = (
        f"undefined: {fit.undefined}"
        if fit.undefined
        else f"k = {fit.k}, n = {n}"
        if is_large
        else _too_few(n, fit.k)
    )
    valid = is_large and not fit.undefined
    scale = "" if fit.undefined else f"; {fit.bic_deviance:.6f} on the -2 log L scale"
    return [
        _Row("AIC", n * fit.aic, valid=valid, note=note),
        _Row("BIC", n * fit.bic, 0.0, n * fit.bic - total, valid, note + scale),
    ]


def _too_few(n: int, k: int) -> str:
    return f"needs n far above k, but k = {k}, n = {n}"
