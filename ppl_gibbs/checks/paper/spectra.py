"""Figure 3, the spectrum, and Lemma 3 against simulation."""

from typing import Any

import numpy as np

from ppl_gibbs.checks.paper.common import Topics, band, experiment, mean_and_se, regression
from ppl_gibbs.checks.settings import PaperSettings
from ppl_gibbs.exact import limits
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.features import moments
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.record import Figure, Panel, Section, Series, Table

_FIGURE_ACTIVATIONS = ("quadratic", "relu", "sigmoid")
_LARGE_ACTIVATIONS = ("relu", "tanh", "sigmoid")
_RIDGE_FACTORS = (0.2, 1, 10)
_RATIOS = np.array([0.5, 1, 2])
_LARGE_DRAWS, _LARGE_FACTOR = 8, 8
# Lemma 3 is a limit: at finite n, the mean term differs from it by up to this many nats divided by n.
_BIAS_TIMES_N = 1.5


def covariance_job(paper: PaperSettings, activation: str, seed: int) -> list[dict[str, Any]]:
    sources = [experiment(paper, seed + offset, activation=activation) for offset in range(paper.seeds // 3)]
    return [
        mean_and_se(
            [
                regression(paper, source, factor * paper.ridge).sweep_widths()["covariance_term"]
                for source in sources
            ]
        )
        for factor in _RIDGE_FACTORS
    ]


def large_job(n: int, ridge: float, activation: str, draws: int, seed: int) -> dict[str, Any]:
    terms = []
    for offset in range(draws):
        features, y = Experiment(2 * n, d=2 * n, activation=activation, seed=seed + offset).sample(n)
        terms.append(
            Regression(features, y, ridge=ridge, noise_sd=1)
            .sweep_widths([n // 2, n, 2 * n])["covariance_term"]
            .to_numpy()
        )
    return {
        "terms": terms,
        "eigenvalues": np.linalg.eigvalsh(features[:, : n // 2].T @ features[:, : n // 2] / n),
    }


def plan(suite: Topics) -> None:
    paper = suite.paper
    large = {"n": _LARGE_FACTOR * paper.n, "ridge": paper.ridge}
    for activation in _LARGE_ACTIVATIONS:
        suite.add(f"Lemma 3, {activation}", large_job, **large, activation=activation, draws=_LARGE_DRAWS)
    suite.add("Lemma 3, quadratic", large_job, **large, activation="quadratic", draws=1)
    for activation in _FIGURE_ACTIVATIONS:
        suite.add(f"Figure 3, {activation}", covariance_job, paper=paper, activation=activation)


def assess(suite: Topics) -> None:
    paper, n = suite.paper, _LARGE_FACTOR * suite.paper.n
    rows, ratios = [], {}
    theorem = limits.theorem_1(_RATIOS, paper.ridge).covariance_term
    for activation in _LARGE_ACTIVATIONS:
        terms = np.array(suite.results[f"Lemma 3, {activation}"]["terms"])
        limit = limits.lemma_3(_RATIOS, paper.ridge, moments(activation), 2, n).covariance_term
        errors = terms - limit
        se = errors.std(axis=0, ddof=1).max() / np.sqrt(len(errors))
        worst = errors.mean(axis=0)[np.argmax(np.abs(errors.mean(axis=0)))]
        threshold = suite.judge.threshold(2 * (len(errors) - 1), 3) + _BIAS_TIMES_N / n / se
        suite.checks.append(
            suite.judge.near(
                f"Lemma 3 at n = {n}, {activation}: worst error", worst, 0.0, se, threshold, 1.5 / n
            )
        )
        ratios[activation] = theorem[1] / terms[:, 1].mean()
        rows += [
            {
                "activation": activation,
                "p/n": r,
                "simulated": terms[:, i].mean(),
                "Lemma 3": limit[i],
                "error": errors[:, i].mean(),
                "Theorem 1": theorem[i],
            }
            for i, r in enumerate(_RATIOS)
        ]
    quadratic = suite.results["Lemma 3, quadratic"]["terms"][0][1] / theorem[1]
    suite.find(
        "Theorem 1 gives the covariance term's limit when E f′ = 0",
        [abs(quadratic - 1) < 20 / n],
        f"For the quadratic activation at p = n = {n}, the term is {quadratic:.4f} times the limit.",
    )
    suite.find(
        "The activation hardly matters, so Theorem 1 serves for any of them (Figure 3)",
        [abs(ratio - 1) < 0.1 for ratio in ratios.values()],
        f"At p = n = {n}, Theorem 1 is "
        + ", ".join(f"{ratio:.2f} times the simulated term for {name}" for name, ratio in ratios.items())
        + ". Lemma 3 is the right limit.",
    )
    suite.sections.append(
        Section(
            title="Figure 3 and the spectrum",
            text="The covariance term depends on the features only through the spectrum of BᵀB/n. Theorem "
            "1 assumes that it is Marchenko–Pastur, which is true of the quadratic activation alone. Lemma "
            "3 covers the others.",
            figures=[
                Figure(
                    name="figure-3",
                    caption="Figure 3. Points: simulation. Solid: Lemma 3. Dashed: Theorem 1.",
                    panels=[_figure_3(suite, a) for a in _FIGURE_ACTIVATIONS],
                ),
                Figure(
                    name="spectrum",
                    caption=f"Eigenvalues at n = {n}, p = n/2, without the outlier that a non-zero mean "
                    "adds.",
                    panels=[_spectrum(suite, a) for a in _FIGURE_ACTIVATIONS],
                ),
            ],
            tables=[
                Table.from_rows(rows, f"The covariance term at n = {n}, d = 2n, over {_LARGE_DRAWS} draws")
            ],
        )
    )


def _figure_3(suite: Topics, activation: str) -> Panel:
    paper, series = suite.paper, []
    p = np.arange(1, paper.widest + 1)
    grid, marks = p[:: max(paper.widest // 100, 1)], slice(paper.widest // 24, None, paper.widest // 12)
    for colour, (factor, simulated) in enumerate(
        zip(_RIDGE_FACTORS, suite.results[f"Figure 3, {activation}"], strict=True)
    ):
        ridge = factor * paper.ridge
        lemma = limits.lemma_3(grid / paper.n, ridge, moments(activation), paper.d / paper.n, paper.n)
        series += [
            band(f"λ = {ridge:g}", p, simulated, marks, style="points", colour=colour),
            Series(x=grid, y=lemma.covariance_term, colour=colour),
            Series(
                x=grid,
                y=limits.theorem_1(grid / paper.n, ridge).covariance_term,
                style="dashed",
                colour=colour,
            ),
        ]
    return Panel(title=activation, xlabel="width p", ylabel="covariance term", series=series)


def _spectrum(suite: Topics, activation: str) -> Panel:
    eigenvalues = np.array(suite.results[f"Lemma 3, {activation}"]["eigenvalues"])
    bulk, of_f = eigenvalues[:-1], moments(activation)
    counts, edges = np.histogram(bulk, 36)
    x = np.linspace(bulk.min() / 2, 1.1 * bulk.max(), 200)
    series = [
        Series(
            label="simulated",
            x=(edges[1:] + edges[:-1]) / 2,
            y=counts / (len(eigenvalues) * np.diff(edges)),
            style="bars",
        ),
        Series(label="Lemma 3", x=x, y=limits.lemma_3_density(x, 0.5, of_f, 2)),
        Series(label="Marchenko–Pastur", x=x, y=limits.marchenko_pastur(x, 0.5), style="dashed"),
    ]
    return Panel(title=activation, xlabel="eigenvalue", ylabel="density", series=series)
