"""Cholesky factors L of a batch of precisions, each a sparse core with a dense border."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from ppl_gibbs.support.arrays import Array

from .sparsity import Pattern, symmetric_lu

# Shares of the diagonal that are added until a matrix is positive definite.
_DAMPINGS = (0, 1e-13, 1e-10, 1e-7, 1e-4, 1e-2, 0.1, 0.3, 1, 3, 10, 100, 1e4)
# Of its diagonal entry. A smaller pivot is what rounding left when large terms cancelled.
_LEAST_PIVOT = 1e-13
_MOST_ROUNDING = 1e-8


class Precision(NamedTuple):
    core: Array
    """By θ, the entries at the pattern's places."""
    cross: Array
    """(θ, border, core)"""
    corner: Array

    @classmethod
    def of(cls, pattern: Pattern, products: Array) -> Precision:
        """From its products with the pattern's probes."""
        is_inside = pattern.rows < len(pattern.core)
        core = products[:, pattern.colours[pattern.columns], pattern.core[pattern.rows * is_inside]]
        border = products[:, products.shape[1] - len(pattern.border) :]
        return cls(core * is_inside, border[..., pattern.core], border[..., pattern.border])

    def diagonal(self, pattern: Pattern) -> Array:
        parts = [self.core[:, pattern.rows == pattern.columns], np.diagonal(self.corner, axis1=1, axis2=2)]
        return np.abs(np.concatenate(parts, axis=1))[:, pattern.places]

    def scaled(self, pattern: Pattern, scales: Array) -> Precision:
        """With each row and column multiplied by its coordinate's scale."""
        core, border = scales[:, pattern.core], scales[:, pattern.border, None]
        pairs = core[:, np.minimum(pattern.rows, len(pattern.core) - 1)] * core[:, pattern.columns]
        return Precision(
            self.core * pairs, self.cross * border * core[:, None], self.corner * border * border.mT
        )

    @classmethod
    def mean(cls, precisions: list[Precision]) -> Precision:
        """Over the list and over θ."""
        return cls(*(np.mean(parts, axis=(0, 1))[None] for parts in zip(*precisions, strict=True)))

    def towards(self, other: Precision, rate: float) -> Precision:
        return Precision(*(own + rate * (theirs - own) for own, theirs in zip(self, other, strict=True)))


class _Core(Protocol):
    """A lower triangular factor. Vectors are rows."""

    diagonal: Array

    def solve(self, vectors: Array, transposed: str) -> Array: ...

    def times(self, vectors: Array) -> Array:
        """Lᵀ times each."""


class _Band(_Core):
    def __init__(self, entries: Array):
        transposed, failure = (
            (np.sqrt(entries.T), 0) if entries.shape[1] == 1 else lapack.dpbtrf(entries.T, lower=1)
        )
        if failure:
            raise np.linalg.LinAlgError
        self._storage, self.diagonal = transposed, transposed[0]

    def solve(self, vectors: Array, transposed: str) -> Array:
        if len(self._storage) == 1:
            return vectors / self.diagonal
        return lapack.dtbtrs(self._storage, vectors.T, "L", transposed)[0].T

    def times(self, vectors: Array) -> Array:
        offsets = -np.arange(len(self._storage))
        return vectors @ scipy.sparse.dia_array((self._storage, offsets), (len(self.diagonal),) * 2)


class _Sparse(_Core):
    def __init__(self, pattern: Pattern, entries: Array):
        lower = scipy.sparse.csc_array((entries, (pattern.rows, pattern.columns)))
        try:
            whole = symmetric_lu(lower + scipy.sparse.tril(lower, -1).T)
        except RuntimeError as error:
            raise np.linalg.LinAlgError from error
        if not np.all((pivots := whole.U.diagonal()) > 0):
            raise np.linalg.LinAlgError
        # SuperLU reorders its elimination tree, and solves with a triangle alone only as a matrix of its own.
        self._order, self._unit, self.diagonal = whole.perm_c, whole.L, np.sqrt(pivots)
        self._places, self._solver = np.argsort(self._order), symmetric_lu(self._unit)

    def solve(self, vectors: Array, transposed: str) -> Array:
        if transposed == "T":
            return self._solver.solve((vectors / self.diagonal).T, "T").T[:, self._order]
        return self._solver.solve(vectors[:, self._places].T).T / self.diagonal

    def times(self, vectors: Array) -> Array:
        return vectors[:, self._places] @ self._unit * self.diagonal


_NO_CORE = _Band(np.ones((0, 1)))


def _inverse_factor(matrix: Array) -> Array | None:
    triangle, failure = lapack.dpotrf(matrix, lower=1, clean=1)
    if failure:
        return None
    inverse = lapack.dtrtri(triangle, lower=1)[0]
    return inverse if np.isfinite(inverse).all() else None


def _factorise(
    pattern: Pattern, is_diagonal: Array, entries: Array, cross: Array, corner: Array
) -> tuple[_Core, Array, Array, float]:
    """The core's factor, the border's rows of the factor, the inverse of the corner's, and the damping.

    Any factor gives unbiased weights, so a matrix that is not positive definite is replaced by one that is.
    """
    # Small dense matrices come by the thousand, and the general way would take most of their time.
    if not entries.size and (inverse := _inverse_factor(corner)) is not None:
        return _NO_CORE, cross, inverse, 0
    sizes, corner_sizes = (np.abs(part) + (part == 0) for part in (entries[is_diagonal], corner.diagonal()))
    entries = entries.copy()
    for damping in _DAMPINGS:
        entries[is_diagonal] = (1 + damping) * sizes
        try:
            core = _Band(entries) if pattern.is_banded else _Sparse(pattern, entries)
        except np.linalg.LinAlgError:
            continue
        if not corner.size:
            return core, cross, corner, damping
        rows = core.solve(cross, "N")
        complement = corner - rows @ rows.T
        complement.flat[:: len(corner) + 1] += (1 + damping) * corner_sizes - corner.diagonal()
        if (inverse := _inverse_factor(complement)) is not None:
            return core, rows, inverse, damping
    return _Band(np.ones((len(pattern.core), 1))), np.zeros_like(cross), np.eye(len(corner)), np.inf


