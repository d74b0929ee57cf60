"""Maximum likelihood, and the classical AIC and BIC that rest on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize

from ppl_gibbs.arrays import Array
from ppl_gibbs.problem.likelihoods import interpreted
from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.problem.specification import Specification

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
    basis, ranks, rank = np.empty((min(n, width), n)), np.full(width, n), 0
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


def nested_least_squares(problem: Specification) -> ClassicalFit:
    """The Gaussian fit for each number of leading columns."""
    n, y, noise_sd = problem.n, problem.y, problem.parameters["noise_sd"]
    basis, ranks = nested_basis(problem.design(problem.features))
    coordinates = y @ basis
    unexplained = np.sum((y - basis @ coordinates) ** 2)
    rss = (unexplained + np.append(np.cumsum(coordinates[::-1] ** 2)[::-1], 0))[ranks]
    is_unknown = is_prior(noise_sd)
    saturated = (ranks == n) | (is_unknown & (rss <= 1e-28 * (y @ y)))
    variance = np.where(saturated, np.nan, rss / n if is_unknown else noise_sd**2)
    return ClassicalFit(n, ranks + is_unknown, -(n * np.log(2 * np.pi * variance) + rss / variance) / 2, rss)


def classical_fit(problem: Specification) -> ClassicalFit:
    saturated = "the fit is saturated: it reproduces every response"
    if problem.is_gaussian and not isinstance(problem.parameters["noise_sd"], np.ndarray):
        fits = nested_least_squares(problem)
        best = float(fits.log_likelihood[-1])
        return ClassicalFit(
            problem.n, int(fits.k[-1]), best, float(fits.rss[-1]), saturated * bool(np.isnan(best))
        )
    basis, _ = nested_basis(problem.design(problem.features))
    unknowns = {
        name: problem.typical_parameters[name]
        for name, value in problem.parameters.items()
        if is_prior(value)
    }
    k = basis.shape[1] * max(len(problem.classes) - 1, 1) + sum(map(np.size, unknowns.values()))
    if basis.shape[1] == problem.n:
        return ClassicalFit(problem.n, k, np.nan, undefined=saturated)
    best = _maximum_likelihood(problem, basis * np.sqrt(problem.n), unknowns, k)
    reason = "the likelihood has no maximum, as when classes are separable" * bool(np.isnan(best))
    return ClassicalFit(problem.n, k, best, undefined=reason)


def _maximum_likelihood(problem: Specification, basis: Array, unknowns: dict[str, Any], size: int) -> float:
    import pytensor.tensor as pt

    likelihood, free = problem.likelihood, pt.vector(shape=(size,))
    start, found, used = np.zeros(size), {}, 0
    for name, value in unknowns.items():
        part, is_positive = slice(used, used := used + np.size(value)), name in likelihood.positive
        start[part] = np.ravel(np.log(value) if is_positive else value)
        found[name] = (pt.exp(free[part]) if is_positive else free[part]).reshape(np.shape(value))
    weights = free[used:]
    if problem.classes:
        others = pt.dot(basis, weights.reshape((basis.shape[1], len(problem.classes) - 1)))
        eta = pt.concatenate([np.zeros((problem.n, 1)), others], axis=1)
    else:
        eta = pt.dot(basis, weights)
    parameters = problem.fixed_parameters | found
    loss = -likelihood.log_density(eta, problem.responses, **parameters).mean()
    objective = interpreted([free], [loss, pt.grad(loss, free)])
    if problem.responses.dtype == float:
        start[used:] = problem.y @ basis / problem.n
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 2000}
    with np.errstate(all="ignore"):
        result = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        # At a true maximum, doubling the weights costs something; with separable classes it only gains.
        doubled = objective(np.concatenate([result.x[:used], 2 * result.x[used:]]))[0]
    runs_off = np.abs(result.x).max() > 5 and doubled <= result.fun + 1e-12
    return np.nan if runs_off or not np.isfinite(result.fun) else float(-result.fun * problem.n)
