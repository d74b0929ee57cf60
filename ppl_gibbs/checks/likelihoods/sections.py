"""The report's sections on the likelihoods."""

import numpy as np

from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table

from ..figures import chains_figure, errors_panel, errors_row, faults_section, scores_panel
from .jobs import CALIBRATION_SHAPE
from .suite import LikelihoodSuite


def show(suite: LikelihoodSuite, report: Report) -> None:
    faults = faults_section(
        report, "Each mistake was put into the model of the first likelihood that it applies to"
    )
    calibration = [_calibration(suite)] if suite.runs("calibration, ") else []
    report.sections = [_evidence(suite), _moments(suite), *calibration, faults]


def _evidence(suite: LikelihoodSuite) -> Section:
    rows = [{"likelihood": name} | errors_row(run) for name, run in suite.runs("evidence, ").items()]
    panels = []
    for title, is_shared in [("Independent latents", False), ("With a shared latent", True)]:
        if part := [row for row in rows if ("shared" in row["likelihood"]) == is_shared]:
            names, errors, se = Table.from_rows(part).select("likelihood", "error", "se")
            panels.append(errors_panel(title, [name.split(",")[0] for name in names], errors, se))
    return Section.of(
        "The evidence",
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
            title, {"all likelihoods": np.concatenate([run["scores"][kind] for run in runs.values()])}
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
