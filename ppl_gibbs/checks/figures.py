"""Panels and sections that several suites share."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ppl_gibbs.report.record import Chains, Figure, Panel, Report, Section, Series, Table


def errors_panel(title: str, names: Any, errors: Any, se: Any, unit: str = "sampled − exact (nats)") -> Panel:
    points = Series.around("", names, errors, se, style="points", colour=0)
    return Panel.of(f"{title}, ± 2 se", "", unit, Series.guide(names, 0), points)


def errors_row(run: dict[str, Any]) -> dict[str, Any]:
    """An SMC run against the exact values that it holds."""
    return {
        "exact log Z": run["exact"],
        "error": run["log_partition"] - run["exact"],
        "se": run["se"],
        "exact KL": run["exact_kl"],
        "KL error": run["kl"] - run["exact_kl"],
        "KL se": run["kl_se"],
        "stages": run["diagnostics"]["stages"],
    }


def scores_panel(title: str, scores: dict[str, Any]) -> Panel:
    """Standardised deviations against the normal quantiles that they should follow."""
    series = [Series.guide([-4, 4], [-4, 4])]
    for colour, (label, values) in enumerate(scores.items()):
        if count := np.size(values):
            normal = ndtri((np.arange(count) + 0.5) / count)
            style: Any = "dots" if count > 30 else "points"
            series.append(
                Series(label=label, x=normal, y=np.sort(values, axis=None), style=style, colour=colour)
            )
    return Panel.of(title, "standard normal quantile", "deviation / Monte Carlo error", *series)


def chains_figure(run: dict[str, Any], which: str = "") -> Figure:
    return Figure(
        name="chains", caption=f"ArviZ's trace, rank and energy plots{which}.", chains=Chains(**run["chains"])
    )


def faults_section(report: Report, where: str) -> Section:
    rows = [
        [check.name.removeprefix("planted: "), check.measured, check.expected, check.tolerance, check.detail]
        for check in report.checks
        if check.name.startswith("planted: ")
    ]
    text = f"A check that cannot fail proves nothing. {where}, and the ordinary checks were run unchanged."
    table = Table(columns=["fault", "measured", "expected", "tolerance", "outcome"], rows=rows)
    return Section.of("Planted faults", text, table)
