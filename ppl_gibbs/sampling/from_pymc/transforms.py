"""Replacements for the PyMC transforms that are unfit for integrating over."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Chain, CholeskyCovPacked, Interval, Ordered
from pymc.logprob.transforms import CircularTransform, Transform
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from ppl_gibbs.support.arrays import Array


def sampling_transform(rv: Variable, transform: Any) -> Any:
    if isinstance(transform, CircularTransform):
        return _Circle()
    if isinstance(transform, CholeskyCovPacked):
        return _RowScaledCholesky(constant_fold([transform.diag_idxs])[0])
    *first, last = _links(transform)
    if type(last) is Ordered and not last.positive and _is_exchangeable(rv):
        sorting = _Sorted(ascending=last.ascending)
        return Chain([*first, sorting]) if first else sorting
    return transform


def keeps_density(transform: Any) -> bool:
    """Whether the density of the values is PyMC's, but for a constant."""
    return not isinstance(transform, _Circle | _RowScaledCholesky)


def sorts(transform: Any) -> bool:
    return any(isinstance(link, _Sorted) for link in _links(transform))


def as_given(transform: Any) -> Any:
    """Without links of our own, which cut nothing off."""
    *first, last = _links(transform)
    if not isinstance(last, _Sorted | Stretch | Accumulated | Steps | InOrder) or len(first) > 1:
        return transform
    return first[0] if first and not isinstance(first[0], Sticks) else None


def _links(transform: Any) -> list[Any]:
    return list(getattr(transform, "transform_list", [transform]))


def _is_exchangeable(rv: Variable) -> bool:
    if not isinstance(rv.owner.op, RandomVariable) or rv.owner.op.ndim_supp:
        return False
    return all(
        parameter.type.broadcastable[-1:] != (False,) for parameter in rv.owner.op.dist_params(rv.owner)
    )


class _Sorted(Ordered):
    """Ordering k exchangeable values is sorting them, and makes their density k! times as high."""

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        rising = pt.sort(value, axis=-1)
        return super().forward(rising if self.ascending else rising[..., ::-1], *inputs)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return super().log_jac_det(value, *inputs) + pt.gammaln(value.shape[-1] + 1)


class Sorting(NamedTuple):
    """How exchangeable components are put in order."""

    key: str
    axes: dict[str, int]
    """Along which each latent that has one lists the components."""

    def line(self, shape: tuple[int, ...]) -> tuple[slice | int, ...]:
        """The elements of the key that are sorted."""
        return tuple(slice(None) if axis == self.axes[self.key] else 0 for axis in range(len(shape)))

    def reordered(self, name: str, value: Variable, order: Variable) -> Variable:
        if name not in self.axes:
            return value
        return pt.specify_shape(value[*[slice(None)] * self.axes[name], order], value.type.shape)


class InOrder(Transform):
    """A rising line of elements as its first and the logarithms of its gaps. It stands for all k! orders."""

    name = "in_order"

    def __init__(self, line: tuple[slice | int, ...]):
        self._line = line

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return value[self._line].set(Ordered().forward(value[self._line]))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return value[self._line].set(Ordered().backward(value[self._line]))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return _Sorted().log_jac_det(value[self._line])


class Stretch(Transform):
    """For a logarithm that ranges over thousands, yet ends at a cliff of width one."""

    name = "stretch"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.arcsinh(value)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.sinh(value)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.log(pt.cosh(value))


class Sticks(Transform):
    """A simplex as the log odds of each share against those after it, which a Dirichlet makes independent."""

    name = "sticks"
    ndim_supp = 1

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        logs, places = pt.log(value), pt.arange(value.shape[-1])
        later = pt.where(places > places[:-1, None], logs[..., None, :], -np.inf)
        top = later.max(axis=-1, keepdims=True)
        return logs[..., :-1] - top[..., 0] - pt.log(pt.exp(later - top).sum(axis=-1))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.special.softmax(self._logs(value), axis=-1)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._logs(value).sum(axis=-1)

    def _logs(self, value: Variable) -> Variable:
        zero, left = pt.zeros_like(value[..., :1]), pt.cumsum(-pt.softplus(value), axis=-1)
        return pt.concatenate([zero, left], axis=-1) - pt.concatenate([pt.softplus(-value), zero], axis=-1)


class Accumulated(Transform):
    """Running sums along an axis, which preserve volume."""

    name = "accumulated"

    def __init__(self, axis: int, times: int):
        self._axis, self._times = axis, times

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        for _ in range(self._times):
            value = pt.cumsum(value, self._axis)
        return value

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        leading = (slice(None),) * self._axis
        for _ in range(self._times):
            value = value[*leading, 1:].inc(-value[*leading, :-1])
        return value

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.zeros(())  # One number suits a distribution of any number of axes.


class Steps(Transform):
    """The whole numbers of a range, as equally likely cells of a standard normal."""

    name = "steps"
    ndim_supp = 0

    def __init__(self, low: Array, count: Array):
        self._low, self._count = low, count

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        share = (value - self._low + pm.Uniform.dist(shape=self._low.shape)) / self._count
        return -np.sqrt(2) * pt.erfcinv(2 * share)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        cell = pt.floor(self._count * pt.erfc(-value / np.sqrt(2)) / 2).astype("int64")
        return self._low + pt.clip(cell, 0, self._count - 1)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return np.log(self._count / np.sqrt(2 * np.pi)) - value**2 / 2


class _Circle(Interval):
    """PyMC's circular transform repeats the density along the whole line, whose integral is infinite."""

    def __init__(self) -> None:
        super().__init__(-np.pi, np.pi)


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
