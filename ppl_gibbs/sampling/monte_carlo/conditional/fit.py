"""A Gaussian for x at each θ: Laplace's, or one that is moved towards the variational optimum."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_gibbs.support.arrays import Array

from ...target import FINEST_RELATIVE_STEP
from .density import ConditionalDensity
from .factor import Factor, Precision
from .sparsity import Pattern

_STEP_LENGTHS = np.array([1, 0.5, 0.1, 0.003, 1.7, 0.25, 4, 0.02])
_STEPS_A_FACTOR = 4
_DIFFERENCE = 1e-3
_TRIAL_STEPS = 12
_MOST_STEPS = 300
_MOST_SHORTENINGS = 5
_AVERAGING_SECONDS = 0.4


@dataclass(frozen=True)
class Correction:
    """How the variational optimum at one θ differs from Laplace's fit, to be carried over to other θ."""

    mean: Array
    slope: Array
    excess: Precision
    local_diagonal: Array
    diagonal: Array

    def applied(self, pattern: Pattern, local: Precision) -> tuple[Precision, Array]:
        """The precision, and the gradient at which to centre it. Both follow each coordinate's scale."""
        scales = np.sqrt(
            np.clip(np.nan_to_num(local.diagonal(pattern) / self.local_diagonal, nan=1), 1e-8, 1e8)
        )
        scales = np.where(self.local_diagonal > self.diagonal / 10, scales, 1)
        parts = zip(local, self.excess.scaled(pattern, scales), strict=True)
        return Precision(*(own + excess for own, excess in parts)), (scales * self.slope)[:, None]


@dataclass
class Fit:
    mean: Array
    factor: Factor
    height: Array
    """The log density at the mean."""
    is_converged: Array

    @cached_property
    def is_beyond_floats(self) -> Array:
        """Rounding can then make a weight anything at all, so it counts as zero, and is reported."""
        finest = np.abs(self.mean) * np.sqrt(self.factor.precisions) * FINEST_RELATIVE_STEP
        return self.factor.has_cancelled | np.any(finest > 5, axis=1)

    @property
    def log_volume(self) -> Array:
        constant = self.mean.shape[1] * np.log(2 * np.pi) / 2
        return np.where(self.is_beyond_floats, -np.inf, self.factor.log_volume + constant)

    def values(self, u: Array) -> Array:
        return self.mean[:, None] + self.factor.spread(u)


