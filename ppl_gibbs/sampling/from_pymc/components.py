"""A term that adds up a few whole densities may hide a narrow one, which only a climb on it alone finds."""

import math
from collections.abc import Iterator, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppl_gibbs.support.graphs import REARRANGEMENTS, carried, operation, shape_of

_MOST_COMPONENTS = 16
_ADDING = REARRANGEMENTS | {"Add", "Sum", "Switch", "Second", "Cast"}


def components(terms: Sequence[Variable]) -> dict[Variable, Variable]:
    """Each such sum in the terms, with the logs of its parts."""
    return dict(found for term in terms for found in _sums(term))


def _sums(x: Variable) -> Iterator[tuple[Variable, Variable]]:
    """Each single log of a sum that is added into `x`, with the logs of its parts."""
    name = operation(x.owner) if x.owner else ""
    if name in ("LogAddExp", "LogSumExp") and math.prod(shape_of(x)) == 1:
        # The sum of three may be written as the sum of two and a third.
        parts = pt.concatenate([dict(_sums(part)).get(part, part.ravel()) for part in x.owner.inputs])
        if 1 < shape_of(parts)[0] <= _MOST_COMPONENTS:
            yield x, parts
    elif name in _ADDING or name == "Sub":
        for source in x.owner.inputs[:1] if name == "Sub" else carried(x.owner):
            yield from _sums(source)
