"""The log density as a function of x, for a batch of θ at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl_gibbs.support.arrays import Array

from ...target import Target
from ..cost import Cost
from ..effort import Effort
from ..programs import double_precision, flattened, kept, total
from .split import Split

_SECONDS_A_CALL = 1e-4
_MOST_NUMBERS = 2e6
_PRIORS_A_CALL = 256
_MOST_DIFFERENCED = 11


class NoCurvature(Exception):
    """JAX cannot take some second derivative."""


class _Programs:
    def __init__(self, target: Target, split: Split):
        self._split = split
        self._whole, self._local = target.log_terms, target.local_terms
        self.gradients = jax.jit(_for_each(jax.value_and_grad(self._height, has_aux=True)))
        self.products = jax.jit(jax.vmap(self._products, (0, 0, None, None, None, None)), static_argnums=5)
        self.by_group = jax.jit(self._by_group, static_argnums=5)
        self.outer_prior = jax.jit(jax.vmap(self._outer_prior, (None, 0, None)))

    def _terms(self, function: Callable[..., Any], x: Any, theta: Any, data: Any) -> Any:
        split, layout = self._split, self._split.layout
        values = layout.only(split.inner).split(x) + layout.only(split.outer).split(theta)
        return function(*(values[i] for i in np.argsort(split.inner + split.outer)), *data)[:3]

    def _height(self, x: Any, theta: Any, weights: Any, data: Any, is_local: bool = False) -> Any:
        terms = self._terms(self._local if is_local else self._whole, x, theta, data)
        prior, constraint, likelihood = map(total, terms)
        return prior + constraint + _weighted(weights[2], likelihood), likelihood

    def _outer_prior(self, x: Any, theta: Any, data: Any) -> Any:
        priors = self._terms(self._whole, x, theta, data)[0]
        return total([priors[latent] for latent in self._split.outer] if isinstance(priors, list) else [])

    def _products(self, x: Any, theta: Any, probes: Any, weights: Any, data: Any, is_local: bool) -> Any:
        gradient = jax.grad(lambda x: -self._height(x, theta, weights, data, is_local)[0])
        try:
            return jax.vmap(jax.linearize(gradient, x)[1])(probes)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise NoCurvature from error

    def _by_group(self, x: Any, theta: Any, weights: Any, data: Any, owners: Any, count: int) -> Any:
        def sums(x: Any, theta: Any, weights: Any, data: Any) -> Any:
            *priors, likelihood = self._terms(self._whole, x, theta, data)
            prior, likelihood = flattened(priors), flattened(likelihood)
            prior = jax.ops.segment_sum(prior, owners[: len(prior)], count + 1)
            likelihood = jax.ops.segment_sum(likelihood, owners[len(owners) - len(likelihood) :], count + 1)
            heights = prior + _weighted(weights[2], likelihood)
            return jnp.where(heights < jnp.inf, heights, -jnp.inf), likelihood

        return _for_each(sums)(x, theta, weights, data)


def _weighted(power: Any, likelihood: Any) -> Any:
    return jnp.where(power > 0, power * likelihood, 0.0)


def _for_each(function: Callable[..., Any]) -> Callable[..., Any]:
    """Over (θ, x). What depends on θ alone, such as a kernel's factor, is computed once for all its x."""
    return jax.vmap(jax.vmap(function, (0, None, None, None)), (0, 0, None, None))


