"""Candidates as PyMC models: screened by Laplace's approximation, and sampled if they could win."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from ppl_gibbs.analytic.classical import classical_fit
from ppl_gibbs.analytic.peaks import WeightLaplace
from ppl_gibbs.problem.likelihoods import BUILT_IN, Likelihood
from ppl_gibbs.problem.prediction import Predictor
from ppl_gibbs.problem.pymc_model import in_model
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.api import evidence
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.spectrum import leading_svd
from ppl_gibbs.tables.encoding import Encoder
from ppl_gibbs.tables.targets import CLASSES

from .candidates import GRAM_FLOOR, INTERCEPT_SD, LOG_SCALE, NOISE, Candidate, features_of

# The mean and sd of each unknown's logarithm. The noise is in units of the target's sd.
_LOG_PRIORS = {"prior_sd": LOG_SCALE, "noise_sd": (-1.0, 1.5), "dispersion": (0.0, 2.0)}
# For classes the weights' sd is half-normal instead. Separable classes put no upper limit on it, so a heavy
# tail would fill the posterior with log odds in the hundreds.
_LOG_ODDS_SD = 5.0
_KEPT_DRAWS = 800


def _in_own_units(name: str, target: Encoder) -> Likelihood:
    likelihood = BUILT_IN[name]
    if "noise_sd" not in likelihood.parameters:
        return likelihood
    standard: Any = likelihood.distribution

    def distribution(eta: Any, noise_sd: Any, **rest: Any) -> Any:
        return standard(target.centre[0] + target.scale * eta, noise_sd=target.scale * noise_sd, **rest)

    return replace(likelihood, distribution=distribution)


def _unknowns(likelihood: str) -> list[str]:
    return [name for name in ["prior_sd", *BUILT_IN[likelihood].parameters] if name in _LOG_PRIORS]


def problem_of(
    features: Array, y: Array, likelihood: str, target: Encoder, highest: float = np.inf
) -> Problem:
    """For a Gaussian, `highest` bounds the logarithm of the weights' scale."""
    priors: dict[str, Any] = {name: pm.LogNormal.dist(*_LOG_PRIORS[name]) for name in _unknowns(likelihood)}
    if likelihood in CLASSES:
        priors["prior_sd"] = pm.HalfNormal.dist(_LOG_ODDS_SD)
    if likelihood == "normal":
        priors = {"noise_sd": NOISE, "ridge": 1.0}  # Which puts the weights in units of the noise.
    problem = Problem(
        features, y, _in_own_units(likelihood, target), intercept=True, intercept_sd=INTERCEPT_SD, **priors
    )
    log_scale = pm.Normal.dist(*LOG_SCALE)
    log_scale = pm.Truncated.dist(log_scale, upper=highest) if highest < np.inf else log_scale

    def scale(_: str) -> Any:
        return pm.math.exp(in_model("log_scale", log_scale))

    return problem.changed(prior_sd=scale) if likelihood == "normal" else problem


def screen_job(
    candidates: list[Candidate],
    inputs: Array,
    y: Array,
    likelihood: str,
    target: Encoder,
    classical: bool,
    seed: int,
) -> list[dict[str, float]]:
    laplace = WeightLaplace(problem_of(inputs[:, :0], y, likelihood, target))
    rows = []
    means, sds = np.transpose([_LOG_PRIORS[name] for name in _unknowns(likelihood)])

    def log_prior(logs: Array) -> float:
        if likelihood in CLASSES:
            return stats.halfnorm.logpdf(np.exp(logs[0]), scale=_LOG_ODDS_SD) + logs[0]
        return stats.norm.logpdf(logs, means, sds).sum()

    for candidate in candidates:
        features = features_of(candidate, inputs, seed)
        left, singular = leading_svd(features, GRAM_FLOOR)
        rows.append(
            laplace.scores(left * singular, log_prior, means) | dict.fromkeys(["fit", "bic", "aic"], np.nan)
        )
        if classical and candidate.width <= len(y) / 2:
            fit = classical_fit(problem_of(features, y, likelihood, target))
            rows[-1] |= {"bic": fit.bic, "aic": fit.aic}
    return rows


def sample_job(candidate: Candidate, inputs: Array, seed: int, draws: bool, **data: Any) -> dict[str, Any]:
    problem = problem_of(features_of(candidate, inputs, seed), **data)
    result = evidence(problem.model(), seed=seed, target_se=0.3)
    if not draws:
        return result.to_dict()
    predictor = Predictor.of(problem, result.posterior["posterior"])
    kept = slice(None, None, max(len(predictor.coefficients) // _KEPT_DRAWS, 1))
    drawn = predictor.drawn | {"coefficients": predictor.coefficients.round(7)}
    return result.to_dict() | {"draws": {name: values[kept] for name, values in drawn.items()}}


def stored_predictor(
    name: str, target: Encoder, arrays: dict[str, Array]
) -> tuple[Predictor, dict[str, Any]]:
    """From the draws that a chosen model keeps; also its fixed parameters."""
    likelihood = _in_own_units(name, target)
    drawn = {name: arrays[name] for name in likelihood.parameters if name in arrays}
    fixed = {name: value for name, value in likelihood.parameters.items() if name not in drawn}
    return Predictor(likelihood, arrays["coefficients"], drawn), fixed
