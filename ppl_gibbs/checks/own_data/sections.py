"""The report's section on the three values of BIC⁺."""

import numpy as np
from scipy import stats

from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table

from .. import limit
from .jobs import why_no_limit
from .suite import ANALYTIC, LIMIT, OwnDataSuite


def show(suite: OwnDataSuite, report: Report) -> None:
    beta, sampled, analytic = suite.beta, suite.sampled, suite.results[ANALYTIC]
    rows = [
        ["your data, sampled", -sampled["log_partition"] / beta, sampled["se"] / beta, sampled["kl"] / beta]
    ]
    if analytic["reasons"]:
        report.summary.append(f"Expectation propagation declines: {' '.join(analytic['reasons'])}")
    else:
        rows.append(["your data, analytic", -analytic["log_partition"] / beta, None, analytic["kl"] / beta])
        gap = analytic["log_partition"] - sampled["log_partition"]
        report.summary.append(
            f"The analytic log Z is {gap:+.2g} ± {sampled['se']:.1g} nats from the sampled one."
        )
    names, values, errors, _ = zip(*rows, strict=True)
    own = Series.around("", names, values, [error or 0 for error in errors], style="points")
    panels = [Panel.of("Your data, ± 2 se", "", "BIC⁺ (nats per observation)", own)]
    run = suite.results.get(LIMIT) or {"obstacle": f"It needs {why_no_limit(suite.problem)}."}
    if obstacle := run.get("obstacle") or " ".join(limit.doubts([run])):
        report.summary.append(f"The limit is left out. {obstacle}")
    else:
        simulated = run["simulated"]["bic_plus"]
        rows += [
            [
                "look-alikes, analytic",
                np.mean(simulated),
                stats.sem(simulated),
                np.mean(run["simulated"]["penalty"]),
            ],
            ["look-alikes, limit", run["limit"]["bic_plus"], None, run["limit"]["penalty"]],
        ]
        distance = (values[0] - run["limit"]["bic_plus"]) / np.std(simulated, ddof=1)
        report.summary.append(
            f"Your data's BIC⁺ is {distance:+.1f} standard deviations of look-alike data sets from their "
            "limit."
        )
        ends = [1, len(simulated)]
        series = [
            Series(
                label="look-alikes", x=np.arange(len(simulated)) + 1, y=np.sort(simulated), style="points"
            ),
            Series.guide(ends, run["limit"]["bic_plus"], "their limit"),
            Series(label="your data", x=ends, y=[values[0]] * 2, colour=1),
        ]
        panels.append(Panel.of("Beside data like it", "data set, in order", "BIC⁺", *series))
    section = Section.of(
        "Sampled, analytic and limit",
        "The sampled and the analytic value share only the model. The limit needs a population, so it is "
        "taken for look-alikes: Gaussian rows with your features' mean and covariance, and responses from "
        f"one posterior draw. Its check allows {limit.ALLOWANCE}. Your own data need not look like them.",
        Figure.of("three-ways", "BIC⁺ by each method.", *panels),
        Table(columns=["", "BIC⁺", "se", "KL / β"], rows=rows),
    )
    report.sections.insert(0, section)
    report.lead = "three-ways"
