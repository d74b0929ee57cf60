"""The JAX programs of a wide regression, for a batch of particles.

A *site* holds the latents of one weight, each measured from its location in units of its scale.
θ is the rest.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...target import Layout, WideRegression


class Births(NamedTuple):
    """A mixture of Gaussians for a site, whose means move with θ."""

    slopes: Any
    """(component, one and θ, coordinate)."""
    factors: Any
    """Cholesky factors of the covariances."""
    shares: Any
    """(site, component)."""


class Visited(NamedTuple):
    """By chain and slot. See `Visits`."""

    indices: Any
    is_chosen: Any
    floors: Any
    limits: Any


class Programs:
    """Compiled once for a graph's structure; the data are arguments."""

    def __init__(self, wide: WideRegression, layout: Layout):
        self._site, self._rest, self._shared = wide.site, wide.rest, layout.only(wide.shared)
        self.whole, self.sweep = jax.jit(self._whole), jax.jit(self._sweep)
        self._each_given = jax.vmap(self._given, in_axes=(0, 0, None))
        self.measured = jax.jit(self._measured)
        self.slopes = jax.jit(jax.vmap(jax.grad(lambda *at: self._one(*at)[1], (0, 1)), (0, 0, 0, None)))
        self.residuals = jax.jit(jax.vmap(jax.grad(lambda *at: self._given(*at)[1], 1), in_axes=(0, 0, None)))

    def _given(self, theta: Any, predictor: Any, data: Any) -> Any:
        """The log prior of θ, the log likelihood, and the log prior of the scales alone."""
        return self._rest(*self._shared.split(theta), predictor, *data[1])

    def _one(self, theta: Any, site: Any, index: Any, data: Any, from_values: bool = False) -> Any:
        """A site's log prior, its weight, and its values or, `from_values`, the site itself."""
        parts, values, others, stretch = self._shared.split(theta), list(site), [], jnp.zeros(())
        for order, given in enumerate(site):
            location, scale = self._site(*parts, *values, index, *data[0])[2 + 2 * order : 4 + 2 * order]
            others.append((given - location) / scale if from_values else location + scale * given)
            values[order] = given if from_values else others[-1]
            stretch += jnp.log(jnp.abs(scale))
        prior, weight = self._site(*parts, *values, index, *data[0])[:2]
        return prior + stretch, weight, jnp.stack(others)

    def _many(self, theta: Any, sites: Any, indices: Any, data: Any, from_values: bool = False) -> Any:
        """Sites are (particle, coordinate, weight)."""
        row = jax.vmap(
            partial(self._one, from_values=from_values), in_axes=(None, 1, 0, None), out_axes=(0, 0, 1)
        )
        return jax.vmap(row, in_axes=(0, 0, 0 if indices.ndim > 1 else None, None))(
            theta, sites, indices, data
        )

    def _measured(self, theta: Any, given: Any, from_values: Any, data: Any) -> Any:
        every = jnp.arange(given.shape[-1])
        sites, values = (self._many(theta, given, every, data, from_values=way)[2] for way in (True, False))
        return jnp.where(from_values, sites, values)

    def _whole(self, theta: Any, sites: Any, columns: Any, data: Any) -> Any:
        """The weights, the predictor, the log likelihood, the log prior and that of the scales alone."""
        priors, weights, _ = self._many(theta, sites, jnp.arange(len(columns)), data)
        predictor = weights @ columns
        prior, likelihood, scales_prior = self._each_given(theta, predictor, data)
        return weights, predictor, likelihood, prior + priors.sum(axis=1), scales_prior

    def _visit(self, state: Any, visited: Visited, noise: Any, fixed: Any) -> tuple[Any, Any]:
        """A Metropolis step on each site in turn. Its density is the posterior × its chance of a visit."""
        (sites, predictor, likelihood), (theta, births, power, columns, data) = state, fixed
        normals, picks, lengths, slack = noise

        def described(sites: Any) -> tuple[Any, Any]:
            priors, weights, _ = self._many(theta, sites, visited.indices, data)
            return priors + jnp.log(jnp.minimum(visited.floors + (weights / visited.limits) ** 2, 1)), weights

        def accept(carried: Any, step: Any) -> Any:
            (predictor, likelihood), (index, change, needed) = carried, step
            moved = predictor + change[:, None] * columns[index]
            reached = self._each_given(theta, moved, data)[1]
            is_taken = power * (reached - likelihood) > needed
            return _where(is_taken, (moved, reached), carried), is_taken

        means = jnp.einsum("ni,cik->nck", jnp.pad(theta, ((0, 0), (1, 0)), constant_values=1), births.slopes)
        shares = births.shares[visited.indices].mT
        components = jnp.sum(jnp.cumsum(births.shares, 1)[visited.indices, :-1] < picks[..., None], axis=-1)
        factors = jnp.moveaxis(births.factors[components], 1, -1)
        born = jnp.take_along_axis(means, components[..., None], 1).mT + jnp.sum(
            factors * normals[:, None], 2
        )
        odds = jnp.log(_density(births, shares, means, sites) / _density(births, shares, means, born))
        proposed = jnp.where(lengths[:, None] > 0, sites + lengths[:, None] * normals, born)
        (height, weights), (new_height, new_weights) = described(sites), described(proposed)
        needed = height - new_height - slack - jnp.where(lengths > 0, 0, odds)
        steps = (
            visited.indices.T,
            (new_weights - weights).T,
            jnp.where(visited.is_chosen, needed, jnp.inf).T,
        )
        (predictor, likelihood), is_taken = jax.lax.scan(accept, (predictor, likelihood), steps)
        sites = jnp.where(is_taken.T[:, None], proposed, sites)
        return (sites, predictor, likelihood), jnp.where(is_taken.T, new_weights, weights)

    def _sweep(
        self, theta: Any, state: Any, visited: Visited, noise: Any, tuning: Any, columns: Any, data: Any
    ) -> Any:
        """Visit every chosen site, the first few again and again, and then move the θ that are not scales."""
        (once, again, shifts, shift_slack), (births, power) = noise, tuning
        fixed, few = (theta, births, power, columns, data), again[-1].shape[-1]
        (sites, *state), weights = self._visit(state, visited, once, fixed)
        first = jax.tree.map(lambda array: array[:, :few], visited)
        (revisited, predictor, likelihood), history = jax.lax.scan(
            lambda state, noise: self._visit(state, first, noise, fixed), (sites[..., :few], *state), again
        )

        def shift(carried: Any, step: Any) -> Any:
            theta, prior, likelihood = carried
            new = (moved := theta + step[0], *self._each_given(moved, predictor, data)[:2])
            return _where(new[1] - prior + power * (new[2] - likelihood) > -step[1], new, carried), None

        start = (theta, self._each_given(theta, predictor, data)[0], likelihood)
        (theta, _, likelihood), _ = jax.lax.scan(shift, start, (shifts, shift_slack))
        return (
            theta,
            sites.at[..., :few].set(revisited),
            weights.at[:, :few].set(history[-1]),
            predictor,
            likelihood,
        )


def _where(is_taken: Any, new: Any, old: Any) -> Any:
    """By chain."""
    return jax.tree.map(lambda one, other: jnp.where(is_taken, one.T, other.T).T, new, old)


def _density(births: Births, shares: Any, means: Any, sites: Any) -> Any:
    """Up to a constant. Where it underflows, a site is too far out for a birth to replace it."""
    offsets, whitened = sites[:, None] - means[..., None], list[Any]()
    # Forward substitution, written out: a call to LAPACK would cost far more than so few numbers do.
    for row in range(sites.shape[1]):
        known = sum(births.factors[:, row, column, None] * whitened[column] for column in range(row))
        whitened.append((offsets[:, :, row] - known) / births.factors[:, row, row, None])
    volumes = jnp.linalg.diagonal(births.factors).prod(axis=1)
    return jnp.sum(shares / volumes[:, None] * jnp.exp(-sum(z * z for z in whitened) / 2), axis=1)
