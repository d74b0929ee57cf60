"""Limits as n and p grow together, with r = p/n and ridge λ. The spectrum is that of BᵀB/n.

The formulas are rearranged so that no two nearly equal numbers are subtracted, for any λ.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root

from ppl_gibbs.errors import InputError
from ppl_gibbs.problem.features import Moments
from ppl_gibbs.support.arrays import Array

from .free_energy import psi
from .replica import bic_plus as bic_plus
from .replica import from_moments as from_moments


class Limit(NamedTuple):
    covariance_term: Any
    """C = lim Σψ(h)/(2n) = V/2 − λF/8."""
    dof_per_sample: Any
    """u = lim Σh/n."""
    V: Any
    """lim log det(I + BᵀB/(λn))/n."""
    F: Any
    """4u/λ."""


def _positive(**arrays: ArrayLike) -> list[Array]:
    for name, values in arrays.items():
        if not np.all((np.asarray(values, float) > 0) & np.isfinite(values)):
            raise InputError(f"{name} must be positive and finite.")
    return [np.asarray(values, float) for values in arrays.values()]


def _limit(r: Array, ridge: Array, u: Any, gap: Any, extra_v: Any = 0.0, extra_u: Any = 0.0) -> Limit:
    """`gap` is min(1, r) − u. The extras are what V and u have beyond a Marchenko–Pastur spectrum's form."""
    k = np.minimum(1, r)
    of_rows = psi(u, gap + (1 - k))
    of_columns = r * psi(u / r, (gap + (r - k)) / r)
    covariance = (of_rows + of_columns + extra_v - extra_u) / 2
    u = u + extra_u
    return Limit(covariance, u, 2 * covariance + u, 4 * u / ridge)


def theorem_1(r: ArrayLike, ridge: ArrayLike) -> Limit:
    """The limit for a Marchenko–Pastur spectrum, which needs E f = 0, E f² = 1 and E f′ = 0."""
    r, ridge = _positive(r=r, ridge=ridge)
    k = np.minimum(1, r)
    distance = np.abs(1 - r)
    root = np.sqrt((distance + ridge) ** 2 + 4 * ridge * k)
    u = 2 * r / (1 + r + ridge + root)
    gap = 2 * ridge * k / (distance + ridge + root)
    return _limit(r, ridge, u, gap)


def marchenko_pastur(x: ArrayLike, r: float) -> Array:
    """The density of the p eigenvalues. For r > 1 a further mass 1 − 1/r sits at zero."""
    (root,) = np.sqrt(_positive(r=r))
    x = np.asarray(x, float)
    inside = np.maximum((x - (1 - root) ** 2) * ((1 + root) ** 2 - x), 0)
    return np.sqrt(inside) / (2 * np.pi * r * np.where(x > 0, x, 1))


def eta_transform(gamma: ArrayLike, r: ArrayLike) -> Array:
    """E 1/(1 + γx) under Marchenko–Pastur."""
    gamma, r = _positive(gamma=gamma, r=r)
    linear = 1 + gamma * (1 - r)
    total = np.sqrt(linear**2 + 4 * gamma * r) + np.abs(linear)
    return np.where(linear > 0, 2 / total, total / (2 * gamma * r))


def shannon_transform(gamma: ArrayLike, r: ArrayLike) -> Array:
    """E log(1 + γx) under Marchenko–Pastur."""
    gamma, r = _positive(gamma=gamma, r=r)
    return theorem_1(r, 1 / gamma).V / r


def _dof(g: Any, moments: Moments, phi: Any) -> tuple[Any, Any]:
    """U(g) and its derivative."""
    damping = 1 / (1 + moments.linear * g / phi)
    nonlinear = max(moments.variance - moments.linear, 0)
    return (nonlinear + moments.linear * damping) * g, nonlinear + moments.linear * damping**2


def lemma_3(r: ArrayLike, ridge: ArrayLike, moments: Moments, phi: float, n: int | None = None) -> Limit:
    """The limit for any activation (Pennington and Worah), with φ = d/n.

    A non-zero mean adds one outlying eigenvalue. Given `n`, its first-order effect is included.
    """
    r, ridge, _ = np.broadcast_arrays(*_positive(r=r, ridge=ridge, phi=phi))

    def gap(g: Array, r: Array, ridge: Array) -> Array:
        distance = np.abs(1 - r)
        return 2 * ridge * g / (distance + np.sqrt(distance**2 + 4 * ridge * g))

    def excess(log_g: Array, r: Array, ridge: Array) -> Array:
        g = np.exp(log_g)
        return _dof(g, moments, phi)[0] + gap(g, r, ridge) - np.minimum(1, r)

    k = np.minimum(1, r)
    low = np.minimum(k / (4 * moments.variance), k * (k / 4 + np.abs(1 - r)) / (4 * ridge))
    bracket = np.log(low), np.log(2 * r / ridge)
    g = np.exp(find_root(excess, bracket, args=(r, ridge)).x)
    u, slope = _dof(g, moments, phi)
    remaining = gap(g, r, ridge)
    x = moments.linear * g / phi
    of_inputs = phi * psi(x / (1 + x), 1 / (1 + x))
    if n is None:
        return _limit(r, ridge, u, remaining, of_inputs)
    outlier = n * moments.mean**2 * g
    feedback = 1 + (np.abs(1 - r) + 2 * remaining) * slope / ridge
    extra_u = outlier / (1 + outlier) / (n * feedback)
    return _limit(r, ridge, u, remaining, of_inputs + np.log1p(outlier) / n, extra_u)


def lemma_3_density(x: ArrayLike, r: float, moments: Moments, phi: float) -> Array:
    """The density of the non-zero eigenvalues among the p, without the outlier of a non-zero mean."""
    x, *_ = _positive(x=x, r=r, phi=phi)
    # Solve (1 − U)(r − U) = λg at λ = −x + iε, following the physical root in from far above the axis.
    far = 100 * (1 + x + moments.variance * (1 + r) * (1 + 1 / phi))
    g = r / (1j * far - x)
    for fraction in np.linspace(0, 1, 120):
        ridge = 1j * far * (1e-10 * x / far) ** fraction - x
        for _ in range(4):
            u, slope = _dof(g, moments, phi)
            excess = (1 - u) * (r - u) - ridge * g
            g = g + excess / ((1 + r - 2 * u) * slope + ridge)
    return np.abs(_dof(g, moments, phi)[0].imag) / (np.pi * r * x)
