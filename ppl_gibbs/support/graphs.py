"""Small tools for PyTensor graphs."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import constant_fold
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.type import RandomType

from .arrays import Array

REARRANGEMENTS = {
    *("DimShuffle", "Subtensor", "AdvancedSubtensor", "Reshape", "Alloc", "Repeat", "SpecifyShape"),
    *("Identity", "ViewOp", "CheckAndRaise", "Assert", "CheckParameterValue", "ExtractDiag"),
}
"""Operations whose output holds only elements of their first input."""
IMPROPER = ("flat", "half_flat")
"""PyMC's names for the priors that have no normaliser."""
_POWERS = {"Reciprocal": -1.0, "Sqrt": 0.5, "Sqr": 2.0}


def operation(node: Apply) -> str:
    """The name of what a node does to each element, or to each block."""
    op = node.op.scalar_op if type(node.op).__name__ == "Elemwise" else getattr(node.op, "core_op", node.op)
    return type(op).__name__


def carried(node: Apply) -> list[Variable]:
    """The inputs whose elements reach the output, as against shapes, indices and conditions."""
    name = operation(node)
    return node.inputs[:1] if name in REARRANGEMENTS else node.inputs[name in ("Second", "Switch") :]


def factors(node: Apply) -> list[tuple[Variable, Any]]:
    """(base, power) for each factor of an elementwise product; none for any other operation."""
    name = operation(node)
    powers = {"Mul": itertools.repeat(1.0), "TrueDiv": (1.0, -1.0), "Pow": node.inputs[1:]}
    return list(zip(node.inputs, [_POWERS[name]] if name in _POWERS else powers.get(name, ()), strict=False))


def applied(node: Apply, inputs: Iterable[Any]) -> list[Variable]:
    """The outputs of the same operation on other inputs."""
    return list(node.clone_with_new_inputs(list(inputs), strict=False).outputs)


def rebuilt(variables: Iterable[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """The variables with sub-graphs replaced, also inside the replacements; the originals are untouched.

    PyTensor's own `clone_replace` would leave two copies of a random variable that both sides use.
    """
    copies: dict[Variable, Variable] = {}

    def resolve(variable: Variable) -> Variable:
        if variable in replacements and variable not in copies:
            copies[variable] = visit([replacements[variable]])[0]
        return copies.get(variable, variable)

    def visit(outputs: list[Variable]) -> list[Variable]:
        for node in toposort(outputs, blockers=[*replacements, *copies]):
            inputs = [resolve(source) for source in node.inputs]
            if any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
                for old, new in zip(node.outputs, applied(node, inputs), strict=True):
                    if old not in replacements:
                        copies.setdefault(old, new)
        return [resolve(output) for output in outputs]

    return visit(list(variables))


def plain(variable: Variable) -> Variable:
    """An ordinary tensor, also for the named tensors of `pymc.dims`."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def frozen(variables: list[Variable]) -> dict[Variable, Variable]:
    """The current value of each piece of shared data, such as `pm.Data` or the length of a dimension."""
    return {
        source: source.type.constant_type(source.type, source.get_value(), name=source.name)
        for source in graph_inputs(variables)
        if isinstance(source, SharedVariable) and not isinstance(source.type, RandomType)
        if not is_switch(source)
    }


def shape_of(variable: Variable) -> tuple[int, ...]:
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    (shape,) = rebuilt([plain(variable).shape], frozen([variable]))
    return tuple(map(int, value_of(shape)))


def value_of(variable: Variable) -> Array:
    """The value of an expression that depends on constants alone."""
    if isinstance(variable, Constant):
        return np.asarray(variable.data)
    if any(hasattr(source.type, "dims") for source in ancestors([variable])):
        variable = rewrite_graph(variable, include=("lower_xtensor",), clone=True)
    return np.asarray(constant_fold([variable])[0])


def is_fixed(variable: Variable) -> bool:
    """Whether it depends on constants alone."""
    return all(isinstance(source, Constant) for source in graph_inputs([variable]))


def is_switch(variable: Variable) -> bool:
    """Whether it is shared data that change between runs of one model, and so must never become constant."""
    return hasattr(variable.tag, "is_switch")


def is_random(node: Apply) -> bool:
    """Whether the node is a distribution, simple or composite."""
    return any(isinstance(output.type, RandomType) for output in node.outputs[:1]) or isinstance(
        node.op, pm.SymbolicRandomVariable
    )


def direct_sources(
    variables: Iterable[Variable], latents: Mapping[str, Variable], observed: Iterable[Variable]
) -> list[str]:
    """The latents that the variables are computed from, not looking behind other random variables."""
    sources = set(ancestors(list(variables), blockers=[*latents.values(), *observed]))
    return [name for name, latent in latents.items() if latent in sources]
