"""Bayes factors between models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_gibbs.errors import InputError, positive
from ppl_gibbs.jobs.runner import Job, Runner
from ppl_gibbs.sampling.api import evidence
from ppl_gibbs.sampling.predictive_fit import leave_one_out
from ppl_gibbs.sampling.result import Evidence
from ppl_gibbs.support.arrays import Array

from .candidates import Candidates

_ARBITRARY = ["log_evidence", "se", "fit", "kl", "kl_se", "bic_plus"]


def compare(
    models: Mapping[str, Any],
    *,
    prior_probabilities: Mapping[str, float] | None = None,
    loo: bool = True,
    potentials: Mapping[str, str] | None = None,
    runner: Runner | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank PyMC or Bambi models, `Regression`s or finished `Evidence`s of the same data, best first.

    `log_bayes_factor` is against the best model, and `log_evidence = fit − kl`. `reliable` is the verdict on
    that row's evidence, and `ranking_reliable` on all of them, since every probability depends on every row.
    Improper priors that all the models share cancel, and leave the evidences NaN. `options` go to `evidence`.
    """
    candidates = Candidates(models, potentials, options)
    log_prior = log_chances(candidates.names, prior_probabilities)
    return ranked(candidates, estimated_rows(candidates, runner, loo=loo), log_prior)


def log_chances(names: list[Any], prior_probabilities: Mapping[Any, float] | None) -> Array:
    if prior_probabilities is not None and set(prior_probabilities) != set(names):
        raise InputError("prior_probabilities must name exactly the models compared.")
    return np.log(
        [positive("A prior probability", (prior_probabilities or {}).get(name, 1)) for name in names]
    )


def estimated_rows(candidates: Candidates, runner: Runner | None, *, loo: bool) -> dict[Any, dict[str, Any]]:
    n, results = candidates.n, candidates.results
    jobs = [
        Job(str(name), estimated_row, call | {"loo": loo, "n": n}) for name, call in candidates.calls.items()
    ]
    rows = (runner or Runner()).run(jobs)
    return {
        name: row_of(results[name], loo, n) if name in results else rows[str(name)]
        for name in candidates.names
    }


def estimated_row(loo: bool, n: int, note: str = "", **call: Any) -> dict[str, Any]:
    result = evidence(**call)
    result.notes += [note] * bool(note)
    return row_of(result, loo, n)


def row_of(result: Evidence, loo: bool, n: int) -> dict[str, Any]:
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


def ranked(candidates: Candidates, rows: Mapping[Any, dict[str, Any]], log_prior: Array) -> pd.DataFrame:
    table, doubts = pd.DataFrame(list(rows.values()), index=list(rows)), candidates.doubts
    table["notes"] = [f"{doubts.get(name, '')} {notes}".strip() for name, notes in table["notes"].items()]
    # Last, like `reliable` among the first, so that pandas shows it when it leaves out the middle columns.
    table["ranking_reliable"] = table["reliable"].all() and not doubts
    log_z = table.iloc[:, 0].to_numpy()
    se = table["se"].to_numpy()
    best = np.argmax(log_z)
    probability = softmax(log_z + log_prior)
    variances = (probability * se) ** 2
    ranking = {
        "log_bayes_factor": log_z - log_z[best],
        "log_bayes_factor_se": np.where(np.arange(len(se)) == best, 0, np.hypot(se, se[best])),
        "probability": probability,
        "probability_se": np.sqrt(
            (1 - probability) ** 2 * variances + probability**2 * (variances.sum() - variances)
        ),
    }
    for position, (name, values) in enumerate(ranking.items(), start=3):
        table.insert(position, name, values)
    return without_evidences(table.iloc[np.argsort(-log_z, kind="stable")], candidates.flat)


def without_evidences(table: pd.DataFrame, flat: list[str]) -> pd.DataFrame:
    """Under improper priors they hold an arbitrary constant."""
    names = ", ".join(map(repr, flat))
    note = f"The flat priors of {names} cancel in the Bayes factors; the evidence itself is undefined."
    notes = [f"{own} {note}".strip() for own in table["notes"]]
    return table.assign(**dict.fromkeys(_ARBITRARY, np.nan), notes=notes) if flat else table
