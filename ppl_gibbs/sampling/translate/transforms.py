"""Replacements for the PyMC transforms that are unfit for integrating over."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovPacked, Interval
from pymc.logprob.transforms import CircularTransform, Transform
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Variable

from ppl_gibbs.arrays import Array


def sampling_transform(transform: Any) -> Any:
    if isinstance(transform, CircularTransform):
        # PyMC's repeats the density along the whole line, whose integral is infinite.
        return Interval(-np.pi, np.pi)
    if isinstance(transform, CholeskyCovPacked):
        return _RowScaledCholesky(constant_fold([transform.diag_idxs])[0])
    return transform


class _RowScaledCholesky(Transform):
    """A packed Cholesky factor as its log diagonal, and other entries relative to their row's diagonal.

    PyMC leaves those entries as they are, which makes a funnel as a standard deviation nears zero.
    """

    name = "row_scaled_cholesky"
    ndim_supp = 1

    def __init__(self, diagonal: Array):
        self._diagonal = np.repeat(diagonal, np.arange(1, len(diagonal) + 1))
        self._is_diagonal = self._diagonal == np.arange(len(self._diagonal))

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        diagonal = value[..., self._diagonal]
        return pt.where(self._is_diagonal, pt.log(diagonal), value / diagonal)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.exp(value[..., self._diagonal]) * pt.where(self._is_diagonal, 1.0, value)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return value[..., self._diagonal].sum(axis=-1)
