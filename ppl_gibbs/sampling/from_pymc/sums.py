"""Find sums over a whole latent, which couple all its elements yet add little to the Hessian's rank."""

import math
from collections.abc import Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph

from ppl_gibbs.support.graphs import REARRANGEMENTS, carried, operation

_LARGE = 48
_ADDITIVE = REARRANGEMENTS | {"Add", "Sub", "Neg", "Sum", "Join", "MakeVector", "Second"}


def global_sums(fgraph: FunctionGraph, shapes: Sequence[tuple[int, ...]]) -> list[Apply]:
    """The totals of something linear in the large latents, whose shapes are those of the first inputs."""
    degrees: dict[Variable, float] = {
        value: 1 for value, shape in zip(fgraph.inputs, shapes, strict=False) if math.prod(shape) > _LARGE
    }
    sums = []
    for node in fgraph.toposort():
        name, given = operation(node), [degrees.get(source, 0) for source in node.inputs]
        if name in _ADDITIVE:
            degree = max(degrees.get(source, 0) for source in carried(node))
        elif name == "Mul" or (name == "TrueDiv" and not given[1]):
            degree = sum(given)
        else:
            degree = math.inf if any(given) and not name.startswith("Shape") else 0
        degrees |= dict.fromkeys(node.outputs, degree)
        if name == "Sum" and degree == 1 and all(node.outputs[0].type.broadcastable):
            sums.append(node)
    return sums
