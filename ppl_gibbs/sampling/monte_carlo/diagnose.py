"""Errors and doubts for densities that are undefined, or beyond floats, somewhere that matters."""

import itertools
from collections.abc import Callable

import numpy as np

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array

from ..target import FINEST_RELATIVE_STEP, Target
from .charts import Gaussian
from .density import CONSTRAINT, LIKELIHOOD, PRIOR, Density, combine

type Terms = Callable[[Array], Array]
"""From rows of values to their log prior, constraint and likelihood."""

_ROUNDING_NATS = 0.2
# NaN that borders on a density this far below the peak is overflow, and counts as zero.
_OVERFLOW_DROP = 100.0


def require_no_nan(target: Target, terms_at: Terms, values: Array, anchor: Array | None) -> None:
    """Raise if a term is NaN or +∞ at any of the values, other than through overflow far from `anchor`."""
    values = values[np.isfinite(values).all(axis=1)]
    terms = terms_at(values)
    for term in (CONSTRAINT, LIKELIHOOD, PRIOR):
        # The other terms need not be defined where the prior is zero.
        outside = values[~(terms[:, term] < np.inf) & (terms[:, PRIOR] != -np.inf)][:32]
        if not len(outside):
            continue
        if anchor is None:
            raise _undefined_term(target, outside[0])
        inside, outside = border(lambda at, term=term: terms_at(at)[:, term] < np.inf, anchor, outside)  # type: ignore[misc]
        peak, edge = terms_at(anchor[None])[0, term], terms_at(inside)
        heights = np.where(edge[:, PRIOR] == -np.inf, -np.inf, edge[:, term])
        high = np.argsort(-heights)[: np.sum(heights > peak - _OVERFLOW_DROP - target.layout.size)]
        # Whether overflow cuts off any mass is judged later, from the posterior.
        for row, names in zip(high, target.overflowing(inside[high]) if len(high) else [], strict=True):
            if not names:
                raise _undefined_term(target, outside[row] * (1 + 1e-9) - 1e-9 * anchor)


def border(is_inside: Callable[[Array], Array], start: Array, outside: Array) -> tuple[Array, Array]:
    inside = start
    for _ in range(50):
        middle = (inside + outside) / 2
        is_in = is_inside(middle)[:, None]
        inside = np.where(is_in, middle, inside)
        outside = np.where(is_in, outside, middle)
    # A little way back, since NumPy rounds differently from JAX.
    return inside + 1e-12 * (start - inside), outside


def lost_to_overflow(target: Target, terms_at: Terms, values: Array, weights: Array) -> list[str]:
    """A reason for doubt, if posterior `values` run up against the limits of a float."""

    def heights(at: Array) -> Array:
        return combine(terms_at(at), weights[:3])

    beyond = 2 * values - np.median(values, axis=0)
    blocked = np.flatnonzero(np.isinf(heights(beyond)))[:32]
    if not len(blocked):
        return []
    inside, _ = border(lambda at: np.isfinite(heights(at)), values[blocked], beyond[blocked])
    reached = inside[heights(inside) > np.quantile(heights(values), 0.01) - 3][:8]
    at_walls = target.overflowing(reached) if len(reached) else []
    names = ", ".join(map(repr, dict.fromkeys(itertools.chain(*at_walls))))
    reason = (
        f"Part of the mass of {names} lies where the density overflows or underflows. Use a less vague prior."
    )
    return [reason] if names else []


def lost_to_rounding(terms_at: Terms, values: Array, weights: Array) -> list[str]:
    """A reason for doubt, if the likelihood tells apart posterior `values` that floats barely can."""
    here, beside = (terms_at(values * factor)[:, LIKELIHOOD] for factor in (1, 1 + FINEST_RELATIVE_STEP))
    reason = (
        "The data fix a parameter to about 14 digits, which is all that floats hold. Subtract a reference "
        "value from the data and from the prior's location."
    )
    return [reason] if np.median(np.abs(beside - here)) * weights[LIKELIHOOD] > _ROUNDING_NATS else []


def _undefined_term(target: Target, value: Array) -> ModelError:
    names = _terms_where(target, value[None], lambda total: ~(total < np.inf))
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
    names = _terms_where(density.target, values[:64], lambda total: ~np.isfinite(total))
    return ModelError(
        f"The density of {names} is zero at every point tried. Check that the data lie in the likelihood's "
        "support and that its parameters are valid, or move the prior to where the data are possible."
    )


def _terms_where(target: Target, values: Array, is_faulty: Callable[[Array], Array]) -> str:
    return " and ".join(map(repr, target.terms_at_fault(values, is_faulty))) or "the model"


def require_bounded(density: Density, fit: Gaussian, what: str) -> None:
    """Raise if a fit ran off to infinity, as it does on a density with no finite integral."""
    reach = density.layout.split(np.abs(fit.mean) + 2 * np.linalg.norm(fit.basis, axis=1))
    for name, extent in zip(density.layout.names, reach, strict=True):
        if not np.all(extent < 1e30):
            raise ModelError(
                f"The {what} of {name!r} is improper: its density has no finite integral, so the evidence is "
                "undefined. Give it a proper prior."
            )
