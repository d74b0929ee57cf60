"""The conditional route with nothing to integrate at each θ: it needs only values of the density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl_gibbs.support.arrays import Array

from ...target import Layout
from ..density import LIKELIHOOD, combine
from ..effort import Effort
from .density import ConditionalDensity
from .fit import Fit
from .inner import Inner, Setting
from .marginal import Marginal
from .split import Split


class WholeDensity(ConditionalDensity):
    def __init__(
        self, layout: Layout, terms: Callable[[Array], Array], weights: Array, each: float, effort: Effort
    ):
        """`terms` takes rows of values, and charges `each` seconds for a row."""
        self.split, self.weights, self.effort = Split(layout, (), is_gaussian=True), weights, effort
        self._terms, self.each, self._shared = terms, each, 0.0
        self.size, self.chains, self.batch = 0, 1, 256 if each < 1e-5 else 64 if each < 1e-3 else 16

    def gradients(self, theta: Array, x: Array) -> tuple[Array, Array, Array]:
        values, log_jacobian = self.split.outer_values(theta)
        terms = self._terms(values)
        return (combine(terms, self.weights[:3]) + log_jacobian)[:, None], terms[:, [LIKELIHOOD]], x


@dataclass
class _Point(Fit):
    likelihood: Array

    @property
    def log_volume(self) -> Array:
        return np.zeros(len(self.height))


class Direct(Marginal):
    def __init__(self, density: ConditionalDensity):
        # A draw costs far less here than its share of the proposal's own arithmetic.
        self._pace(density, density.each + 1e-5)

    def _like(self, density: ConditionalDensity) -> Marginal:
        return Direct(density)

    def compile(self) -> None:
        pass

    def is_usable(self, starts: Array, tops: Array, rng: np.random.Generator) -> bool:
        return bool(np.isfinite(self.memory.heights[0]))

    def _fit(self, theta: Array, rng: np.random.Generator) -> Fit:
        self.density.effort.charge(1e-5 * len(theta))
        heights, likelihoods, x = self.density.gradients(theta, np.empty((len(theta), 0)))
        return _Point(x, None, heights[:, 0], np.ones(len(theta), bool), likelihoods)  # type: ignore[arg-type]

    def inner(self, theta: Array, fit: Fit, setting: Setting, rng: np.random.Generator) -> Inner:
        assert isinstance(fit, _Point)
        return Inner(fit.height[:, None], fit.likelihood, fit.mean[:, None], fit.is_converged[:, None])
