"""log Z and the mean log likelihood along the likelihood's power."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from ppl_gibbs.support.arrays import Array

from .density import LIKELIHOOD
from .effort import Effort
from .joint import JointLevel
from .loop import Outcome
from .replicates import summarise

_SHARES = np.geomspace(1, 1e-3, 13)


def tempered_path(result: Outcome, temper: Callable[[], Outcome]) -> tuple[pd.DataFrame, list[str]]:
    """From the stages of a run from the prior, with any doubts that it casts on the `result`."""
    tempered, doubts = result, []
    if result.level.diagnostics["route"] != "prior":
        tempered = temper()
        doubts = [f"Along the path: {reason}" for reason in tempered.reasons]
        gap = tempered.level.summary["log_z"] - result.level.summary["log_z"]
        if abs(gap) > 4 * math.hypot(tempered.findings.se, result.findings.se) + 0.02:
            doubts.append("The path from the prior ends at another value than the route from the fit.")
    assert isinstance(tempered.level, JointLevel)
    runs = tempered.level.replicates
    powers = np.array([stage.weights[LIKELIHOOD] for stage in runs.plans[0].stages])
    first, traces = np.count_nonzero(powers == 0), np.array(runs.traces)
    columns = summarise(traces[:, first:, 0], traces[:, first:, 1], traces[:, [first - 1], 0])
    return pd.DataFrame(columns, powers[first:]), doubts


def pointwise_path(
    result: Outcome, weights: Array, estimate: Callable[[Array], Outcome], effort: Effort
) -> tuple[pd.DataFrame, list[str]]:
    """From a separate estimate at each power, not yet divided by the prior's mass."""
    outcomes = [result]
    for index, share in enumerate(_SHARES[1:], start=1):
        with effort.sharing(2 / (len(_SHARES) + 1 - index)):
            outcomes.append(estimate(weights * np.where(np.arange(len(weights)) == LIKELIHOOD, share, 1)))
    rows = [outcome.level.summary | {"se": outcome.findings.se} for outcome in outcomes]
    doubts = [f"Along the path: {reason}" for outcome in outcomes[1:] for reason in outcome.reasons]
    return pd.DataFrame(rows, weights[LIKELIHOOD] * _SHARES)[::-1], doubts[:1]
