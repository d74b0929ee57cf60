"""L-BFGS from many starts at once. SciPy's optimisers take one at a time, which would waste a batch."""

from collections.abc import Callable

import numpy as np

from ppl_gibbs.support.arrays import Array

_MEMORY = 6


def ascend(
    measure: Callable[[Array], tuple[Array, Array, Array]], starts: Array, steps: int, least_gain: float
) -> tuple[Array, Array, Array]:
    """`measure` gives heights, gradients and any further terms. Returns the points, heights and terms."""

    def dot(a: Array, b: Array) -> Array:
        return np.einsum("ij,ij->i", a, b)[:, None]

    reached = starts.copy()
    heights, gradient, terms = measure(reached)
    climbing: Array = np.arange(len(starts))
    scale: Array = 1 / np.maximum(np.sqrt(dot(gradient, gradient)), 1)
    length: Array = np.ones_like(scale)
    history: list[tuple[Array, ...]] = []
    for _ in range(steps):
        direction, alphas = gradient.copy(), []
        for step, change, inverse in reversed(history):
            alphas.append(inverse * dot(step, direction))
            direction -= alphas[-1] * change
        direction *= scale
        for (step, change, inverse), alpha in zip(history, reversed(alphas), strict=True):
            direction += step * (alpha - inverse * dot(change, direction))
        rising = (length * dot(direction, gradient))[:, 0] > least_gain
        if not rising.any():
            break
        if rising.mean() < 0.7:
            climbing, gradient, direction, scale, length = (
                a[rising] for a in (climbing, gradient, direction, scale, length)
            )
            history = [tuple(array[rising] for array in entry) for entry in history]
        step = length * direction
        new_heights, new_gradient, new_terms = measure(reached[climbing] + step)
        is_better = new_heights > heights[climbing]
        better, moved = is_better[:, None], climbing[is_better]
        change = gradient - new_gradient
        curvature = dot(step, change)
        curved = better & (curvature > 1e-12 * np.sqrt(dot(step, step) * dot(change, change)))
        inverse = np.where(curved, 1 / curvature, 0.0)
        history = [
            *history[1 - _MEMORY :],
            (np.where(curved, step, 0.0), np.where(curved, change, 0.0), inverse),
        ]
        scale = np.where(curved, curvature / dot(change, change), scale)
        length = np.where(better, np.where(curved, np.minimum(4 * length, 1), 3 * length), length / 4)
        reached[moved] += step[is_better]
        heights[moved] = new_heights[is_better]
        terms[moved] = new_terms[is_better]
        gradient = np.where(better, new_gradient, gradient)
    return reached, heights, terms
