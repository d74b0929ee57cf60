"""The methods on the scoreboard. Each is a function of a model and a seed, as a user's is."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy import stats

from ppl_gibbs.errors import InputError
from ppl_gibbs.sampling.api import evidence
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.laplace import laplace
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import available_cores, ignoring_warnings

_FEWEST_DRAWS = 8


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with ignoring_warnings():
            yield
    finally:
        logger.setLevel(level)


@_quietly()
def _nuts(sampler: str, model: pm.Model, seed: int) -> Any:
    return pm.sample(
        model=model,
        nuts_sampler=sampler,
        chains=4,
        cores=available_cores() if sampler == "nutpie" else 1,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
    )


@_quietly()
def _advi(model: pm.Model, seed: int) -> dict[str, Any]:
    """Its evidence is the lower bound that it maximises."""
    with model:
        fit = pm.fit(random_seed=seed, progressbar=False)
        return {"draws": fit.sample(4000, random_seed=seed), "log_evidence": -fit.hist[-500:].mean()}


@_quietly()
def stock_smc(model: pm.Model, seed: int) -> dict[str, Any]:
    """Its error is taken from the spread of its chains."""
    tree = pm.sample_smc(
        model=model, chains=2, cores=1, random_seed=seed, progressbar=False, compute_convergence_checks=False
    )
    chains = [float(np.ravel(chain)[-1]) for chain in tree["sample_stats"]["log_marginal_likelihood"].values]
    return {"draws": tree, "log_evidence": np.mean(chains), "se": stats.sem(chains), "chains": chains}


METHODS: dict[str, Callable[[pm.Model, int], Any]] = {
    "nuts": partial(_nuts, "pymc"),
    "nutpie": partial(_nuts, "nutpie"),
    "advi": _advi,
    "sample_smc": stock_smc,
    "laplace": lambda model, seed: laplace(snapshot(model), seed).log_partition,
    "ppl-gibbs": lambda model, seed: evidence(model, seed=seed, progress=False),
}
PEERS = ("advi", "sample_smc", "laplace")
"""These are scored, but a failure of theirs is not a failed check."""


class Answer(NamedTuple):
    draws: Array | None
    """(chain, draw, weight)"""
    log_evidence: float | None
    se: float | None


def understood(returned: Any, size: int, name: str) -> Answer:
    """What a method returned, in any of the forms that it may."""
    if hasattr(returned, "log_evidence"):
        returned = {key: getattr(returned, key, None) for key in ("log_evidence", "se", "posterior")}
    elif isinstance(returned, tuple) and len(returned) == 2 and not np.ndim(returned[0]):
        returned = {"log_evidence": returned[0], "se": returned[1]}
    elif isinstance(returned, Real) or getattr(returned, "shape", None) == ():
        returned = {"log_evidence": returned}
    elif not isinstance(returned, dict):
        returned = {"draws": returned}
    try:
        draws = next(
            (returned[key] for key in ("draws", "posterior", "w") if returned.get(key) is not None), None
        )
        numbers = [
            None if returned.get(key) is None else float(returned[key]) for key in ("log_evidence", "se")
        ]
        if draws is None and numbers[0] is None:
            raise ValueError("it has neither")
        if numbers[1] is not None and numbers[1] < 0:
            raise ValueError("its standard error is negative")
        return Answer(None if draws is None else _weights(draws, size), *numbers)
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"{name} must return draws of 'w', a log evidence, or a dict with 'draws', 'log_evidence' and "
            f"'se' ({type(error).__name__}: {error})."
        ) from error


def _weights(draws: Any, size: int) -> Array:
    if isinstance(draws, Mapping):
        draws = draws.get("posterior", draws)["w"]
    array = np.asarray(draws, float)
    if array.ndim not in (2, 3) or array.shape[-1] != size or array.shape[-2] < _FEWEST_DRAWS:
        raise ValueError(
            f"draws need the shape (chain, draw, {size}) or (draw, {size}), with at least {_FEWEST_DRAWS} "
            f"draws, not {array.shape}"
        )
    return array.reshape(-1, *array.shape[-2:])
