"""Discrete latents that are sampled, as steps in a continuous value, because a sum serves badly."""

import math
from dataclasses import replace

import numpy as np

from .clusters import Clusters
from .graph import ModelGraph
from .transforms import Steps

MOST_STEPPED = 20
# States times terms. A dearer sum takes longer than the draws that would stand in for it.
_QUICK_SUM = 30_000
_FEWEST_STATES = 64
_MOST_CHOICES = 8


def with_steps(graph: ModelGraph) -> ModelGraph:
    """For a few sites whose sum is slow, or would leave a spike and a slab in a continuous latent."""
    if not graph.discrete:
        return graph
    found = Clusters(graph)
    is_dear = found.states >= _FEWEST_STATES and found.summands > _QUICK_SUM
    of_priors = graph.parents(x for name in graph.continuous for x in graph.latents[name].owner.inputs)
    together = found.in_the_largest * (is_dear or _are_switches(graph, found))
    for names in (together, of_priors & set(graph.discrete)):
        can_step = not any(getattr(graph.latents[name].owner.op, "ndim_supp", 1) for name in names)
        if can_step and 0 < sum(found.ranges[name][0].size for name in names) <= MOST_STEPPED:
            steps = {name: Steps(*found.ranges[name]) for name in names}
            return with_steps(replace(graph, transforms=graph.transforms | steps))
    return graph


def _are_switches(graph: ModelGraph, found: Clusters) -> bool:
    """Choices for the whole model. Beside many latents, one or two are better summed, for the gradients."""
    counts = np.concatenate([count.ravel() for _, count in found.ranges.values()])
    size = sum(map(math.prod, graph.shapes.values()))
    is_whole = max(own.max() for own in found.of_latents.values()) == 1
    return bool(is_whole and counts.max() <= _MOST_CHOICES and (len(counts) > 2 or size <= MOST_STEPPED))
