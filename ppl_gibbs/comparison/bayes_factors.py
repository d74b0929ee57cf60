"""Bayes factors between models, and how far they depend on the prior."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_gibbs.errors import InputError, ModelError, positive
from ppl_gibbs.jobs.runner import Job, Runner
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.api import PreparedModel, evidence, require_options
from ppl_gibbs.sampling.from_pymc.prior_scale import Widening
from ppl_gibbs.sampling.predictive_fit import leave_one_out
from ppl_gibbs.sampling.result import Evidence


def compare(
    models: Mapping[str, Any],
    *,
    prior_probabilities: Mapping[str, float] | None = None,
    loo: bool = True,
    potentials: Mapping[str, str] | None = None,
    runner: Runner | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank PyMC models, `Regression`s or finished `Evidence`s of the same data, best first.

    `log_bayes_factor` is against the best model, and `log_evidence = fit − kl`. `reliable` is the verdict on
    that row's evidence, and `ranking_reliable` on all of them, since every probability depends on every row.
    `options` go to `evidence`.
    """
    _require_models(models, options)
    if prior_probabilities is not None and set(prior_probabilities) != set(models):
        raise InputError("prior_probabilities must name exactly the models compared.")
    chances = [positive("A prior probability", (prior_probabilities or {}).get(name, 1)) for name in models]
    results = {name: model for name, model in models.items() if isinstance(model, Evidence)}
    unfinished = {name: model for name, model in models.items() if name not in results}
    calls = _calls(unfinished, potentials, options)
    for name, result in results.items():
        is_rescaled = options.get("prior_scale") not in (None, result.settings["prior_scale"])
        if is_rescaled or (options and not calls):
            raise InputError(
                f"{name!r} is already estimated, so {', '.join(options)} cannot be applied to it."
            )
    n, doubts = _same_data(results | {name: _prepared(call) for name, call in calls.items()})
    jobs = [Job(str(name), _estimated_row, call | {"loo": loo, "n": n}) for name, call in calls.items()]
    rows = (runner or Runner()).run(jobs)
    table = pd.DataFrame(
        [_row(results[name], loo, n) if name in results else rows[str(name)] for name in models],
        index=list(models),
    )
    table["notes"] = [f"{doubts.get(name, '')} {notes}".strip() for name, notes in table["notes"].items()]
    # Last, like `reliable` among the first, so that pandas shows it when it leaves out the middle columns.
    table["ranking_reliable"] = table["reliable"].all() and not doubts
    return _ranked(table, np.log(chances))


