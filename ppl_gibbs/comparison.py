"""Bayes factors between models, and how far they depend on the prior."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_gibbs.errors import InputError, ModelError, positive
from ppl_gibbs.jobs.runner import Job, Runner
from ppl_gibbs.report.panels import comparison_panel, sensitivity_panel
from ppl_gibbs.sampling.api import Estimation, evidence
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
    if not isinstance(models, Mapping) or not models:
        raise InputError('compare takes a dictionary of named models, such as {"a": model_a, "b": model_b}.')
    results = {name: model for name, model in models.items() if isinstance(model, Evidence)}
    calls = {name: _call(model, potentials, options) for name, model in models.items() if name not in results}
    _require_comparable(
        results
        | {
            name: Estimation(call["model"], potentials=call["potentials"], beta=call.get("beta"))
            for name, call in calls.items()
        }
    )
    jobs = [Job(str(name), _estimated_row, call | {"loo": loo}) for name, call in calls.items()]
    rows = (runner or Runner()).run(jobs)
    table = pd.DataFrame(
        [_row(results[name], loo) if name in results else rows[str(name)] for name in models],
        index=list(models),
    )
    if prior_probabilities is not None and set(prior_probabilities) != set(models):
        raise InputError("prior_probabilities must name exactly the models compared.")
    chances = [positive("A prior probability", (prior_probabilities or {}).get(name, 1)) for name in models]
    return _ranked(table, np.log(chances))


def _call(model: Any, potentials: Mapping[str, str] | None, options: dict[str, Any]) -> dict[str, Any]:
    model = model.model() if hasattr(model, "sweep_widths") else model
    own = {potential.name for potential in getattr(model, "potentials", [])}
    return options | {
        "model": model,
        "potentials": {name: role for name, role in (potentials or {}).items() if name in own},
    }


def _require_comparable(candidates: dict[str, Any]) -> None:
    (first_name, first), *others = candidates.items()
    for name, other in others:
        if other.observations != first.observations:
            raise ModelError(
                f"{first_name!r} and {name!r} were fitted to different observations, or one gives them a "
                "density and "
                "the other a probability, so their evidences cannot be compared. A model of transformed "
                "data, such as log y, must be written as a model of y itself, such as pm.LogNormal."
            )
        if not math.isclose(other.beta / other.n, first.beta / first.n):
            raise ModelError(
                f"{first_name!r} is at β = {first.beta:g} and {name!r} at β = {other.beta:g}; "
                "normalisers at different temperatures cannot be compared."
            )


def _estimated_row(loo: bool, **call: Any) -> dict[str, Any]:
    return _row(evidence(**call), loo)


def _row(result: Evidence, loo: bool) -> dict[str, Any]:
    notes = [*result.reasons, *result.notes]
    if result.is_loss:
        notes.append(
            "Its likelihood is a Potential or a loss: only if that is a normalised density of the same "
            "data is this a Bayes factor."
        )
    row = {"log_evidence" if result.is_bayesian else "log_partition": result.log_partition}
    row |= {name: getattr(result, name) for name in ("se", "reliable", "fit", "kl", "kl_se", "bic_plus")}
    return row | (leave_one_out(result) if loo else {}) | {"notes": " ".join(notes)}


def _ranked(table: pd.DataFrame, log_prior: Any) -> pd.DataFrame:
    log_z, se = table.iloc[:, 0].to_numpy(), table["se"].to_numpy()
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
    # Last, like `reliable` among the first, so that pandas shows it when it leaves out the middle columns.
    table["ranking_reliable"] = table["reliable"].all()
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

    For a PyMC model the scale multiplies every fixed scale parameter of its priors. For finer control, pass
    a function from the scale to a model.
    """
    calls = {
        (name, scale): _call(model(scale), potentials, options)
        if callable(model) and not hasattr(model, "free_RVs")
        else _call(model, potentials, options | {"prior_scale": scale})
        for name, model in models.items()
        for scale in [positive("A scale", scale) for scale in scales]
    }
    _require_comparable(
        {name: Estimation(call["model"], potentials=call["potentials"]) for (name, _), call in calls.items()}
    )
    jobs = [
        Job(f"{name} at scale {scale!r}", _estimated_row, call | {"loo": False})
        for (name, scale), call in calls.items()
    ]
    rows = (runner or Runner()).run(jobs).values()
    table = pd.DataFrame(
        [{"model": name, "scale": scale} | row for (name, scale), row in zip(calls, rows, strict=True)]
    )
    table.insert(
        5, "rank", table.groupby("scale")[table.columns[2]].rank(ascending=False, method="min").astype(int)
    )
    return table


def plot_compare(table: pd.DataFrame, ax: Any = None) -> Any:
    """Plot the result of `compare` or of `prior_sensitivity`."""
    return (sensitivity_panel if "scale" in table else comparison_panel)(table).draw(ax)
