"""Unbiased estimates of the integral over x at each θ, by annealing from its fit or group by group."""

import itertools
from typing import NamedTuple

import numpy as np

from ppl_gibbs.support.arrays import Array

from .fit import Fit, Fitter, finite, mirrored


class Setting(NamedTuple):
    turns: int = 0
    steps: int = 12
    """In a turn; or the nodes along each of a group's axes."""
    grids: int = 2
    """Two show their error by their difference."""


class Inner(NamedTuple):
    """By θ and chain."""

    log_weights: Array
    likelihoods: Array
    x: Array
    is_faithful: Array
    """Whether the fit is one of the density, neither damped nor lost to rounding."""


def integrate(fitter: Fitter, theta: Array, fit: Fit, setting: Setting, rng: np.random.Generator) -> Inner:
    if fitter.density.split.groups:
        grids = [_by_groups(fitter, theta, fit, setting.steps, rng) for _ in range(setting.grids)]
        return Inner(*(np.stack(parts, axis=1) for parts in zip(*grids, strict=True)))
    shape = (len(theta), fitter.density.chains, fitter.density.size)
    # Turns cancel what is odd in u, as mirrored draws would.
    u = rng.standard_normal(shape) if setting.turns or not theta.size else mirrored(shape, rng)
    log_weights = _energy(u) + fit.log_volume[:, None]
    for start, end in itertools.pairwise(np.linspace(0, 1, setting.turns + 1)):
        u, heat = _swung(
            fitter, theta, fit, u, _ramp(start, end, setting.steps), 2 * np.pi / setting.steps, rng
        )
        log_weights += heat
    heights, likelihoods, _ = fitter.gradients(theta, x := fit.values(u))
    return Inner(
        _or_nothing(log_weights + heights),
        likelihoods,
        x,
        np.broadcast_to((~fit.factor.is_damped & ~fit.is_beyond_floats)[:, None], heights.shape),
    )


