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
from ppl_gibbs.support.arrays import Array, finite_array, spread_widths
from ppl_gibbs.support.spectrum import Spectrum

_EXTRAS = ("aic_plus", "classical", "bic_minus")
_APPROXIMATE_WIDTHS = 100


def _table(columns: Any, key: str, is_bayesian: bool) -> pd.DataFrame:
    """The key is both the index and the first column. Only at β = n is log Z an evidence."""
    table = pd.DataFrame(columns).rename(columns={"log_partition": "log_evidence"} if is_bayesian else {})
    return table.set_index(key, drop=False).rename_axis(None)


def covariance_limit(problem: Problem, p: Any, beta: float, feature_map: RandomFeatures) -> Array:
    """Lemma 3's limit for the activation, which is Theorem 1's where that applies."""
    n = problem.n
    ridge = problem.conjugate.penalty / beta
    return limits.lemma_3(p / n, ridge, feature_map.moments, feature_map.d / n, n).covariance_term * n / beta


def over_grid(
    problem: Problem, key: str, grid: ArrayLike, beta: float | None, approximate: bool
) -> pd.DataFrame:
    """Over "ridge" or "beta"."""
    values = np.array([positive(key, value) for value in finite_array(key, grid, 1)])
    if not len(values):
        raise InputError(f"There is no value of {key} to sweep over.")
    if problem.has_closed_form and not approximate:
        return exact_grid(problem, key, values, beta)
    points = [(at, problem, at) if key == "beta" else (at, problem.with_ridge(at), beta) for at in values]
    rows = comparison.approximate_sweep.rows(key, points)
    return _table(rows, key, key == "ridge" and beta in (None, problem.n))


def exact_grid(problem: Problem, key: str, values: Array, beta: float | None) -> pd.DataFrame:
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
    approximate: bool = False,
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
    the features adds the asymptotic BIC⁺. Otherwise a grid of widths is sampled, with standard errors, or
    with `approximate` goes through expectation propagation.
    """
    grid = None if widths is None else [problem.narrowed(width).p for width in widths]
    if grid == []:
        raise InputError("There is no width to sweep over.")
    extra = [extra] if isinstance(extra, str) else extra
    require_known("extra column", _EXTRAS, *extra)
    beta = problem.checked_beta(beta)
    test = None if test is None else problem.checked_test(*test)
    if approximate or not problem.has_closed_form:
        if feature_map or "bic_minus" in extra:
            raise InputError(
                "feature_map and bic_minus need a closed form; see pg.limits.bic_plus for the limit."
            )
        if approximate:
            points = [
                (p, problem.narrowed(p), beta) for p in grid or spread_widths(problem.p, _APPROXIMATE_WIDTHS)
            ]
            rows = comparison.approximate_sweep.rows("p", points, classical="classical" in extra, test=test)
        elif extra or test:
            raise InputError("extra and test need a closed form, or approximate=True.")
        else:
            rows = comparison.sampled_sweep.rows(problem, grid, runner, seed, beta=beta, target_se=target_se)
        return _table(rows, "p", beta == problem.n)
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
