"""Panels and sections that several suites share."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ppl_gibbs.report.record import Chains, Figure, Panel, Report, Section, Series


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


def scores(estimates: dict[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        return np.subtract(estimates["sampled"], estimates["exact"]) / estimates["se"]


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


def margins_section(report: Report) -> Section:
    series = [Series.guide([0, len(report.checks) + 1], 1.0, "the tolerance")]
    kinds: dict[str, Any] = {
        "passed": ("points", 0),
        "did not pass": ("points", 1),
        "planted fault": ("star", 3),
    }
    for label, (style, colour) in kinds.items():
        points = [
            (place, np.clip(check.share_of_tolerance, 1e-3, 1e4))
            for place, check in enumerate(sorted(report.checks, key=lambda check: check.is_planted), start=1)
            if label
            == (
                "planted fault"
                if check.is_planted
                else "passed"
                if check.status == "pass"
                else "did not pass"
            )
        ]
        if points:
            x, y = zip(*points, strict=True)
            series.append(Series(label=label, x=x, y=y, style=style, colour=colour))
    panel = Panel.of("", "check, in the order of the table", "deviation / tolerance", *series, yscale="log")
    text = "A sound result lies below the line, and a fault that is caught lies above it."
    return Section.of(
        "Every check at a glance", text, Figure.of("margins", "Ratios are cut at 0.001 and 10,000.", panel)
    )
