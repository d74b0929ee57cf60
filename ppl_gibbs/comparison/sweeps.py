"""A regression's criteria as tables over width, λ or β."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_gibbs import comparison
from ppl_gibbs.analytic import limits
from ppl_gibbs.analytic.classical import nested_least_squares
from ppl_gibbs.analytic.free_energy import free_energy
from ppl_gibbs.analytic.gibbs import spectral_sums, sums_with_intercept
from ppl_gibbs.analytic.widths import sweep
from ppl_gibbs.errors import InputError, positive, require_known
from ppl_gibbs.problem.features import RandomFeatures
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import Array, finite_array
from ppl_gibbs.support.spectrum import Spectrum

_EXTRAS = ("aic_plus", "classical", "bic_minus")


def _table(columns: Any, key: str, is_bayesian: bool) -> pd.DataFrame:
    """The key is both the index and the first column. Only at β = n is log Z an evidence."""
    table = pd.DataFrame(columns).rename(columns={"log_partition": "log_evidence"} if is_bayesian else {})
    return table.set_index(key, drop=False).rename_axis(None)


def covariance_limit(problem: Problem, p: Any, beta: float, feature_map: RandomFeatures) -> Array:
    """Lemma 3's limit for the activation, which is Theorem 1's where that applies."""
    n = problem.n
    ridge = problem.conjugate.penalty / beta
    return limits.lemma_3(p / n, ridge, feature_map.moments, feature_map.d / n, n).covariance_term * n / beta


def exact_grid(problem: Problem, key: str, grid: ArrayLike, beta: float | None) -> pd.DataFrame:
    values = np.array([positive(key, value) for value in finite_array(key, grid, 1)])
    conjugate = problem.conjugate
    n = problem.n
    betas = values if key == "beta" else np.full(len(values), problem.checked_beta(beta))
    kappa = (values * n if key == "ridge" else conjugate.penalty) * n / betas
    if key == "ridge" and problem.intercept:
        intercept_kappa = conjugate.penalty / conjugate.stretch[0] ** 2 * n / betas
        sums = sums_with_intercept(Spectrum(problem.features, problem.y), kappa, intercept_kappa)
    else:
        sums = spectral_sums(conjugate.spectrum, kappa[:, None])
    return _table(
        {key: values} | free_energy(sums, n, betas, conjugate.noise), key, key == "ridge" and betas[0] == n
    )


def over_widths(
    problem: Problem,
    widths: Sequence[int] | None = None,
    *,
    beta: float | None = None,
    extra: Sequence[str] = (),
    test: tuple[ArrayLike, ArrayLike] | None = None,
    feature_map: RandomFeatures | None = None,
    seed: int = 0,
    target_se: float = 0.1,
    runner: Any = None,
) -> pd.DataFrame:
    """The evidence and criteria using the first p features, a row for each p.

    With a closed form every width comes from one factorisation. `extra` may then name "aic_plus",
    "classical" and "bic_minus"; `test=(features, y)` adds test losses; and the `feature_map` that made
    the features adds the asymptotic BIC⁺. Otherwise a grid of widths is sampled, with standard errors.
    """
    grid = None if widths is None else [problem.narrowed(width).p for width in widths]
    if not problem.has_closed_form:
        if extra or test or feature_map:
            raise InputError("extra, test and feature_map need a closed form; use criteria() on narrowed(p).")
        rows = comparison.sampled_sweep.rows(problem, grid, runner, seed, beta=beta, target_se=target_se)
        return _table(rows, "p", beta in (None, problem.n))
    extra = [extra] if isinstance(extra, str) else extra
    require_known("extra column", _EXTRAS, *extra)
    beta = problem.checked_beta(beta)
    if test is not None:
        features = problem.checked_features(test[0])
        y = finite_array("test y", test[1], 1)
        if len(features) != len(y):
            raise InputError(f"The test features have {len(features)} rows, but the test y has {len(y)}.")
        test = features, y
    columns = sweep(
        problem.conjugate,
        beta,
        leave_one_out="aic_plus" in extra,
        test=test,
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
    table = _table(columns, "p", beta == problem.n)
    return table if grid is None else table.loc[grid]
