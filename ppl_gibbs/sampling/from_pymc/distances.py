"""A bump, such as exp(−|x − c|²/w), is flat from afar. The distance inside it still points to its centre."""

import math
from collections.abc import Iterator, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from ppl_gibbs.support.graphs import REARRANGEMENTS, carried, operation, rebuilt, shape_of

_MOST_BUMPS = 16
_LINEAR = REARRANGEMENTS | {"Add", "Sub", "Neg", "Sum", "Cast", "Join", "MakeVector", "Second", "Max"}
_PRODUCTS = {"Mul", "Dot"}


def distances(terms: Sequence[Variable], latents: Sequence[Variable]) -> list[Variable]:
    """Each sum of squares, or of absolute values, that passes through a function that is not linear."""
    sources = {latent: {latent} for latent in latents}
    found: dict[Variable, list[Variable]] = {}
    for node in toposort(terms):
        if reached := set().union(*(sources.get(source, ()) for source in node.inputs)):
            sources |= dict.fromkeys(node.outputs, reached)
        for argument in _bent(node) if reached else ():
            if (squares := list(_squares(argument, sources, set()))) and _size(argument) <= _MOST_BUMPS:
                found[argument] = squares
    # Whatever the signs and offsets, an argument is at its extreme where its squares vanish.
    each = [
        abs(argument - rebuilt([argument], {x: pt.zeros(shape_of(x)) for x in squares})[0]).ravel()
        for argument, squares in found.items()
    ]
    # A bump may also be written as a product, with a factor for each coordinate.
    return [*each, pt.concatenate(each).sum(keepdims=True)] if sum(map(_size, found)) > 1 else each


def _size(x: Variable) -> int:
    return math.prod(shape_of(x))


def _bent(node: Apply) -> list[Variable]:
    """The inputs of an elementwise operation in which it is not linear."""
    name = operation(node)
    # The parts of a sum of densities are climbed as components.
    if type(node.op).__name__ != "Elemwise" or name in _LINEAR | _PRODUCTS | {"Switch", "LogAddExp"}:
        return []
    return node.inputs[name == "TrueDiv" :]


def _squares(x: Variable, sources: dict[Variable, set[Variable]], seen: set[Variable]) -> Iterator[Variable]:
    """The squares and absolute values in which `x` is linear."""
    if x not in sources or not x.owner or x in seen:
        return
    seen.add(x)
    name, inputs = operation(x.owner), x.owner.inputs
    used = [latent for source in inputs for latent in sources.get(source, ())]
    if name in ("Sqr", "Abs", "Pow") or (name in _PRODUCTS and len(set(used)) < len(used)):
        if any(_can_vanish(source) for source in inputs if source in sources):
            yield x
    elif name in _LINEAR | _PRODUCTS | {"TrueDiv"}:
        for source in inputs[:1] if name == "TrueDiv" else carried(x.owner):
            yield from _squares(source, sources, seen)


def _can_vanish(x: Variable) -> bool:
    """Not so a scale or a share, whose square is common and hides nothing."""
    name = operation(x.owner) if x.owner else ""
    return _can_vanish(x.owner.inputs[0]) if name in REARRANGEMENTS else name not in ("Exp", "Sigmoid")
