"""The paper report's sections after its five figures."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy import stats

from ppl_gibbs.report.record import Figure, Grid, Panel, Report, Section, Series, Table

from . import five_figures, other_likelihoods, setups
from .five_figures import band
from .jobs import mean_and_se
from .setups import BOUNDED_BETAS, LOGISTIC_SIZES, RANK, RIDGES, SIZES
from .suite import PaperSuite


def show(suite: PaperSuite, report: Report) -> None:
    report.lead = "figure-1-prior"
    report.sections = [
        *five_figures.sections(suite),
        _identities(suite),
        _classical_limit(suite),
        *other_likelihoods.sections(suite),
        _disagreement(suite),
    ]
    counts = Counter(finding.verdict for finding in report.findings)
    report.summary.append(
        f"Of {counts.total()} claims of the paper, {counts['holds']} held, {counts['holds in part']} held "
        f"only under stated settings, and {counts['fails']} failed. These findings are apart from the checks "
        "of this package's code."
    )


def _identities(suite: PaperSuite) -> Section:
    minimised = suite.results["Lemma 2"]
    bounded = suite.results["Lemma 1"]
    rows = []
    for name, (p, beta) in setups.proposition_2_cases(suite.paper).items():
        run = suite.results[name]
        rows.append(
            {
                "p": p,
                "β": f"{beta:g}",
                "I_SKL / β": run["information"],
                "direct gap": run["gap"],
                "se of the difference": run["se"],
                "AIC⁺ penalty": run["loo"],
                "p / n": p / suite.paper.n,
            }
        )
    table = Table.from_rows(rows)
    information, gap, se = table.select(*table.columns[2:5])
    risk = [
        Series(label=f"{key} scaled", x=setups.SCALINGS, y=np.subtract(minimised[key], minimised["bic_plus"]))
        for key in ("mean", "spread")
    ]
    bound = Series(label="bound", x=BOUNDED_BETAS, y=bounded["bound"], style="dashed")
    sides = (
        Series.guide(span := [0, 1.05 * max(gap)], span),
        Series.around("", information, gap, se, style="points", colour=0),
    )
    panels = [
        Panel.of("Lemma 2", "factor on the Gibbs posterior", "information risk above −(log Z)/β", *risk),
        Panel.of("Lemma 1", "β", "0–1 loss", band("gap", BOUNDED_BETAS, bounded["gap"]), bound, xscale="log"),
        Panel.of("Proposition 2", "I_SKL / β", "direct generalisation gap", *sides),
    ]
    return Section.of(
        "Lemmas 1 and 2, and Proposition 2",
        "I_SKL is the mean KL divergence between the posteriors of two independent data sets, and the direct "
        "gap comes from other data sets again. AIC⁺ estimates the same gap from one data set by exact "
        "leave-one-out, and the last column is the classical penalty.",
        Figure.of("identities", "Bands and bars are two standard errors.", *panels),
        table,
    )


def _classical_limit(suite: PaperSuite) -> Section:
    growth = {name: mean_and_se(values) for name, values in suite.results["classical limit"].items()}
    runs = pd.DataFrame(suite.results["Laplace's error"])

    penalties = [band(f"{name} columns", SIZES, growth[name]) for name in ("independent", "dependent")]
    penalties.append(Series.guide(SIZES, RANK / 2 * np.log(SIZES), "(rank/2) log n"))
    gap = band("leave-one-out", SIZES, growth["gap"]), Series.guide(SIZES, RANK, "p")
    laplace = (
        Series.around(
            "", LOGISTIC_SIZES, runs["laplace"] - runs["log_partition"], runs["se"], style="points"
        ),
        Series.guide(LOGISTIC_SIZES, 0.0),
    )
    panels = [
        Panel.of("The KL penalty", "n", "nats", *penalties, xscale="log"),
        Panel.of("n × the gap", "n", "", *gap, xscale="log"),
        Panel.of("Laplace, logistic model", "n", "Laplace − SMC (nats)", *laplace, xscale="log"),
    ]
    entropies = [
        {
            "quantity": name,
            "exact": row["exact"],
            "sampled": np.mean(row["sampled"]),
            "se": stats.sem(row["sampled"]),
        }
        for name, row in suite.results["entropies"].items()
    ]
    return Section.of(
        "The classical limit",
        "With a fixed prior and few parameters, BIC⁺ and AIC⁺ should become BIC and AIC, and Laplace's "
        "approximation exact. Tolerances include p²/n for the next term of each expansion.",
        Figure.of("classical-limit", "Bands and bars are two standard errors.", *panels),
        Table.from_rows(entropies, "KL = cross-entropy − entropy, at n = 40 and p = 60"),
    )


def _disagreement(suite: PaperSuite) -> Section:
    p = np.unique(np.geomspace(1, suite.paper.widest, 40).round().astype(int))
    series = []
    best = []
    ranks = []
    for colour, key, label in [(6, "bic_plus", "evidence"), (2, "test_loss", "test loss")]:
        surface = np.array(suite.results["map over p and λ"][key])
        row, column = np.unravel_index(np.argmin(surface), surface.shape)
        best.append(f"p = {column + 1}, λ = {RIDGES[row]:.2g}")
        shown = surface[:, p - 1]
        ranks.append(stats.rankdata(shown).reshape(shown.shape) / shown.size)
        series.append(
            Series(label=f"best p by {label}", x=np.argmin(surface, axis=1) + 1, y=RIDGES, colour=colour)
        )
        series.append(Series(x=[column + 1], y=[RIDGES[row]], style="star", colour=colour))
    label = "blue: evidence ranks it higher; red: test loss does"
    grid = Grid(label=label, x=p, y=RIDGES, values=np.round(ranks[0] - ranks[1], 3))
    caption = "The difference between each model's two percentile ranks; stars mark each overall best."
    return Section.of(
        "Beyond the paper: evidence against test loss",
        f"With the linear teacher, the evidence prefers {best[0]}, and the test loss of the posterior mean "
        f"prefers {best[1]}. The evidence asks how well the prior predicted the data, and the test loss how "
        "well the fitted model predicts.",
        Figure.of(
            "disagreement",
            caption,
            Panel.of("", "width p", "λ", *series, xscale="log", yscale="log", grid=grid),
        ),
    )
