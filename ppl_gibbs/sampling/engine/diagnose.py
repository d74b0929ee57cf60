"""Errors for densities that are undefined somewhere that matters."""

from collections.abc import Callable

import numpy as np

from ppl_gibbs.arrays import Array
from ppl_gibbs.errors import ModelError
from ppl_gibbs.sampling.engine.gaussian import Gaussian
from ppl_gibbs.sampling.translate.batches import Batched
from ppl_gibbs.sampling.translate.density import CUT, LIKELIHOOD, PRIOR, Density

# NaN that borders on a density this far below the peak is overflow, and counts as zero.
_OVERFLOW_DROP = 100.0


def require_no_nan(density: Density, values: Array, anchor: Array | None) -> None:
    """Raise if a term is NaN or +∞ at any of the values, other than through overflow far from `anchor`."""
    identity = density.plain(np.zeros(4))
    values = values[np.isfinite(values).all(axis=1)]
    terms = density.evaluate(identity, values).terms
    for term in (CUT, LIKELIHOOD, PRIOR):
        # The other terms need not be defined where the prior is zero.
        outside = values[~(terms[:, term] < np.inf) & (terms[:, PRIOR] != -np.inf)][:32]
        if not len(outside):
            continue
        if anchor is None:
            raise _undefined_term(density, outside[0])
        inside = np.tile(anchor, (len(outside), 1))
        peak = density.evaluate(identity, anchor[None]).terms[0, term]
        for _ in range(50):
            middle = (inside + outside) / 2
            defined = density.evaluate(identity, middle).terms[:, [term]] < np.inf
            inside, outside = np.where(defined, middle, inside), np.where(defined, outside, middle)
        border = density.evaluate(identity, inside).terms
        heights = np.where(border[:, PRIOR] == -np.inf, -np.inf, border[:, term])
        if heights.max() > peak - _OVERFLOW_DROP - density.size:
            raise _undefined_term(density, outside[np.argmax(heights)] * (1 + 1e-9) - 1e-9 * anchor)


def _undefined_term(density: Density, value: Array) -> ModelError:
    names = _terms_where(density, value[None], lambda total: ~(total < np.inf))
    return ModelError(
        f"The log density of {names} is NaN or +∞ for parameters that the prior allows. Check its data for "
        "NaN, and write a forbidden region as minus infinity: pt.switch(allowed, value, -np.inf)."
    )


def nowhere_positive(density: Density, values: Array) -> ModelError:
    names = _terms_where(density, values[:64], lambda total: ~np.isfinite(total))
    return ModelError(
        f"The density of {names} is zero at every point tried. Check that the data lie in the likelihood's "
        "support and that its parameters are valid, or move the prior to where the data are possible."
    )


def _terms_where(density: Density, values: Array, is_faulty: Callable[[Array], Array]) -> str:
    graph = density.graph
    evaluate = Batched([term.sum() for term in graph.log_terms.values()], list(graph.values.values()))
    totals = evaluate(len(values), np.random.default_rng(0), *density.layout.split(values))
    faulty = [
        repr(name) for name, total in zip(graph.log_terms, totals, strict=True) if is_faulty(total).all()
    ]
    return " and ".join(faulty) or "the model"


def require_bounded(density: Density, fit: Gaussian, what: str) -> None:
    """Raise if a fit ran off to infinity, as it does on a density with no finite integral."""
    graph = density.graph
    reach = density.layout.split(np.abs(fit.mean) + 2 * np.linalg.norm(fit.basis, axis=1))
    for name, extent in zip(graph.latents, reach, strict=True):
        # A transformed value meets overflow near 700 before it can run further.
        if not np.all(extent < (1e30 if graph.transforms[name] is None else 600)):
            raise ModelError(
                f"The {what} of {name!r} is improper: its density has no finite integral, so the evidence is "
                "undefined. Give it a proper prior."
            )
