"""Pictures of one evidence, and the report of the `evidence` command."""

from itertools import islice
from typing import Any

import numpy as np

from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table, strict
from ppl_gibbs.report.text import with_error

from .labels import by_coordinate

_MOST_SUMMARY_ROWS = 40


def panels(result: Any) -> list[Panel]:
    """The replicates, and any path."""
    runs = result.diagnostics["replicates"]
    path = result.path
    doubt = "" if result.reliable else " (NOT RELIABLE)"
    pooled = Series.around("pooled ± 2 se", [0.5, len(runs) + 0.5], [result.log_partition] * 2, result.se)
    each = Series(label="replicates", x=np.arange(1, len(runs) + 1), y=runs, style="points")
    replicates = Panel.of(f"Independent runs{doubt}", "replicate", "log Z (nats)", pooled, each)
    if path is None:
        return [replicates]
    log_z = Series.around("log Z", path["beta"], path["log_partition"], path["se"])
    kl = Series.around("KL", path["beta"], path["kl"], path["kl_se"])
    return [replicates, Panel.of(f"From the prior{doubt}", "β", "nats", log_z, kl, xscale="log")]


def evidence_report(result: Any, model: str, known: tuple[float, float] | None, **context: Any) -> Report:
    name = "log_evidence" if result.is_bayesian else "log_partition"
    label = name.replace("_", " ")
    rows = [
        [label, result.log_partition, result.se],
        ["fit (mean log likelihood)", result.fit, result.fit_se],
        ["KL penalty", result.kl, result.kl_se],
        ["BIC⁺ (per observation)", result.bic_plus, result.se / result.beta],
        *([["the file's known answer", *known]] if known else []),
    ]
    method = Section.of(
        "How it was estimated",
        "Independent runs give the estimate and its error. Their agreement alone cannot reveal missed mass, "
        "so the verdict also rests on searches from many starts and on runs retraced from the posterior.",
        Figure.of("runs", "Z is averaged over the replicates, not log Z.", *panels(result)),
        Table.from_rows([{key: value for key, value in result.diagnostics.items() if key != "replicates"}]),
    )
    numbers = result.to_dict() | {
        name: result.log_partition,
        "reliable": result.reliable,
        "bic_plus": result.bic_plus,
    }
    trust = "reliable" if result.reliable else "NOT RELIABLE"
    return Report(
        title=f"Evidence of {model}",
        ok=result.reliable,
        verdict=f"{label} {with_error(result.log_partition, result.se)}: {trust}.",
        summary=[*result.reasons, *result.notes],
        headline=[
            Table(columns=["quantity" if result.reliable else f"quantity ({trust})", "nats", "se"], rows=rows)
        ],
        sections=[method, _posterior(result)] if "posterior" in result.posterior.children else [method],
        seeds={"evidence": result.settings["seed"]},
        **strict(numbers) | context,
    )


def _posterior(result: Any) -> Section:
    rows = []
    for label, draws in islice(by_coordinate(result.posterior["posterior"]), _MOST_SUMMARY_ROWS):
        values = draws.astype(float)
        rows.append([label, values.mean(), values.std(), *np.quantile(values, [0.05, 0.95])])
    table = Table(columns=["parameter", "mean", "sd", "5%", "95%"], rows=rows)
    return Section.of(
        "The posterior", f"Up to {_MOST_SUMMARY_ROWS} quantities, from the evidence's draws.", table
    )
