"""The report of a selection."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr
from scipy.stats import binomtest

from ppl_gibbs.report.record import Check, Figure, Panel, Report, Section, Series, Table, strict
from ppl_gibbs.tables.preparation import TrainingData

from .candidates import ACTIVATIONS, RANDOM
from .chosen import ChosenModel
from .search import TIE_NATS, Search

_CRITERIA = {"bic_plus": "BIC⁺", "loo": "leave-one-out loss", "bic": "classical BIC", "aic": "classical AIC"}
_PLOTTED_ROWS = 1500
_SHOWN_CANDIDATES = 6
_IN_SAMPLE = "These rows were also used in fitting, so the agreement is somewhat flattering."
_DIAGONAL = Series.guide([0, 1], [0, 1])


def selection_report(
    search: Search,
    ranking: pd.DataFrame,
    best: ChosenModel,
    checks: list[Check],
    **context: Any,
) -> Report:
    data = search.training
    frame = ranking.reset_index(names="candidate")
    columns = ["candidate", "log_evidence", "se", "draws_sd", "tied", "method", *_CRITERIA]
    shown = frame[(frame.index < _SHOWN_CANDIDATES) | (frame["kind"] != RANDOM)]
    ok = best.reliable and all(check.status == "pass" for check in checks)
    error = f" ± {best.se:.2f}" if best.se else ""
    verdict = (
        f"Chosen for {best.target.name!r}: {best.name}, {best.likelihood} likelihood, log evidence "
        f"{best.log_evidence:.2f}{error}."
    )
    described = [
        "name",
        "kind",
        "activation",
        "width",
        "likelihood",
        "log_evidence",
        "se",
        "draw_log_evidence",
        "reliable",
    ]
    extras = {
        "best": {key: getattr(best, key) for key in described},
        "candidates": frame.to_dict("records"),
        "columns": data.columns,
        "rows": data.rows,
        "leaks": data.leaks,
    }
    criteria = Section.of(
        "Criteria against width",
        "Criteria are in nats per row, and smaller is better; BIC⁺ is minus the log evidence per row. Random "
        "features are averaged over their draws: draws_sd is the spread of the log evidence between draws, "
        "and the bands are two standard errors. Classical BIC and AIC are undefined where the fit is "
        "saturated. Rows whose method is Laplace were only screened. Leave-one-out holds the prior's scale "
        "at its best value, and without a closed form it is approximate.",
        Figure.of(
            "criteria",
            "Dashed lines mark the two models without random features.",
            *_criteria_panels(ranking, best),
        ),
        Table.of(frame[columns]),
    )
    data_lines = _about_data(data)
    about_data = Section.of("The data", " ".join(data_lines), Table.from_rows(data.columns))
    return Report(
        title=f"A model for {best.target.name}",
        ok=ok,
        verdict=verdict + ("" if ok else " NOT RELIABLE."),
        summary=[*best.reasons, *data.notes, *_about_ranking(search, ranking, best), *data_lines],
        headline=[Table.of(shown[columns], "The leading candidates")],
        checks=checks,
        sections=[criteria, _split(ranking, best), _predictive_checks(best), about_data],
        seeds=search.seeds,
        **context | strict(extras),
    )


def _listed(names: Any, most: int = 8) -> str:
    names = list(map(str, names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _about_ranking(search: Search, ranking: pd.DataFrame, best: ChosenModel) -> list[str]:
    lines = []
    if ties := [name for name in ranking.index[ranking["tied"]] if name != best.name]:
        lines.append(
            f"Tied with it, within {TIE_NATS:g} nat and two standard errors: {_listed(ties)}. Of tied "
            "kinds, the simplest is chosen."
        )
    preferred = ranking[["loo", "bic", "aic"]].dropna(axis=1, how="all").idxmin()
    if differing := [
        f"{_CRITERIA[str(key)]} prefers {name}" for key, name in preferred.items() if name != best.name
    ]:
        lines.append(f"The criteria disagree: {'; '.join(differing)}.")
    if best.kind == RANDOM and best.width in (search.widths[0], search.widths[-1]):
        side = "widest" if best.width == search.widths[-1] else "narrowest"
        lines.append(
            f"The winner is at the edge of the grid, the {side} tried, so a model beyond it might do better."
        )
    if search.widths and search.widths[-1] < len(best.arrays["y"]):
        lines.append(
            f"With this many rows, widths stop at {search.widths[-1]}, below n, to bound time and memory."
        )
    if search.unsampled_contenders:
        lines.append(
            f"Close behind in the screening, but not sampled: {_listed(search.unsampled_contenders)}."
        )
    if doubtful := [name for name, run in search.samples.items() if run["reasons"]]:
        lines.append(f"NOT RELIABLE, and possibly too low: the evidence of {_listed(doubtful)}.")
    if best.copies:
        lines.append(
            f"{best.copies} rows are exact copies of others. They were kept, but may not count as proof of "
            "zero noise; remove them if they are accidents."
        )
    return lines


def _about_data(data: TrainingData) -> list[str]:
    inputs = [column for column in data.columns if column["use"] == "input"]
    lines = [f"Used {data.rows['used']:,} of {data.rows['read']:,} rows, and {len(inputs)} input columns."]
    for kind, title in [("number", "Numbers"), ("date", "Dates"), ("category", "Categories")]:
        if names := [column["column"] for column in inputs if column["type"] == kind]:
            lines.append(f"{title}: {_listed(names, 60)}.")
    if gappy := [
        f"{c['column']} ({c['missing']})" for c in inputs if c["missing"] and c["type"] != "category"
    ]:
        lines.append(f"Missing cells, filled with their column's mean: {_listed(gappy, 60)}.")
    lines += [
        f"Rows left out ({why}): {_listed(rows)}."
        for why, rows in data.rows.items()
        if isinstance(rows, list) and rows
    ]
    return lines + [
        f"Column left out: {column['column']}: {column['why']}." for column in data.columns if column["why"]
    ]


def _criteria_panels(ranking: pd.DataFrame, best: ChosenModel) -> list[Panel]:
    wide = ranking[ranking["kind"] == RANDOM].sort_values("width")
    n = len(best.arrays["y"])
    span = [wide["width"].min(), wide["width"].max()] if len(wide) else [1, 2]
    panels = []
    for key, title in _CRITERIA.items():
        series = []
        for colour, activation in enumerate(ACTIVATIONS):
            rows = wide[(wide["activation"] == activation) & wide[key].notna()]
            errors = rows["se"] / n * (key == "bic_plus")
            if len(rows):
                series += [
                    Series.around(activation, rows["width"], rows[key], errors, colour=colour),
                    Series(x=rows["width"], y=rows[key], style="points", colour=colour),
                ]
        plain = ranking[ranking["kind"] != RANDOM].sort_values("kind", ascending=False)[key]
        for colour, (name, value) in zip((6, -1), plain.items(), strict=False):
            # A line far above the curves would flatten them.
            if value > wide[key].max() + 2 * (wide[key].max() - ranking[key].min()):
                name, value = f"{name}: {value:.3g}, off the scale", np.nan
            series.append(Series(label=str(name), x=span, y=[value] * 2, style="dashed", colour=colour))
        if key == "bic_plus" and best.kind == RANDOM:
            colour = ACTIVATIONS.index(best.activation)
            series.append(Series(x=[best.width], y=[-best.log_evidence / n], style="star", colour=colour))
        panels.append(Panel.of(title, "width", "nats per row", *series, xscale="log"))
    return panels


def _split(ranking: pd.DataFrame, best: ChosenModel) -> Section:
    known = ranking[ranking["fit"].notna()]
    is_alike = known["activation"].isin(["", best.activation or known["activation"].iloc[0]])
    rows = known[is_alike | (known["method"] == "sampled")].sort_values(["kind", "width"])
    names = list(rows.index)
    terms = rows[["fit", "kl"]]
    added = terms - terms.iloc[0]
    fit = Series(label="fit gained over the intercept", x=names, y=added["fit"], style="bars")
    penalty = Series(label="KL penalty added", x=names, y=added["kl"], style="points")
    return Section.of(
        "Fit and penalty",
        "The log evidence is the fit (the posterior mean of the log likelihood) minus the KL divergence from "
        "prior to posterior.",
        Figure.of(
            "fit-and-penalty",
            "The best model has the most bar above its point.",
            Panel.of("", "", "nats", fit, penalty),
        ),
        Table.of(rows.reset_index(names="candidate")[["candidate", "fit", "kl", "log_evidence"]]),
    )


def _predictive_checks(best: ChosenModel) -> Section:
    some = np.random.default_rng(0).permutation(len(best.arrays["y"]))[:_PLOTTED_ROWS]
    text, *panels = (_calibration if best.target.levels else _coverage)(best, some)
    figure = Figure.of("predictive-checks", "Good predictions follow the diagonal.", *panels)
    return Section.of("Predictive checks", text, figure)


def _calibration(best: ChosenModel, some: Any) -> tuple[Any, ...]:
    y = best.arrays["y"][some]
    said = best.predict_encoded(best.arrays["inputs"][some]).iloc[:, 1:].to_numpy()
    seen = y[:, None] == np.arange(said.shape[1])
    tenths = np.minimum(said.ravel() // 0.1, 9)
    bins = pd.DataFrame({"said": said.ravel(), "seen": seen.ravel()}).groupby(tenths)
    counts = zip(bins["seen"].sum(), bins.size(), strict=True)
    low, high = np.transpose([binomtest(*count).proportion_ci() for count in counts])
    points = Series(
        x=bins["said"].mean(), y=bins["seen"].mean(), low=low, high=high, style="points", colour=0
    )
    text = (
        f"The likeliest class is right in {np.mean(said.argmax(axis=1) == y):.0%} of the rows. {_IN_SAMPLE}"
    )
    return text, Panel.of("Calibration", "predicted probability", "observed frequency", _DIAGONAL, points)


def _coverage(best: ChosenModel, some: Any) -> tuple[Any, ...]:
    y = best.arrays["y"]
    levels = np.array([0.2, 0.5, 0.7, 0.8, 0.9, 0.95])
    if best.likelihood == "normal":
        dof, means, scales = best.exact.leave_one_out()
        smallest_level = np.abs(2 * stdtr(dof, (y - means) / scales) - 1)
        covered = np.mean(smallest_level[:, None] <= levels, axis=0)
        means = means[some]
        text = "Each row is predicted from all the others."
    else:
        tables = [best.predict_encoded(best.arrays["inputs"][some], level) for level in levels]
        covered = np.array(
            [np.mean((table["lower"] <= y[some]) & (y[some] <= table["upper"])) for table in tables]
        )
        means = tables[0]["mean"].to_numpy()
        text = _IN_SAMPLE
    span = [y.min(), y.max()]
    identity = Series.guide(span, span)
    dots = Series(x=means, y=y[some], style="dots", colour=0)
    points = Series(x=levels, y=covered, style="points", colour=0)
    return (
        f"The 90% intervals cover {covered[4]:.0%} of the rows. {text}",
        Panel.of("Predictions", "predicted", best.target.name[:50], identity, dots),
        Panel.of("Intervals", "stated coverage", "observed coverage", _DIAGONAL, points),
    )
