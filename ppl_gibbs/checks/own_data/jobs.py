"""What needs no sampling."""

from typing import Any

import numpy as np

from ppl_gibbs.analytic.approximation import Approximation
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.analytic.replica import Replica
from ppl_gibbs.errors import InputError
from ppl_gibbs.problem.population import Factored, Population
from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.problem.teacher import Responses
from ppl_gibbs.support.arrays import Array

from .. import limit
from ..jobs import analytic_record

_FEWEST_ROWS = 50
_WORK = 2e10


def analytic(problem: Problem, beta: float, seed: int) -> dict[str, Any]:
    try:
        return analytic_record(Approximation(problem, beta))
    except InputError as error:
        return {"reasons": [str(error)]}


def why_no_limit(problem: Problem) -> str:
    obstacles = {
        f"at least {_FEWEST_ROWS} rows": problem.n < _FEWEST_ROWS,
        "features that vary": not np.ptp(problem.features, axis=0).any(),
        "a distribution with one latent a row": problem.classes or not problem.likelihood.distribution,
        "one fixed value of each parameter": problem.unknowns or problem.by_row or is_prior(problem.prior_sd),
    }
    return " and ".join(need for need, is_lacking in obstacles.items() if is_lacking)


def look_alikes(problem: Problem, beta: float, seed: int) -> dict[str, Any]:
    """Gaussian rows with the features' mean and covariance, and responses from one posterior draw."""
    n, rng = problem.n, np.random.default_rng(seed)
    centre = problem.features.mean(axis=0)
    root = np.linalg.qr(problem.features - centre, mode="r") / np.sqrt(n)
    try:
        teacher = Responses(problem.likelihood, **problem.parameters)
        coefficients = (GibbsPosterior if problem.has_closed_form else Approximation)(problem).draw(1, rng)[0]
        signal = root @ coefficients[-problem.p :]
        offset = (problem.design(centre[None]) @ coefficients).item()
        population = Population(Factored(root.T), centre, signal @ root, offset, signal @ signal)

        def draw() -> tuple[Array, Array]:
            normals = rng.standard_normal((n, len(root)))
            return centre + normals @ root, teacher.draw(offset + normals @ signal, rng)

        prior = {name: getattr(problem, name) for name in ("prior_sd", "intercept", "intercept_sd")}
        row = Replica(population, teacher, n, None, beta, **prior).at(population)
        count = int(np.clip(_WORK / (n * (problem.p * len(root) + 1e4)), 16, 60))
        return limit.simulated(problem, draw, count, beta) | limit.record(row, n, beta)
    except InputError as error:
        return {"obstacle": str(error)}
