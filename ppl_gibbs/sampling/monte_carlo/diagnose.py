"""Errors and doubts for densities that are undefined, or beyond floats, somewhere that matters."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array

from ..target import FINEST_RELATIVE_STEP
from .charts import Gaussian
from .density import CONSTRAINT, LIKELIHOOD, PRIOR, Density, combine
from .kernels import DataPull

_ROUNDING_NATS = 0.2
# NaN that borders on a density this far below the peak is overflow, and counts as zero.
_OVERFLOW_DROP = 100.0


def require_no_nan(density: Density, values: Array, anchor: Array | None) -> None:
    """Raise if a term is NaN or +∞ at any of the values, other than through overflow far from `anchor`."""
    identity = density.plain(np.zeros(4))
    values = values[np.isfinite(values).all(axis=1)]
    terms = density.evaluate(identity, values).terms
    for term in (CONSTRAINT, LIKELIHOOD, PRIOR):
        # The other terms need not be defined where the prior is zero.
        outside = values[~(terms[:, term] < np.inf) & (terms[:, PRIOR] != -np.inf)][:32]
        if not len(outside):
            continue
        if anchor is None:
            raise _undefined_term(density, outside[0])
        inside, outside = _border(partial(_is_defined, density, term), anchor, outside)
        peak = density.evaluate(identity, anchor[None]).terms[0, term]
        border = density.evaluate(identity, inside).terms
        heights = np.where(border[:, PRIOR] == -np.inf, -np.inf, border[:, term])
        high = np.argsort(-heights)[: np.sum(heights > peak - _OVERFLOW_DROP - density.size)]
        # Whether overflow cuts off any mass is judged later, from the posterior.
        for row, names in zip(
            high, density.target.overflowing(inside[high]) if len(high) else [], strict=True
        ):
            if not names:
                raise _undefined_term(density, outside[row] * (1 + 1e-9) - 1e-9 * anchor)


def _is_defined(density: Density, term: int, values: Array) -> Array:
    return density.evaluate(density.plain(np.zeros(4)), values).terms[:, term] < np.inf


def _border(is_inside: Callable[[Array], Array], start: Array, outside: Array) -> tuple[Array, Array]:
    inside = start
    for _ in range(50):
        middle = (inside + outside) / 2
        is_in = is_inside(middle)[:, None]
        inside = np.where(is_in, middle, inside)
        outside = np.where(is_in, outside, middle)
    # A little way back, since NumPy rounds differently from JAX.
    return inside + 1e-12 * (start - inside), outside


def lost_to_overflow(density: Density, points: Array, data_pull: DataPull, weights: Array) -> list[str]:
    """A reason for doubt, if the posterior `points` run up against the limits of a float."""
    tempered = density.plain(weights, data_pull)

    def heights(z: Array) -> Array:
        return combine(density.evaluate(tempered, z).terms, weights)

    beyond = 2 * points - np.median(points, axis=0)
    blocked = np.flatnonzero(np.isinf(heights(beyond)))[:32]
    if not len(blocked):
        return []
    inside, _ = _border(lambda z: np.isfinite(heights(z)), points[blocked], beyond[blocked])
    reached = inside[heights(inside) > np.quantile(heights(points), 0.01) - 3][:8]
    at_walls = (
        density.target.overflowing(density.values(reached, data_pull, tempered.pull_power))
        if len(reached)
        else []
    )
    names = ", ".join(map(repr, dict.fromkeys(itertools.chain(*at_walls))))
    reason = (
        f"Part of the mass of {names} lies where the density overflows or underflows. Use a less vague prior."
    )
    return [reason] if names else []


def lost_to_rounding(density: Density, values: Array, weights: Array) -> list[str]:
    """A reason for doubt, if the likelihood tells apart posterior `values` that floats barely can."""
    here, beside = (
        density.evaluate(density.plain(weights), values * factor).terms[:, LIKELIHOOD]
        for factor in (1, 1 + FINEST_RELATIVE_STEP)
    )
    reason = (
        "The data fix a parameter to about 14 digits, which is all that floats hold. Subtract a reference "
        "value from the data and from the prior's location."
    )
    return [reason] if np.median(np.abs(beside - here)) * weights[LIKELIHOOD] > _ROUNDING_NATS else []


def _undefined_term(density: Density, value: Array) -> ModelError:
    names = _terms_where(density, value[None], lambda total: ~(total < np.inf))
    return ModelError(
        f"The log density of {names} is NaN or +∞ for parameters that the prior allows. Check its data for "
        "NaN and its indices' range, and write a forbidden region as minus infinity: "
        "pt.switch(allowed, value, -np.inf)."
    )


def nowhere_positive(density: Density, values: Array, weights: Array) -> ModelError:
    flowed = density.evaluate(density.plain(weights), values[:64], gradient=True)
    if np.isfinite(combine(flowed.terms, weights)).any() and np.isnan(flowed.gradient).any(axis=1).all():
        return ModelError(
            "The density is finite, but JAX finds its gradient NaN at every point tried. Look for an "
            "operation without a derivative there, such as an eigendecomposition with repeated values."
        )
    names = _terms_where(density, values[:64], lambda total: ~np.isfinite(total))
    return ModelError(
        f"The density of {names} is zero at every point tried. Check that the data lie in the likelihood's "
        "support and that its parameters are valid, or move the prior to where the data are possible."
    )


def _terms_where(density: Density, values: Array, is_faulty: Callable[[Array], Array]) -> str:
    return " and ".join(map(repr, density.target.terms_at_fault(values, is_faulty))) or "the model"


def require_bounded(density: Density, fit: Gaussian, what: str) -> None:
    """Raise if a fit ran off to infinity, as it does on a density with no finite integral."""
    reach = density.layout.split(np.abs(fit.mean) + 2 * np.linalg.norm(fit.basis, axis=1))
    for name, extent in zip(density.layout.names, reach, strict=True):
        if not np.all(extent < 1e30):
            raise ModelError(
                f"The {what} of {name!r} is improper: its density has no finite integral, so the evidence is "
                "undefined. Give it a proper prior."
            )
