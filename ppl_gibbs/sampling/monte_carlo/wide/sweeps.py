"""Metropolis moves that visit the few weights that matter, and others that might.

Each round chooses every site with a chance that grows with its weight. Given that choice, a large weight and
a small one are about equally likely, so they turn into each other freely.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ppl_gibbs.support.arrays import Array

from ...target import Target, WideRegression
from ..charts import Diagonal
from ..effort import Effort
from ..programs import double_precision, kept
from .programs import Programs, Visited
from .tuning import SLOTS, Tuning, fitted_births, fitted_visits

BATCH = 32
# The likeliest few sites mix most slowly, so each round visits them again.
_FEW, _REVISITS = 5, 5
# Of first visits and of later ones, the share that are random steps and not births.
_STEPS = (0.1, 0.25)
_LOG_LENGTHS = (-2.0, 0.3)
# When a scale moves, weights stay if they exceed the limit of their visits by about this much.
_LOG_EXCESSES = (2.5, 5.0)
_LARGEST = 256


@dataclass
class Chains:
    """One batch."""

    theta: Array
    sites: Array
    weights: Array
    predictor: Array
    likelihood: Array


class Sweeps:
    @double_precision()
    def __init__(self, target: Target, wide: WideRegression, effort: Effort):
        layout, self.wide, self.effort = target.layout, wide, effort
        self._names = layout.names
        self._programs = kept(target, ("wide", wide.structure), lambda: Programs(wide, layout))
        self._features, self._norms = wide.features, np.linalg.norm(wide.features, axis=0)
        self._fixed = jax.device_put((np.ascontiguousarray(wide.features.T), wide.data))
        self._shared, self._local = layout.coordinates(wide.shared), layout.coordinates(wide.local)
        is_scale = np.isin(self._shared, layout.coordinates(wide.scales))
        self.scales, self._others = np.flatnonzero(is_scale), np.flatnonzero(~is_scale)
        """Among the coordinates of θ."""
        rows, width = wide.features.shape
        self.seconds = 4e-5 + 1e-8 * (SLOTS + _FEW * _REVISITS + len(self._others)) * rows + 5e-9 * width
        """Nominal, for one chain's sweep."""
        self._whole_seconds = 1.5e-8 * len(self._local) + 1e-10 * rows * width

    def names(self, latents: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(self._names[latent] for latent in latents)

    def scales_of(self, values: Array) -> Array:
        return values[:, self._shared[self.scales]]

    def each[T, R](self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """A thread often waits for the interpreter's lock, so one for each core would leave them idle."""
        return self.effort.map(
            np.errstate(all="ignore")(function), batches, BATCH * self.seconds, threads_a_core=1.5
        )

    def _call(self, program: Any, *arguments: Any) -> list[Array]:
        return list(map(np.array, program(*arguments, *self._fixed)))

    def _whole(self, theta: Array, sites: Array) -> tuple[Chains, Array, Array]:
        """With the log prior, and that of the scales alone."""
        self.effort.charge(BATCH * self._whole_seconds)
        *state, prior, scales_prior = self._call(self._programs.whole, theta, sites)
        return Chains(theta, sites, *state), prior, scales_prior

    @double_precision()
    def started(self, values: Array) -> tuple[Chains, Array]:
        """With the log prior of the scales."""
        theta, given = values[:, self._shared], values[:, self._local].reshape(BATCH, -1, len(self._norms))
        return self._whole(theta, np.array(self._programs.measured(theta, given, True, self._fixed[1])))[::2]

    @double_precision()
    def values(self, chains: Chains) -> Array:
        values = np.empty((BATCH, len(self._shared) + len(self._local)))
        local = self._programs.measured(chains.theta, chains.sites, False, self._fixed[1])
        values[:, self._shared], values[:, self._local] = chains.theta, np.reshape(local, (BATCH, -1))
        return values

    @double_precision()
    def sweep(self, chains: Chains, tuning: Tuning, power: float, rng: np.random.Generator) -> None:
        """Move the chosen sites, and all of θ but the scales, in place."""
        self.effort.charge(BATCH * self.seconds)
        visits, scales = tuning.visits, chains.theta[:, self.scales]
        indices, is_chosen = visits.chosen(chains.weights, scales, rng)
        sites = np.take_along_axis(chains.sites, indices[:, None], 2)
        lengths = rng.normal(0, np.exp(rng.uniform(-1.5, 1.2, (len(self._others), BATCH, 1))))
        noise = (
            _noise(tuning, indices, sites.shape[1], _STEPS[0], rng),
            _noise(tuning, np.tile(indices[:, :_FEW], (_REVISITS, 1, 1)), sites.shape[1], _STEPS[1], rng),
            np.diag(tuning.spreads)[self._others, None] * lengths,
            rng.standard_exponential(lengths.shape[:2]),
        )
        chains.theta, sites, weights, chains.predictor, chains.likelihood = self._call(
            self._programs.sweep,
            chains.theta,
            (sites, chains.predictor, chains.likelihood),
            Visited(
                indices, is_chosen, visits.floors[indices], visits.limits[indices] * visits.stretch(scales)
            ),
            noise,
            (tuning.births, np.float64(power)),
        )
        rows, places = np.nonzero(is_chosen)[0], indices[is_chosen]
        for coordinate in range(sites.shape[1]):
            chains.sites[:, coordinate][rows, places] = sites[:, coordinate][is_chosen]
        chains.weights[rows, places] = weights[is_chosen]

    @double_precision()
    def rescale(self, chains: Chains, tuning: Tuning, power: float, rng: np.random.Generator) -> None:
        """Move the scales, in place. Small weights follow; the sites of large ones move to hold them."""
        # Afresh, since a sum of many changes, some of them huge, loses its digits.
        old, prior, _ = self._whole(chains.theta, chains.sites)
        vars(chains).update(vars(old))
        for _ in range(3 * bool(len(self.scales))):
            step = np.zeros_like(chains.theta)
            lengths = np.exp(rng.uniform(-1.2, 0.5, (BATCH, len(self.scales))))
            step[:, self.scales] = rng.normal(0, tuning.spreads[self.scales] * lengths)
            limits = np.exp(rng.uniform(*_LOG_EXCESSES, (BATCH, 1))) * tuning.visits.limits
            is_large = np.abs(chains.weights) > limits
            sites = chains.sites + is_large[:, None] * (step @ tuning.offsets)[..., None]
            new, new_prior, _ = self._whole(chains.theta + step, sites)
            gain = new_prior - prior + power * (new.likelihood - chains.likelihood)
            # The move can be reversed only if the same weights are large after it.
            is_reversible = np.all((np.abs(new.weights) > limits) == is_large, axis=1)
            is_taken = is_reversible & (gain > -rng.standard_exponential(BATCH))
            for array, moved in zip(
                [prior, *vars(chains).values()], [new_prior, *vars(new).values()], strict=True
            ):
                array[is_taken] = moved[is_taken]

    @double_precision()
    def tuned(self, batches: list[Chains], power: float, rng: np.random.Generator) -> Tuning:
        theta, sites, weights, predictor, _ = map(
            np.concatenate, zip(*(vars(chains).values() for chains in batches), strict=True)
        )
        residuals = np.asarray(self._programs.residuals(theta, predictor, self._fixed[1]))
        scores = np.nan_to_num((residuals @ self._features) ** 2 / (residuals**2 @ self._features**2))
        effects, scales = weights * self._norms, theta[:, self.scales]
        visits = fitted_visits(weights, self._norms, scales, power * scores / 2)
        indices, is_chosen = visits.chosen(weights, scales, rng)
        rows, places = np.nonzero(is_chosen)[0], indices[is_chosen]
        births = fitted_births(
            theta[rows], sites[rows, :, places], effects[rows, places], places, len(self._norms)
        )
        rows, places = np.unravel_index(np.argsort(-np.abs(effects), None)[:_LARGEST], effects.shape)
        by_theta, by_site = (
            np.nan_to_num(np.asarray(slope) / weights[rows, places, None])
            for slope in self._programs.slopes(theta[rows], sites[rows, :, places], places, self._fixed[1])
        )
        offsets = -np.linalg.lstsq(by_site, by_theta)[0].T
        # A site's coordinates are mostly logarithms, so its weight's relative spread sets their steps.
        lengths = np.clip(weights.std(axis=0) / np.abs(weights).mean(axis=0), 1e-6, 1)
        return Tuning(visits, births, lengths, Diagonal.around(theta).sd, offsets)


def _noise(
    tuning: Tuning, indices: Array, size: int, share: float, rng: np.random.Generator
) -> tuple[Array, ...]:
    """For a visit to each site, of so many coordinates. A `share` are random steps, and the others births."""
    shape = indices.shape
    lengths = tuning.lengths[indices] * np.exp(rng.uniform(*_LOG_LENGTHS, shape))
    return (
        rng.standard_normal((*shape[:-1], size, shape[-1])),
        rng.random(shape),
        lengths * (rng.random(shape) < share),
        rng.standard_exponential(shape),
    )
