"""What a density costs on a nominal processor, from its shapes alone."""

import inspect
import re
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from ..target import Target

_SECONDS_AN_ELEMENT = 2.5e-10
# In elements of plain arithmetic.
_DEARER = {"exp": 8, "log": 12, "log1p": 16, "gather": 8, "pow": 40, "erfc": 40, "lgamma": 80}


class Cost:
    def __init__(self, target: Target):
        self._shapes = target.layout.shapes
        if target.has_gradient:
            with jax.enable_x64(True):  # Jitted, it would be a single equation.
                self._jaxpr = jax.make_jaxpr(inspect.unwrap(target.log_terms))(
                    *map(np.zeros, self._shapes), *target.data
                ).jaxpr
        self.gradient = (
            self.varying(range(len(self._shapes))) if target.has_gradient else target.seconds_a_value
        )
        """Seconds for one gradient, the unit in which budgets are given."""

    def varying(self, latents: Collection[int]) -> float:
        """Seconds for a further gradient, when only these latents have changed."""
        size = sum(int(np.prod(self._shapes[latent])) for latent in latents)
        return 2e-7 + 3e-9 * size + _SECONDS_AN_ELEMENT * _elements(self._jaxpr, latents)


def _elements(jaxpr: Any, varying_inputs: Collection[int]) -> float:
    """How many numbers are computed anew for each particle."""
    varying, total = {jaxpr.invars[index] for index in varying_inputs}, 0.0
    for equation in jaxpr.eqns:
        varies = [not hasattr(source, "val") and source in varying for source in equation.invars]
        if not any(varies):
            continue
        varying.update(equation.outvars)
        name = equation.params.get("name", equation.primitive.name)
        size = sum(output.aval.size for output in equation.outvars)
        largest = max((source.aval for source in equation.invars), key=lambda aval: aval.size)
        total += size + 200 * equation.params.get("length", 0)
        total += size * _DEARER.get(name, 0)
        if name == "dot_general":
            total += largest.size / 5
        elif re.search("cholesky|solve|lu$|eig|det|inv$", name):
            # Each small matrix is a separate call to LAPACK.
            side = largest.shape[-1] if largest.ndim > 1 else 1
            total += largest.size * (side / 5 + 4000 / side**2 if varies[0] else 0.5)
    return total
