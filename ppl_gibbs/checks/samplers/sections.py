"""The scoreboard, as a picture and as tables."""

from collections import Counter
from typing import Any

import numpy as np

from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table

from ..figures import scores
from . import jobs
from .methods import PEERS
from .suite import ASSUMED_SE, SamplerSuite, reported_se

# On logarithmic axes, anything smaller is drawn here.
_FLOOR = 1e-4


def show(suite: SamplerSuite, report: Report) -> None:
    rows = [_row(suite, name, *cell) for name in suite.methods for cell in suite.cells]
    report.scoreboard = rows  # type: ignore[attr-defined]
    verdicts = [[name, *(row["verdict"] for row in rows if row["method"] == name)] for name in suite.methods]
    columns = ["method", *(f"{model}, p = {p}" for model, p in suite.cells)]
    report.headline = [Table(title=f"Verdicts at n = {suite.settings['n']}", columns=columns, rows=verdicts)]
    for name, *cells in verdicts:
        counts = Counter(cells)
        vague = f", and is too vague to judge on {counts['inconclusive']}" * bool(counts["inconclusive"])
        aside = " It is shown for comparison, outside the checks." * (name in PEERS)
        report.summary.append(f"{name} is right on {counts['pass']} of {len(cells)} problems{vague}.{aside}")
    errors = [("evidence error", "nats"), ("mean error", "posterior sd"), ("sd error", "share of the sd")]
    honesty = [("evidence error / se", "ratio"), ("mean error / se", "ratio"), ("seconds", "for one run")]
    report.lead = "scoreboard"
    report.sections = [
        Section.of(
            "Error",
            "The Gaussian model has correlated random features and a closed form. The logistic one has "
            "orthogonal rows in a random orientation, so quadrature gives its answers. Draws are judged "
            "along axes on which the exact posterior is independent, and errors are root mean squares over "
            "those axes or over runs.",
            _figure(
                suite,
                rows,
                "scoreboard",
                f"Errors against the exact answers; none is drawn below {_FLOOR:g}.",
                errors,
            ),
            Table.from_rows(rows, "Every method on every problem"),
        ),
        Section.of(
            "Honesty of the reported error, and time",
            "An honest error makes these ratios about one, and a ratio below one is only cautious. Draws "
            "report ArviZ's Monte Carlo error. An evidence without an error is held to "
            f"{ASSUMED_SE} nats. Seconds include compilation, and each job has one core where several run at "
            "once.",
            _figure(suite, rows, "honesty", "The real error over the reported one, and seconds.", honesty),
        ),
    ]


def _rms(values: Any) -> float:
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.mean(np.square(values))))


def _row(suite: SamplerSuite, name: str, model: str, p: int) -> dict[str, Any]:
    run = suite.run_of(name, model, p)
    checks = list(suite.checks_of("", run))
    statuses = {check.status for check in checks}
    row: dict[str, Any] = {
        "method": name,
        "model": model,
        "p": p,
        "verdict": next(status for status in ("fail", "inconclusive", "pass") if status in statuses),
    }
    if run["evidences"]:
        error, se = _rms(np.subtract(run["evidences"], run["exact"])), reported_se(run)
        row |= {"evidence error": error, "evidence error / se": se and error / max(se, 1e-5)}
    if draws := run.get("draws"):
        mean, variance = (
            np.subtract(draws[kind]["sampled"], draws[kind]["exact"]) for kind in ("mean", "variance")
        )
        row |= {
            "mean error": _rms(mean),
            "sd error": _rms(variance / 2),
            "mean error / se": _rms(scores(draws["mean"])),
        }
    failed = ", ".join(check.name.removeprefix(": ") for check in checks if check.status != "pass")
    return row | {"seconds": float(np.mean(run["seconds"])), "not passed": failed}


def _figure(
    suite: SamplerSuite, rows: list[dict[str, Any]], name: str, caption: str, measures: list[tuple[str, str]]
) -> Figure:
    panels = []
    for model in jobs.MODELS:
        for key, unit in measures:
            series = [Series.guide(suite.widths, 1.0)] * (unit == "ratio")
            for colour, method in enumerate(suite.methods):
                own = [row.get(key) for row in rows if (row["method"], row["model"]) == (method, model)]
                if np.isfinite(values := np.array(own, float)).any():
                    heights = np.maximum(values, _FLOOR)
                    series.append(
                        Series(label=method, x=suite.widths, y=heights, style="marked", colour=colour)
                    )
            if any(one.label for one in series):
                panels.append(Panel.of(f"{model}: {key}", "p", unit, *series, xscale="log", yscale="log"))
    return Figure.of(name, caption, *panels)
