"""One decomposition of the features, from which every λ and β follows."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ppl_gibbs.arrays import Array
from ppl_gibbs.cores import one_blas_thread


@dataclass(frozen=True)
class Spectrum:
    """B = left @ diag(singular) @ right.T with min(n, p) columns each, and y in the same basis."""

    left: Array
    singular: Array
    right: Array
    y: Array
    projected: Array
    outside: Array
    """The part of y that no weights can fit."""

    @classmethod
    @one_blas_thread()
    def of(cls, features: Array, y: Array) -> "Spectrum":
        """Works from B itself: its Gram matrix would square the condition number."""
        n, p = features.shape
        norms = np.linalg.norm(features, axis=0)
        is_graded = norms.max(initial=0) > 1e3 * norms[norms > 0].min(initial=np.inf)
        tall = features if n >= p else features.T
        first, singular, second = _jacobi_svd(tall) if is_graded else _plain_svd(tall)
        left, right = (first, second) if n >= p else (second, first)
        projected = left.T @ y
        return cls(left, singular, right, y, projected, y - left @ projected if n > p else np.zeros(n))


def _plain_svd(tall: Array) -> tuple[Array, Array, Array]:
    left, singular, right = scipy.linalg.svd(tall, full_matrices=False, check_finite=False)
    return left, singular, right.T


def _jacobi_svd(tall: Array) -> tuple[Array, Array, Array]:
    """Slower, but small singular values stay accurate when rows or columns are in very different units."""
    singular, left, right, scaling, _, status = scipy.linalg.lapack.dgejsv(
        tall, joba=2, jobu=0, jobv=0, jobr=0
    )
    if status:
        raise np.linalg.LinAlgError("The singular value decomposition did not converge.")
    return left, singular * scaling[0] / scaling[1], right
