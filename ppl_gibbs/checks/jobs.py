"""The sampling jobs that several suites share."""

from typing import Any

import numpy as np

from ppl_gibbs.sampling.api import PreparedModel
from ppl_gibbs.sampling.nuts import mcse
from ppl_gibbs.sampling.result import Evidence
from ppl_gibbs.support.arrays import Array

# With fewer, the standard error is so uncertain that a threshold at one in 50,000 becomes very loose.
REPLICATES = 24
_PATH_POINTS = 24
_TRACE_DRAWS = 500


def estimate(model: Any, seed: int, route: str = "auto", path: bool = False, **options: Any) -> Evidence:
    return PreparedModel(model, seed, **options).run(route, path=path, replicates=REPLICATES)


def as_record(result: Evidence) -> dict[str, Any]:
    if result.path is None:
        return result.to_dict()
    rows = np.unique(np.linspace(0, len(result.path) - 1, _PATH_POINTS).round().astype(int))
    return result.to_dict() | {"path": result.path.iloc[rows].to_dict("list")}


def smc_job(problem: Any, seed: int, beta: float | None = None, **options: Any) -> dict[str, Any]:
    return as_record(estimate(problem.model(beta), seed, **options))


def nuts_record(run: Any, traces: dict[str, Array]) -> dict[str, Any]:
    def short(draws: Array) -> Array:
        digits = 3 - int(np.floor(np.log10(np.std(draws) or 1)))
        return np.round(draws[:, :_TRACE_DRAWS], digits)

    chains = {"posterior": {name: short(draws) for name, draws in traces.items()}}
    return {
        "diagnostics": run.diagnostics,
        "complaints": run.complaints,
        "chains": chains | {"energy": short(run.tree["sample_stats"]["energy"].values)},
    }


def moment_scores(draws: Array, mean: Array, variance: Array) -> dict[str, Array]:
    """The errors of the means and variances of (chain, draw, quantity), in Monte Carlo errors."""
    squares = (draws - mean) ** 2
    sampled = squares.mean(axis=(0, 1))
    return {
        "mean": (draws.mean(axis=(0, 1)) - mean) / mcse(draws),
        # On the log scale, where a variance's error is nearly symmetric.
        "variance": np.log(sampled / variance) * sampled / mcse(squares),
    }


def mean_with_error(draws: Array) -> dict[str, float]:
    return {"mean": float(draws.mean()), "se": float(mcse(draws)), "sd": float(draws.std())}
