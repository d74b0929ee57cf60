"""Expectation propagation along a grid of problems, each started from the last."""

from collections.abc import Sequence
from typing import Any

from ppl_gibbs.analytic.approximation import Approximation
from ppl_gibbs.analytic.classical import classical_fit
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.status_line import status_line

_COLUMNS = "log_partition kl bic_plus expected_risk l2_term covariance_term dof aic_plus error reliable"


def rows(
    key: str,
    grid: Sequence[tuple[Any, Problem, float | None]],
    *,
    classical: bool = False,
    test: tuple[Array, Array] | None = None,
) -> list[dict[str, Any]]:
    """The grid holds each value of the key, with its problem and β."""
    table: list[dict[str, Any]] = []
    result = None
    with status_line(lambda: f"expectation propagation, {len(table)} of {len(grid)} done"):
        for value, problem, beta in grid:
            result = Approximation(problem, beta, result)
            row = {key: value} | {name: getattr(result, name) for name in _COLUMNS.split()}
            if classical:
                fit = classical_fit(problem)
                row |= {"k": fit.k, "aic": fit.aic, "bic": fit.bic}
            if test:
                row |= result.test_losses(test[0][:, : problem.p], test[1])
            table.append(row | {"reasons": " ".join(result.reasons)})
    return table
