"""Turn a PyTensor graph into a JAX function that takes its data as arguments."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import JAX
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import node_rewriter, out2in
from pytensor.graph.traversal import graph_inputs
from pytensor.link.utils import fgraph_to_python
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.subtensor import indices_from_subtensor
from pytensor.tensor.type import TensorType

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.graph_key import Opaque, graph_key
from ppl_gibbs.support.graphs import is_switch, operation, rebuilt
from ppl_gibbs.support.process import ignoring_warnings

from .indices import has_computed_index
from .jax_backend import dispatch
from .special import special_function

_REWRITER = JAX.including("local_check_parameter_to_ninf_switch").optimizer
# Scalars that come from formulas, not from data: the compiler does better for seeing them.
_LITERALS = {0.0, 0.5, 1.0, 2.0, np.inf}
_MOST_FACTORS = 1000  # Each is at most two, so their product stays finite.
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
    """Takes the original inputs, then the data."""
    switches: list[Variable]
    constants: list[Array]
    """The scalars in one array, then the arrays."""
    computed_indices: frozenset[Apply]

    @property
    def data(self) -> list[Array]:
        return [*(switch.get_value() for switch in self.switches), *self.constants]

    def structure(self) -> str | None:
        """Equal for programs that differ only in their data; None if that cannot be told."""
        try:
            return f"{graph_key(self.fgraph.inputs, self.fgraph.outputs)}{[a.shape for a in self.data]}"
        except Opaque:
            return None

    def function(self, frozen: Collection[Apply] = ()) -> Callable[..., Any]:
        """No derivative passes through the `frozen` nodes."""

        def converted(op: Any, node: Apply, **options: Any) -> Callable[..., Any]:
            function = _converted(op, node, **options)
            if node in self.computed_indices:
                function = _range_checked(function, node)
            return (lambda *inputs: jax.lax.stop_gradient(function(*inputs))) if node in frozen else function

        # Inside loops, assertions are skipped with a warning; those concern shapes.
        with ignoring_warnings("Skipping .* Op"):
            return fgraph_to_python(self.fgraph, converted, type_conversion_fn=dispatch.jax_typify)


def _converted(op: Any, node: Apply, **options: Any) -> Callable[..., Any]:
    """What JAX would pass over in silence becomes NaN, which is then reported."""
    if isinstance(op, CheckAndRaise) and node.outputs[0].dtype.startswith("float"):
        return lambda x, *conditions: jnp.where(jnp.all(jnp.array(conditions)), x, jnp.nan)
    try:
        function = special_function(node) or dispatch.jax_funcify(op, node=node, **options)
    except NotImplementedError as error:
        raise NotImplementedError(str(op)) from error
    if operation(node) == "Add" and any(map(_is_gathered, node.inputs)):
        # XLA would otherwise repeat the strided reads inside every use of the sum.
        return lambda *terms: jax.lax.optimization_barrier(function(*terms))
    # A product is singular only beside a factor that may be infinite.
    is_singular = operation(node) in _SINGULAR or (
        operation(node) == "Mul" and any(map(_may_be_infinite, node.inputs))
    )
    return _guarded(function) if is_singular else function


def _is_gathered(x: Variable) -> bool:
    sources = [x, *x.owner.inputs] if x.owner and operation(x.owner) == "Mul" else [x]
    return any(source.owner and operation(source.owner) == "AdvancedSubtensor" for source in sources)


@node_rewriter([Elemwise])
def _select_first(_: FunctionGraph, node: Apply) -> list[Variable] | None:
    """switch(y, f(a), f(b)) is f(switch(y, a, b)), which halves the work of a Bernoulli likelihood."""
    if operation(node) != "Switch" or not all(branch.owner for branch in node.inputs[1:]):
        return None
    one, other = (branch.owner for branch in node.inputs[1:])
    if one.op != other.op or operation(one) not in ("Neg", "Softplus"):
        return None
    return [one.op(node.op(node.inputs[0], *one.inputs, *other.inputs))]


@node_rewriter([Sum])
def _one_logarithm(_: FunctionGraph, node: Apply) -> list[Variable] | None:
    """A Bernoulli likelihood's logarithms add up to that of one product, which halves its work again."""
    x = node.inputs[0]
    for name in ("Neg", "Softplus"):
        if not x.owner or operation(x.owner) != name:
            return None
        (x,) = x.owner.inputs
    if x.ndim != 1 or x.dtype != "float64" or not 0 < (x.type.shape[0] or 0) <= _MOST_FACTORS:
        return None
    return [-pt.switch(x >= 0, x, 0).sum() - pt.log((1 + pt.exp(-abs(x))).prod())]


def _may_be_infinite(x: Variable) -> bool:
    return operation(x.owner) == "Log" if x.owner else not isinstance(x, Constant) and x.ndim > 0


def _range_checked(function: Callable[..., Any], node: Apply) -> Callable[..., Any]:
    def checked(x: Any, *rest: Any) -> Any:
        index = indices_from_subtensor(rest["Inc" in type(node.op).__name__ :], node.op.idx_list)
        is_inside = jnp.ones(jnp.shape(x), bool).at[tuple(index)].get(mode="fill", fill_value=False).all()
        return jnp.where(is_inside, function(jnp.asarray(x), *rest), jnp.nan)

    return checked


def program(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Program:
    """Optimise the graph and lift its data out, so that new data of the same shape need no compilation."""
    switches = list(filter(is_switch, graph_inputs(outputs)))
    given = {switch: switch.type() for switch in switches}
    fgraph = FunctionGraph(
        [*inputs, *given.values()], rebuilt(outputs, given) if given else list(outputs), clone=True
    )
    with np.errstate(all="ignore"):
        _REWRITER.rewrite(fgraph)
    for rewriter in (_select_first, _one_logarithm):
        out2in(rewriter).rewrite(fgraph)
    computed = [
        n for n in fgraph.apply_nodes if has_computed_index(n) and n.outputs[0].dtype.startswith("float")
    ]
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
    values = [np.array([c.data.item() for c in scalars], float), *(c.data for c in arrays)]
    return Program(fgraph, switches, values, frozenset(computed))


def _is_data(fgraph: FunctionGraph, variable: Variable) -> bool:
    if not isinstance(variable, Constant) or not isinstance(variable.type, TensorType):
        return False
    users = [node for node, _ in fgraph.clients[variable]]
    if variable.data.size == 1:
        is_literal = abs(variable.data.item()) in _LITERALS or any(operation(node) == "Pow" for node in users)
        return variable.dtype.startswith("float") and not is_literal
    # Shapes and boolean masks must stay visible to JAX; integers are data where they meet arithmetic or
    # index.
    return variable.dtype.startswith("float") or all(
        isinstance(node.op, Elemwise) or (operation(node).startswith("Advanced") and variable.dtype != "bool")
        for node in users
    )


@jax.custom_vjp
def _with_finite_gradient(x: jax.Array) -> jax.Array:
    return x


_with_finite_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.where(jnp.isfinite(g), g, 0),))


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """At a zero in the data, or in a branch that is not taken, 0 × ∞ would make the whole gradient NaN."""

    def guarded(*inputs: Any) -> Any:
        shape = jnp.broadcast_shapes(*map(jnp.shape, inputs))
        return function(
            *(
                _with_finite_gradient(jnp.broadcast_to(x, shape))
                if isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.floating)
                else x
                for x in inputs
            )
        )

    return guarded
