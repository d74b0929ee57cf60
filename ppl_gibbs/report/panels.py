"""Panels that several reports share."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ppl_gibbs.report.record import Panel, Series


def evidence_panel(result: Any) -> Panel:
    return replicates_panel(result) if result.path is None else path_panel(result)


def _title(result: Any, title: str) -> str:
    return title if result.reliable else f"{title} (NOT RELIABLE)"


def replicates_panel(result: Any) -> Panel:
    runs = result.diagnostics["replicates"]
    pooled = Series.around("pooled ± 2 se", [0.5, len(runs) + 0.5], [result.log_partition] * 2, 2 * result.se)
    each = Series(label="replicates", x=np.arange(1, len(runs) + 1), y=runs, style="points")
    return Panel(
        title=_title(result, "Independent runs"),
        xlabel="replicate",
        ylabel="log Z (nats)",
        series=[pooled, each],
    )


def path_panel(result: Any) -> Panel:
    path = result.path
    series = [
        Series.around("log Z", path["beta"], path["log_partition"], 2 * path["se"].to_numpy()),
        Series.around("KL", path["beta"], path["kl"], 2 * path["kl_se"].to_numpy()),
    ]
    return Panel(
        title=_title(result, "From the prior"), xlabel="β", xscale="log", ylabel="nats", series=series
    )


def comparison_panel(table: Any) -> Panel:
    names = [
        str(name) + ("" if reliable else " (NOT RELIABLE)") for name, reliable in table["reliable"].items()
    ]
    errors = 2 * table["log_bayes_factor_se"].to_numpy()
    series = Series.around("", names, table["log_bayes_factor"], errors, style="points")
    return Panel(title="Against the best model, ± 2 se", ylabel="log Bayes factor", series=[series])


def sensitivity_panel(table: Any) -> Panel:
    series = [
        Series.around(
            str(name) + ("" if rows["reliable"].all() else " (NOT RELIABLE at some scales)"),
            *(rows["scale"], rows.iloc[:, 2], 2 * rows["se"].to_numpy()),
        )
        for name, rows in table.groupby("model", sort=False)
    ]
    return Panel(
        title="Evidence against the prior's scale",
        xlabel="scale",
        xscale="log",
        ylabel="log evidence",
        series=series,
    )


def errors_panel(title: str, names: Any, errors: Any, se: Any, unit: str = "sampled − exact (nats)") -> Panel:
    zero = Series(x=names, y=[0] * len(names), style="dashed", colour=-1)
    points = Series.around("", names, errors, 2 * np.array(se), style="points", colour=0)
    return Panel(title=f"{title}, ± 2 se", ylabel=unit, series=[zero, points])


def scores_panel(title: str, scores: dict[str, Any]) -> Panel:
    """Standardised deviations against the normal quantiles that they should follow."""
    series = [Series(x=[-4, 4], y=[-4, 4], style="dashed", colour=-1)]
    for colour, (label, values) in enumerate(scores.items()):
        if count := np.size(values):
            normal = ndtri((np.arange(count) + 0.5) / count)
            style: Any = "dots" if count > 30 else "points"
            series.append(
                Series(label=label, x=normal, y=np.sort(values, axis=None), style=style, colour=colour)
            )
    return Panel(
        title=title, xlabel="standard normal quantile", ylabel="deviation / Monte Carlo error", series=series
    )
