"""Pictures of a comparison, and the report of the `compare` command."""

import textwrap
from typing import Any

import pandas as pd

from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table, strict
from ppl_gibbs.report.text import factor, with_error

_TERMS = [
    "model",
    "reliable",
    "fit",
    "kl",
    "kl_se",
    "bic_plus",
    "elpd_loo",
    "loo_se",
    "pareto_k",
    "loo_reliable",
]


def plot_compare(table: pd.DataFrame, ax: Any = None) -> Any:
    """Plot the result of `compare` or of `prior_sensitivity`."""
    return (_curve_panel if "scale" in table else _ranking_panel)(table).draw(ax)


def _ranking_panel(table: pd.DataFrame) -> Panel:
    names = [
        str(name) + ("" if reliable else " (NOT RELIABLE)") for name, reliable in table["reliable"].items()
    ]
    series = Series.around("", names, table["log_bayes_factor"], table["log_bayes_factor_se"], style="points")
    return Panel.of("Against the best model, ± 2 se", "", "log Bayes factor", series)


def _curve_panel(curve: pd.DataFrame) -> Panel:
    series = []
    for name, rows in curve.groupby("model", sort=False):
        label = str(name) + ("" if rows["reliable"].all() else " (NOT RELIABLE at some scales)")
        points = rows.sort_values("scale")[["scale", "log_bayes_factor", "log_bayes_factor_se"]]
        series.append(Series.around(label, *points.to_numpy(float).T, style="marked"))
    title = textwrap.shorten(f"Widening the priors of {_widened(curve)}", 70, placeholder=" …")
    against = f"log Bayes factor against {curve['reference'].iloc[0]}"
    return Panel.of(title, "scale", against, *series, xscale="log")


def _widened(curve: pd.DataFrame) -> str:
    return (
        ", ".join(dict.fromkeys(name for names in curve["priors"] for name in names.split(", ") if name))
        or "each model"
    )


def comparison_report(table: pd.DataFrame, curve: pd.DataFrame | None, **context: Any) -> Report:
    ok = all(part["ranking_reliable"].all() for part in (table, curve) if part is not None)
    frame = table.reset_index(names="model")
    best, second = table.index[:2]
    lead = -table["log_bayes_factor"].iloc[1]
    lead_se = table["log_bayes_factor_se"].iloc[1]
    verdict = (
        f"{best} leads {second} by {with_error(lead, lead_se)} nats, a Bayes factor of {factor(lead)}."
        if lead > 2 * lead_se
        else f"{best} and {second} are tied within the Monte Carlo error ({with_error(lead, lead_se)} nats)."
    )
    terms = Section.of(
        "Fit, penalty and prediction",
        "Each log evidence is the mean log likelihood (fit) minus the KL divergence from prior to posterior. "
        "Leave-one-out (ArviZ's elpd, larger is better) asks another question, how well the fitted model "
        "predicts, and may rank differently.",
        Figure.of("bayes-factors", "Errors are Monte Carlo errors.", _ranking_panel(table)),
        Table.of(frame[_TERMS].dropna(axis=1, how="all")),
    )
    report = Report(
        title="Comparison of models",
        ok=ok,
        verdict=verdict if ok else f"NOT RELIABLE; see the notes. {verdict}",
        summary=[f"{name}: {notes}" for name, notes in table["notes"].items() if notes],
        headline=[Table.of(frame.iloc[:, :8].dropna(axis=1, how="all"))],
        sections=[terms],
        **context | {"models": strict(frame.to_dict("records"))},
    )
    if curve is not None:
        add_curve(report, table, curve)
        report.lead = "prior-scale"
    return report


def add_curve(report: Report, table: pd.DataFrame, curve: pd.DataFrame) -> None:
    for name, note in curve[["model", "notes"]].drop_duplicates().to_numpy():
        report.summary += [f"{name}, scaled: {note}"] * (note not in table.at[name, "notes"])
    best = table.index[0]
    winners = curve.query("rank == 1").itertuples()
    if flipped := ", ".join(f"{row.model} at {row.scale:g}" for row in winners if row.model != best):
        report.summary.append(
            f"With the priors of {_widened(curve)} scaled, the best model becomes: {flipped}."
        )
    else:
        report.summary.append(f"{best} leads at every scale tried for the priors of {_widened(curve)}.")
    text = (
        f"The priors of {_widened(curve)} are widened by the same factor, each effect once. The others stay."
    )
    figure = Figure.of(
        "prior-scale", "Only the marked scales were run. Bands are two standard errors.", _curve_panel(curve)
    )
    shown = Table.of(curve.iloc[:, :8].dropna(axis=1, how="all"))
    report.sections.append(Section.of("Dependence on the prior", text, figure, shown))
