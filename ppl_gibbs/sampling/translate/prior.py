"""Draws from the prior, and the part of it that is not normalised by construction."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable, equal_computations

from ppl_gibbs.arrays import Array
from ppl_gibbs.batches import Batched, inlined
from ppl_gibbs.graphs import plain, rebuilt
from ppl_gibbs.sampling.translate.graph import ModelGraph
from ppl_gibbs.sampling.translate.log_scale import on_log_scale
from ppl_gibbs.sampling.translate.scales import family, untruncated
from ppl_gibbs.sampling.translate.transforms import as_given, sampling_transform

# Distributions whose density is known to be normalised and to match their random draws, if their components'
# are. The normaliser of any other prior (LKJ, a CustomDist, one cut by a transform) is estimated.
_TRUSTED_MODULES = (
    "pytensor.tensor.random.basic",
    "pymc.distributions.continuous",
    "pymc.distributions.mixture",
    "pymc.distributions.timeseries",
)
_TRUSTED_CLASSES = {
    *("ZeroSumNormalRV", "MvStudentTRV", "MatrixNormalRV", "KroneckerNormalRV", "StickBreakingWeightsRV"),
    *("LogitNormal", "PartialObservedRV"),
}


class Prior:
    """The product of the latents' own distributions, before any prior Potential, in unconstrained values."""

    def __init__(self, graph: ModelGraph, size: int, rng: np.random.Generator):
        self._graph, self._lock = graph, threading.Lock()
        self._untrusted = [name for name in graph.latents if not _is_trusted(graph, name)]
        count = 3072 if size < 80 else 512
        values = rebuilt([plain(graph.unconstrain(name)) for name in graph.latents], graph.constants)
        try:
            self._draw = Batched(on_log_scale(inlined(values)), optimise=False)
            trial = self.draw(count, rng)
        except (NotImplementedError, ValueError, TypeError):
            # No random method, or parents that make a parameter invalid.
            trial = np.full((count, size), np.nan)
        self.can_be_drawn = not np.isnan(trial).any()
        self.exact = self.can_be_drawn and not self._untrusted
        """Whether `draw` follows the density."""
        self.rough_draws = np.where(np.isfinite(trial), trial, rng.uniform(-2, 2, trial.shape))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        with self._lock:  # A PyTensor function keeps its intermediate values in itself.
            draws = self._draw(count, rng)
        return np.concatenate([draw.reshape(count, -1) for draw in draws], axis=1)

    def unnormalised_part(self, has_valid_parameters: bool) -> ModelGraph | None:
        """The latents on which the prior's mass depends, with its Potentials. The others integrate to one."""
        graph = self._graph
        potentials = {name: graph.potentials[name] for name in graph.potentials_in("prior")}
        needed = {*(self._untrusted if has_valid_parameters else graph.latents)} | graph.parents(
            potentials.values()
        )
        if potentials and not needed:  # A constant.
            return graph
        for name in reversed(graph.latents):
            needed |= graph.parents(graph.latents[name].owner.inputs) if name in needed else set()
        if len(needed) in (0, len(graph.latents)):
            return graph if needed else None
        latents = {name: rv for name, rv in graph.latents.items() if name in needed}
        part = replace(graph, latents=latents, potentials=potentials, observed={}, outputs={}, present={})
        return part.substitute(graph.constants)


def _is_trusted(graph: ModelGraph, name: str) -> bool:
    for part in map(untruncated, graph.parts(name)):
        kind = type(part.owner.op)
        is_known = kind.__module__ in _TRUSTED_MODULES or kind.__name__ in _TRUSTED_CLASSES
        if not is_known or family(part) in ("flat", "half_flat"):
            return False
    return _spans_the_support(graph.latents[name], as_given(graph.transforms[name]))


def _spans_the_support(rv: Variable, transform: Any) -> bool:
    if transform is None:
        return True
    with pm.Model(model=None) as scratch:
        twin = scratch.register_rv(rv.owner.clone().outputs[rv.index], "twin")
    default = sampling_transform(rv, scratch.rvs_to_transforms[twin])
    return default is not None and equal_computations(
        *([candidate.forward(rv, *rv.owner.inputs)] for candidate in (transform, default))
    )
