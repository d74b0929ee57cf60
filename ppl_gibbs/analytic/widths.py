"""The closed forms at every nested width, from one growing factorisation.

With C = B/√κ and K = I + CCᵀ, each new column subtracts a rank-one term ggᵀ from K⁻¹. A block of columns
gets all its g from one QR. Only square roots of K are ever formed, so raw columns stay accurate.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from ppl_gibbs.problem.conjugate import Conjugate
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import one_blas_thread

from .free_energy import Sums, free_energy, leave_one_out_risk, log_loss, noise_posterior

_BLOCK = 96


class _Block(NamedTuple):
    """A column for each width in the block."""

    columns: slice
    scaled: Array
    """Those columns of C."""
    factor: Array
    directions: Array
    coordinates: Array
    residuals: Array
    quadratic: Array
    """yᵀK⁻¹y"""


def _blocks(columns: Array, y: Array, kappa: float) -> Iterator[_Block]:
    n, width = columns.shape
    edges = [0, *range(n, width, _BLOCK), width]
    root: Array | None = None  # K = rootᵀ root; None is the identity, so tall data need no n × n matrix.

    def solve(right: Array, trans: int) -> Array:
        return (
            right if root is None else scipy.linalg.solve_triangular(root, right, trans, check_finite=False)
        )

    for part in map(slice, edges[:-1], edges[1:], strict=True):
        block = columns[:, part] / np.sqrt(kappa)
        size = block.shape[1]
        q, r = scipy.linalg.qr(
            np.vstack([solve(block, 1), np.eye(size)]), mode="economic", check_finite=False
        )
        whitened = solve(y, 1)
        coordinates = whitened @ q[:n]
        remainder = np.concatenate([whitened, np.zeros(size)]) - q @ coordinates
        directions = solve(q[:n], 0)
        # Summing back from the block's end adds small terms; subtracting from its start would cancel.
        residuals = solve(remainder[:n], 0)[:, None] + _later_sums(directions * coordinates)
        quadratic = remainder @ remainder + _later_sums(coordinates**2)
        yield _Block(part, block, r, directions, coordinates, residuals, quadratic)
        if part.stop < width:
            previous = np.eye(n, order="F") if root is None else root
            root = scipy.linalg.lapack.dtpqrt(0, min(n, 32), previous, block.T, overwrite_a=True)[0]


def _later_sums(terms: Array) -> Array:
    """Along the last axis, the sum of the terms after each one."""
    sums = np.zeros_like(terms)
    sums[..., :-1] = np.cumsum(terms[..., :0:-1], axis=-1)[..., ::-1]
    return sums


# NumPy and SciPy each bring a pool of threads, and alternating between the two is slower than one.
@one_blas_thread()
def sweep(
    conjugate: Conjugate,
    beta: float,
    *,
    leave_one_out: bool = False,
    reverse: bool = False,
    test: Any = None,
) -> dict[str, Array]:
    """`free_energy` for each number of leading columns, with AIC⁺, BIC⁻ and test losses on request."""
    problem = conjugate.problem
    columns = conjugate.columns(problem.features)
    y = problem.y
    n = problem.n
    if n > 2 * columns.shape[1] and not leave_one_out:
        compressed = np.linalg.qr(np.column_stack([columns, y]), mode="r")
        columns, y = compressed[:, :-1], compressed[:, -1]
    kappa = conjugate.penalty * n / beta
    held_out = test and _HeldOut(conjugate.columns(test[0]) / np.sqrt(kappa), test[1], len(y))
    dof = 0.0
    log_determinant = 0.0
    complement = np.ones((len(y), 1))
    tables = []
    column_squares = np.cumsum(np.einsum("ij,ij->j", columns, columns))
    for block in _blocks(columns, y, kappa):
        dofs = dof + np.cumsum(np.sum(block.directions**2, axis=0))
        log_determinants = log_determinant + np.cumsum(np.log(np.diag(block.factor) ** 2))
        dof, log_determinant = dofs[-1], log_determinants[-1]
        misfit = np.sum(block.residuals**2, axis=0)
        spread = np.maximum(log_determinants - dofs, 0)
        size = np.maximum(block.quadratic - misfit, 0)
        sums = Sums(dofs, spread, misfit, size)
        table = free_energy(sums, n, beta, conjugate.noise)
        if leave_one_out:
            complement = complement[:, -1:] - np.cumsum(block.directions**2, axis=1)
            table["aic_plus"] = leave_one_out_risk(block.residuals, complement, sums, beta, conjugate.noise)
        if reverse:
            variance = conjugate.known_variance
            squares = column_squares[block.columns] / kappa
            prior_risk = log_loss(y @ y / n, variance) + squares / (2 * beta)
            reverse_kl = (squares - log_determinants + beta / n * (y @ y - block.quadratic) / variance) / 2
            table["bic_minus"] = prior_risk - reverse_kl / beta
        if held_out:
            errors, variances = held_out.advance(block)
            table["test_loss"] = noise_posterior(sums, n, beta, conjugate.noise).log_loss(errors)
            table["test_risk"] = table["test_loss"] + variances * n / (2 * beta)
        tables.append(table)
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


class _HeldOut:
    """Predictions for held-out rows, carried along the same factorisation."""

    def __init__(self, columns: Array, y: Array, training_rows: int):
        self._columns = columns
        self._errors = y[:, None]
        self._variance = 0.0
        self._smoother = np.zeros((training_rows, len(y)))

    def advance(self, block: _Block) -> tuple[Array, Any]:
        """For each width, the mean squared error of the posterior mean and the mean of tᵀ(BᵀB + κI)⁻¹t."""
        new = self._columns[:, block.columns].T - block.scaled.T @ self._smoother
        directions = scipy.linalg.solve_triangular(block.factor, new, 1, check_finite=False)
        self._smoother += block.directions @ directions
        self._errors = self._errors[:, -1:] - np.cumsum(directions.T * block.coordinates, axis=1)
        variances = self._variance + np.cumsum(np.mean(directions**2, axis=1))
        self._variance = variances[-1]
        return np.mean(self._errors**2, axis=0), variances
