"""The jobs of the likelihoods suite."""

import time
from typing import Any

import numpy as np

from ppl_gibbs.analytic import limits
from ppl_gibbs.analytic.approximation import Approximation
from ppl_gibbs.analytic.quadrature import quadrature
from ppl_gibbs.errors import InputError
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.likelihoods import Likelihood, resolve
from ppl_gibbs.problem.pointwise import Pointwise
from ppl_gibbs.problem.prediction import Predictor, linear_predictor
from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.problem.pymc_model import typical
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.api import evidence
from ppl_gibbs.sampling.nuts import run_nuts
from ppl_gibbs.support.arrays import Array

from .. import limit
from ..jobs import NUDGE, analytic_record, as_record, beside_exact, estimate, moment_estimates, nuts_record

PRIOR_SD = 0.3
LATENT_SD = 1.5
_INTERCEPT_SD = 1.0
_CLASSES = 3
# With fewer, the rows do not act as Gaussian ones, and the limit does not hold.
_FEWEST_INPUTS = 100
_TYPICAL = {"noise_sd": 0.5, "trials": 8, "dispersion": 3.0}
CALIBRATION_SHAPE = (12, 3)
FAULTS = ("β off by a tenth", "the prior counted twice", "a dropped intercept")


def _fixed_parameters(likelihood: Likelihood) -> dict[str, Any]:
    given = dict(likelihood.parameters)
    for name, value in given.items():
        if value is None or is_prior(value):
            given[name] = _TYPICAL.get(name, 1.0 if value is None else value)
    return typical(given)


def simulated(
    likelihood: Likelihood, features: Array, intercept: bool, rng: np.random.Generator
) -> tuple[Problem, Array]:
    """A problem drawn from its own prior and likelihood, and the weights that made it."""
    parameters = _fixed_parameters(likelihood)
    per_class = (_CLASSES,) if likelihood.per_class else ()
    weights = rng.normal(0, PRIOR_SD, (features.shape[1], *per_class))
    eta = features @ weights + intercept * rng.normal(0, _INTERCEPT_SD)
    problem = Problem(
        features,
        Pointwise(likelihood).draw(eta, rng, **parameters),
        likelihood,
        prior_sd=PRIOR_SD,
        intercept=intercept,
        intercept_sd=_INTERCEPT_SD,
        classes=range(_CLASSES) if per_class else None,
        **parameters,
    )
    return problem, weights


def sampled(problem: Problem, seed: int, fault: str | None = None) -> dict[str, Any]:
    exact = quadrature(problem)
    prior_sd = problem.prior_sd / np.sqrt(2 if fault == FAULTS[1] else 1)
    faulty = problem.changed(prior_sd=prior_sd, intercept=problem.intercept and fault != FAULTS[2])
    beta = 1.1 * problem.n if fault == FAULTS[0] else None
    return beside_exact(estimate(faulty.model(beta), seed, "auto"), exact, _nudged(problem), exact.error)


def _nudged(problem: Problem) -> Any:
    return quadrature(problem, problem.n * (1 + NUDGE))


def correlated_features(n: int, p: int, seed: int) -> Array:
    """Standardised ReLU features of n/2 inputs, scaled to give η the usual prior."""
    source = Experiment(p, d=max(n // 2, 2), standardise=True, seed=seed)
    return source.noiseless(n)[0] * LATENT_SD / (PRIOR_SD * np.sqrt(p))


def beside_analytic(problem: Problem, seed: int) -> dict[str, Any]:
    start = time.perf_counter()
    run = as_record(estimate(problem.model(), seed, "auto"))
    middle = time.perf_counter()
    analytic = analytic_record(Approximation(problem))
    return run | {"analytic": analytic, "seconds": [middle - start, time.perf_counter() - middle]}


def towards_the_limit(pointwise: Pointwise, n: int, p: int, count: int, seed: int) -> dict[str, Any]:
    """The teacher has half as many features again. For a loss, it has the built-in likelihood that fits."""
    likelihood = teacher = pointwise.likelihood
    parameters = own = _fixed_parameters(likelihood)
    if not likelihood.distribution:
        y = pointwise.draw(np.linspace(-3, 3, 200), np.random.default_rng(0), **parameters).astype(float)
        name = "normal" if np.any(y % 1) or y.min() < 0 else "bernoulli" if y.max() == 1 else "poisson"
        teacher, own = resolve(name), {}
    wide = 3 * p // 2
    d = max(n // 2, _FEWEST_INPUTS)
    shape: Any = {"d": d, "teacher": "features", "teacher_width": wide, "teacher_sd": wide**-0.5}
    try:
        source = Experiment(p, **shape, standardise=True, seed=seed, likelihood=teacher, **own)
        student: Any = parameters | {"likelihood": likelihood, "prior_sd": p**-0.5}
        row = limits.bic_plus(source, n, [p], **student).iloc[0]
        like = Problem(*source.sample(n), **student)
        return limit.simulated(like, lambda: source.sample(n), count, n) | limit.record(row, n, n)
    except InputError as error:
        return {"obstacle": str(error)}


def _latents_and_fit(problem: Problem, coefficients: Array) -> tuple[Array, Array]:
    """For each draw of the coefficients, η and the log likelihood."""
    eta = linear_predictor(problem.design(problem.features), coefficients)
    fit = Pointwise(problem.likelihood).evaluate(eta, problem.responses, problem.parameters)
    return eta, fit.sum(axis=1)


def nuts(problem: Problem, seed: int) -> dict[str, Any]:
    exact = quadrature(problem)

    def quantities(posterior: Any) -> Array:
        eta, fit = _latents_and_fit(problem, Predictor.of(problem, posterior).coefficients)
        flat = np.column_stack([eta.reshape(len(eta), -1), fit])
        return flat.reshape(*posterior["w"].shape[:2], -1)

    run = run_nuts(problem.model(), seed, quantities)
    nudged = _nudged(problem)
    moments = moment_estimates(
        run.quantities[..., :-1],
        exact.mean.ravel(),
        exact.variance.ravel(),
        (nudged.mean.ravel(), nudged.variance.ravel()),
    )
    return nuts_record(run, "η[0]", "log likelihood") | {"moments": moments}


def calibration(pointwise: Pointwise, simulations: int, seed: int, prior_factor: float = 1) -> list[Array]:
    """Where the true weights fall among the posterior's draws: uniformly, if model and sampler are right."""
    ranks = []
    rng = np.random.default_rng(seed)
    features = rng.normal(0, 2, CALIBRATION_SHAPE)
    for index in range(simulations):
        problem, truth = simulated(pointwise.likelihood, features, False, rng)
        problem.prior_sd *= prior_factor
        result = evidence(problem.model(), seed=seed + index, route="fitted")
        draws = np.concatenate(
            [truth[None], Predictor.of(problem, result.posterior["posterior"]).coefficients[::8]]
        )
        _, fit = _latents_and_fit(problem, draws)
        flat = draws.reshape(len(draws), -1)
        statistics = np.column_stack([flat[:, 0], np.sum(flat**2, axis=1), fit])
        below = np.sum(statistics[1:] < statistics[0], axis=0)
        ranks.append((below + rng.random(3)) / len(draws))
    return ranks
