"""The report of a selection."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from ppl_gibbs.jobs.fingerprint import versions
from ppl_gibbs.report import record
from ppl_gibbs.report.record import Check, Figure, Panel, Report, Section, Series, strict
from ppl_gibbs.selection.candidates import ACTIVATIONS, KINDS
from ppl_gibbs.selection.chosen import ChosenModel
from ppl_gibbs.selection.search import TIE_NATS, Search
from ppl_gibbs.selection.table import Table

_CRITERIA = {"bic_plus": "BIC⁺", "loo": "leave-one-out loss", "bic": "classical BIC", "aic": "classical AIC"}
_PLOTTED_ROWS = 1500
_SHOWN_CANDIDATES = 6


def selection_report(
    table: Table,
    search: Search,
    ranking: pd.DataFrame,
    best: ChosenModel,
    checks: list[Check],
    **context: Any,
) -> Report:
    frame = ranking.rename_axis("candidate").reset_index()
    columns = ["candidate", "log_evidence", "se", "draws_sd", "tied", "method", *_CRITERIA]
    shown = frame[(frame.index < _SHOWN_CANDIDATES) | (frame["kind"] != KINDS[2])]
    ok = best.reliable and all(check.status == "pass" for check in checks)
    error = f" ± {best.se:.2f}" if best.se else ""
    verdict = (
        f"Chosen for {best.target.name!r}: {best.name}, {best.likelihood} likelihood, log evidence "
        f"{best.log_evidence:.2f}{error}."
    )
    described = {
        key: getattr(best, key)
        for key in (
            "name",
            "kind",
            "activation",
            "width",
            "likelihood",
            "log_evidence",
            "se",
            "draw_log_evidence",
            "reliable",
        )
    }
    extras = {
        "best": described,
        "candidates": frame.to_dict("records"),
        "columns": table.columns,
        "rows": table.rows,
        "leaks": table.leaks,
    }
    return Report(
        title=f"A model for {best.target.name}",
        ok=ok,
        verdict=verdict + ("" if ok else " NOT RELIABLE."),
        summary=[
            *best.reasons,
            *table.notes,
            *_about_ranking(search, ranking, best, len(table.y)),
            *_about_data(table),
        ],
        headline=[record.Table.of(shown[columns], "The leading candidates")],
        checks=checks,
        sections=[
            Section(
                title="Criteria against width",
                text="Criteria are in nats per row, and smaller is better; BIC⁺ is minus the log evidence "
                "per row. Random features are "
                "averaged over their draws: draws_sd is the spread of the log evidence between draws, and "
                "the bands are two standard "
                "errors. Classical BIC and AIC are undefined where the fit is saturated. Rows whose method "
                "is Laplace were only "
                "screened. Leave-one-out holds the prior's scale at its best value, and without a closed "
                "form it is approximate.",
                figures=[
                    Figure(
                        name="criteria",
                        caption="Dashed lines mark the two models without random features.",
                        panels=_criteria_panels(ranking, len(table.y), best),
                    )
                ],
                tables=[record.Table.of(frame[columns])],
            ),
            _split(ranking, best),
            _predictive_checks(best),
            Section(
                title="The data",
                text=" ".join(_about_data(table)),
                tables=[record.Table.from_rows(table.columns)],
            ),
        ],
        seeds=search.seeds,
        versions=versions(),
        **context,
        **strict(extras),
    )


def _listed(names: Any, most: int = 8) -> str:
    names = list(map(str, names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _about_ranking(search: Search, ranking: pd.DataFrame, best: ChosenModel, n: int) -> list[str]:
    lines = []
    if ties := [name for name in ranking.index[ranking["tied"]] if name != best.name]:
        lines.append(
            f"Tied with it, within {TIE_NATS:g} nat and two standard errors: {_listed(ties)}. Of tied "
            "kinds, the simplest is chosen."
        )
    others = {
        label: ranking[key].idxmin()
        for key, label in _CRITERIA.items()
        if key != "bic_plus" and ranking[key].notna().any()
    }
    if differing := [f"{label} prefers {name}" for label, name in others.items() if name != best.name]:
        lines.append(f"The criteria disagree: {'; '.join(differing)}.")
    if best.kind == KINDS[2] and best.width in (search.widths[0], search.widths[-1]):
        side = "widest" if best.width == search.widths[-1] else "narrowest"
        lines.append(
            f"The winner is at the edge of the grid, the {side} tried, so a model beyond it might do better."
        )
    if search.widths and search.widths[-1] < n:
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


def _about_data(table: Table) -> list[str]:
    inputs = [column for column in table.columns if column["use"] == "input"]
    lines = [f"Used {table.rows['used']:,} of {table.rows['read']:,} rows, and {len(inputs)} input columns."]
    for kind, title in [("number", "Numbers"), ("category", "Categories")]:
        if names := [column["column"] for column in inputs if column["type"] == kind]:
            lines.append(f"{title}: {_listed(names, 60)}.")
    lines += [
        f"Rows left out ({why}): {_listed(rows)}."
        for why, rows in table.rows.items()
        if isinstance(rows, list) and rows
    ]
    return lines + [
        f"Column left out: {column['column']}: {column['why']}." for column in table.columns if column["why"]
    ]


def _criteria_panels(ranking: pd.DataFrame, n: int, best: ChosenModel) -> list[Panel]:
    wide = ranking[ranking["kind"] == KINDS[2]].sort_values("width")
    span, panels = [wide["width"].min(), wide["width"].max()] if len(wide) else [1, 2], []
    for key, title in _CRITERIA.items():
        series = []
        for colour, activation in enumerate(ACTIVATIONS):
            rows = wide[(wide["activation"] == activation) & wide[key].notna()]
            errors = 2 * rows["se"].to_numpy() / n * (key == "bic_plus")
            if len(rows):
                series += [
                    Series.around(activation, rows["width"], rows[key], errors, colour=colour),
                    Series(x=rows["width"], y=rows[key], style="points", colour=colour),
                ]
        for colour, (name, row) in zip(
            (6, -1),
            ranking[ranking["kind"] != KINDS[2]].sort_values("kind", ascending=False).iterrows(),
            strict=False,
        ):
            series.append(Series(label=str(name), x=span, y=[row[key]] * 2, style="dashed", colour=colour))
        if key == "bic_plus" and best.kind == KINDS[2]:
            series.append(
                Series(
                    x=[best.width],
                    y=[-best.log_evidence / n],
                    style="star",
                    colour=ACTIVATIONS.index(best.activation),
                )
            )
        panels.append(Panel(title=title, xlabel="width", xscale="log", ylabel="nats per row", series=series))
    return panels


def _split(ranking: pd.DataFrame, best: ChosenModel) -> Section:
    known = ranking[ranking["fit"].notna()]
    rows = known[
        (known["activation"].isin(["", best.activation or known["activation"].iloc[0]]))
        | (known["method"] == "sampled")
    ]
    rows = rows.sort_values(["kind", "width"])
    series = [
        Series(
            label="fit gained over the intercept",
            x=list(rows.index),
            y=rows["fit"] - rows["fit"].iloc[0],
            style="bars",
        ),
        Series(
            label="KL penalty added", x=list(rows.index), y=rows["kl"] - rows["kl"].iloc[0], style="points"
        ),
    ]
    return Section(
        title="Fit and penalty",
        text="The log evidence is the fit (the posterior mean of the log likelihood) minus the KL "
        "divergence from prior to posterior.",
        figures=[
            Figure(
                name="fit-and-penalty",
                caption="The best model has the most bar above its point.",
                panels=[Panel(ylabel="nats", series=series)],
            )
        ],
        tables=[
            record.Table.of(
                rows.rename_axis("candidate").reset_index()[["candidate", "fit", "kl", "log_evidence"]]
            )
        ],
    )


def _predictive_checks(best: ChosenModel) -> Section:
    y = best.arrays["y"]
    some = np.random.default_rng(0).permutation(len(y))[:_PLOTTED_ROWS]
    levels = np.array([0.2, 0.5, 0.7, 0.8, 0.9, 0.95])
    in_sample = "These rows were also used in fitting, so the agreement is somewhat flattering."
    diagonal = Series(x=[0, 1], y=[0, 1], style="dashed", colour=-1)
    if best.target.levels:
        probabilities = best.predict_encoded(best.arrays["inputs"][some]).iloc[:, 1:].to_numpy()
        outcomes = y[some, None] == np.arange(probabilities.shape[1])
        bins = pd.DataFrame({"said": probabilities.ravel(), "seen": outcomes.ravel()}).groupby(
            np.minimum(probabilities.ravel() // 0.1, 9)
        )
        errors = 2 * np.sqrt(bins["said"].mean() * (1 - bins["said"].mean()) / bins.size()).to_numpy()
        points = Series.around("", bins["said"].mean(), bins["seen"].mean(), errors, style="points", colour=0)
        panels = [
            Panel(
                title="Calibration",
                xlabel="predicted probability",
                ylabel="observed frequency",
                series=[diagonal, points],
            )
        ]
        text = (
            f"The likeliest class is right in {np.mean(probabilities.argmax(axis=1) == y[some]):.0%} of the "
            f"rows. {in_sample}"
        )
    else:
        if best.likelihood == "normal":
            means, scales, dof = best.gaussian.leave_one_out()
            covered = np.mean(np.abs(2 * stdtr(dof, (y - means) / scales) - 1)[:, None] <= levels, axis=0)
            means, text = means[some], "Each row is predicted from all the others."
        else:
            tables = [best.predict_encoded(best.arrays["inputs"][some], level) for level in levels]
            covered = np.array(
                [np.mean((table["lower"] <= y[some]) & (y[some] <= table["upper"])) for table in tables]
            )
            means, text = tables[0]["mean"].to_numpy(), in_sample
        text = f"The 90% intervals cover {covered[4]:.0%} of the rows. {text}"
        identity = Series(x=[y.min(), y.max()], y=[y.min(), y.max()], style="dashed", colour=-1)
        panels = [
            Panel(
                title="Predictions",
                xlabel="predicted",
                ylabel=best.target.name[:50],
                series=[identity, Series(x=means, y=y[some], style="dots", colour=0)],
            ),
            Panel(
                title="Intervals",
                xlabel="stated coverage",
                ylabel="observed coverage",
                series=[diagonal, Series(x=levels, y=covered, style="points", colour=0)],
            ),
        ]
    return Section(
        title="Predictive checks",
        text=text,
        figures=[
            Figure(name="predictive-checks", caption="Good predictions follow the diagonal.", panels=panels)
        ],
    )
