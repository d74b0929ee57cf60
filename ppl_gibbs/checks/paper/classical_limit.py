"""The classical limit: a fixed number of parameters and a fixed prior, as n grows."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit

from ppl_gibbs.checks.judge import MCSE_DOF
from ppl_gibbs.checks.paper.common import Topics, band, mean_and_se
from ppl_gibbs.checks.runs import as_record, estimate
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.record import Figure, Panel, Section, Series, Table
from ppl_gibbs.sampling.predictive_fit import pointwise

_RANK, _COPIES, _DATA_SETS = 5, 3, 30
_SIZES = np.array([30, 100, 300, 1000, 3000, 10_000, 30_000])
_LOGISTIC_SIZES = np.array([10, 40, 160, 640, 2560])


def growth_job(seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    found: dict[str, list[float]] = {"independent": [], "dependent": [], "fixed λ": [], "gap": []}
    for _ in range(_DATA_SETS):
        features = rng.standard_normal((_SIZES[-1], _RANK))
        y = features @ rng.standard_normal(_RANK) + rng.standard_normal(len(features))
        for n in _SIZES:
            exact = Regression(features[:n], y[:n], prior_sd=1, noise_sd=1).exact()
            repeated = np.column_stack([features[:n], features[:n, :_COPIES]])
            found["independent"].append(exact.kl)
            found["gap"].append(n * (exact.aic_plus - exact.expected_risk))
            found["dependent"].append(Regression(repeated, y[:n], prior_sd=1, noise_sd=1).exact().kl)
            found["fixed λ"].append(Regression(features[:n], y[:n], ridge=0.005, noise_sd=1).exact().kl)
    return {name: np.reshape(values, (_DATA_SETS, -1)) for name, values in found.items()}


def laplace_job(seed: int) -> list[dict[str, Any]]:
    from ppl_gibbs.sampling.laplace import laplace
    from ppl_gibbs.sampling.translate.graph import snapshot

    rng, runs = np.random.default_rng(seed), []
    features = rng.standard_normal((_LOGISTIC_SIZES[-1], 4))
    y = rng.binomial(1, expit(features @ [1.5, -1, 0.5, 0]))
    for n in _LOGISTIC_SIZES:
        model = Regression(features[:n], y[:n], "bernoulli", prior_sd=3).model()
        runs.append(
            as_record(estimate(model, seed + n, target_se=0.004))
            | {"laplace": laplace(snapshot(model)).log_partition}
        )
    return runs


def entropy_job(seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    problem = Regression(rng.standard_normal((40, 60)), 3 * rng.standard_normal(40), prior_sd=0.5, noise_sd=1)
    result, exact = estimate(problem.model(), seed), problem.exact()
    log_prior = stats.norm.logpdf(result.posterior["posterior"]["w"].values, 0, 0.5).sum(axis=2).ravel()
    log_ratio = pointwise(result).sum(axis=2).ravel() - result.log_evidence
    sampled = {"entropy": -log_prior - log_ratio, "cross-entropy": -log_prior, "KL": log_ratio}
    closed = {"entropy": exact.entropy, "cross-entropy": exact.cross_entropy, "KL": exact.kl}
    # Resampling repeats some particles, so the draws count as half their number.
    return {
        name: {"exact": closed[name], "sampled": draws.mean(), "se": np.sqrt(2) * stats.sem(draws)}
        for name, draws in sampled.items()
    }


def plan(suite: Topics) -> None:
    suite.add("classical limit", growth_job)
    suite.add("Laplace's error", laplace_job)
    suite.add("entropies", entropy_job)


def assess(suite: Topics) -> None:
    growth = {name: np.array(values) for name, values in suite.results["classical limit"].items()}
    slopes = {name: (kl[:, -1] - kl[:, -3]) / np.log(_SIZES[-1] / _SIZES[-3]) for name, kl in growth.items()}
    # The next term of each expansion is of order rank²/n.
    allowance = _RANK**2 / _SIZES[-3]
    fixed = [
        suite.mean_is(f"KL grows as (rank/2) log n, {name} columns", slopes[name], _RANK / 2, 0.05, allowance)
        for name in ("independent", "dependent")
    ]
    suite.find(
        "The KL penalty reduces to the classical (p/2) log n",
        [
            fixed[0].status == "pass",
            *(
                abs(slopes[name].mean() / (p / 2) - 1) < 0.1
                for name, p in [("dependent", _RANK + _COPIES), ("fixed λ", _RANK)]
            ),
        ],
        f"With a fixed prior and p = {_RANK}, the slope against log n is "
        f"{slopes['independent'].mean():.3f}. With {_COPIES} columns repeated it is "
        f"{slopes['dependent'].mean():.3f}: half the rank, not half of p. At the paper's fixed λ the prior "
        "narrows with n, and the KL "
        f"grows {growth['fixed λ'][:, -1].mean() / growth['fixed λ'][:, -3].mean():.1f}-fold as n grows "
        "tenfold.",
    )
    gap = suite.mean_is("n × the generalisation gap tends to p", growth["gap"][:, -1], _RANK, 0.05, allowance)
    suite.find(
        "AIC⁺'s penalty reduces to the classical p/n",
        [gap.status == "pass"],
        f"At n = {_SIZES[-1]:,} and p = {_RANK}, n times the penalty is {gap.measured:.3f}.",
    )

    runs = suite.results["Laplace's error"]
    errors, se = (
        np.array([run["laplace"] - run["log_partition"] for run in runs]),
        np.array([run["se"] for run in runs]),
    )
    threshold = (
        suite.judge.sampled_threshold(len(runs[-1]["diagnostics"]["replicates"]))
        + 4**2 / _LOGISTIC_SIZES[-1] / se[-1]
    )
    suite.checks.append(
        suite.judge.near(
            f"Laplace's error has vanished at n = {_LOGISTIC_SIZES[-1]}",
            errors[-1],
            0.0,
            se[-1],
            threshold,
            0.004,
            runs[-1]["reasons"],
        )
    )
    entropies = suite.results["entropies"]
    for name, row in entropies.items():
        suite.checks.append(
            suite.judge.near(
                f"the posterior's {name}, sampled",
                row["sampled"],
                row["exact"],
                row["se"],
                suite.judge.threshold(MCSE_DOF),
                0.25,
            )
        )

    classical = _RANK / 2 * np.log(_SIZES)
    penalties = [
        band(f"{name} columns", _SIZES, mean_and_se(growth[name])) for name in ("independent", "dependent")
    ]
    panels = [
        Panel(
            title="The KL penalty",
            xlabel="n",
            xscale="log",
            ylabel="nats",
            series=[
                *penalties,
                Series(label="(rank/2) log n", x=_SIZES, y=classical, style="dashed", colour=-1),
            ],
        ),
        Panel(
            title="n × the gap",
            xlabel="n",
            xscale="log",
            series=[
                band("leave-one-out", _SIZES, mean_and_se(growth["gap"])),
                Series(label="p", x=_SIZES, y=0 * _SIZES + _RANK, style="dashed", colour=-1),
            ],
        ),
        Panel(
            title="Laplace, logistic model",
            xlabel="n",
            xscale="log",
            ylabel="Laplace − SMC (nats)",
            series=[
                Series.around("", _LOGISTIC_SIZES, errors, 2 * se, style="points"),
                Series(x=_LOGISTIC_SIZES, y=0 * errors, style="dashed", colour=-1),
            ],
        ),
    ]
    suite.sections.append(
        Section(
            title="The classical limit",
            text="With a fixed prior and few parameters, BIC⁺ and AIC⁺ become BIC and AIC, and Laplace's "
            "approximation becomes exact. Tolerances include p²/n for the next term of each expansion.",
            figures=[
                Figure(
                    name="classical-limit", caption="Bands and bars are two standard errors.", panels=panels
                )
            ],
            tables=[
                Table.from_rows(
                    [{"quantity": name} | row for name, row in entropies.items()],
                    "KL = cross-entropy − entropy, at n = 40 and p = 60",
                )
            ],
        )
    )
