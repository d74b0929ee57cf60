"""Figures 1, 2, 4 and 5: losses and criteria against the width, and the width that each criterion picks."""

from typing import Any

import numpy as np

from ppl_gibbs.checks.paper.common import TEST_ROWS, Topics, band, experiment, mean_and_se, regression
from ppl_gibbs.checks.runs import as_record, estimate
from ppl_gibbs.checks.settings import PaperSettings
from ppl_gibbs.report.record import Figure, Panel, Section, Series, Table

CRITERIA = {
    "bic_plus": "BIC⁺",
    "bic_plus_asymptotic": "asymptotic BIC⁺",
    "aic_plus": "AIC⁺",
    "bic": "BIC",
    "aic": "AIC",
}
LINEAR, UNIT, PRIOR = "linear teacher", "unit-norm feature teacher", "prior-drawn feature teacher"
MATCHED, QUADRATIC = f"{UNIT}, matched λ", f"{LINEAR}, quadratic features"
_PLOTTED = {LINEAR: "linear", UNIT: "unit", PRIOR: "prior"}
_ANISOTROPIC = {f"{name}, anisotropic": slug for name, slug in _PLOTTED.items() if name != UNIT}


def _setups(paper: PaperSettings) -> dict[str, dict[str, Any]]:
    prior = {
        "teacher": "features",
        "teacher_sd": float(np.sqrt(paper.noise_variance / (paper.ridge * paper.n))),
    }
    return {
        LINEAR: {},
        UNIT: {"teacher": "features"},
        PRIOR: prior,
        MATCHED: {"teacher": "features", "ridge": paper.teacher_width * paper.noise_variance / paper.n},
        QUADRATIC: {"activation": "quadratic"},
        f"{LINEAR}, anisotropic": {"anisotropic": True},
        f"{PRIOR}, anisotropic": prior | {"anisotropic": True},
    }


def _marked_widths(paper: PaperSettings) -> list[int]:
    return sorted({min(int(share * paper.n), paper.widest) for share in (0.25, 0.5, 1, 2, 4, 6)})


def sweep_job(paper: PaperSettings, seed: int, ridge: float | None = None, **changes: Any) -> dict[str, Any]:
    tables, drawn, marked = [], [], _marked_widths(paper)
    for offset in range(paper.seeds):
        source = experiment(paper, seed + offset, **changes)
        problem, (features, y) = regression(paper, source, ridge), source.sample(TEST_ROWS)
        table = problem.sweep_widths(
            extra=["aic_plus", "classical", "bic_minus"], test=(features, y), feature_map=source.features
        )
        # Figures 4 and 5 show it for anisotropic inputs too, where it is not a limit.
        table["bic_plus_asymptotic"] = table.eval("bic_plus - covariance_term + covariance_limit")
        table = table.drop(columns="limit_applies")
        table["train_loss"] = table["expected_risk"] - table["dof"] / (2 * paper.n)
        table["gap"], table["penalty"] = table["test_risk"] - table["expected_risk"], table["kl"] / paper.n
        tables.append(table)
        errors = [
            y - features[:, :p] @ problem.narrowed(p).exact().draw(1, [seed, offset, p])[0] for p in marked
        ]
        drawn.append(
            (
                np.log(2 * np.pi * paper.noise_variance)
                + np.mean(np.square(errors), axis=1) / paper.noise_variance
            )
            / 2
        )
    return {
        "curves": {name: mean_and_se([table[name] for table in tables]) for name in tables[0]},
        "choices": {name: [table[name].idxmin() for table in tables] for name in CRITERIA},
        "drawn": mean_and_se(drawn),
        "drawn_ratio": np.mean(
            np.array(drawn) / [table["test_risk"].loc[marked] for table in tables], axis=1
        ),
        "bic_minus_gap": max(np.abs(table["bic_minus"] - table["bic_plus"]).max() for table in tables),
    }


def sampled_job(paper: PaperSettings, seed: int) -> dict[str, Any]:
    problem = regression(paper, experiment(paper, seed))
    runs = [as_record(estimate(problem.narrowed(p).model(), seed + p)) for p in _marked_widths(paper)]
    return {"exact": problem.sweep_widths()["log_evidence"].to_numpy(), "runs": runs}


def plan(suite: Topics) -> None:
    for name, changes in _setups(suite.paper).items():
        suite.add(name, sweep_job, paper=suite.paper, **changes)
    suite.add("sampled evidences", sampled_job, paper=suite.paper)


