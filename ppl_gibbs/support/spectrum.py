"""Singular value decompositions, and the ridge regression that follows from one for any penalty."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from .arrays import Array
from .process import one_blas_thread


def svd(features: Array) -> tuple[Array, Array, Array]:
    """(left, singular, right), with min(n, p) columns each, accurate for columns in any units."""
    norms = np.linalg.norm(features, axis=0)
    is_tall = features.shape[0] >= features.shape[1]
    tall = features if is_tall else features.T
    if norms.max(initial=0) > 1e3 * norms[norms > 0].min(initial=np.inf):
        # Jacobi's method is slower, but keeps the small singular values.
        singular, first, second, scaling, _, status = scipy.linalg.lapack.dgejsv(tall, 2, 0, 0, 0)
        if status:
            raise np.linalg.LinAlgError("The singular value decomposition did not converge.")
        singular = singular * scaling[0] / scaling[1]
    else:
        first, singular, second = scipy.linalg.svd(tall, full_matrices=False, check_finite=False)
        second = second.T
    return (first, singular, second) if is_tall else (second, singular, first)


def leading_svd(features: Array, floor: float) -> tuple[Array, Array]:
    """(left, singular) for the squares above `floor` times the largest, from the smaller Gram matrix.

    That is several times quicker, but squares the condition number.
    """
    is_wide = features.shape[1] >= features.shape[0]
    squares, vectors = np.linalg.eigh(features @ features.T if is_wide else features.T @ features)
    kept = squares > floor * squares.max(initial=0)
    singular = np.sqrt(squares[kept])
    vectors = vectors.compress(kept, axis=1)
    return vectors if is_wide else features @ (vectors / singular), singular


def quick_svd(features: Array) -> tuple[Array, Array, Array | None]:
    """`leading_svd` where that loses nothing, and then without `right`. Otherwise `svd`."""
    left, singular = leading_svd(features, 1e-5)
    return (left, singular, None) if len(singular) == min(features.shape) else svd(features)


class Spectrum:
    """B = left @ diag(singular) @ right.T, and y in the same basis.

    Its methods take the ridge penalty κ.
    """

    @one_blas_thread()
    def __init__(self, features: Array, y: Array, floor: float | None = None):
        self._features = features
        self.y = y
        if floor is None:
            self.left, self.singular, self.right = svd(features)
        else:
            self.left, self.singular = leading_svd(features, floor)
        self.squares = self.singular**2
        self.projected = self.left.T @ y
        self._is_tall, self._is_wide = (side > len(self.singular) for side in features.shape)
        self.outside = y - self.left @ self.projected if self._is_tall else np.zeros(len(y))
        """The part of y that no weights can fit."""

    @cached_property
    def right(self) -> Array:
        return self._features.T @ (self.left / self.singular)

    def kept(self, kappa: Any) -> Array:
        """κ/(s + κ) for each squared singular value s: the share that is left unfitted."""
        return kappa / (self.squares + kappa)

    def weights(self, kappa: Any) -> Array:
        """For one κ, or a column for each of a column of them."""
        return self.right @ (self.singular * self.projected / (self.squares + kappa)).T

    def residuals(self, kappa: Any) -> tuple[Array, Array]:
        """Each row's residual, and one minus its leverage."""
        kept = self.kept(kappa)
        unfitted = np.maximum(1 - np.einsum("ij,ij->i", self.left, self.left), 0) if self._is_tall else 0
        complement = np.einsum("ij,ij,j->i", self.left, self.left, kept) + unfitted
        return self.outside + self.left @ (kept * self.projected), complement

    def shrunk_norms(self, kappa: Any, rows: Array | None = None) -> Array:
        """κ aᵀ(BᵀB + κI)⁻¹a for each row a, by default of the identity, along the last axis."""
        seen = self.right if rows is None else rows @ self.right
        norms = 1.0 if rows is None else np.sum(rows**2, axis=1)
        unseen = np.maximum(norms - np.sum(seen**2, axis=1), 0) if self._is_wide else 0
        return (seen**2 @ self.kept(kappa).T).T + unseen
