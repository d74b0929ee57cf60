"""The paper's five figures, and the width that each criterion picks."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.analytic import limits
from ppl_gibbs.problem.features import moments
from ppl_gibbs.report.record import Figure, Panel, Section, Series, Table

from . import setups
from .jobs import mean_and_se
from .setups import CRITERIA, LINEAR, PRIOR, UNIT
from .suite import PaperSuite

_SLUGS = {LINEAR: "linear", UNIT: "unit", PRIOR: "prior"}


def band(label: str, x: Any, summary: dict[str, Any], at: Any = slice(None), **options: Any) -> Series:
    shown = (np.array(values)[at] for values in (x, summary["mean"], summary["se"]))
    return Series.around(label, *shown, **options)


def bands(x: Any, curves: dict[str, Any], at: Any = slice(None), **labels: str) -> list[Series]:
    return [band(label, x, curves[key], at, colour=i) for i, (key, label) in enumerate(labels.items())]


def sections(suite: PaperSuite) -> list[Section]:
    isotropic = Section.of(
        "Figures 1 and 2",
        f"Means over {suite.paper.seeds} seeds, with bands of two standard errors; stars mark each "
        "criterion's median choice. The paper's losses are those of the posterior mean. A real Gibbs draw "
        "also carries the prior's variance in the directions that the data never touch. From p = n on, "
        "classical AIC and BIC take the perfect fit, and count every weight.",
        *(figure for name, slug in _SLUGS.items() for figure in _pair(suite, name, slug, 1)),
    )
    anisotropic = Section.of(
        "Figures 4 and 5",
        "The same, with each input's variance drawn between 0 and 2. The asymptotic BIC⁺ still assumes "
        "isotropic inputs.",
        *(
            figure
            for name in (LINEAR, PRIOR)
            for figure in _pair(suite, name + setups.ANISOTROPIC, _SLUGS[name], 4)
        ),
    )
    return [isotropic, _choices(suite), anisotropic, _spectra(suite)]


def _pair(suite: PaperSuite, name: str, slug: str, number: int) -> list[Figure]:
    paper = suite.paper
    run = suite.results[name]
    curves = run["curves"]
    p = np.arange(1, paper.widest + 1)
    is_regular = p % max(paper.widest // 150, 1) == 0
    is_near_peak = np.abs(p - paper.n) < 6
    shown = is_regular | is_near_peak | (p == 1)

    shown_bands = partial(bands, p, curves, shown)

    def figure(number: int, what: str, panels: dict[str, list[Series]]) -> Figure:
        drawn = []
        for title, series in panels.items():
            is_positive = all(value > 0 for one in series for value in one.y if value is not None)
            scale = "log" if is_positive else "symlog"
            drawn.append(Panel.of(title, "width p", "nats per observation", *series, yscale=scale))
        return Figure.of(f"figure-{number}-{slug}", f"Figure {number}, {name}: {what}.", *drawn)

    tests = {"test_loss": "test, posterior mean", "test_risk": "test, Gibbs"}
    losses = shown_bands(**tests, train_loss="train, posterior mean", expected_risk="train, Gibbs")
    losses.append(
        band(
            "test, real draws",
            setups.marked_widths(paper),
            mean_and_se(run["drawn"]),
            style="points",
            colour=1,
        )
    )
    criteria = shown_bands(**CRITERIA)
    criteria[1].style = "dashed"  # The asymptotic curve would hide the exact one.
    for colour, (key, choices) in enumerate(run["choices"].items()):
        choice = int(np.median(choices))
        criteria.append(Series(x=[choice], y=[curves[key]["mean"][choice - 1]], style="star", colour=colour))
    gap = shown_bands(penalty="KL / n", gap="generalisation gap, Gibbs")
    terms = shown_bands(
        bic_plus="BIC⁺", expected_risk="loss", l2_term="ℓ₂ term", covariance_term="covariance term"
    )
    second = {"Penalty and gap": gap, "The terms of BIC⁺": terms}
    return [
        figure(number, "log losses, and the criteria", {"Log loss": losses, "Criteria": criteria}),
        figure(number + 1, "the penalty beside the gap, and the terms of BIC⁺", second),
    ]


def _choices(suite: PaperSuite) -> Section:
    paper = suite.paper
    sampled = suite.results["sampled evidences"]
    teachers = setups.teachers(paper)
    medians = [
        [name, *(int(np.median(suite.results[name]["choices"][key])) for key in CRITERIA)]
        for name in teachers
    ]
    rates = [
        [name, *(suite.recovered(name, key) for key in CRITERIA)]
        for name in teachers
        if not name.startswith(LINEAR)
    ]
    runs = pd.DataFrame(sampled["runs"])
    exact = Series(label="exact", x=np.arange(1, paper.widest + 1), y=-np.array(sampled["exact"]) / paper.n)
    points = Series.around(
        "SMC on the PyMC model",
        setups.marked_widths(paper),
        -runs["log_partition"] / paper.n,
        runs["se"] / paper.n,
        style="points",
    )
    panel = Panel.of("", "width p", "BIC⁺ (nats per observation)", exact, points)
    columns = ["setting", *CRITERIA.values()]
    return Section.of(
        "Which width is chosen",
        "A linear teacher has no true width. The feature teachers use the student's first "
        f"{paper.teacher_width} features, with weights of unit norm or drawn from the prior. Unit-norm "
        f"weights match the prior at λ = {teachers[setups.MATCHED]['ridge']:g}.",
        Figure.of("sampled-evidences", "One data set: sampled evidences on the exact BIC⁺ curve.", panel),
        Table(title="The median choice", columns=columns, rows=medians),
        Table(title=f"Seeds of {paper.seeds} within 10% of the true width", columns=columns, rows=rates),
    )


def _spectra(suite: PaperSuite) -> Section:
    n = suite.large_n
    rows = []

    for activation in setups.LARGE_ACTIVATIONS:
        terms, limit = suite.against_lemma_3(activation)
        columns = setups.RATIOS, terms.mean(axis=0), limit, (terms - limit).mean(axis=0), suite.theorem_1
        rows += [[activation, *row] for row in np.transpose(columns)]
    curves, spectra = (
        [panel(suite, name) for name in setups.FIGURE_ACTIVATIONS] for panel in (_figure_3, _spectrum)
    )
    title = f"The covariance term at n = {n}, d = 2n, over {setups.LARGE_DRAWS} draws"
    return Section.of(
        "Figure 3 and the spectrum",
        "The covariance term depends on the features only through the spectrum of BᵀB/n. Theorem 1 assumes "
        "that it is Marchenko–Pastur, which needs E f′ = 0, as for the quadratic activation. Lemma 3 makes "
        "no such assumption.",
        Figure.of("figure-3", "Figure 3. Points: simulation. Solid: Lemma 3. Dashed: Theorem 1.", *curves),
        Figure.of(
            "spectrum",
            f"Eigenvalues at n = {n}, p = n/2, without the outlier that a non-zero mean adds.",
            *spectra,
        ),
        Table(
            title=title,
            columns=["activation", "p/n", "simulated", "Lemma 3", "error", "Theorem 1"],
            rows=rows,
        ),
    )


def _figure_3(suite: PaperSuite, activation: str) -> Panel:
    paper = suite.paper
    p = np.arange(1, paper.widest + 1)
    series = []
    grid = p[:: max(paper.widest // 100, 1)]
    marks = slice(paper.widest // 24, None, paper.widest // 12)
    for colour, simulated in enumerate(suite.results[f"Figure 3, {activation}"]):
        ridge = setups.RIDGE_FACTORS[colour] * paper.ridge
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
    return Panel.of(activation, "width p", "covariance term", *series)


def _spectrum(suite: PaperSuite, activation: str) -> Panel:
    *bulk, _ = eigenvalues = suite.results[f"Lemma 3, {activation}"]["eigenvalues"]
    counts, edges = np.histogram(bulk, 36)
    x = np.linspace(min(bulk) / 2, 1.1 * max(bulk), 200)
    density = counts / (len(eigenvalues) * np.diff(edges))
    series = [
        Series(label="simulated", x=(edges[1:] + edges[:-1]) / 2, y=density, style="bars"),
        Series(label="Lemma 3", x=x, y=limits.lemma_3_density(x, 0.5, moments(activation), 2)),
        Series(label="Marchenko–Pastur", x=x, y=limits.marchenko_pastur(x, 0.5), style="dashed"),
    ]
    return Panel.of(activation, "eigenvalue", "density", *series)