def retrace(
    fitter: Fitter, theta: Array, fit: Fit, x: Array, setting: Setting, moves: int, rng: np.random.Generator
) -> Array:
    """Let posterior x wander, then anneal them backwards: the log weight of a run that would end there."""
    u, angle = fit.factor.whiten(x - fit.mean[:, None]), 2 * np.pi / setting.steps
    heights = fitter.gradients(theta, x)[0]
    for move in range(moves):
        # Some moves take short steps, to enter regions in which the usual ones are unstable.
        powers = np.ones(setting.steps // 4 + 1)
        moved, heat = _swung(fitter, theta, fit, u, powers, angle / (1 + 2 * (move % 3 == 2)), rng)
        reached = fitter.gradients(theta, fit.values(moved))[0]
        is_accepted = reached - heights + heat > -rng.standard_exponential(heights.shape)
        u, heights = np.where(is_accepted[..., None], moved, u), np.where(is_accepted, reached, heights)
    log_weights = heights + fit.log_volume[:, None]
    for start, end in itertools.pairwise(np.linspace(1, 0, setting.turns + 1)):
        u, heat = _swung(fitter, theta, fit, u, _ramp(start, end, setting.steps), angle, rng)
        log_weights -= heat
    return np.nan_to_num(log_weights + _energy(u), nan=np.inf)


def _energy(vectors: Array) -> Array:
    return np.vecdot(vectors, vectors) / 2


def _or_nothing(log_weights: Array) -> Array:
    return np.where(log_weights < np.inf, log_weights, -np.inf)


def _ramp(start: float, end: float, steps: int) -> Array:
    """A straight rise, less the harmonics that so few steps cannot resolve."""
    harmonics, phases = np.arange(1, (steps + 1) // 2)[:, None], (np.arange(steps) + 0.5) / steps
    rise = 0.5 - np.sum(np.sin(2 * np.pi * harmonics * phases) / harmonics, axis=0) / np.pi
    return start + (end - start) * rise


def _swung(
    fitter: Fitter, theta: Array, fit: Fit, u: Array, powers: Array, angle: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Hamiltonian steps from a fresh momentum: the new u, and the kinetic energy that was given up.

    Each step rotates exactly under the fit and kicks with a power of the remainder. It preserves volume,
    so weights stay exact without a Metropolis test.
    """
    momentum = rng.standard_normal(u.shape)
    before, state = _energy(momentum), u + 1j * momentum
    state *= np.exp(0.5j * angle)
    # Any force that depends on position alone will do, and a dense factor is twice as quick in 32 bits.
    precision = np.float64 if len(fitter.pattern.core) else np.float32
    for power in powers:
        state *= np.exp(-1j * angle)
        u = state.real.astype(precision)
        force = finite(
            fit.factor.pull(fitter.gradients(theta, fit.values(u))[2].astype(precision, copy=False))
        )
        force += u
        force *= power * angle
        state.imag += force
    state *= np.exp(-0.5j * angle)
    return np.ascontiguousarray(state.real), before - _energy(state.imag)


def _by_groups(fitter: Fitter, theta: Array, fit: Fit, nodes: int, rng: np.random.Generator) -> Inner:
    """The trapezoid rule on the quantiles of a Student-t. A random shift for each group removes its bias."""
    density = fitter.density
    assert density.split.groups
    members = density.split.groups.members
    batch, chains, (count, width) = len(theta), density.chains, members.shape
    nodes = -(-nodes // 4) * 4 if width > 1 else -(-nodes // chains) * chains
    grid = np.indices([nodes] * width).reshape(width, -1).T / nodes - 0.5
    shifts, scale = rng.random((batch, 1, count, width)) / nodes, 0.7 * np.sqrt(nodes)
    totals, likelihoods, chosen = (
        np.full((batch, count), -np.inf),
        np.zeros((batch, count)),
        fit.mean[:, members],
    )
    rests = []
    for chunk in np.split(grid, len(grid) // chains):
        u, slopes = _quantiles(chunk[:, None] + shifts, scale)
        x = fit.values(u.reshape(batch, chains, -1))
        heights, parts = density.by_group(theta, x)
        rests.append(heights[..., -1])
        top = np.nan_to_num(np.maximum(totals, heights[..., :-1].max(axis=1)), neginf=0)
        masses = heights[..., :-1] - top[:, None]
        np.exp(masses, out=masses, dtype=np.float32)  # Several times as quick, and good to 1e-7.
        for member in range(width):
            masses *= slopes[..., member]
        # The earlier nodes count as one more, so that memory does not grow with their number.
        running = np.exp(totals - top)
        mass = running + masses.sum(axis=1)
        summed = running * likelihoods + np.einsum("bng,bng->bg", masses, finite(parts)[..., :-1])
        totals, likelihoods = top + np.log(mass), summed / np.maximum(mass, 1e-300)
        mass *= rng.random(mass.shape)
        picks = np.zeros(mass.shape, np.int16)
        for node in masses.swapaxes(0, 1):
            picks += running < mass
            running += node
        fresh = x[np.arange(batch)[:, None, None], np.maximum(picks - 1, 0)[..., None], members]
        chosen = np.where(picks[..., None] > 0, fresh, chosen)
    density.effort.charge(4.5e-8 * batch * len(grid) * count)
    x = np.empty_like(fit.mean)
    x[:, members] = chosen
    # Terms of no group are the same at every node. A random one shows it in the weights if they are not.
    rest = np.concatenate(rests, axis=1)[np.arange(batch), rng.integers(len(grid), size=batch)]
    log_weights = (
        rest
        + totals.sum(axis=1)
        + fit.log_volume
        + members.size * np.log(scale / 4 / nodes / np.sqrt(2 * np.pi))
    )
    return Inner(
        _or_nothing(log_weights), likelihoods.sum(axis=1) + parts[:, 0, -1], x, ~fit.is_beyond_floats
    )


def _quantiles(offsets: Array, scale: float) -> tuple[Array, Array]:
    """At shares ½ + `offsets`, which it overwrites; and their slopes, times 4 / scale."""
    slopes = np.square(offsets)
    np.divide(1, np.subtract(0.25, slopes, out=slopes), out=slopes)
    roots = np.sqrt(slopes)
    offsets *= roots
    offsets *= scale
    slopes *= roots
    return offsets, slopes


def scatter(log_weights: Array) -> Array:
    """About the standard deviation of each θ's log weights, but a few lost chains add little to it."""
    count = log_weights.shape[-1]
    gaps = np.nan_to_num(np.abs(log_weights - np.median(log_weights, axis=-1, keepdims=True)), nan=np.inf)
    return 1.25 * np.sum(4 * np.arcsinh(np.minimum(gaps, 1e3) / 4), axis=-1) / (count - 0.6)
