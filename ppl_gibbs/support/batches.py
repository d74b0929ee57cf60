"""Evaluate PyTensor expressions for many draws at once, in NumPy, with nothing to compile."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import random_generator_type

from .arrays import Array
from .graphs import plain, rebuilt, shape_of
from .numpy_mode import AS_WRITTEN, NUMPY, inline
from .process import ignoring_warnings


class Batched:
    """`outputs` as a function of a batch of each `given` variable. Other random variables are drawn."""

    def __init__(
        self,
        outputs: Sequence[Variable],
        given: Sequence[Variable] = (),
        *,
        optimise: bool = True,
        is_density: bool = False,
    ):
        """Without `optimise`, which is slow, an invalid parameter raises, unless this `is_density`."""
        inputs = [plain(variable).type() for variable in given]
        stand_ins = {old: old.type.filter_variable(new) for old, new in zip(given, inputs, strict=True)}
        outputs = inlined(rebuilt([plain(output) for output in outputs], stand_ins))
        if optimise or is_density:  # Once vectorised, one invalid parameter would void the whole batch.
            checks = in2out(local_check_parameter_to_ninf_switch)
            outputs = rewrite_graph(outputs, include=(), custom_rewrite=checks)
        count = pt.lscalar("count")
        batches = {
            single: pt.tensor(dtype=single.dtype, shape=(None, *single.type.shape)) for single in inputs
        }
        arguments = [count, *batches.values()]
        self._generators = 0
        for node in toposort(outputs):
            if isinstance(node.op, RandomVariable):
                # A generator each: sharing one would replay the same stream for every variable.
                generator = random_generator_type()
                batch_shape = shape_of(node.outputs[1])[: node.op.batch_ndim(node)]
                parameters = _vectorised(node.op.dist_params(node), batches)
                batches[node.outputs[1]] = node.op.make_node(
                    generator, (count, *batch_shape), *parameters
                ).outputs[1]
                arguments.append(generator)
                self._generators += 1
        results = [
            batch if batch.ndim > single.ndim else pt.broadcast_to(batch, (count, *shape_of(single)))
            for single, batch in zip(outputs, _vectorised(outputs, batches), strict=True)
        ]
        if any(
            source.owner is None and source.type == random_generator_type and source not in arguments
            for source in ancestors(results)
        ):
            raise NotImplementedError("random variables inside a loop cannot be drawn in batches")
        mode = NUMPY if optimise else AS_WRITTEN
        self._function = pytensor.function(arguments, results, mode=mode, on_unused_input="ignore")
        self._dtypes = [single.dtype for single in inputs]

    def __call__(self, count: int, rng: np.random.Generator, *given: Array) -> list[Array]:
        batches = [np.asarray(batch, dtype) for batch, dtype in zip(given, self._dtypes, strict=True)]
        with np.errstate(all="ignore"), ignoring_warnings(category=RuntimeWarning), in_double():
            return list(self._function(count, *batches, *rng.spawn(self._generators)))


def in_double() -> Any:
    """For operations that wrap a JAX function."""
    return sys.modules["jax"].enable_x64(True) if "jax" in sys.modules else nullcontext()


def _vectorised(variables: Sequence[Variable], batches: dict[Variable, Variable]) -> list[Variable]:
    return list(vectorize_graph(list(variables), batches)) if variables and batches else list(variables)


@node_rewriter([ViewOp])
def _without_view(_: FunctionGraph, node: Apply) -> list[Variable]:
    """The mark of a Deterministic, which PyTensor would vectorise as a loop in Python."""
    return node.inputs


def inlined(outputs: list[Variable]) -> list[Variable]:
    """Open up PyMC's composite distributions, so that only elementary random variables remain."""
    fgraph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    if any(type(variable.type).__name__ == "XTensorType" for variable in fgraph.variables):
        rewrite_graph(fgraph, include=("lower_xtensor",))
    in2out(inline, _without_view, ignore_newtrees=False).apply(fgraph)
    return list(fgraph.outputs)
