"""The two JAX programs that do all the heavy work, on whichever device JAX has.

Three systems of coordinates are used. *Values* x are PyMC's unconstrained values. *Points* u are values
with their funnels straightened (see `DataPull`). *Particles* z are points whitened by a Gaussian fit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

from ppl_gibbs.support.arrays import Array

from ..target import Layout
from .programs import total


class DataPull(NamedTuple):
    """A Gaussian stand-in for the data's pull on each coordinate of a hierarchical latent.

    With it, the latent's conditional posterior given its parents is N(m, s²), and u = (x − m)/s is free of
    the parents. No precision gives the non-centred form and a large one the centred form. Any choice is an
    exact change of variables, so a poor one costs only efficiency.
    """

    precision: Array
    shift: Array
    """Coefficients of one and of the shared latents, a row for each coordinate."""
    fading: float = 0.0
    """How the pull weakens as the prior widens: 0 for Gaussian data, up to 1 for separable classes."""


class _Conditional(NamedTuple):
    """The Gaussian that a block's prior and its data_pull make together, as a map from standard normals."""

    value: Callable[[Any], Any]
    point: Callable[[Any], Any]
    log_jacobian: Any


def _independent(location: Any, scale: Any, precision: Any, shift: Any) -> _Conditional:
    shrinkage = 1 + scale**2 * precision
    mean = (location + scale**2 * shift) / shrinkage
    sd = jnp.abs(scale) / jnp.sqrt(shrinkage)
    return _Conditional(lambda u: mean + sd * u, lambda x: (x - mean) / sd, jnp.log(sd).sum())


def _correlated(location: Any, factor: Any, precision: Any, shift: Any) -> _Conditional:
    def solve(lower: Any, vector: Any, trans: int = 0) -> Any:
        return jax.scipy.linalg.solve_triangular(lower, vector[..., None], trans, lower=True)[..., 0]

    factor = jnp.broadcast_to(factor, (*precision.shape, precision.shape[-1]))
    shrinkage = jnp.linalg.cholesky(jnp.eye(factor.shape[-1]) + factor.mT @ (precision[..., None] * factor))
    offset = solve(shrinkage, jnp.matvec(factor.mT, shift - precision * location))
    return _Conditional(
        lambda u: location + jnp.matvec(factor, solve(shrinkage, u + offset, 1)),
        lambda x: jnp.matvec(shrinkage.mT, solve(factor, x - location)) - offset,
        jnp.log(jnp.linalg.diagonal(factor) / jnp.linalg.diagonal(shrinkage)).sum(),
    )


class Kernels:
    """Compiled once for a graph's structure; the data are arguments."""

    def __init__(self, function: Callable[..., Any], layout: Layout):
        self._function = function
        self._layout = layout
        self.flow = jax.jit(self._flow)
        self.describe = jax.jit(jax.vmap(self._describe, in_axes=(0, None, None, None, None)))

    def _unfold(self, given: Any, data_pull: DataPull, power: Any, straighten: Any, data: list[Any]) -> Any:
        """The values at a point, and each block's (conditional, gain, noise). Without `straighten`, x = u."""
        layout = self._layout
        values = layout.split(given)
        regressors = jnp.concatenate([jnp.ones(1), *(values[latent].ravel() for latent in layout.shared)])
        described = []
        for order, latent in enumerate(layout.blocks):
            location, scale, gain, noise = self._function(*values, *data)[3 + 4 * order : 7 + 4 * order]
            shape, part = layout.shapes[latent], layout.slices[latent]
            is_correlated = jnp.ndim(scale) > len(shape)
            reach = jnp.abs(gain * (jnp.linalg.diagonal(scale) if is_correlated else scale))
            gain = gain * jnp.maximum(reach, 1e-100) ** -data_pull.fading
            pull = power * gain / noise**2
            precision = pull * gain * data_pull.precision[part].reshape(shape)
            shift = pull * (data_pull.shift[part] @ regressors).reshape(shape)
            condition = _correlated if is_correlated else _independent
            conditional = condition(location, scale, precision, shift)
            described.append((conditional, *(jnp.broadcast_to(factor, shape) for factor in (gain, noise))))
            values[latent] = jnp.where(straighten, conditional.value(values[latent]), values[latent])
        return values, described

    def _describe(self, given: Any, data_pull: DataPull, power: Any, straighten: Any, data: list[Any]) -> Any:
        values, described = self._unfold(given, data_pull, power, straighten, data)
        blocks = [
            jnp.stack([conditional.point(values[latent]), gain, noise]).reshape(3, -1)
            for latent, (conditional, gain, noise) in zip(self._layout.blocks, described, strict=True)
        ]
        return jnp.concatenate([value.ravel() for value in values]), jnp.concatenate(blocks, axis=1)

    def _flow(
        self,
        z: Any,
        momentum: Any,
        angle: Any,
        frame: Any,
        settings: Any,
        chart: Any,
        data_pull: Any,
        data: Any,
    ) -> Any:
        """Hamiltonian steps that rotate exactly under the Gaussian `frame` and kick with the remainder.

        Returns the particles, their four log terms and kinetic energy, and the gradient at the last kick.
        """
        weights = settings[:4]
        steps, power, straighten, dof = settings[4:]
        centre, scale = frame

        def model_terms(point: Any) -> Any:
            values, described = self._unfold(point, data_pull, power, straighten > 0, data)
            prior, constraint, likelihood = map(total, self._function(*values, *data)[:3])
            jacobian = sum(conditional.log_jacobian for conditional, _, _ in described)
            return prior + jnp.where(straighten > 0, jacobian, 0.0), constraint, likelihood

        def terms(z: Any) -> list[Any]:
            return [*jax.vmap(model_terms)(chart(z)), _log_reference(z, dof, jnp)]

        def tempered(z: Any) -> Any:
            return sum(weights[i] * term.sum() for i, term in enumerate(terms(z)))

        cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)

        def step(_: Any, state: Any) -> Any:
            y, p, _ = state
            y, p = cos * y + sin * p, cos * p - sin * y
            gradient = jax.grad(tempered)(centre + scale * y)
            # Any force that depends on position alone keeps the step reversible.
            p = p + angle * jnp.where(jnp.isfinite(gradient), scale * gradient + y, 0.0)
            return cos * y + sin * p, cos * p - sin * y, gradient

        y, p, gradient = jax.lax.fori_loop(0, steps.astype(int), step, ((z - centre) / scale, momentum, z))
        z = centre + scale * y
        return z, jnp.stack([*terms(z), jnp.sum(p * p, axis=1) / 2], axis=1), gradient


class GradientFreeKernels:
    """For a function that JAX cannot trace. The rotation alone, with no kicks, is a Crank–Nicolson move."""

    def __init__(self, totals: Callable[[Array], Array]):
        self._totals = totals

    def flow(
        self, z: Any, momentum: Any, angle: Any, frame: Any, settings: Any, chart: Any, _: Any, data: Any
    ) -> Any:
        (centre, scale), steps, dof = frame, settings[4], settings[-1]
        y = (z - centre) / scale
        cos = np.cos(steps * angle)
        sin = np.sin(steps * angle)
        z = centre + scale * (cos * y + sin * momentum)
        momentum = cos * momentum - sin * y
        terms = self._totals(np.asarray(chart(z)))
        return z, np.column_stack([terms, _log_reference(z, dof, np), np.sum(momentum**2, axis=1) / 2]), 0 * z


def _log_reference(z: Any, dof: Any, numpy: Any) -> Any:
    return -(dof + z.shape[1]) / 2 * numpy.log1p(numpy.sum(z * z, axis=1) / dof)
