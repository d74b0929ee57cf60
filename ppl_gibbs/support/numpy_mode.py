"""A PyTensor mode that runs graphs in NumPy. For a few calls on large arrays, compiling would cost more."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc import pytensorf
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery


@node_rewriter([pt.softplus])
def _vectorised_softplus(fgraph: Any, node: Any) -> list[Any]:
    """NumPy has no softplus, so PyTensor would loop over the elements in Python."""
    (x,) = node.inputs
    return [(pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x)))).astype(node.outputs[0].dtype)]


@node_rewriter([OpFromGraph])
def inline(fgraph: Any, node: Any) -> list[Any]:
    """PyTensor would compile the inner graph, such as that of a softmax, in C whatever the mode."""
    return inline_ofg_node(node)


# After every other rewrite, which would only undo them.
_LAST = (in2out(inline, _vectorised_softplus, ignore_newtrees=False), 1000)

NUMPY = (
    Mode("py", "fast_run")
    .including("local_check_parameter_to_ninf_switch")
    .excluding("fusion", "inplace", "BlasOpt", "cxx_only")
    .register(_LAST)
)
AS_WRITTEN = Mode("py", RewriteDatabaseQuery(include=["minimum_compile", "inline_ofg_expansion"])).register(
    _LAST
)


def interpreted(inputs: list[Any], outputs: Any, rng: np.random.Generator | None = None) -> Any:
    """A function in that mode, with random variables seeded from `rng`."""
    seed = int(rng.integers(2**62)) if rng else 0
    return pytensorf.compile(inputs, outputs, random_seed=seed, mode=NUMPY, on_unused_input="ignore")
