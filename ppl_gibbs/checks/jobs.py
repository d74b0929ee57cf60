"""The jobs that several suites share."""

from typing import Any

import numpy as np

from ppl_gibbs.comparison.sweeps import over_widths
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.nuts import mcse
from ppl_gibbs.sampling.prepared import PreparedModel
from ppl_gibbs.sampling.result import Evidence
from ppl_gibbs.support.arrays import Array

# With fewer, the standard error is so uncertain that a threshold at one in 50,000 becomes very loose.
REPLICATES = 24
NUDGE = 1e-3
"""The relative step in β that shows how a check depends on it."""
_MOST_SECONDS = 300
_PATH_POINTS = 24
_TRACE_DRAWS = 500
_LONGER_CHAINS = "Longer chains did not help; reparametrise the model, or rescale the data."


def estimate(model: Any, seed: int, route: str = "joint", path: bool = False, **options: Any) -> Evidence:
    """By SMC, unless asked otherwise: the default route would integrate a Gaussian model exactly."""
    return PreparedModel(model, seed, max_seconds=_MOST_SECONDS, **options).run(
        route, path=path, replicates=REPLICATES
    )


def as_record(result: Evidence) -> dict[str, Any]:
    if result.path is None:
        return result.to_dict()
    rows = np.unique(np.linspace(0, len(result.path) - 1, _PATH_POINTS).round().astype(int))
    return result.to_dict() | {"path": result.path.iloc[rows].to_dict("list")}


def beside_exact(result: Evidence, exact: Any, nudged: Any, error: float = 0) -> dict[str, Any]:
    """`nudged` is the exact answer at a β larger by `NUDGE`."""
    return as_record(result) | {
        "exact": exact.log_partition,
        "exact_kl": exact.kl,
        "exact_error": error,
        "kl_slope": (nudged.kl - exact.kl) / NUDGE,
    }


def analytic_record(result: Any) -> dict[str, Any]:
    return {name: getattr(result, name) for name in ("log_partition", "kl", "error", "reasons")}


def nuts_record(run: Any, first_label: str, fit_label: str) -> dict[str, Any]:
    """The run's last quantity measures the fit. It is averaged, and traced beside the first."""

    def short(draws: Array) -> Array:
        digits = 3 - int(np.floor(np.log10(np.std(draws) or 1)))
        return np.round(draws[:, :_TRACE_DRAWS], digits)

    fit = run.quantities[..., -1]
    return {
        "diagnostics": run.diagnostics,
        "reasons": run.complaints and [f"{'; '.join(run.complaints)}.", _LONGER_CHAINS],
        "fit": {"mean": fit.mean(), "se": mcse(fit), "sd": fit.std()},
        "chains": {
            "posterior": {first_label: short(run.quantities[..., 0]), fit_label: short(fit)},
            "energy": short(run.tree["sample_stats"]["energy"].values),
        },
    }


def moment_estimates(draws: Array, mean: Array, variance: Array, nudged: Any = None) -> dict[str, Any]:
    """The means and variances of (chain, draw, quantity), for `Judge.worst`.

    Means are in posterior standard deviations. Variances are logarithms, whose errors are nearly symmetric.
    `nudged` holds both exact values at a larger β.
    """
    mean, variance = np.broadcast_arrays(mean, variance, draws[0, 0])[:2]
    other_mean, other_variance = nudged or (mean, variance)
    sd, squares = np.sqrt(variance), (draws - mean) ** 2
    sampled = squares.mean(axis=(0, 1))
    return {
        "mean": {
            "sampled": draws.mean(axis=(0, 1)) / sd,
            "exact": mean / sd,
            "se": mcse(draws) / sd,
            "slope": (other_mean - mean) / sd / NUDGE,
        },
        "variance": {
            "sampled": np.log(sampled),
            "exact": np.log(variance),
            "se": mcse(squares) / sampled,
            "slope": np.log(other_variance / variance) / NUDGE,
        },
    }


def joined(*estimates: dict[str, Any]) -> dict[str, Any]:
    return {key: np.concatenate([part[key] for part in estimates]) for key in estimates[0]}


def covariance_terms(n: int, ridge: float, activation: str, draws: int, seed: int) -> dict[str, Any]:
    """A row of terms for each draw, at p/n = 0.5, 1 and 2; and the last draw's spectrum at the narrowest."""
    terms = []
    for offset in range(draws):
        features, y = Experiment(2 * n, d=2 * n, activation=activation, seed=seed + offset).sample(n)
        table = over_widths(Problem(features, y, ridge=ridge, noise_sd=1), [n // 2, n, 2 * n])
        terms.append(table["covariance_term"])
    narrowest = features[:, : n // 2]
    return {"terms": terms, "eigenvalues": np.linalg.eigvalsh(narrowest.T @ narrowest / n)}