def assess(suite: Topics) -> None:
    paper = suite.paper
    suite.sections += [
        Section(
            title="Figures 1 and 2",
            text=f"Means over {paper.seeds} seeds, with bands of two standard errors; stars mark each "
            "criterion's median choice. "
            "The paper's losses are those of the posterior mean. A real Gibbs draw also carries the "
            "prior's variance in the "
            "directions that the data never touch. Classical AIC and BIC are undefined once the fit is "
            "saturated, at p = n.",
            figures=[figure for name, slug in _PLOTTED.items() for figure in _figures(suite, name, slug, 1)],
        ),
        _choices(suite),
        Section(
            title="Figures 4 and 5",
            text="The same, with each input's variance drawn between 0 and 2. The asymptotic BIC⁺ still "
            "assumes isotropic inputs.",
            figures=[
                figure for name, slug in _ANISOTROPIC.items() for figure in _figures(suite, name, slug, 4)
            ],
        ),
    ]
    suite.mean_is(
        "real Gibbs draws have the closed-form test risk (ratio)",
        suite.results[LINEAR]["drawn_ratio"],
        1.0,
        0.05,
    )
    suite.within(
        "BIC⁻ equals BIC⁺ at every width",
        suite.results[LINEAR]["bic_minus_gap"],
        0.0,
        1e-8,
        "the largest difference; rounding only",
    )
    _findings(suite)


