"""The report's sections on the likelihoods."""

import numpy as np
from scipy import stats

from ppl_gibbs.comparison.judge import ANALYTIC_ALLOWANCE
from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table

from .. import limit
from ..figures import chains_figure, errors_panel, errors_row, scores, scores_panel
from .jobs import CALIBRATION_SHAPE
from .suite import LikelihoodSuite, limit_errors


def show(suite: LikelihoodSuite, report: Report) -> None:
    calibration = [_calibration(suite)] if suite.runs("calibration, ") else []
    limits = [_limit(suite)] if suite.limits() else []
    report.sections = [_analytic(suite, report), *limits, _evidence(suite), _moments(suite), *calibration]
    obstacles = {run["obstacle"] for run in suite.runs("limit, ").values() if "obstacle" in run}
    report.summary += [f"A limit was left out. {obstacle}" for obstacle in sorted(obstacles)]


def _analytic(suite: LikelihoodSuite, report: Report) -> Section:
    rows = []
    for name, run in suite.runs("correlated, ").items():
        likelihood, width = name.rsplit(", ", 1)
        analytic = run["analytic"]
        rows.append(
            {
                "likelihood": likelihood,
                "width": width,
                "sampled log Z": run["log_partition"],
                "analytic − sampled": analytic["log_partition"] - run["log_partition"],
                "se": run["se"],
                "analytic's own error": analytic["error"],
                "the same for KL": analytic["kl"] - run["kl"],
                "KL se": run["kl_se"],
                "times as quick": round(run["seconds"][0] / run["seconds"][1]),
            }
        )
    panels = []
    for width in dict.fromkeys(row["width"] for row in rows):
        part = Table.from_rows([row for row in rows if row["width"] == width])
        names, errors, se = part.select("likelihood", "analytic − sampled", "se")
        panels.append(errors_panel(width, names, errors, se, "analytic − sampled (nats)"))
    largest = max(abs(row["analytic − sampled"]) for row in rows)
    report.summary.append(
        f"On correlated features, analytic and sampled log Z differ by at most {largest:.2g} nats."
    )
    return Section.of(
        "Analytic against sampled",
        "On correlated random features there is no exact answer. Expectation propagation and the sampler "
        f"share only the model, and must agree within the sampler's error plus {ANALYTIC_ALLOWANCE} nats, or "
        "the approximation's own error where that is larger.",
        Figure.of(
            "analytic", f"The analytic log Z against the sampled one, at n = {suite.settings['n']}.", *panels
        ),
        Table.from_rows(rows),
    )


def _limit(suite: LikelihoodSuite) -> Section:
    means, spreads, rows = [], [], []
    for colour, (name, runs) in enumerate(suite.limits().items()):
        sizes, errors = zip(*sorted(limit_errors(runs).items()), strict=True)
        bias, se = [error.mean() for error in errors], [stats.sem(error) for error in errors]
        apart = np.multiply(sizes, 1.02**colour)  # So that the bars do not hide each other.
        means.append(Series.around(name, apart, bias, se, style="points", colour=colour))
        rms = [np.sqrt(np.mean(error**2)) for error in errors]
        spreads.append(Series(label=name, x=sizes, y=rms, style="marked", colour=colour))
        limits = [run["limit"]["bic_plus"] for run in sorted(runs, key=lambda run: run["n"])]
        rows += [[name, *row] for row in zip(sizes, limits, bias, se, strict=True)]
    guide = Series.guide(sizes, 0.6 * rms[0] * np.sqrt(sizes[0] / np.array(sizes)), "1/√n")
    unit = "nats per observation"
    return Section.of(
        "Analytic against the limit",
        "The limit comes from the features' and the teacher's moments alone. The mean over data sets must "
        f"meet it within its error plus {limit.ALLOWANCE}, and one data set's distance from it must fall as "
        "1/√n.",
        Figure.of(
            "limit",
            "BIC⁺ by expectation propagation, less its limit.",
            Panel.of("The mean, ± 2 se", "n", unit, *means, Series.guide(sizes, 0.0), xscale="log"),
            Panel.of("The root mean square", "n", unit, *spreads, guide, xscale="log", yscale="log"),
        ),
        Table(columns=["likelihood", "n", "limit", "mean − limit", "se"], rows=rows),
    )


def _evidence(suite: LikelihoodSuite) -> Section:
    rows = [{"likelihood": name} | errors_row(run) for name, run in suite.runs("evidence, ").items()]
    panels = []
    for title, is_shared in [("Independent latents", False), ("With a shared latent", True)]:
        if part := [row for row in rows if ("shared" in row["likelihood"]) == is_shared]:
            names, errors, se = Table.from_rows(part).select("likelihood", "error", "se")
            panels.append(errors_panel(title, [name.split(",")[0] for name in names], errors, se))
    return Section.of(
        "Sampled against quadrature",
        "When the rows of the features are orthogonal, the latents are independent under the prior, and the "
        "evidence is a product of one-dimensional integrals. An intercept, shared by all rows, adds real "
        "correlation and one outer integral. The sampler knows neither fact. The categorical model has three "
        "classes and a quarter of the rows.",
        Figure.of("evidence", "Sampled minus quadrature.", *panels),
        Table.from_rows(rows),
    )


def _moments(suite: LikelihoodSuite) -> Section:
    runs = suite.runs("NUTS, ")
    rows = []
    for name, run in runs.items():
        sampled = suite.evidence_beside_nuts(name)
        rows.append(
            {
                "likelihood": name,
                "quadrature": sampled["exact"] + sampled["exact_kl"],
                "NUTS": run["fit"]["mean"],
                "NUTS se": run["fit"]["se"],
                "evidence": sampled["fit"],
                "evidence se": sampled["fit_se"],
            }
        )
    panels = [
        scores_panel(
            title,
            {"all likelihoods": np.concatenate([scores(run["moments"][kind]) for run in runs.values()])},
        )
        for kind, title in [("mean", "Means"), ("variance", "Variances")]
    ]

    return Section.of(
        "The posterior",
        "NUTS samples each model as it is written. Each latent's mean and variance are compared with "
        "quadrature, and the mean log likelihood with the evidence's.",
        Figure.of("moments", "Correct draws follow the diagonal.", *panels),
        chains_figure(run, f" for {name}"),
        Table.from_rows(rows, "The mean log likelihood"),
    )


def _calibration(suite: LikelihoodSuite) -> Section:
    pooled = np.concatenate(list(suite.runs("calibration, ").values()))
    panels = []
    curves = {"all likelihoods": pooled, "planted fault": np.array(suite.results["planted, calibration"])}
    for column, title in enumerate(["One weight", "The weights' norm", "The log likelihood"]):
        series = [Series.guide([0, 1], [0, 1])]
        for colour, (label, ranks) in enumerate(curves.items()):
            shares = np.arange(1, len(ranks) + 1) / len(ranks)
            series.append(Series(label=label, x=np.sort(ranks[:, column]), y=shares, colour=colour))
        panels.append(Panel.of(title, "rank of the true value", "share of data sets", *series))
    return Section.of(
        "Simulation-based calibration",
        f"Weights are drawn from the prior and data from the likelihood, at (n, p) = {CALIBRATION_SHAPE}. "
        "The true values must then rank uniformly among the posterior draws. A loss defines no such data, "
        "so it is left out.",
        Figure.of("calibration", "Uniform ranks follow the diagonal.", *panels),
    )