type _Parts = tuple[Sequence[_Core], Array, Array, Array]


def _one_by_one(pattern: Pattern, is_diagonal: Array, precision: Precision) -> _Parts:
    cores, *others = zip(
        *(_factorise(pattern, is_diagonal, *parts) for parts in zip(*precision, strict=True)), strict=True
    )
    crosses, inverses, dampings = map(np.stack, others)
    return cores, crosses, inverses, dampings


def _together(pattern: Pattern, precision: Precision) -> _Parts | None:
    """Bands laid end to end are one band, which takes one call. None if any matrix needs more care."""
    if not pattern.is_banded or len(pattern.border) or not np.all(precision.core[..., 0] > 0):
        return None
    try:
        band = _Band(np.concatenate(precision.core))
    except np.linalg.LinAlgError:
        return None
    is_finite = np.isfinite(band.diagonal.sum())
    return ([band], precision.cross, precision.corner, np.zeros(len(precision.core))) if is_finite else None


class Factor:
    """Vectors are rows of arrays (θ, vector, coordinate). Whitened ones have the core's coordinates first."""

    def __init__(self, pattern: Pattern, precision: Precision):
        self._pattern, is_diagonal = pattern, pattern.rows == pattern.columns
        self._cores, self._cross, self._inverse, dampings = _together(pattern, precision) or _one_by_one(
            pattern, is_diagonal, precision
        )
        self._diagonals = np.concatenate([core.diagonal for core in self._cores]).reshape(len(dampings), -1)
        corner = np.diagonal(self._inverse, axis1=1, axis2=2)
        self.log_volume = np.log(corner).sum(axis=1) - np.log(self._diagonals).sum(axis=1)
        """Of the map from whitened vectors."""
        pivots = np.concatenate([self._diagonals, 1 / corner], axis=1)[:, pattern.places] ** 2
        self.precisions = precision.diagonal(pattern)
        """Of each coordinate, given all the others."""
        # A matrix that lacks the `sums` may be singular, which `stretch` mends.
        self.is_damped = (dampings > 0) & (not pattern.sums)
        self.has_cancelled = np.any(pivots < _LEAST_PIVOT * self.precisions, axis=1) & (not pattern.sums)
        self.has_cancelled |= self.is_damped & (dampings < _MOST_ROUNDING)
        self._axes: Array | None = None

    def stretch(self, axes: Array, scales: Array) -> None:
        """Rescale along some orthonormal, whitened axes."""
        self._axes, self._scales = axes, scales[:, None]
        self.log_volume = self.log_volume + np.log(scales).sum(axis=1)

    def _stretched(self, u: Array, power: int = 1) -> Array:
        return u if self._axes is None else u + (u @ self._axes.mT * (self._scales**power - 1)) @ self._axes

    def _solved(self, vectors: Array, transposed: str) -> Array:
        if self._pattern.fill == len(self._pattern.core):
            return vectors / self._diagonals[:, None]
        return self._by_core(vectors, lambda core, own: core.solve(own, transposed))

    def _by_core(self, vectors: Array, apply: Callable[[_Core, Array], Array]) -> Array:
        if len(self._cores) == len(vectors):
            return np.stack(list(map(apply, self._cores, vectors, strict=True)))
        # In one long band, a vector that is not finite would spoil those of the θ beside it.
        is_lost = ~np.isfinite(vectors.sum(axis=-1, keepdims=True))
        joined = np.concatenate(np.where(is_lost, 0, vectors) if is_lost.any() else vectors, axis=-1)
        results = apply(self._cores[0], joined).reshape(vectors.shape[1], len(vectors), -1).swapaxes(0, 1)
        return np.where(is_lost, np.nan, results)

    def spread(self, u: Array) -> Array:
        """L⁻ᵀu, which has the inverse of the precision as its covariance."""
        u, count = self._stretched(u), len(self._pattern.core)
        border = u[..., count:] @ self._inverse.astype(u.dtype, copy=False)
        if not count:
            return border
        core = self._solved(u[..., :count] - border @ self._cross if border.size else u, "T")
        return (np.concatenate([core, border], axis=-1) if border.size else core).take(
            self._pattern.places, axis=-1
        )

    def pull(self, gradient: Array) -> Array:
        """L⁻¹g: a gradient in whitened coordinates."""
        if not len(self._pattern.core):
            return self._stretched(gradient @ self._inverse.astype(gradient.dtype, copy=False).mT)
        core = self._solved(gradient.take(self._pattern.core, axis=-1), "N")
        border = (gradient[..., self._pattern.border] - core @ self._cross.mT) @ self._inverse.mT
        return self._stretched(np.concatenate([core, border], axis=-1) if border.size else core)

    def whiten(self, offsets: Array) -> Array:
        """The inverse of `spread`."""
        inside, border = offsets[..., self._pattern.core], offsets[..., self._pattern.border]
        core = self._by_core(inside, lambda core, own: core.times(own))
        parts = [core + border @ self._cross, np.linalg.solve(self._inverse.mT, border.mT).mT]
        return self._stretched(np.concatenate(parts, axis=-1), -1)
