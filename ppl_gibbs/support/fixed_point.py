"""Fixed points by Anderson's acceleration, with damping where it overshoots."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array

_MEMORY = 6
_LEAST_DAMPING = 0.2
# Extrapolation needs a map that is nearly linear.
_NEAR = 1.0


class Step(NamedTuple):
    target: Array
    """Where the map takes the point."""
    mismatch: Array
    """How far that is, in units in which one is far."""
    state: Any

    @property
    def distance(self) -> float:
        return float(np.abs(self.mismatch).max())


def fixed_point(
    update: Callable[[Array], Step | None], point: Array, tolerance: float, most_steps: int
) -> Step | None:
    """The step with the least mismatch. `update` gives None outside its domain."""
    history: list[tuple[Array, Step]] = []
    best = None
    damping = 1.0
    for _ in range(most_steps):
        step = update(point)
        if step is None or not np.isfinite(step.distance + step.target.sum()):
            if not history:
                break
            history = history[-1:]
            point = (point + 2 * history[0][0]) / 3
            continue
        if best is None or step.distance < best.distance:
            best = step
        if step.distance < tolerance:
            break
        if history and _overshoots(step, history[-1][1]):
            damping = max(0.7 * damping, _LEAST_DAMPING)
            history = []
        history = [*history[-_MEMORY:], (point, step)] if step.distance < _NEAR else [(point, step)]
        damped = np.array([old + damping * (its.target - old) for old, its in history])
        mismatches = np.array([its.mismatch for _, its in history])
        weights = np.linalg.lstsq(np.diff(mismatches, axis=0).T, step.mismatch, rcond=1e-8)[0]
        point = damped[-1] - weights @ np.diff(damped, axis=0)
    return best


def _overshoots(step: Step, before: Step) -> bool:
    size, earlier = np.linalg.norm(step.mismatch), np.linalg.norm(before.mismatch)
    return bool(size > 2 * earlier or step.mismatch @ before.mismatch < -0.7 * earlier**2)
