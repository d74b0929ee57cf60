"""Figures 1 and 2 for logistic and Poisson models: the limit, expectation propagation and sampling."""

from typing import Any

import numpy as np

from ppl_gibbs.report.record import Figure, Panel, Section, Series

from .. import limit
from . import setups
from .five_figures import band
from .jobs import mean_and_se
from .suite import PaperSuite


def sections(suite: PaperSuite) -> list[Section]:
    return [_section(suite, model) for model in setups.OTHER_LIKELIHOODS]


def _section(suite: PaperSuite, model: str) -> Section:
    paper = suite.paper
    run, sampled = suite.results[f"analytic, {model}"], list(suite.runs(f"sampled, {model} ").values())
    widths, marked, fine = setups.analytic_widths(paper), setups.sampled_widths(paper), run["limit"]["p"]

    def panel(title: str, *extra: Series, **labels: str) -> Panel:
        series = []
        for colour, (key, label) in enumerate(labels.items()):
            series += [
                Series(label=label, x=fine, y=run["limit"][key], colour=colour),
                band(
                    "",
                    widths,
                    mean_and_se([table[key] for table in run["analytic"]]),
                    style="points",
                    colour=colour,
                ),
            ]
            if key in sampled[0][0]:
                dots = [row[key] for rows in sampled for row in rows]
                series.append(Series(x=marked * len(sampled), y=dots, style="crosses", colour=colour))
        return Panel.of(title, "width p", "nats per observation", *series, *extra, xscale="log")

    best = int(np.argmin(run["limit"]["bic_plus"]))
    chosen = np.median([widths[int(np.argmin(table["bic_plus"]))] for table in run["analytic"]])
    classical: Any = np.array(run["classical"], float)
    criteria = panel(
        "Criteria",
        Series(label="BIC, one data set", x=widths, y=classical, style="marked", colour=1),
        Series(x=[fine[best]], y=[run["limit"]["bic_plus"][best]], style="star", colour=0),
        bic_plus="BIC⁺",
    )
    losses = panel(
        "Log loss", test_loss="test, posterior mean", test_risk="test, Gibbs", expected_risk="train, Gibbs"
    )
    gap = panel("Penalty and gap", penalty="KL / n", gap="generalisation gap, Gibbs")
    terms = panel(
        "The terms of BIC⁺",
        bic_plus="BIC⁺",
        expected_risk="loss",
        l2_term="ℓ₂ term",
        covariance_term="covariance term",
    )
    key = (
        f"Lines: the limit. Points: expectation propagation on {len(run['analytic'])} data sets, ± 2 se. "
        f"Crosses: sampled, on each of the first {len(sampled)}."
    )
    return Section.of(
        f"Beyond the paper: {model} regression",
        f"The teacher has {paper.teacher_width} standardised features and weights drawn from the prior. With "
        f"no data drawn, the limit puts the best width at {fine[best]}; among the {len(widths)} widths "
        f"tried, the data sets' median choice is {chosen:.0f}. The limit's check allows {limit.ALLOWANCE}. "
        "Classical BIC ends where the likelihood has no maximum.",
        Figure.of(f"figure-1-{model.lower()}", f"Figure 1, {model}. {key}", losses, criteria),
        Figure.of(f"figure-2-{model.lower()}", f"Figure 2, {model}. {key}", gap, terms),
    )
