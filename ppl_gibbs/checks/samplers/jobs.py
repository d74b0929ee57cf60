"""Problems with exact answers, and one method's runs on one of them."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.analytic.quadrature import orthogonal_features, quadrature
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.model_file import MethodFile
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.nuts import mcse
from ppl_gibbs.support.arrays import Array

from ..jobs import moment_estimates
from .methods import METHODS, understood

MODELS = ("Gaussian", "logistic")
_LATENT_SD = 3.0


def problem_for(model: str, n: int, p: int, seed: int) -> Problem:
    rng = np.random.default_rng([seed, p])
    if model == "Gaussian":
        scale = 1 / np.sqrt(p)
        source = Experiment(
            p, d=n // 2, standardise=True, teacher="features", teacher_width=p, teacher_sd=scale, seed=seed
        )
        return Problem(*source.sample(n), prior_sd=scale, noise_sd=source.noise_sd)
    # Below p = n each orthogonal row is repeated, which makes its responses one binomial count.
    features, trials = orthogonal_features(min(n, p), p, _LATENT_SD, rng), max(n // p, 1)
    y = rng.binomial(trials, expit(features @ rng.standard_normal(p)))
    return Problem(features, y, "binomial", prior_sd=1, trials=trials)


class _Truth(NamedTuple):
    """Along `axes`, the posterior's coordinates are independent."""

    log_evidence: float
    fit: float
    axes: Array
    mean: Array
    variance: Array


def _truth(problem: Problem) -> _Truth:
    _, singular, rows = np.linalg.svd(problem.features)
    if problem.has_closed_form:
        exact = GibbsPosterior(problem)
        squares = np.pad(singular**2, (0, problem.p - len(singular)))
        variance = 1 / (problem.prior_sd**-2 + squares / problem.parameters["noise_sd"] ** 2)
        return _Truth(
            exact.log_evidence, -problem.n * exact.expected_risk, rows.T, rows @ exact.mean, variance
        )
    known, unseen = quadrature(problem), rows[problem.n :]
    mean, variance = np.pad(known.mean, (0, len(unseen))), np.append(known.variance, np.ones(len(unseen)))
    axes = np.vstack([problem.features, unseen]).T
    return _Truth(known.log_partition, known.log_partition + known.kl, axes, mean, variance)


def scored(
    problem: Problem, method: str | MethodFile, runs: int, seed: int, heat: float = 1
) -> dict[str, Any]:
    """Draws are judged in the first run. Only a method that gives an evidence is run again."""
    function: Callable[..., Any] = METHODS[method] if isinstance(method, str) else method
    truth = _truth(problem)
    record: dict[str, Any] = {"exact": truth.log_evidence, "evidences": [], "ses": [], "seconds": []}
    for run in range(runs):
        model, start = problem.model(heat * problem.n), time.perf_counter()
        answer = understood(function(model, seed + run), problem.p, str(method))
        record["seconds"].append(time.perf_counter() - start)
        if answer.draws is not None and not run:
            with np.errstate(all="ignore"):
                record["draws"] = _judged_draws(problem, answer.draws, truth)
        if answer.log_evidence is None:
            break
        record["evidences"].append(answer.log_evidence)
        record["ses"].append(answer.se)
    return record


def _judged_draws(problem: Problem, draws: Array, truth: _Truth) -> dict[str, Any]:
    """The spread and the fit pool all coordinates, so they show a fault too small to see in any one."""
    coordinates = draws @ truth.axes
    spread = np.mean((coordinates - truth.mean) ** 2 / truth.variance, axis=2)
    eta = np.concatenate(draws @ problem.features.T)[..., None]
    fit = problem.log_likelihood(eta, problem.responses, {}).sum(axis=1).reshape(spread.shape)
    return moment_estimates(coordinates, truth.mean, truth.variance) | {
        name: {"sampled": values.mean(), "exact": exact, "se": mcse(values), "sd": values.std()}
        for name, values, exact in [("spread", spread, 1.0), ("fit", fit, truth.fit)]
    }
