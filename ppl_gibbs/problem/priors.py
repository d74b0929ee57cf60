"""Parameters that are either fixed or given a prior."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl_gibbs.errors import InputError, positive
from ppl_gibbs.support.arrays import finite_array


@dataclass(frozen=True)
class VariancePrior:
    """An inverse-gamma prior on the square of a scale. On `noise_sd`, with `ridge`, it is conjugate."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        positive("The variance prior's shape", self.shape)
        positive("The variance prior's scale", self.scale)


class LogNormalPrior(NamedTuple):
    mean: float
    sd: float


def is_prior(value: Any) -> bool:
    """One of these, an unnamed PyMC distribution, or a function from a name to a PyMC variable."""
    return isinstance(value, VariancePrior | LogNormalPrior) or callable(value) or hasattr(value, "owner")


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
