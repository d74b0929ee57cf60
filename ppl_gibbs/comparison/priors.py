"""Which priors several models have in common, however they are spelled."""

from collections.abc import Collection, Iterable

import numpy as np

from ppl_gibbs.jobs.runner import seed_for
from ppl_gibbs.sampling.from_pymc.flat_priors import CORRECTION
from ppl_gibbs.sampling.prepared import PreparedModel
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched

# From values that suit any prior, to those at which only a flat one has mass.
_PROBED_SCALES = np.repeat([1, 1, 5, 30, 1e3, 1e6], 8)
_NEAR = 16


def differing(models: Iterable[PreparedModel], among: Collection[str] | None = None) -> set[str]:
    """The variables that some model lacks, or gives another prior."""
    first, *others = (_probed(model, among) for model in models)
    return {
        name
        for other in others
        for name in first.keys() | other.keys()
        if name not in first.keys() & other.keys()
        or not np.allclose(first[name], other[name], rtol=1e-6, atol=1e-9, equal_nan=True)
    }


def _probed(model: PreparedModel, among: Collection[str] | None) -> dict[str, Array]:
    """Each prior's log density, at values that depend only on the variables' names."""
    graph, known_as = model.graph, model.known_as | {CORRECTION: CORRECTION}
    names = [
        name for name in graph.log_terms if name in known_as and (among is None or known_as[name] in among)
    ]
    scales = _PROBED_SCALES if CORRECTION in names else _PROBED_SCALES[:_NEAR]
    values = [
        np.moveaxis(
            np.random.default_rng(seed_for(0, known_as[name])).uniform(-1, 1, (*shape, len(scales))) * scales,
            -1,
            0,
        )
        for name, shape in graph.shapes.items()
    ]
    terms = [graph.log_terms[name].sum() for name in names]
    totals = Batched(terms, list(graph.values.values()), optimise=False, is_density=True)
    heights: dict[str, Array] = {}
    for name, height in zip(names, totals(len(scales), np.random.default_rng(0), *values), strict=True):
        heights[known_as[name]] = heights.get(known_as[name], 0) + (
            height if name == CORRECTION else height[:_NEAR]
        )
    return heights
