"""Random features B = f(XF/√d)."""

import copy
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from numpy.typing import ArrayLike
from scipy.special import expit, factorial

from ppl_gibbs.errors import InputError, require_known, whole
from ppl_gibbs.support.arrays import Array, finite_array

type Activation = str | Callable[[Array], Array]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "quadratic": lambda z: (z * z - 1) / np.sqrt(2),
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": expit,
    "tanh": np.tanh,
}
# With so many simulations, normal summaries pass this many standard deviations once in 10,000 times.
_SIMULATIONS = 16
_MOST_DEVIATIONS = 6.0
_TESTED_SIDE = 128
_HERMITE_TERMS = 24


class Moments(NamedTuple):
    """Of f(z) for standard normal z: μ = E f, η = Var f and ξ = (E[z f])²."""

    mean: float
    variance: float
    linear: float


def activation_function(activation: Activation) -> Callable[[Array], Array]:
    if callable(activation):
        return activation
    require_known("activation", ACTIVATIONS, activation)
    return ACTIVATIONS[activation]


def moments(activation: Activation, standardise: bool = False) -> Moments:
    z, weights = _normal_quadrature()
    values = np.asarray(activation_function(activation)(z), float)
    if values.shape != z.shape or not np.isfinite(values).all() or np.ptp(values) == 0:
        raise InputError("An activation must map an array to finite values of the same shape, not all equal.")
    mean = weights @ values
    variance = weights @ (values - mean) ** 2
    linear = (weights @ (z * values)) ** 2
    return Moments(0.0, 1.0, linear / variance) if standardise else Moments(mean, variance, linear)


@cache
def _normal_quadrature() -> tuple[Array, Array]:
    """Short panels with an edge at zero, as Gauss–Hermite converges slowly on a kink."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    z = (np.arange(-240, 240)[:, None] + (nodes + 1) / 2).ravel() / 20
    return z, np.tile(weights, 480) / 40 * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


class RandomFeatures:
    """A fixed map from d inputs to `width` features. With one seed, a narrower map is a wider one's start.

    `standardise` gives the activation mean 0 and variance 1 under a standard normal input. `bias` adds a
    standard normal offset to each unit's input, which the paper's features lack.
    """

    def __init__(
        self,
        d: int,
        width: int,
        activation: Activation = "relu",
        *,
        standardise: bool = False,
        bias: bool = False,
        seed: int = 0,
    ):
        self.d = whole("d", d)
        self.width = whole("width", width)
        self.activation = activation
        self.standardise = standardise
        self._raw = moments(activation)
        self.moments = moments(activation, standardise)
        weight_rng, bias_rng = np.random.default_rng(whole("seed", seed, 0)).spawn(2)
        self.weights = weight_rng.standard_normal((width, d)).T
        self.offsets = bias_rng.standard_normal(width) * bias

    def __call__(self, inputs: ArrayLike) -> Array:
        inputs = finite_array("inputs", inputs, 2)
        if inputs.shape[1] != self.d:
            raise InputError(f"inputs has {inputs.shape[1]} columns, but these features take d = {self.d}.")
        return self._activated(inputs @ (self.weights / np.sqrt(self.d)) + self.offsets)

    def _activated(self, z: Array) -> Array:
        features = activation_function(self.activation)(z)
        return (features - self._raw.mean) / np.sqrt(self._raw.variance) if self.standardise else features

    def moments_at(self, scale: float) -> Moments:
        """Of a unit whose input has this standard deviation."""
        return moments(lambda z: self._activated(scale * z))

    def exact_moments(self, directions: Array) -> tuple[Array, Array, Array]:
        """For units that see directions @ z: their means, their covariance, and their covariance with z.

        By Mehler's formula, two units whose inputs have correlation ρ have covariance Σₖ hₖ hₖ′ ρᵏ.
        """
        z, weights = _normal_quadrature()
        lengths = np.linalg.norm(directions, axis=1)
        values = np.array([self._activated(length * z) for length in lengths])
        basis = hermevander(z, _HERMITE_TERMS) / np.sqrt(factorial(np.arange(_HERMITE_TERMS + 1)))
        mean, *coefficients = (basis.T * weights) @ values.T
        units = directions / lengths[:, None]
        correlations = units @ units.T
        covariance = np.zeros_like(correlations)
        for coefficient in coefficients[::-1]:
            covariance += np.outer(coefficient, coefficient)
            covariance *= correlations
        np.fill_diagonal(covariance, values**2 @ weights - mean**2)
        return mean, covariance, coefficients[0][:, None] * units

    def could_have_made(self, features: Array) -> bool:
        """Whether the leading features are as the limits assume: of standard normal inputs, with no offsets.

        Their mean, their spread, and how far they are correlated are held against simulations.
        """
        if features.shape[1] > self.width:
            raise InputError(
                f"There are {features.shape[1]} features, but feature_map makes only {self.width}."
            )
        seen = features[:_TESTED_SIDE, :_TESTED_SIDE]
        rng = np.random.default_rng(0)
        ideal = copy.copy(self)
        ideal.weights = self.weights[:, : seen.shape[1]]
        ideal.offsets = np.zeros(seen.shape[1])

        def summary(table: Array) -> list[float]:
            return [table.mean(), *np.log([table.var(), np.mean((table @ table.T) ** 2)])]

        simulated = [summary(ideal(rng.standard_normal((len(seen), self.d)))) for _ in range(_SIMULATIONS)]
        with np.errstate(divide="ignore"):
            distance = np.abs(summary(seen) - np.mean(simulated, axis=0))
        return bool(np.all(distance <= _MOST_DEVIATIONS * np.std(simulated, axis=0, ddof=1)))
