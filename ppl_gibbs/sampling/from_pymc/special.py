"""JAX functions for operations that PyTensor leaves to another library, or without some derivative."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
from pytensor.graph.basic import Apply

from ppl_gibbs.support.graphs import operation

_RELATIVE_STEP = 1e-4


@jax.custom_jvp
def _incomplete_beta(a: Any, b: Any, x: Any) -> Any:
    return jax.scipy.special.betainc(a, b, x)


def _by_differences(position: int, tangent: Any, _: Any, *inputs: Any) -> Any:
    """Derivatives only steer the sampler, so their error of 1e-8 never reaches the evidence."""
    moved = list(jnp.broadcast_arrays(*inputs))
    step = _RELATIVE_STEP * moved[position]
    moved[position] = moved[position] + jnp.stack([step, -step])
    above, below = _incomplete_beta(*jnp.broadcast_arrays(*moved))
    return tangent * (above - below) / (2 * step)


def _beta_density(tangent: Any, _: Any, a: Any, b: Any, x: Any) -> Any:
    return tangent * jax.scipy.stats.beta.pdf(x, a, b)


_incomplete_beta.defjvps(
    *(functools.partial(_by_differences, position) for position in (0, 1)), _beta_density
)

_BY_NAME: dict[str, Callable[..., Any]] = {
    "Erfcx": jax.scipy.special.erfcx,
    "Erfcinv": jax.scipy.special.erfcinv,
    "BetaInc": lambda *inputs: _incomplete_beta(*(jnp.asarray(x, float) for x in inputs)),
}


def special_function(node: Apply) -> Callable[..., Any] | None:
    spline = getattr(getattr(node.op, "core_op", node.op), "spline", None)
    # That of `pm.Interpolated`: straight between its knots, and zero outside them.
    if spline is not None and spline.ext == 1 and len(spline.get_knots()) == len(spline.get_coeffs()):
        return lambda x: jnp.interp(x, spline.get_knots(), spline.get_coeffs(), left=0, right=0)
    return _BY_NAME.get(operation(node))
