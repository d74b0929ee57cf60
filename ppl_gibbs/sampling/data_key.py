"""Digests by which two models are known to describe the same data."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ppl_gibbs.support.arrays import Array

_MOST_COVARIATES = 32
# Two outcomes with so many different values are not each other's reordering by chance.
_DISTINCTIVE = 10


def _digest(*columns: Array) -> str:
    """In single precision, so that a float32 copy is the same data."""
    return hashlib.sha256((np.column_stack(columns).astype(np.float32) + 0).tobytes()).hexdigest()[:16]


def unordered_digest(*columns: Array) -> str:
    table = np.column_stack(columns).astype(np.float32)
    return _digest(table[np.lexsort(table.T[::-1])])


def flattened(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])


def exact_digest(arrays: list[Array]) -> str:
    """Blind to names, order and grouping; not to whether the data have a density or a probability."""
    halves = (flattened(a for a in arrays if (a.dtype.kind == "f") == is_real) for is_real in (True, False))
    return hashlib.sha256(b"".join(np.sort(half + 0.0).tobytes() + b"|" for half in halves)).hexdigest()[:16]


@dataclass(frozen=True)
class DataKey:
    """What is unknown, or does not apply, is None."""

    values: str
    exact: str | None
    """None where single precision holds the values exactly."""
    order: str | None
    """None where the model treats all rows alike."""
    is_distinctive: bool
    trials: str | None = None
    censoring: str | None = None
    pairings: dict[str, list[str]] = field(default_factory=dict)
    """By each covariate's values, the responses in the order of that covariate."""

    @classmethod
    def of(cls, arrays: list[Array]) -> DataKey:
        y = flattened(arrays)
        is_real = flattened(np.full(array.size, array.dtype.kind == "f") for array in arrays)
        return cls(
            values=unordered_digest(y, is_real),
            exact=None if np.array_equal(y, y.astype(np.float32)) else exact_digest(arrays),
            order=_digest(y),
            is_distinctive=len(np.unique(y)) > (2 if np.any(y % 1) else _DISTINCTIVE),
        )

    def pair(self, y: Array, covariates: Iterable[Array]) -> None:
        """Record which responses go with which values of some covariates, one value for each row."""
        for covariate in covariates:
            if len(self.pairings) >= _MOST_COVARIATES or sum(map(len, self.pairings.values())) > 255:
                return
            levels, ranks = np.unique(covariate.astype(np.float32), return_inverse=True)
            if len(levels) > 1:
                self.pairings.setdefault(unordered_digest(covariate), []).append(unordered_digest(ranks, y))

    def conflict(self, other: DataKey) -> str | None:
        """Why these are certainly not the same data."""
        if self.values != other.values or _differ(self.exact, other.exact):
            return (
                "were fitted to different observations, or one gives them a density and the other a "
                "probability. A model of transformed data, such as log y, must be written as a model of y "
                "itself, such as pm.LogNormal"
            )
        if _differ(self.trials, other.trials):
            return "count their successes out of different numbers of trials"
        if _differ(self.censoring, other.censoring):
            return (
                "disagree on which observations are censored or are point masses, so one gives a density "
                "where the other gives a probability"
            )
        shared = self.pairings.keys() & other.pairings.keys()
        if _differ(self.order, other.order) and any(
            set(self.pairings[key]).isdisjoint(other.pairings[key]) for key in shared
        ):
            return (
                "were fitted to different observations: the same values go with different rows of a "
                "covariate. If they are the same data, give both the rows in one order"
            )
        return None

    def may_be_another_outcome(self, other: DataKey) -> bool:
        """Whether nothing tells reordered rows from another outcome that has the same counts."""
        ours, theirs = (set().union(*key.pairings.values()) for key in (self, other))
        return _differ(self.order, other.order) and not self.is_distinctive and ours.isdisjoint(theirs)


def _differ(one: str | None, other: str | None) -> bool:
    return None not in (one, other) and one != other
