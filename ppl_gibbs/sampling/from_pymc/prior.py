"""Draws from the prior, and the part of it that is not normalised by construction."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable, equal_computations

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched, inlined
from ppl_gibbs.support.graphs import IMPROPER, plain, rebuilt

from ..target import Layout
from .graph import ModelGraph
from .log_scale import on_log_scale
from .scales import family, untruncated
from .transforms import as_given, sampling_transform, sorts

# Distributions whose density is known to be normalised and to match their random draws, if their components'
# are. The normaliser of any other prior (LKJ, a CustomDist, one cut by a transform) is estimated.
_TRUSTED_MODULES = (
    "pytensor.tensor.random.basic",
    "pymc.distributions.continuous",
    "pymc.distributions.discrete",
    "pymc.distributions.mixture",
    "pymc.distributions.timeseries",
)
_TRUSTED_CLASSES = {
    *("ZeroSumNormalRV", "MvStudentTRV", "MatrixNormalRV", "KroneckerNormalRV", "StickBreakingWeightsRV"),
    *("LogitNormal", "PartialObservedRV"),
}


def as_drawn(graph: ModelGraph, variables: Iterable[Variable]) -> list[Variable]:
    """The expressions with the data in place, and with draws sorted where an order is part of their prior."""
    replacements = dict(graph.constants)
    for name, rv in graph.latents.items():
        if sorts(transform := graph.transforms[name]):
            twin = rv.owner.clone().outputs[rv.index]
            replacements[rv] = transform.backward(transform.forward(twin, *rv.owner.inputs), *rv.owner.inputs)
    return on_log_scale(inlined(rebuilt(map(plain, variables), replacements)))


def prior_sampler(graph: ModelGraph) -> Callable[[int, np.random.Generator], Array]:
    """Draws from the latents' own distributions, as rows of values; NaN where there can be none."""
    lock = threading.Lock()

    @functools.cache
    def batched(names: tuple[str, ...]) -> Batched:
        return Batched(as_drawn(graph, map(graph.unconstrain, names)), optimise=False)

    def attempt(names: list[str], count: int, rng: np.random.Generator) -> dict[str, Array]:
        # A PyTensor function keeps its intermediate values in itself. It fails if there is no random method,
        # or if a parent makes a parameter invalid, which may be rare enough to try again.
        for _ in range(3):
            with lock, contextlib.suppress(ValueError, TypeError):
                try:
                    return dict(zip(names, batched(tuple(names))(count, rng), strict=True))
                except NotImplementedError:
                    break
        return {}

    def draw(count: int, rng: np.random.Generator) -> Array:
        if not (drawn := attempt(graph.continuous, count, rng)):
            for name in graph.continuous:
                drawn = attempt([*drawn, name], count, rng) or drawn
        blanks = {name: np.full((count, math.prod(graph.shapes[name])), np.nan) for name in graph.continuous}
        return np.hstack([draws.reshape(count, -1) for draws in (blanks | drawn).values()])

    return draw


def conditional_sampler(graph: ModelGraph, held: list[str]) -> Callable[[Array, np.random.Generator], Array]:
    """From rows of the values of some latents, and all their parents, to rows of every latent's values."""
    latents, lock = [graph.latents[name] for name in held], threading.Lock()
    values = [
        graph.values[name] if name in held else plain(graph.unconstrain(name)) for name in graph.latents
    ]
    values = rebuilt(values, graph.constants | dict(zip(latents, graph.in_values(latents), strict=True)))
    batched = Batched(on_log_scale(inlined(values)), [graph.values[name] for name in held], optimise=False)
    layout = Layout(tuple(graph.shapes[name] for name in held), tuple(held))

    def draw(given: Array, rng: np.random.Generator) -> Array:
        with lock:
            parts = batched(len(given), rng, *layout.split(given))
            return np.hstack([part.reshape(len(given), -1) for part in parts])

    return draw


def untrusted_latents(graph: ModelGraph) -> set[str]:
    return {name for name in graph.latents if not _is_trusted(graph, name)}


def unnormalised_part(graph: ModelGraph, has_valid_parameters: bool) -> ModelGraph | None:
    """The latents on which the prior's mass depends, with its Potentials. The others integrate to one."""
    potentials = {name: graph.potentials[name] for name in graph.potentials_in("prior")}
    needed = untrusted_latents(graph) if has_valid_parameters else set(graph.latents)
    needed |= graph.parents(potentials.values())
    for name in reversed(graph.latents):
        needed |= graph.parents(graph.latents[name].owner.inputs) if name in needed else set()
    if len(needed) in (0, len(graph.latents)):
        return graph if needed or potentials else None
    latents = {name: rv for name, rv in graph.latents.items() if name in needed}
    part = replace(graph, latents=latents, potentials=potentials, observed={}, outputs={}, present={})
    return part.substitute(graph.constants)


def _is_trusted(graph: ModelGraph, name: str) -> bool:
    for part in map(untruncated, graph.parts(name)):
        kind = type(part.owner.op)
        is_known = kind.__module__ in _TRUSTED_MODULES or kind.__name__ in _TRUSTED_CLASSES
        if not is_known or family(part) in IMPROPER:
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