def _require_models(models: Any, options: Mapping[str, Any]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise InputError('Give a dictionary of named models, such as {"a": model_a, "b": model_b}.')
    require_options(options)


def _calls(
    models: Mapping[Any, Any], potentials: Mapping[str, str] | None, options: dict[str, Any]
) -> dict[Any, dict[str, Any]]:
    """The arguments of `evidence` for each model."""
    calls = {}
    roles = potentials or {}
    for key, given in models.items():
        model = given.model() if isinstance(given, Problem) else given
        own = {potential.name for potential in getattr(model, "potentials", [])}
        calls[key] = options | {
            "model": model,
            "potentials": {name: roles[name] for name in roles if name in own},
        }
    for name in roles.keys() - {name for call in calls.values() for name in call["potentials"]}:
        raise ModelError(f"No model that is to be estimated has a Potential named {name!r}.")
    return calls


def _prepared(call: dict[str, Any]) -> PreparedModel:
    return PreparedModel(call["model"], potentials=call["potentials"], beta=call.get("beta"))


def _same_data(candidates: dict[Any, Any]) -> tuple[int, dict[Any, str]]:
    """The number of observations, and by model any doubt that they are the same; an error if they are not."""
    doubts = {}
    for (first, one), (second, other) in itertools.combinations(candidates.items(), 2):
        if conflict := one.data_key.conflict(other.data_key):
            raise ModelError(
                f"The evidences of {first!r} and {second!r} cannot be compared: they {conflict}."
            )
        if not math.isclose(one.beta / one.n, other.beta / other.n):
            raise ModelError(
                f"{first!r} is at β = {one.beta:g} with n = {one.n}, and {second!r} at β = {other.beta:g} "
                f"with n = {other.n}; normalisers at different temperatures cannot be compared."
            )
        if one.data_key.may_be_another_outcome(other.data_key):
            doubts[second] = (
                f"It may not be comparable with {first!r}: its observations have the same counts in another "
                "order, and no covariate shows them to be the same rows. If they are, give both one order."
            )
    # One model may count as a single row what another counts value by value.
    return max(candidate.n for candidate in candidates.values()), doubts


def _estimated_row(loo: bool, n: int, note: str = "", **call: Any) -> dict[str, Any]:
    result = evidence(**call)
    result.notes += [note] * bool(note)
    return _row(result, loo, n)


def _row(result: Evidence, loo: bool, n: int) -> dict[str, Any]:
    notes = [*result.reasons, *result.notes]
    if result.is_loss:
        notes.append(
            "Its likelihood is a Potential or a loss: only if that is a normalised density of the same "
            "data is this a Bayes factor."
        )
    row: dict[str, Any] = {"log_evidence" if result.is_bayesian else "log_partition": result.log_partition}
    row |= {name: getattr(result, name) for name in ("se", "reliable", "fit", "kl", "kl_se")}
    row["bic_plus"] = result.bic_plus * result.n / n
    if loo:
        columns, obstacle = leave_one_out(result, n)
        row |= columns
        notes += [f"Leave-one-out is not available: {obstacle}."] * bool(obstacle)
    return row | {"notes": " ".join(notes)}


def _ranked(table: pd.DataFrame, log_prior: Any) -> pd.DataFrame:
    log_z = table.iloc[:, 0].to_numpy()
    se = table["se"].to_numpy()
    best = np.argmax(log_z)
    probability = softmax(log_z + log_prior)
    gradient = np.diag(probability) - np.outer(probability, probability)
    ranking = {
        "log_bayes_factor": log_z - log_z[best],
        "log_bayes_factor_se": np.where(np.arange(len(se)) == best, 0, np.hypot(se, se[best])),
        "probability": probability,
        "probability_se": np.sqrt(gradient**2 @ se**2),
    }
    for position, (name, values) in enumerate(ranking.items(), start=3):
        table.insert(position, name, values)
    return table.iloc[np.argsort(-log_z, kind="stable")]


def prior_sensitivity(
    models: Mapping[str, Any],
    scales: Sequence[float] = (0.1, 0.3, 1, 3, 10),
    *,
    potentials: Mapping[str, str] | None = None,
    runner: Runner | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Each model's evidence against the scale of its prior, a row for each model and scale.

    For a PyMC model the scale is `evidence`'s `prior_scale`. For finer control, pass a function from the
    scale to a model.
    """
    _require_models(models, options)
    if "prior_scale" in options or not len(scales):
        raise InputError("Give the priors' scales as scales=[...].")
    scales = [positive("A scale", scale) for scale in scales]
    is_built = {name: callable(model) and not hasattr(model, "free_RVs") for name, model in models.items()}
    built = {
        (name, scale): model(scale) if is_built[name] else model
        for name, model in models.items()
        for scale in scales
    }
    calls = _calls(built, potentials, options)
    prepared = {name: _prepared(call) for name, call in {key[0]: call for key, call in calls.items()}.items()}
    n, doubts = _same_data(prepared)
    widenings = {name: Widening(prepared[name].graph) for name in models if not is_built[name]}
    for (name, scale), call in calls.items():
        notes = [doubts[name]] if name in doubts else []
        if name in widenings and widenings[name].widened:
            call["prior_scale"] = scale
        elif name in widenings:
            notes += widenings[name].notes
        call["note"] = " ".join(notes)
    jobs = [
        Job(f"{name} at scale {scale!r}", _estimated_row, call | {"loo": False, "n": n})
        for (name, scale), call in calls.items()
    ]
    rows = (runner or Runner()).run(jobs).values()
    table = pd.DataFrame(
        [{"model": name, "scale": scale} | row for (name, scale), row in zip(calls, rows, strict=True)]
    )
    by_scale = table.groupby("scale")
    ranks = by_scale[table.columns[2]].rank(ascending=False, method="min")
    table["ranking_reliable"] = by_scale["reliable"].transform("all") & (not doubts)
    table.insert(5, "rank", ranks.astype(int))
    return table
