"""Beyond the paper: classification from sampled evidences, and where evidence and test loss disagree."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

from ppl_gibbs.checks.paper.common import TEST_ROWS, Topics, band, experiment, mean_and_se, regression
from ppl_gibbs.checks.settings import PaperSettings
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.record import Figure, Grid, Panel, Section, Series

_LATENT_SD = 6.0
_RIDGES = np.geomspace(1e-4, 100, 13)


def _widths(paper: PaperSettings) -> list[int]:
    return sorted(
        {
            min(max(int(share * paper.n), 1), paper.widest)
            for share in (0.05, 0.125, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6)
        }
    )


def classification_job(paper: PaperSettings, seed: int) -> dict[str, Any]:
    prior_sd, rng = _LATENT_SD / np.sqrt(paper.teacher_width), np.random.default_rng(seed)
    source = experiment(paper, seed, standardise=True, teacher="features", teacher_sd=prior_sd)
    (features, eta), (test_features, test_eta) = source.noiseless(paper.n), source.noiseless(TEST_ROWS)
    y, signs = rng.binomial(1, expit(eta)), 2 * rng.binomial(1, expit(test_eta)) - 1
    rows = []
    for p in _widths(paper):
        problem = Regression(features[:, :p], y, "bernoulli", prior_sd=prior_sd)
        result = problem.evidence(seed=seed + p, target_se=0.5)
        scores = log_expit(signs * (problem.predictor(result).coefficients @ test_features[:, :p].T))
        rows.append(
            {
                "bic_plus": result.bic_plus,
                "penalty": result.kl / paper.n,
                "train": result.expected_risk,
                "test": -scores.mean(),
            }
            | {
                "predictive": np.log(len(scores)) - logsumexp(scores, axis=0).mean(),
                "gap": -scores.mean() - result.expected_risk,
            }
            | {"bic": problem.classical().bic, "unreliable": not result.reliable}
        )
    return {key: [row[key] for row in rows] for key in rows[0]}


def map_job(paper: PaperSettings, seed: int) -> dict[str, Any]:
    values = []
    for offset in range(paper.seeds // 3):
        source = experiment(paper, seed + offset)
        test = source.sample(TEST_ROWS)
        values.append(
            [
                regression(paper, source, ridge).sweep_widths(test=test)[["bic_plus", "test_loss"]]
                for ridge in _RIDGES
            ]
        )
    return dict(zip(["bic_plus", "test_loss"], np.moveaxis(np.mean(values, axis=0), -1, 0), strict=True))


def plan(suite: Topics) -> None:
    for index in range(suite.paper.classification_seeds):
        suite.add(f"classification {index + 1}", classification_job, paper=suite.paper)
    suite.add("map over p and λ", map_job, paper=suite.paper)


def assess(suite: Topics) -> None:
    paper, widths = suite.paper, _widths(suite.paper)
    runs = [suite.results[f"classification {index + 1}"] for index in range(paper.classification_seeds)]
    curves = {key: mean_and_se(np.array([run[key] for run in runs], float)) for key in runs[0]}
    unreliable = int(np.sum([run["unreliable"] for run in runs]))
    check = suite.within(
        "classification: sampled evidences marked unreliable",
        unreliable,
        0,
        0,
        f"of {len(runs) * len(widths)}",
    )
    check.status = "inconclusive" if unreliable else "pass"

    def panel(title: str, stars: tuple[str, ...] = (), **labels: str) -> Panel:
        series = [band(label, widths, curves[key], colour=i) for i, (key, label) in enumerate(labels.items())]
        for colour, key in enumerate(stars):
            if np.isfinite(means := curves[key]["mean"]).any():
                series.append(
                    Series(x=[widths[np.nanargmin(means)]], y=[np.nanmin(means)], style="star", colour=colour)
                )
        return Panel(
            title=title, xlabel="width p", xscale="log", ylabel="nats per observation", series=series
        )

    first = [
        panel("Log loss", predictive="test, predictive", test="test, Gibbs", train="train, Gibbs"),
        panel("Criteria", ("bic_plus", "bic"), bic_plus="BIC⁺", bic="BIC"),
    ]
    second = [
        panel("Penalty and gap", penalty="KL / n", gap="generalisation gap, Gibbs"),
        panel("The terms of BIC⁺", bic_plus="BIC⁺", train="loss", penalty="KL / n"),
    ]

    surfaces = {key: np.array(values) for key, values in suite.results["map over p and λ"].items()}
    p = np.unique(np.geomspace(1, paper.widest, 40).round().astype(int))
    ranks = {
        key: stats.rankdata(values[:, p - 1]).reshape(len(_RIDGES), -1) / (len(p) * len(_RIDGES))
        for key, values in surfaces.items()
    }
    series, best = [], {}
    for colour, key, label in [(6, "bic_plus", "evidence"), (2, "test_loss", "test loss")]:
        row, column = np.unravel_index(np.argmin(surfaces[key]), surfaces[key].shape)
        best[label] = f"p = {column + 1}, λ = {_RIDGES[row]:.2g}"
        series += [
            Series(
                label=f"best p by {label}", x=np.argmin(surfaces[key], axis=1) + 1, y=_RIDGES, colour=colour
            ),
            Series(x=[column + 1], y=[_RIDGES[row]], style="star", colour=colour),
        ]
    grid = Grid(
        label="blue: evidence ranks it higher; red: test loss does",
        x=p,
        y=_RIDGES,
        values=np.round(ranks["bic_plus"] - ranks["test_loss"], 3),
    )
    disagreement = Panel(xlabel="width p", ylabel="λ", xscale="log", yscale="log", grid=grid, series=series)
    suite.sections += [
        Section(
            title="Beyond the paper: classification",
            text=f"Figures 1 and 2 for a logistic model, from sampled evidences, over {len(runs)} seeds. "
            "The teacher has "
            f"{paper.teacher_width} standardised features and weights drawn from the prior. Classical BIC "
            "ends where the classes become separable.",
            figures=[
                Figure(
                    name="figure-1-logistic",
                    caption="Bands are two standard errors over seeds; stars mark the minimum of the mean "
                    "curve.",
                    panels=first,
                ),
                Figure(
                    name="figure-2-logistic",
                    caption="The penalty beside the gap, and the terms of BIC⁺.",
                    panels=second,
                ),
            ],
        ),
        Section(
            title="Beyond the paper: evidence against test loss",
            text=f"With the linear teacher, the evidence prefers {best['evidence']}, and the test loss of "
            f"the posterior mean prefers {best['test loss']}. "
            "The evidence asks how well the prior predicted the data, and the test loss how well the "
            "fitted model predicts.",
            figures=[
                Figure(
                    name="disagreement",
                    caption="The difference between each model's two percentile ranks; stars mark each "
                    "overall best.",
                    panels=[disagreement],
                )
            ],
        ),
    ]
