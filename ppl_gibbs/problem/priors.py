"""Parameters that are either fixed or given a prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_gibbs.arrays import finite_array
from ppl_gibbs.errors import InputError, positive


@dataclass(frozen=True)
class VariancePrior:
    """An inverse-gamma prior on the square of a scale. On `noise_sd`, with `ridge`, it is conjugate."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        positive("The variance prior's shape", self.shape)
        positive("The variance prior's scale", self.scale)

    def __call__(self, name: str) -> Any:
        import pymc as pm

        return pm.Deterministic(
            name, pm.math.sqrt(pm.InverseGamma(f"{name}_squared", self.shape, self.scale))
        )


def is_prior(value: Any) -> bool:
    """An unnamed PyMC distribution, or a function from a name to a PyMC variable."""
    return callable(value) or hasattr(value, "owner")


def checked(name: str, value: Any, rows: int | None, must_be_positive: bool) -> Any:
    """A prior as it is; otherwise a number or, if `rows` is given, an array with one for each."""
    if is_prior(value):
        return value
    if np.ndim(value) == 0 or rows is None:
        return positive(name, value) if must_be_positive else float(finite_array(name, value, 0))
    array = finite_array(name, value, 1)
    if len(array) != rows:
        raise InputError(f"{name} has {len(array)} values, but there are {rows} rows.")
    if must_be_positive and np.any(array <= 0):
        row = int(np.argmax(array <= 0))
        raise InputError(f"{name} must be positive, but is {array[row]:g} at row {row}.")
    return array


def in_model(name: str, value: Any) -> Any:
    """Inside a model's context: the fixed value, or a new variable with the given prior."""
    import pymc as pm
    from pymc.distributions.shape_utils import change_dist_size

    if hasattr(value, "owner"):
        # A fresh copy, so that the user's distribution can serve in any number of models.
        return pm.modelcontext(None).register_rv(change_dist_size(value, (), expand=True), name)
    return value(name) if callable(value) else value


def typical(parameters: dict[str, Any]) -> dict[str, Any]:
    """Each prior replaced by its value at the point where PyMC would start."""
    import pymc as pm
    from pymc.initial_point import make_initial_point_fn

    from ppl_gibbs.batches import Batched

    with pm.Model(model=None) as model:
        priors = {name: in_model(name, value) for name, value in parameters.items() if is_prior(value)}
    if not priors:
        return parameters
    start = make_initial_point_fn(model=model, return_transformed=False)(0)
    values = Batched(list(priors.values()), model.free_RVs, optimise=False)(
        1, np.random.default_rng(0), *(start[rv.name][None] for rv in model.free_RVs)
    )
    return parameters | {name: value[0] for name, value in zip(priors, values, strict=True)}