def _figures(suite: Topics, name: str, slug: str, number: int) -> list[Figure]:
    paper, run = suite.paper, suite.results[name]
    curves, p = run["curves"], np.arange(1, paper.widest + 1)
    shown = (p % max(paper.widest // 150, 1) == 0) | (np.abs(p - paper.n) < 6) | (p == 1)

    def bands(**labels: str) -> list[Series]:
        return [band(label, p, curves[key], shown, colour=i) for i, (key, label) in enumerate(labels.items())]

    def panel(title: str, series: list[Series]) -> Panel:
        is_positive = all(value > 0 for one in series for value in one.y if value is not None)
        scale = "log" if is_positive else "symlog"
        return Panel(
            title=title, xlabel="width p", ylabel="nats per observation", yscale=scale, series=series
        )

    losses = bands(
        test_loss="test, posterior mean",
        test_risk="test, Gibbs",
        train_loss="train, posterior mean",
        expected_risk="train, Gibbs",
    )
    losses.append(band("test, real draws", _marked_widths(paper), run["drawn"], style="points", colour=1))
    criteria = bands(**CRITERIA)
    criteria[1].style = "dashed"  # The asymptotic curve would hide the exact one.
    for colour, (key, choices) in enumerate(run["choices"].items()):
        choice = int(np.median(choices))
        criteria.append(Series(x=[choice], y=[curves[key]["mean"][choice - 1]], style="star", colour=colour))
    terms = bands(bic_plus="BIC⁺", expected_risk="loss", l2_term="ℓ₂ term", covariance_term="covariance term")
    return [
        Figure(
            name=f"figure-{number}-{slug}",
            caption=f"Figure {number}, {name}: log losses, and the criteria.",
            panels=[panel("Log loss", losses), panel("Criteria", criteria)],
        ),
        Figure(
            name=f"figure-{number + 1}-{slug}",
            caption=f"Figure {number + 1}, {name}: the penalty beside the gap, and the terms of BIC⁺.",
            panels=[
                panel("Penalty and gap", bands(penalty="KL / n", gap="generalisation gap, Gibbs")),
                panel("The terms of BIC⁺", terms),
            ],
        ),
    ]


def _recovered(suite: Topics, name: str, criterion: str) -> int:
    return int(
        np.sum(
            np.abs(np.array(suite.results[name]["choices"][criterion]) / suite.paper.teacher_width - 1) <= 0.1
        )
    )


def _choices(suite: Topics) -> Section:
    paper, sampled = suite.paper, suite.results["sampled evidences"]
    medians = [
        {"setting": name}
        | {label: int(np.median(suite.results[name]["choices"][key])) for key, label in CRITERIA.items()}
        for name in _setups(paper)
    ]
    rates = [
        {"setting": name} | {label: _recovered(suite, name, key) for key, label in CRITERIA.items()}
        for name in _setups(paper)
        if not name.startswith(LINEAR)
    ]
    widths, exact = _marked_widths(paper), np.array(sampled["exact"])
    for p, run in zip(widths, sampled["runs"], strict=True):
        suite.checks.append(
            suite.judge.estimate(
                f"sampled evidence on the curve, p = {p}", run, "log_partition", exact[p - 1]
            )
        )
    values, errors = (
        np.array([run[key] for run in sampled["runs"]]) / paper.n for key in ("log_partition", "se")
    )
    series = [
        Series(label="exact", x=np.arange(1, len(exact) + 1), y=-exact / paper.n),
        Series.around("SMC on the PyMC model", widths, -values, 2 * errors, style="points"),
    ]
    panel = Panel(xlabel="width p", ylabel="BIC⁺ (nats per observation)", series=series)
    return Section(
        title="Which width is chosen",
        text="A linear teacher has no true width. The feature teachers use the student's first "
        f"{paper.teacher_width} features, with "
        "weights of unit norm or drawn from the prior. Unit-norm weights match the prior at λ = "
        f"{_setups(paper)[MATCHED]['ridge']:g}.",
        figures=[
            Figure(
                name="sampled-evidences",
                caption="One data set: sampled evidences on the exact BIC⁺ curve.",
                panels=[panel],
            )
        ],
        tables=[
            Table.from_rows(medians, "The median choice"),
            Table.from_rows(rates, f"Seeds of {paper.seeds} within 10% of the true width"),
        ],
    )


def _findings(suite: Topics) -> None:
    paper, n = suite.paper, suite.paper.n

    def curve(name: str, key: str) -> Any:
        return np.array(suite.results[name]["curves"][key]["mean"])

    def peak(values: Any) -> int | None:
        """The width of a maximum that lies near n, if there is one."""
        low, high = n // 2, min(3 * n // 2, len(values))
        top = low + int(np.argmax(values[low:high]))
        return top + 1 if values[top] > 1.02 * max(values[low], values[high - 1]) else None

    peaks = {key: peak(curve(LINEAR, key)) for key in ("bic_plus", "l2_term")}
    where = {key: f"peaks at p = {top}" if top else "has no peak near n" for key, top in peaks.items()}
    suite.find(
        "BIC⁺ has no peak at p = n, although its ℓ₂ term does",
        [not peaks["bic_plus"] and peaks["l2_term"]],
        f"With the linear teacher, BIC⁺ {where['bic_plus']}, and the ℓ₂ term {where['l2_term']}.",
    )
    for key, whose in [("test_loss", "the posterior mean"), ("test_risk", "real Gibbs draws")]:
        losses = {name: curve(name, key) for name in (LINEAR, QUADRATIC, UNIT, PRIOR)}
        suite.find(
            f"The test loss of {whose} descends again beyond p = n, to below its best for p < n",
            [values[n:].min() < min(values[: n - 1].min(), values[n - 1]) for values in losses.values()],
            "The best for p < n, the value at p = n, the best for p > n, and the value at p = "
            f"{paper.widest}. "
            + ". ".join(
                f"{name.capitalize()}: {values[: n - 1].min():.3g}, {values[n - 1]:.3g}, "
                f"{values[n:].min():.3g}, {values[-1]:.3g}"
                for name, values in losses.items()
            )
            + ".",
        )
    counts = {name: _recovered(suite, name, "bic_plus") for name in (PRIOR, MATCHED, UNIT)}
    suite.find(
        f"BIC⁺ selects the true width, {paper.teacher_width}",
        [count > paper.seeds / 2 for count in counts.values()],
        f"Seeds of {paper.seeds} within 10%: "
        + "; ".join(f"{name}: {count}" for name, count in counts.items())
        + ". With a linear teacher no width is true, and the median choice is "
        f"{np.median(suite.results[LINEAR]['choices']['bic_plus']):.0f}.",
    )
    found = {CRITERIA[key]: _recovered(suite, PRIOR, key) for key in ("bic", "aic")}
    suite.find(
        "Classical BIC and AIC miss a true width above n",
        [count == 0 for count in found.values()],
        f"With the {PRIOR} they recover it in {found['BIC']} and {found['AIC']} seeds. From p = n on the "
        "fit is saturated, so they cannot tell widths apart.",
    )
    below = curve(LINEAR, "penalty") < curve(LINEAR, "gap")
    suite.find(
        "KL/n can lie below the generalisation gap",
        [below.any()],
        f"With the linear teacher it does at {below.sum()} of {len(below)} widths.",
    )
    changes = [
        np.abs(curve(name, "bic_plus") / curve(name.removesuffix(", anisotropic"), "bic_plus") - 1)[
            n // 2 :
        ].max()
        for name in _ANISOTROPIC
    ]
    suite.find(
        "Anisotropic inputs change little",
        [change < 0.2 for change in changes],
        f"From p = n/2 on, the mean BIC⁺ changes by at most {changes[0]:.0%} (linear teacher) and "
        f"{changes[1]:.0%} (prior-drawn); below 20% counts as little.",
    )
