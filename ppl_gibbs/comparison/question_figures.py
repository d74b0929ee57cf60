"""Pictures of a test of one parameter and of an average over models, and their commands' reports."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table, strict
from ppl_gibbs.support.arrays import Array

from .averaging import Average
from .figures import add_curve
from .parameter import BayesFactor

_BINS = 400
_MODELS_SHOWN, _ELEMENTS_SHOWN = 20, 8


def parameter_panel(test: BayesFactor) -> Panel:
    prior, posterior = test.prior_draws.ravel(), test.posterior_draws
    ends = [end for end in test.null if np.isfinite(end)]
    span = [*np.quantile(posterior, [0.001, 0.999]), *ends]
    # As much of the prior as leaves the posterior visible.
    low, high = np.clip(np.quantile(prior, [0.1, 0.9]), min(span) - np.ptp(span), max(span) + np.ptp(span))
    margin = np.ptp(span) / 10
    edges = np.linspace(min(*span, low) - margin, max(*span, high) + margin, _BINS + 1)
    x = (edges[1:] + edges[:-1]) / 2
    is_allowed = (
        ((x < test.null[0]) | (x > test.null[1]))
        & (x > min(prior.min(), posterior.min()))
        & (x < max(prior.max(), posterior.max()))
    )
    curves = {"prior": _density(prior, edges, is_allowed)}
    for index, draws in enumerate(posterior.T[:_ELEMENTS_SHOWN]):
        label = "posterior" if posterior.shape[1] == 1 else f"posterior of {test.elements[index]}"
        curves[label] = _density(draws, edges, is_allowed)
    top = 1.05 * max(map(np.max, curves.values()))
    nulls = [
        Series.guide([end, end], [0, top], test.hypotheses["null"] * (end == ends[0]))
        for end in dict.fromkeys(ends)
    ]
    title = f"Under {test.hypotheses['alternative']}" + ("" if test.reliable else " (NOT RELIABLE)")
    series = [Series(label=label, x=x, y=y) for label, y in curves.items()]
    return Panel.of(title, test.parameter, "density", *series, *nulls)


def _density(draws: Array, edges: Array, is_allowed: Array) -> Array:
    """A kernel estimate, which is not smeared across the edges of the support."""
    counts, step = np.histogram(draws, edges)[0], edges[1] - edges[0]
    inside = draws[(draws >= edges[0]) & (draws <= edges[-1])]
    width = max(np.std(inside) * len(inside) ** -0.2 / step, 1) if len(inside) else 1
    smooth, share = (
        gaussian_filter1d(values * 1.0, width, mode="constant")
        for values in (counts * is_allowed, is_allowed)
    )
    return np.where(is_allowed, smooth / np.maximum(share, 1e-12), 0) / len(draws) / step


def parameter_report(test: BayesFactor, curve: pd.DataFrame | None, **context: Any) -> Report:
    frame = test.table.reset_index(names="hypothesis")
    frame["hypothesis"] = [f"{name}: {test.hypotheses[name]}" for name in test.table.index]
    figure = Figure.of(
        "parameter",
        "Densities are estimated from draws. A vector's priors are pooled.",
        parameter_panel(test),
    )
    text = "The Bayes factor compares how well the two hypotheses predicted the data, before they were seen."
    result = {"parameter": test.parameter, "log_bayes_factor": test.log_bayes_factor, "se": test.se}
    report = Report(
        title=f"Test of {test.parameter}",
        ok=test.reliable and (curve is None or bool(curve["ranking_reliable"].all())),
        verdict=test.sentence,
        summary=test.notes,
        headline=[Table.of(frame.iloc[:, :8].dropna(axis=1, how="all"))],
        sections=[Section.of("Prior and posterior", text, figure)],
        **context | strict(result | {"hypotheses": test.hypotheses}),
    )
    if curve is not None:
        add_curve(report, test.table, curve)
    return report


def inclusion_panel(average: Average) -> Panel:
    table = average.inclusion
    names = list(map(str, table.index))
    return Panel.of(
        "Inclusion, ± 2 se" + ("" if average.reliable else " (NOT RELIABLE)"),
        "",
        "probability",
        Series(label="before the data", x=names, y=table["prior_probability"], style="bars", colour=-1),
        Series.around(
            "after", names, table["probability"], table["probability_se"], style="points", colour=0
        ),
    )


def average_report(average: Average, **context: Any) -> Report:
    terms, models = average.inclusion.reset_index(names="term"), average.models.reset_index(names="model")
    text = (
        "A term's probability is the sum over the models that have it. Its Bayes factor is the change in "
        "the odds of those models. Errors are Monte Carlo errors."
    )
    figure = Figure.of(
        "inclusion", "The prior probabilities follow from those of the models.", inclusion_panel(average)
    )
    best = Table.of(models.iloc[:_MODELS_SHOWN, :8].dropna(axis=1, how="all"), "The best models")
    return Report(
        title="Average over models",
        ok=average.reliable,
        verdict=average.verdict,
        summary=average.remarks,
        headline=[Table.of(terms)] * (not terms.empty),
        sections=[Section.of("Terms and models", text, *[figure] * (not terms.empty), best)],
        **context | strict({"inclusion": terms.to_dict("records"), "models": models.to_dict("records")}),
    )