def mirrored(shape: tuple[int, int, int], rng: np.random.Generator) -> Array:
    half = rng.standard_normal((shape[0], shape[1] // 2, shape[2]))
    return np.concatenate([half, -half], axis=1)


def finite(array: Array) -> Array:
    return array if np.isfinite(array.sum()) else np.where(np.isfinite(array), array, 0)


class Fitter:
    def __init__(self, density: ConditionalDensity, pattern: Pattern):
        self.density, self.pattern = density, pattern
        self._lengths = np.resize(_STEP_LENGTHS, density.chains)

    def gradients(self, theta: Array, x: Array) -> tuple[Array, Array, Array]:
        """Also counts the two solves that go with each gradient."""
        self.density.effort.charge(2 * x.shape[0] * x.shape[1] * self.pattern.solving_seconds)
        return self.density.gradients(theta, x)

    def precision(self, theta: Array, x: Array) -> Precision:
        density, pattern = self.density, self.pattern
        if density.is_differenced:
            return Precision.of(pattern, density.differences(theta, x, pattern.probes))
        return Precision.of(pattern, density.products(theta, x, pattern.probes, is_local=bool(pattern.sums)))

    def _factor(self, theta: Array, x: Array, precision: Precision, rng: np.random.Generator) -> Factor:
        self.density.effort.charge(len(theta) * self.pattern.factoring_seconds)
        factor = Factor(self.pattern, precision)
        if not self.pattern.sums:
            return factor

        def curvature(axes: Array) -> Array:
            """The whole whitened Hessian times some axes, by differences of the gradient."""
            half, parts = self.density.chains // 2, []
            for start in range(0, axes.shape[1], half):
                offsets = _DIFFERENCE * factor.spread(axes[:, start : start + half])
                gradient = self.gradients(theta, x[:, None] + np.concatenate([-offsets, offsets], axis=1))[2]
                parts.append(finite(factor.pull(gradient[:, :half] - gradient[:, half:])) / (2 * _DIFFERENCE))
            return np.concatenate(parts, axis=1)

        half = self.density.chains // 2
        axes = rng.standard_normal((len(x), -(-2 * self.pattern.sums // half) * half, x.shape[1]))
        axes = np.linalg.qr((curvature(axes / np.sqrt(x.shape[1])) - axes / np.sqrt(x.shape[1])).mT)[0].mT
        bends, turns = np.linalg.eigh(finite(curvature(axes) @ axes.mT))
        factor.stretch(turns.mT @ axes, np.where(bends > 0, bends, 1) ** -0.5)
        return factor

    def peak(
        self,
        theta: Array,
        x: Array,
        correction: Correction | None,
        rng: np.random.Generator,
        most_factors: int = 8,
    ) -> Fit:
        """Newton's method. Each factor serves several steps, and each step tries all its lengths at once."""
        rows, reach, tilt = np.arange(len(x)), np.ones(len(x)), np.zeros((len(x), 1, x.shape[1]))
        lengths = np.minimum(self._lengths, 1) if correction else self._lengths
        heights, _, gradients = self.gradients(theta, np.repeat(x[:, None], self.density.chains, axis=1))
        x, height, gradient = x.copy(), heights[:, 0].copy(), finite(gradients[:, :1]).copy()
        # A factor from within a small fraction of the posterior's radius is as good as one from its peak.
        near = 1 + x.shape[1] / 100
        for _ in range(most_factors):
            precision = self.precision(theta, x)
            if correction:
                precision, tilt = correction.applied(self.pattern, precision)
            factor, distances = self._factor(theta, x, precision, rng), []
            for step in range(_STEPS_A_FACTOR + 1):
                pull = factor.pull(gradient - tilt)
                distances.append(np.vecdot(pull, pull)[:, 0])
                is_lost = ~np.isfinite(height + distances[-1]) | (reach < 1e-12)
                if step == _STEPS_A_FACTOR or np.all(
                    is_lost | (distances[-1] < (near / 20 if step else 1e-8))
                ):
                    break
                moves = (reach[:, None] * lengths)[..., None] * factor.spread(pull)
                heights, _, gradients = self.gradients(theta, x[:, None] + moves)
                gains = np.nan_to_num(heights - height[:, None] - np.vecdot(moves, tilt), nan=-1)
                better = gains.max(axis=1) > 0
                chosen = rows[better], gains.argmax(axis=1)[better]
                x[better] += moves[chosen]
                height[better], gradient[better, 0] = heights[chosen], finite(gradients[chosen])
                reach = np.where(better, np.minimum(reach * 100, 1), reach / 1000)
            # One step that lands exactly shows a quadratic, whose Hessian is the same everywhere.
            is_quadratic = (distances[min(1, step)] < 1e-10 * distances[0]) & (distances[-1] < 0.01)
            is_converged = (distances[0] < near) | is_quadratic
            if np.all(is_converged | is_lost):
                break
        return Fit(x, factor, height, is_converged)

    def _share_to_take(self, theta: Array, draws: Array, heights: Array, step: Array, slope: float) -> float:
        """By the slopes at both ends of the step, once it is short enough for them to mean something."""
        length = 1.0
        for _ in range(_MOST_SHORTENINGS):
            reached, _, gradient = self.gradients(theta, draws + length * step)
            if np.median(np.nan_to_num(reached - heights, nan=-np.inf)) > -length * slope:
                end = float(finite(gradient).mean(axis=(0, 1)) @ step)
                return length * float(np.clip(np.nan_to_num(slope / (slope - min(end, 0))), 0.02, 1))
            length /= 4
        return 0.0

    def correction(self, theta: Array, x: Array, rng: np.random.Generator) -> Correction:
        """From the variational optimum at one θ, found by natural-gradient steps from its peak x.

        Steps are taken until the bound stops rising; further ones are then averaged.
        """
        density = self.density
        theta, mean = (np.repeat(row[None], density.batch, axis=0) for row in (theta, x))
        precision, bounds = self.precision(theta, mean), []
        factor = self._factor(theta, mean, precision, rng)
        hessian = density.batch * self.pattern.seconds(density.each)
        pairs = int(np.clip(2 * density.seconds / hessian, 1, density.chains // 2))
        seconds = 2 * (pairs * hessian + density.seconds)
        rates, is_rising = [1 / 3] * _TRIAL_STEPS, True
        while rates:
            rate = rates.pop(0)
            draws = mean[:, None] + factor.spread(
                mirrored((density.batch, density.chains, density.size), rng)
            )
            heights, _, gradient = self.gradients(theta, draws)
            bounds.append(
                np.nan if factor.is_damped.any() else np.median(heights + factor.log_volume[:, None])
            )
            # Draws come in mirrored pairs, whose mean cancels what is linear in the Hessian.
            chosen = [chain + side for chain in range(pairs) for side in (0, density.chains // 2)]
            precision = precision.towards(
                Precision.mean([self.precision(theta, draws[:, i]) for i in chosen]), rate
            )
            factor = self._factor(theta, mean, precision, rng)
            gradient = np.broadcast_to(finite(gradient).mean(axis=(0, 1)), (density.batch, 1, density.size))
            step = finite(factor.spread(factor.pull(gradient)))[0, 0]
            mean = (
                mean
                + 3 * rate * self._share_to_take(theta, draws, heights, step, gradient[0, 0] @ step) * step
            )
            if is_rising and not rates:
                early, late = np.split(np.array(bounds[-_TRIAL_STEPS:]), 2)
                is_rising = late.mean() > early.mean() + late.std() / 2 and len(bounds) < _MOST_STEPS
                # An indefinite Hessian or an impossible draw shows that the optimum is still far away.
                is_rising |= not np.isfinite(early + late).all() and len(bounds) < _MOST_STEPS / 4
                count = int(np.clip(_AVERAGING_SECONDS / seconds, 32 / density.batch, _MOST_STEPS))
                rates = [1 / 3] * _TRIAL_STEPS if is_rising else list(1 / np.arange(4, 8 + count))
        local = self.precision(theta, mean)
        slope = finite(self.gradients(theta, np.repeat(mean[:, None], density.chains, axis=1))[2][0, 0])
        excess = Precision(*(averaged[:1] - own[:1] for averaged, own in zip(precision, local, strict=True)))
        return Correction(
            mean[0], slope, excess, local.diagonal(self.pattern)[0], precision.diagonal(self.pattern)[0]
        )
