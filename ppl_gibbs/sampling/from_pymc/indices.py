"""An index out of range is an error in NumPy, but JAX reads the nearest element instead."""

from collections.abc import Mapping

import numpy as np
import pytensor
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.batches import in_double, inlined
from ppl_gibbs.support.graphs import is_fixed, is_random, operation, plain, rebuilt
from ppl_gibbs.support.numpy_mode import AS_WRITTEN


def has_computed_index(node: Apply) -> bool:
    """Whether the node indexes by something that depends on the parameters."""
    return "Subtensor" in operation(node) and any(
        _depends_on_values(index) for index in node.inputs[1 + ("Inc" in operation(node)) :]
    )


def _depends_on_values(index: Variable) -> bool:
    shapes = [x for x in ancestors([index]) if x.owner and operation(x.owner).startswith("Shape")]
    return any(x.owner is None and not is_fixed(x) for x in ancestors([index], blockers=shapes))


def require_indices_in_range(
    terms: Mapping[str, Variable], values: Mapping[str, Variable], shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """Run the indexing once in NumPy. An index that moves with the parameters gives NaN in JAX instead."""
    suspects = [node for node in toposort(list(terms.values())) if indexes(node)]
    origin = {
        value: value.type.filter_variable(np.zeros(shapes[name], value.dtype))
        for name, value in values.items()
    }

    def failure(nodes: list[Apply]) -> IndexError | None:
        try:
            outputs = inlined(rebuilt([plain(node.outputs[0]) for node in nodes], origin))
            with np.errstate(all="ignore"), in_double():
                pytensor.function([], outputs, mode=AS_WRITTEN)()
        except IndexError as error:
            return error
        except ArithmeticError, AssertionError, ValueError:
            pass  # The origin need not be a valid point.
        return None

    if not suspects or not failure(suspects):
        return
    for node in suspects:
        if not any(map(has_computed_index, toposort(node.outputs))) and (error := failure([node])):
            name = next(name for name, term in terms.items() if node.outputs[0] in ancestors([term]))
            named = dict.fromkeys(x.name for x in ancestors(node.inputs) if x.name)
            raise ModelError(
                f"An index is out of range in {name!r}, among {', '.join(map(repr, named))}: "
                f"{str(error).splitlines()[0]}. Indices count from 0, so k groups have the codes 0 to k - 1."
            )


def indexes(node: Apply) -> bool:
    """By a position, in a loop or outside one. A slice cannot be out of range."""
    if hasattr(node.op, "inner_outputs"):
        # Inside a distribution is the graph that draws from it, which is never run.
        return not is_random(node) and any(map(indexes, toposort(list(node.op.inner_outputs))))
    is_position = any(not isinstance(entry, slice) for entry in getattr(node.op, "idx_list", ()))
    source = node.inputs[0].owner if is_position else None
    return is_position and not (source and operation(source) == "Shape")
