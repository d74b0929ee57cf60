"""The jobs on the closed form."""

import time
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.api import evidence
from ppl_gibbs.sampling.nuts import reparametrised, run_nuts
from ppl_gibbs.support.arrays import Array

from ..jobs import NUDGE, beside_exact, estimate, joined, moment_estimates, nuts_record
from ..samplers.methods import stock_smc

_MOST_COORDINATES = 1000
_UNTOUCHED = 100
_SLIGHT_SHIFT = 0.02
FAULTS = (
    "β off by a tenth",
    "the prior counted twice",
    "a dropped constant",
    "a wrong noise variance",
    f"β off by enough to move log Z {_SLIGHT_SHIFT} nats",
)


def faulty_model(problem: Problem, beta: float, fault: str | None) -> Any:
    """The problem's model, with a mistake of the kind that one makes in writing it."""
    narrowing = np.sqrt(2 if fault == FAULTS[1] else 1)
    noise_sd = problem.parameters["noise_sd"]
    changed = problem.changed(
        prior_sd=problem.prior_sd / narrowing, intercept_sd=problem.intercept_sd / narrowing
    )
    changed.parameters = {"noise_sd": noise_sd * np.sqrt(1.2 if fault == FAULTS[3] else 1)}
    slight = min(_SLIGHT_SHIFT / abs(GibbsPosterior(problem, beta).expected_risk), beta)
    with changed.model(beta + {FAULTS[0]: beta / 10, FAULTS[4]: slight}.get(fault or "", 0)) as model:
        if fault == FAULTS[2]:
            pm.Potential("constant", pm.math.constant(beta * np.log(2 * np.pi) / 2)).tag.role = "likelihood"
    return model


def smc(problem: Problem, beta: float, seed: int, fault: str | None = None, **options: Any) -> dict[str, Any]:
    result = estimate(faulty_model(problem, beta, fault), seed, **options)
    return beside_exact(result, GibbsPosterior(problem, beta), GibbsPosterior(problem, beta * (1 + NUDGE)))


def nuts(
    problem: Problem, beta: float, seed: int, whiten: bool, fault: str | None = None, **fixed: Any
) -> dict[str, Any]:
    """Whitening is a fixed linear change of variables, which cannot change what the chains converge to."""
    exact = GibbsPosterior(problem, beta)
    rng = np.random.default_rng(seed)
    model = faulty_model(problem, beta, fault)
    first = int(problem.intercept)
    conjugate = problem.conjugate
    right = conjugate.spectrum.right
    shrinkage = 1 / np.sqrt(1 + conjugate.spectrum.squares * beta / (problem.n * conjugate.penalty))

    def coefficients(z: Any, dot: Any = np.dot) -> Any:
        if exact.p <= problem.n:
            deviation = dot(z * shrinkage, right.T)
        else:
            deviation = z + dot(dot(z, right) * (shrinkage - 1), right.T)
        return exact.mean + problem.prior_sd * conjugate.stretch * deviation

    def values(z: Any) -> dict[str, Any]:
        both = coefficients(z, pt.dot)
        return {"intercept": both[0], "w": both[first:]}

    checked = np.sort(rng.permutation(exact.p)[:_MOST_COORDINATES])
    # Directions that no row of the features touches, where the posterior must equal the prior.
    untouched = rng.standard_normal((min(_UNTOUCHED, exact.p - right.shape[1]), exact.p))
    untouched -= untouched @ right @ right.T
    untouched /= np.linalg.norm(untouched, axis=1, keepdims=True) * conjugate.stretch

    def quantities(posterior: Any) -> Array:
        if whiten:
            draws = np.stack([coefficients(chain) for chain in posterior["z"].values])
        else:
            draws = np.dstack([posterior[name].values for name in ("intercept", "w") if name in posterior])
        # In parts, as the residuals of a whole chain could fill the memory.
        parts = [part for chain in draws for part in np.array_split(chain, 8)]
        risk = np.concatenate([*map(exact.risk, parts)]).reshape(draws.shape[:2])
        return np.dstack([draws[..., checked], draws @ untouched.T, risk])

    run = run_nuts(reparametrised(model, exact.p, values) if whiten else model, seed, quantities, **fixed)
    weights, projections, _ = np.split(run.quantities, [len(checked), -1], axis=2)
    nudged = GibbsPosterior(problem, beta * (1 + NUDGE))
    moments = moment_estimates(
        weights,
        exact.mean[checked],
        exact.variance[checked],
        (nudged.mean[checked], nudged.variance[checked]),
    )
    if len(untouched):
        moments["untouched"] = joined(
            *moment_estimates(projections, np.zeros(1), problem.prior_sd**2).values()
        )
    label = f"w[{checked[0] - first}]" if checked[0] >= first else "intercept"
    risk = {"exact_risk": exact.expected_risk, "risk_slope": -beta * exact.risk_variance}
    return nuts_record(run, label, "risk") | risk | {"moments": moments, "whitened": whiten}


def beside_stock_smc(problem: Problem, seed: int) -> dict[str, Any]:
    model = problem.model()
    truth = GibbsPosterior(problem).log_evidence
    start = time.perf_counter()
    chains = stock_smc(model, seed)["chains"]
    middle = time.perf_counter()
    ours = evidence(model, seed=seed)
    return {
        "p": problem.p,
        "exact": truth,
        "sample_smc_errors": [chain - truth for chain in chains],
        "sample_smc_seconds": middle - start,
        "our_error": ours.log_evidence - truth,
        "our_se": ours.se,
        "our_seconds": time.perf_counter() - middle,
    }
