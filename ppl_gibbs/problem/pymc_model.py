"""A `Problem` in PyMC's terms."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.initial_point import make_initial_point_fn

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched

from .pointwise import Pointwise
from .priors import LogNormalPrior, VariancePrior, is_prior


def in_model(name: str, value: Any) -> Any:
    """Inside a model's context: the fixed value, or a new variable with the given prior."""
    if isinstance(value, VariancePrior):
        return pm.Deterministic(name, pt.sqrt(pm.InverseGamma(f"{name}_squared", value.shape, value.scale)))
    if isinstance(value, LogNormalPrior):
        return pm.LogNormal(name, *value)
    if hasattr(value, "owner"):
        # A fresh copy, so that the user's distribution can serve in any number of models.
        return pm.modelcontext(None).register_rv(change_dist_size(value, (), expand=True), name)
    return value(name) if callable(value) else value


def typical(parameters: dict[str, Any]) -> dict[str, Any]:
    """Each prior replaced by its value at the point where PyMC would start."""
    with pm.Model(model=None) as model:
        priors = {name: in_model(name, value) for name, value in parameters.items() if is_prior(value)}
    if not priors:
        return parameters
    start = make_initial_point_fn(model=model, return_transformed=False)(0)
    values = Batched(list(priors.values()), model.free_RVs, optimise=False)(
        1, np.random.default_rng(0), *(start[rv.name][None] for rv in model.free_RVs)
    )
    return parameters | {name: value[0] for name, value in zip(priors, values, strict=True)}


def typed_responses(problem: Any) -> Array:
    is_discrete = Pointwise(problem.likelihood).is_discrete(problem.n, **problem.typical_parameters)
    return problem.y.astype(int) if is_discrete else problem.y


def require_possible(problem: Any, y: Array, responses: Array) -> None:
    eta = np.stack([0 * y, y, y - 1, y + 1, np.log1p(np.abs(y))])[..., None]
    if problem.classes:
        eta = np.zeros((1, len(y), len(problem.classes)))
    possible = np.isfinite(problem.log_likelihood(eta, responses, problem.typical_parameters))
    outside = ~possible.any(axis=0) | (responses != y)
    if outside.any():
        row = int(np.argmax(outside))
        raise InputError(
            f"y is {y[row]:g} at row {row}, which the {problem.likelihood.name} likelihood cannot "
            f"produce ({outside.sum()} of {len(y)} rows are like this; rows count from 0)."
        )


def build(problem: Any, beta: float) -> pm.Model:
    per_class = ("class",) if problem.classes else ()
    coords = {"observation": np.arange(problem.n), "feature": np.arange(problem.p)}
    with pm.Model(coords=coords | dict.fromkeys(per_class, problem.classes)) as model:
        parameters = {name: in_model(name, value) for name, value in problem.parameters.items()}
        unit = parameters["noise_sd"] if problem.scales_with_noise else 1.0
        eta = pt.zeros((problem.n, len(problem.classes)) if problem.classes else (problem.n,))
        if problem.p:
            w = pm.Normal("w", 0, unit * in_model("prior_sd", problem.prior_sd), dims=("feature", *per_class))
            eta = pt.dot(problem.features, w)
        if problem.intercept:
            eta = eta + pm.Normal("intercept", 0, unit * problem.intercept_sd, dims=per_class)
        _observe(problem, model, eta, parameters)
        if beta != problem.n:
            # Beside the observed variable, not in its place, so pointwise values and predictions stay right.
            total = Pointwise(problem.likelihood).log_density(eta, problem.responses, **parameters).sum()
            tempering = pm.Potential(
                "tempering", pt.where(pt.isinf(total), 0, (beta / problem.n - 1) * total)
            )
            tempering.tag.role = "likelihood"
            tempering.tag.beta = beta
    return model


def _observe(problem: Any, model: pm.Model, eta: Any, parameters: dict[str, Any]) -> None:
    if problem.likelihood.distribution:
        distribution = problem.likelihood.distribution(eta, **parameters)
        model.register_rv(distribution, "y", observed=problem.y, dims=("observation",))
        return

    def log_density(y: Any, eta: Any, *values: Any) -> Any:
        # PyMC gives a shared parameter a leading axis for the rows.
        given = [
            value[0] if value.ndim > ndim > 0 else value for value, ndim in zip(values, shared, strict=True)
        ]
        return Pointwise(problem.likelihood).log_density(eta, y, **dict(zip(parameters, given, strict=True)))

    shared = [name not in problem.by_row and np.ndim(problem.typical_parameters[name]) for name in parameters]
    cores = [f"({','.join(f'd{i}_{axis}' for axis in range(ndim))})" for i, ndim in enumerate(shared)]
    signature = ",".join(["(k)" if problem.classes else "()", *cores]) + "->()"
    observed = pm.CustomDist(
        "y",
        eta,
        *parameters.values(),
        logp=log_density,
        signature=signature,
        observed=problem.y,
        dims="observation",
    )
    observed.tag.is_loss = True
