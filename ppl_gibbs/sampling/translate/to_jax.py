"""Turn a PyTensor graph into a JAX function that takes its data as arguments."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from pytensor.compile.mode import JAX
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.link.jax.dispatch import jax_funcify, jax_typify
from pytensor.link.utils import fgraph_to_python
from pytensor.tensor.type import TensorType

from ppl_gibbs.arrays import Array

_REWRITER = JAX.including("local_check_parameter_to_ninf_switch").optimizer
# Scalars that come from formulas, not from data: the compiler does better for seeing them.
_LITERALS = {0.0, 0.5, 1.0, 2.0, np.inf}
# PyTensor asks TensorFlow Probability for these.
_SPECIAL: dict[str, Callable[..., Any]] = {
    "Erfcx": jax.scipy.special.erfcx,
    "Erfcinv": jax.scipy.special.erfcinv,
}
_SINGULAR = {
    "Log",
    "Log1p",
    "Log1mexp",
    "Sqrt",
    "Pow",
    "TrueDiv",
    "Reciprocal",
    "Exp",
    "Expm1",
    "Erfcx",
    "GammaLn",
}


@dataclass(frozen=True)
class Program:
    fgraph: FunctionGraph
    """Takes the original inputs, then the scalars, then the arrays."""
    scalars: Array
    arrays: list[Array]

    def structure(self) -> Hashable:
        """Equal for programs that differ only in their data."""
        index = {variable: i for i, variable in enumerate(self.fgraph.inputs)}

        def name(variable: Variable) -> Hashable:
            return (
                (variable.type, variable.signature()) if isinstance(variable, Constant) else index[variable]
            )

        steps = []
        for node in self.fgraph.toposort():
            steps.append((node.op, tuple(map(name, node.inputs))))
            index.update({output: len(index) + i for i, output in enumerate(node.outputs)})
        types = tuple(variable.type for variable in self.fgraph.inputs)
        return types, tuple(steps), tuple(map(name, self.fgraph.outputs)), tuple(a.shape for a in self.arrays)

    def function(self) -> Callable[..., Any]:
        branches = [
            branch
            for node in self.fgraph.apply_nodes
            if _scalar_op(node) == "Switch"
            for branch in node.inputs[1:]
            if not any(_is_infinite(other) for other in node.inputs[1:])
        ]
        under_a_branch = {variable.owner for variable in ancestors(branches)}

        def convert(op: Any, node: Apply, **options: Any) -> Callable[..., Any]:
            try:
                function = _SPECIAL.get(_scalar_op(node)) or jax_funcify(op, node=node, **options)
            except NotImplementedError as error:
                raise NotImplementedError(str(op)) from error
            return (
                _guarded(function) if node in under_a_branch and _scalar_op(node) in _SINGULAR else function
            )

        with warnings.catch_warnings():
            # Parameter checks became minus infinity above; the assertions that remain concern shapes.
            warnings.filterwarnings("ignore", message="Skipping .* Op")
            return fgraph_to_python(self.fgraph, convert, type_conversion_fn=jax_typify)


def program(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Program:
    """Optimise the graph and lift its data out, so that new data of the same shape need no compilation."""
    fgraph = FunctionGraph(list(inputs), list(outputs), clone=True)
    with np.errstate(all="ignore"):
        _REWRITER.rewrite(fgraph)
    used = dict.fromkeys(variable for node in fgraph.toposort() for variable in node.inputs)
    data = [variable for variable in dict.fromkeys([*used, *fgraph.outputs]) if _is_data(fgraph, variable)]
    scalars = [constant for constant in data if constant.data.size == 1 and constant.dtype == "float64"]
    arrays = [constant for constant in data if constant not in scalars]
    packed = TensorType("float64", (len(scalars),))()
    fgraph.add_input(packed)
    for i, constant in enumerate(scalars):
        fgraph.replace(constant, packed[i].dimshuffle(["x"] * constant.ndim), import_missing=True)
    for constant in arrays:
        fgraph.add_input(argument := constant.type())
        fgraph.replace(constant, argument)
    return Program(fgraph, np.array([c.data.item() for c in scalars], float), [c.data for c in arrays])


def _is_data(fgraph: FunctionGraph, variable: Variable) -> bool:
    if not isinstance(variable, Constant) or not isinstance(variable.type, TensorType):
        return False
    users = [node for node, _ in fgraph.clients[variable]]
    if variable.data.size == 1:
        is_literal = abs(variable.data.item()) in _LITERALS or any(
            _scalar_op(node) == "Pow" for node in users
        )
        return variable.dtype.startswith("float") and not is_literal
    # Shapes and boolean masks must stay visible to JAX; integers are data where they meet arithmetic or
    # index.
    return variable.dtype.startswith("float") or all(
        _scalar_op(node) or (type(node.op).__name__.startswith("Advanced") and variable.dtype != "bool")
        for node in users
    )


def _scalar_op(node: Apply) -> str:
    return type(node.op.scalar_op).__name__ if type(node.op).__name__ == "Elemwise" else ""


def _is_infinite(variable: Variable) -> bool:
    return isinstance(variable, Constant) and bool(np.isinf(variable.data).all())


@jax.custom_vjp
def _without_nan_gradient(x: jax.Array) -> jax.Array:
    return x


_without_nan_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.where(jnp.isnan(g), 0, g),))


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """In the branch that a switch does not take, 0 × ∞ would turn the whole gradient into NaN."""

    def guarded(*inputs: Any) -> Any:
        shape = jnp.broadcast_shapes(*map(jnp.shape, inputs))
        return function(
            *(
                _without_nan_gradient(jnp.broadcast_to(x, shape))
                if isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.floating)
                else x
                for x in inputs
            )
        )

    return guarded
