"""The array type used throughout, checks on the numbers that users pass, and the width of intervals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from ppl_gibbs.errors import InputError

type Array = NDArray[Any]


def finite_array(name: str, values: Any, ndim: int) -> Array:
    """A private float copy, or an error that names what is wrong."""
    if np.ma.is_masked(values):
        values = values.astype(float).filled(np.nan)
    try:
        if np.iscomplexobj(values):
            raise TypeError("some are complex")
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}.") from error
    if array.ndim != ndim:
        wanted = ["a single number", "one value for each row", "a table of rows and columns"][ndim]
        raise InputError(f"{name} must be {wanted}, but its shape is {array.shape}.")
    if not np.isfinite(array).all():
        position = tuple(np.argwhere(~np.isfinite(array))[0])
        place = ", ".join(f"{axis} {index}" for axis, index in zip(["row", "column"], position, strict=False))
        raise InputError(f"{name} is {'NaN' if np.isnan(array[position]) else 'infinite'} at {place}.")
    return array


def tails(level: float) -> list[float]:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
    return [(1 - level) / 2, (1 + level) / 2]


def widening(replicates: int) -> float:
    """The factor that makes two standard errors cover 95%, however few the replicates."""
    return float(stdtrit(replicates - 1, ndtr(2.0)) / 2)


def spread_widths(widest: int, count: int) -> list[int]:
    """Up to so many, evenly spaced, ending with the widest."""
    return np.unique(np.ceil(np.arange(1, count + 1) * widest / count).astype(int)).tolist()
