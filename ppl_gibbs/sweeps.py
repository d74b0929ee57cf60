"""A regression's criteria as tables over width, λ or β."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_gibbs.arrays import Array, finite_array
from ppl_gibbs.errors import InputError, positive, unknown
from ppl_gibbs.exact import limits, widths
from ppl_gibbs.exact.classical import nested_least_squares
from ppl_gibbs.exact.free_energy import free_energy
from ppl_gibbs.exact.gibbs import spectral_sums, sums_with_intercept
from ppl_gibbs.exact.spectrum import Spectrum
from ppl_gibbs.problem.features import RandomFeatures

if TYPE_CHECKING:
    from ppl_gibbs.jobs.runner import Runner
    from ppl_gibbs.regression import Regression

_EXTRAS = ("aic_plus", "classical", "bic_minus")
_SAMPLED_WIDTHS = 12


def _table(columns: dict[str, Any], key: str, is_bayesian: bool) -> pd.DataFrame:
    """The key is both the index and the first column. Only at β = n is log Z an evidence."""
    table = pd.DataFrame(columns).rename(columns={"log_partition": "log_evidence"} if is_bayesian else {})
    return table.set_index(key, drop=False).rename_axis(None)


def covariance_limit(problem: "Regression", p: Any, beta: float, feature_map: RandomFeatures) -> Array:
    """Lemma 3's limit for the activation, which is Theorem 1's where that applies."""
    n = problem.n
    ridge = problem.conjugate.penalty / beta
    return limits.lemma_3(p / n, ridge, feature_map.moments, feature_map.d / n, n).covariance_term * n / beta


def exact_widths(
    problem: "Regression",
    beta: float | None,
    extra: Sequence[str],
    test: tuple[ArrayLike, ArrayLike] | None,
    feature_map: RandomFeatures | None,
) -> pd.DataFrame:
    extra = [extra] if isinstance(extra, str) else extra
    for name in set(extra) - set(_EXTRAS):
        raise unknown("extra column", name, _EXTRAS)
    beta = problem.n if beta is None else positive("beta", beta)
    held_out = (
        None if test is None else (problem.checked_features(test[0]), finite_array("test y", test[1], 1))
    )
    if held_out and len(held_out[0]) != len(held_out[1]):
        raise InputError(
            f"The test features have {len(held_out[0])} rows, but the test y has {len(held_out[1])}."
        )
    columns = widths.sweep(
        problem.conjugate,
        beta,
        leave_one_out="aic_plus" in extra,
        test=held_out,
        reverse="bic_minus" in extra,
    )
    if "classical" in extra:
        fits = nested_least_squares(problem)
        columns |= {"k": fits.k, "aic": fits.aic, "bic": fits.bic}
    p = np.arange(1, problem.p + 1)
    columns = {"p": p} | {name: values[int(problem.intercept) :] for name, values in columns.items()}
    if feature_map:
        columns["covariance_limit"] = covariance_limit(problem, p, beta, feature_map)
        columns["limit_applies"] = feature_map.could_have_made(problem.features)
        asymptotic = columns["bic_plus"] - columns["covariance_term"] + columns["covariance_limit"]
        columns["bic_plus_asymptotic"] = np.where(columns["limit_applies"], asymptotic, np.nan)
    return _table(columns, "p", beta == problem.n)


def exact_grid(problem: "Regression", key: str, grid: ArrayLike, beta: float | None) -> pd.DataFrame:
    values = np.array([positive(key, value) for value in finite_array(key, grid, 1)])
    conjugate, n = problem.conjugate, problem.n
    betas = values if key == "beta" else np.full(len(values), n if beta is None else positive("beta", beta))
    kappa = (values * n if key == "ridge" else conjugate.penalty) * n / betas
    if key == "ridge" and problem.intercept:
        intercept_kappa = conjugate.penalty / conjugate.stretch[0] ** 2 * n / betas
        sums = sums_with_intercept(Spectrum.of(problem.features, problem.y), kappa, intercept_kappa)
    else:
        spectrum = conjugate.spectrum
        sums = spectral_sums(spectrum.singular**2, spectrum.projected, spectrum.outside, kappa[:, None])
    return _table(
        {key: values} | free_energy(sums, n, betas, conjugate.noise), key, key == "ridge" and betas[0] == n
    )


def sampled_widths(
    problem: "Regression",
    chosen: list[int] | None,
    beta: float | None,
    seed: int,
    target_se: float,
    runner: "Runner | None",
) -> pd.DataFrame:
    from ppl_gibbs.jobs.runner import Job, Runner, seed_for

    grid = chosen or np.geomspace(1, problem.p, _SAMPLED_WIDTHS).round().astype(int).tolist()
    jobs = [
        Job(
            f"p = {p}",
            _sampled_row,
            {"problem": problem.narrowed(p), "beta": beta, "seed": seed_for(seed, p), "target_se": target_se},
        )
        for p in dict.fromkeys(grid)
    ]
    rows = list((runner or Runner()).run(jobs).values())
    return _table({name: [row[name] for row in rows] for name in rows[0]}, "p", beta in (None, problem.n))


def _sampled_row(problem: "Regression", **options: Any) -> dict[str, Any]:
    result = problem.evidence(**options)
    names = ["log_partition", "se", "reliable", "kl", "kl_se", "bic_plus", "expected_risk"]
    return (
        {"p": problem.p}
        | {name: getattr(result, name) for name in names}
        | {"reasons": " ".join(result.reasons)}
    )
