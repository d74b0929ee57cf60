"""The limit of BIC⁺ against data sets drawn where it should hold."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ppl_gibbs.analytic.approximation import Approximation
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.comparison.judge import Judge
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.report.record import Check
from ppl_gibbs.support.arrays import Array

TERMS = {"bic_plus": "BIC⁺", "expected_risk": "fit term", "penalty": "KL term"}
ALLOWANCE = "2(1 + |BIC⁺|)/n"


def terms(result: Any, beta: float) -> dict[str, float]:
    return {"bic_plus": result.bic_plus, "expected_risk": result.expected_risk, "penalty": result.kl / beta}


def simulated(
    like: Problem, draw: Callable[[], tuple[Array, Array]], count: int, beta: float
) -> dict[str, Any]:
    """The terms for each of so many data sets, and how many of them could not be trusted."""
    results: list[Any] = []
    for _ in range(count):
        problem = like.redrawn(*draw())
        results.append((GibbsPosterior if like.has_closed_form else Approximation)(problem, beta))
    rows = [terms(result, beta) for result in results]
    doubted = sum(not getattr(result, "reliable", True) for result in results)
    return {"simulated": {key: [row[key] for row in rows] for key in TERMS}, "doubted": doubted}


def record(row: Any, n: int, beta: float) -> dict[str, Any]:
    """Of one row of the limit."""
    return {"n": n, "limit": terms(pd.Series(row), beta), "limit_is_reliable": bool(row["reliable"])}


def allowance(bic_plus: Any, n: Any) -> Any:
    """The next term of the expansion is a few rows' worth of nats."""
    return 2 * (1 + np.abs(bic_plus)) / n


def doubts(runs: list[dict[str, Any]]) -> list[str]:
    is_unsound = not all(run["limit_is_reliable"] for run in runs)
    is_doubted = any(run["doubted"] > len(run["simulated"]["bic_plus"]) / 10 for run in runs)
    return ["The limit did not converge, is unstable, or has too few inputs to hold."] * is_unsound + [
        "Expectation propagation was not reliable on over a tenth of the data sets."
    ] * is_doubted


def checks(judge: Judge, name: str, runs: list[dict[str, Any]]) -> Iterator[Check]:
    """Each run holds its `n`, the `limit` and the `simulated` values."""
    sizes = np.array([run["n"] for run in runs])
    bic_plus = np.array([run["limit"]["bic_plus"] for run in runs])
    threshold = judge.threshold(min(len(run["simulated"]["bic_plus"]) for run in runs) - 1, len(runs))
    for key, title in TERMS.items():
        values = [run["simulated"][key] for run in runs]
        yield judge.worst(
            f"{name}: {title}",
            [np.mean(sample) for sample in values],
            [run["limit"][key] for run in runs],
            [stats.sem(sample) for sample in values],
            doubts(runs),
            threshold,
            most_se=0.05 * (1 + np.abs(bic_plus)),
            allowance=allowance(bic_plus, sizes),
        )
