"""Maximum likelihood, and the classical AIC and BIC that rest on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import Array

from .free_energy import log_loss

# A unit column this close to the span of those before it is dependent. Filip's closest is 5e-8 away.
_DEPENDENT = 1e-11


@dataclass(frozen=True)
class ClassicalFit:
    """`aic` and `bic` are per observation, as the paper's are; all are NaN where `undefined` says why."""

    n: int
    k: Any
    """Free parameters: the rank of the design, not its width, and any unknown scale."""
    log_likelihood: Any
    rss: Any = np.nan
    undefined: str = ""

    @property
    def aic(self) -> Any:
        return (self.k - self.log_likelihood) / self.n

    @property
    def bic(self) -> Any:
        return self.bic_deviance / (2 * self.n)

    @property
    def bic_deviance(self) -> Any:
        """BIC on the −2 log L scale."""
        return self.k * np.log(self.n) - 2 * self.log_likelihood


def nested_basis(design: Array) -> tuple[Array, Array]:
    """An orthonormal basis built column by column, and the rank after each column."""
    n, width = design.shape
    basis = np.empty((min(n, width), n))
    ranks = np.full(width, n)
    rank = 0
    for index in range(width):
        if rank == n:
            break
        column = design[:, index] / (np.linalg.norm(design[:, index]) or 1)
        for _ in range(2):  # One pass leaves nearly dependent columns far from orthogonal.
            column = column - (basis[:rank] @ column) @ basis[:rank]
        if (norm := np.linalg.norm(column)) > _DEPENDENT:
            basis[rank] = column / norm
            rank += 1
        ranks[index] = rank
    return basis[:rank].T, ranks


def nested_least_squares(problem: Problem) -> ClassicalFit:
    """The Gaussian fit for each number of leading columns."""
    n = problem.n
    y = problem.y
    noise_sd = problem.parameters["noise_sd"]
    basis, ranks = nested_basis(problem.design(problem.features))
    coordinates = y @ basis
    unexplained = np.sum((y - basis @ coordinates) ** 2)
    rss = (unexplained + np.append(np.cumsum(coordinates[::-1] ** 2)[::-1], 0))[ranks]
    is_unknown = is_prior(noise_sd)
    saturated = (ranks == n) | (is_unknown & (rss <= 1e-28 * (y @ y)))
    variance = np.where(saturated, np.nan, rss / n if is_unknown else noise_sd**2)
    return ClassicalFit(n, ranks + is_unknown, -n * log_loss(rss / n, variance), rss)


def classical_fit(problem: Problem) -> ClassicalFit:
    saturated = "the fit is saturated: it reproduces every response"
    if problem.is_gaussian and not isinstance(problem.parameters["noise_sd"], np.ndarray):
        fits = nested_least_squares(problem)
        best = float(fits.log_likelihood[-1])
        return ClassicalFit(
            problem.n, int(fits.k[-1]), best, float(fits.rss[-1]), saturated * bool(np.isnan(best))
        )
    basis, _ = nested_basis(problem.design(problem.features))
    unknowns = {name: problem.typical_parameters[name] for name in problem.unknowns}
    rank = basis.shape[1]
    k = rank * max(len(problem.classes) - 1, 1) + sum(map(np.size, unknowns.values()))
    if rank == problem.n:
        return ClassicalFit(problem.n, k, np.nan, undefined=saturated)
    from .peaks import maximum_likelihood  # Least squares needs no PyMC.

    best = maximum_likelihood(problem, basis * np.sqrt(problem.n), unknowns, k)
    reason = "the likelihood has no maximum, as when classes are separable" * bool(np.isnan(best))
    return ClassicalFit(problem.n, k, best, undefined=reason)
