"""Discrete latents that are sampled, as steps in a continuous value, because a sum serves badly."""

from dataclasses import replace

from .clusters import Clusters
from .graph import ModelGraph
from .transforms import Steps

MOST_STEPPED = 20
# States times terms. A dearer sum takes longer than the draws that would stand in for it.
_QUICK_SUM = 30_000
_FEWEST_STATES = 64


def with_steps(graph: ModelGraph) -> ModelGraph:
    """For a few sites whose sum is slow, or would give a continuous latent a prior with many modes."""
    if not graph.discrete:
        return graph
    found = Clusters(graph)
    is_dear = found.states >= _FEWEST_STATES and found.summands > _QUICK_SUM
    switches = graph.parents(x for name in graph.continuous for x in graph.latents[name].owner.inputs)
    for names in (found.in_the_largest * is_dear, switches & set(graph.discrete)):
        if 0 < sum(found.ranges[name][0].size for name in names) <= MOST_STEPPED:
            steps = {name: Steps(*found.ranges[name]) for name in names}
            return with_steps(replace(graph, transforms=graph.transforms | steps))
    return graph
