"""One row of the table of criteria."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Criteria derived for n → ∞ at fixed size are called valid from this many observations a parameter.
_OBSERVATIONS_PER_PARAMETER = 10


class Criterion(NamedTuple):
    criterion: str
    total: float
    note: str = ""
    se: float = 0.0
    error: float = np.nan
    valid: bool = True


def too_few(n: int, k: int) -> str:
    return f"needs n far above k, but k = {k}, n = {n}" * (n < _OBSERVATIONS_PER_PARAMETER * k)


def marked(rows: Iterable[Criterion], *names: str) -> list[Criterion]:
    """A side criterion that fails must not cost the others."""
    try:
        return list(rows)
    except Exception as error:
        return [Criterion(name, np.nan, f"failed: {error}", valid=False) for name in names]