class ConditionalDensity:
    """Arrays have `batch` values of θ, and `chains` values of x for each."""

    @double_precision()
    def __init__(self, target: Target, split: Split, weights: Array, cost: Cost, effort: Effort):
        self.target, self.split, self.weights, self.effort = target, split, weights, effort
        self._programs = kept(target, split.inner, lambda: _Programs(target, split))
        self._data = jax.device_put(list(target.data))
        outer, self.size = split.sizes
        self.each = cost.varying(split.inner)
        """Nominal seconds for one x."""
        self._shared = max(cost.gradient - self.each, 0) / 3
        self.chains = 4 if split.is_gaussian else 8
        # Groups need many small steps in Python for each call, during which the other threads wait.
        seconds = 4e-3 if split.groups else 1e-3
        self.batch = _power_of_two(seconds / (self.chains * self.each + self._shared + 5e-6), 1, 64)
        if not outer:
            self.batch, self.chains = 1, _power_of_two(2e-3 / self.each, 8, 256)

    def fit_calls_to(self, numbers: int, is_dense: bool) -> None:
        """Shape the calls for a factor that holds so many numbers."""
        self.batch = int(np.clip(2 * _MOST_NUMBERS // numbers, 1, self.batch))
        if is_dense and not self.split.outer:
            # One pass over a large matrix serves many chains nearly as quickly as a few.
            self.chains = max(self.chains, 64 * (self.size > 400))

    @property
    def seconds(self) -> float:
        """Nominal seconds for one call."""
        return self._seconds(self.chains)

    def _seconds(self, count: float) -> float:
        return _SECONDS_A_CALL + self.batch * (count * self.each + self._shared)

    @double_precision()
    def gradients(self, theta: Array, x: Array) -> tuple[Array, Array, Array]:
        """The log density, its likelihood part and its gradient. Overflow counts as zero density."""
        self.effort.charge(self.seconds)
        values, log_jacobian = self.split.outer_values(theta)
        (height, likelihood), gradient = self._programs.gradients(x, values, self.weights, self._data)
        height = np.asarray(height) + log_jacobian[:, None]
        return np.where(height < np.inf, height, -np.inf), np.asarray(likelihood), np.asarray(gradient)

    @double_precision()
    def products(self, theta: Array, x: Array, probes: Array, *, is_local: bool) -> Array:
        """Minus the Hessian at one x for each θ, times each probe: (θ, probe, coordinate)."""
        most = max(_MOST_NUMBERS / len(theta) / max(self.size, self.each * 1e8), 8)
        parts = int(np.ceil(len(probes) / most))
        width = -(-len(probes) // parts)
        values, results = self.split.outer_values(theta)[0], []
        for start in range(0, len(probes), width):
            self.effort.charge(self._seconds(width / 2) * len(theta) / self.batch)
            chunk = np.resize(probes[start : start + width], (width, self.size))
            results.append(self._programs.products(x, values, chunk, self.weights, self._data, is_local))
        products = np.concatenate(results, axis=1)[:, : len(probes)]
        return products if np.isfinite(products.sum()) else np.nan_to_num(products, posinf=0, neginf=0)

    @property
    def is_differenced(self) -> bool:
        """Whether `differences` serve for `products`, whose compilation would outlast a small model's run."""
        return self.split.is_gaussian and self.size <= _MOST_DIFFERENCED and not self.target.is_run_often

    def differences(self, theta: Array, x: Array, probes: Array) -> Array:
        """A quadratic's gradient is linear, so a step may be as long as rounding asks for."""
        calls, step = len(probes) // self.chains + 1, 1 + np.abs(x).max(axis=1)[:, None, None]
        nudges = np.resize(np.vstack([0 * probes[0], probes]), (calls, self.chains, self.size))
        gradients = np.hstack([self.gradients(theta, x[:, None] + step * nudge)[2] for nudge in nudges])
        return np.nan_to_num(
            (gradients[:, :1] - gradients[:, 1 : 1 + len(probes)]) / step, posinf=0, neginf=0
        )

    @double_precision()
    def outer_prior(self, theta: Array, x: Array) -> Array:
        """The log prior of any number of θ at one x. It is flat for a target that does not itemise it."""
        values, log_jacobian = self.split.outer_values(theta)
        chunks = np.resize(values, (-(-len(theta) // _PRIORS_A_CALL), _PRIORS_A_CALL, theta.shape[1]))
        priors = np.ravel([self._programs.outer_prior(x, chunk, self._data) for chunk in chunks])
        return priors[: len(theta)] + log_jacobian

    @double_precision()
    def by_group(self, theta: Array, x: Array) -> tuple[Array, Array]:
        """The log density and its likelihood part, of each group and then of the remaining terms."""
        groups = self.split.groups
        assert groups
        self.effort.charge(self.seconds)
        values, log_jacobian = self.split.outer_values(theta)
        heights, likelihoods = map(
            np.asarray,
            self._programs.by_group(x, values, self.weights, self._data, groups.owners, len(groups.members)),
        )
        if self.split.profiles:
            heights = heights.copy()
            heights[..., -1] += log_jacobian[:, None]
        return heights, likelihoods


def _power_of_two(number: float, least: int, most: int) -> int:
    return int(np.clip(2 ** round(np.log2(number)), least, most))
