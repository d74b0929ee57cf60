"""A PyMC model that JAX cannot run or differentiate, as a `Target` that PyTensor evaluates itself."""

from functools import partial

import numpy as np
from pytensor.graph.traversal import toposort

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.sharing import Shared

from ..target import Layout
from .equations import States
from .foreign import running_foreign_code
from .graph import ModelGraph
from .graph_target import GraphTarget, by_rows

MOST_WITHOUT_GRADIENTS = 24


class NumpyTarget(GraphTarget):
    has_gradient = False

    def __init__(self, graph: ModelGraph, obstacle: str):
        """`obstacle` says why JAX does not serve."""
        super().__init__(graph)
        if self.layout.size > MOST_WITHOUT_GRADIENTS:
            raise ModelError(
                f"{obstacle} Without gradients the limit is {MOST_WITHOUT_GRADIENTS} free parameters, and "
                f"the model has {self.layout.size:,}. Write that step with PyTensor's own operations, or as "
                "a JAX function wrapped by pytensor.wrap_jax."
            )
        # The cost of foreign code is unknown, and timing it would make reruns differ.
        nodes = toposort([term for _, term in self._terms])
        operations = [getattr(node.op, "core_op", node.op) for node in nodes]
        self.seconds_a_value = 5e-4 if any(isinstance(op, States) for op in operations) else 5e-5
        self._totals = Shared(partial(_explained, self.summation.totals(), self.layout))

    def totals(self, values: Array) -> Array:
        """Foreign code sees only finite values."""
        totals, is_finite = np.full((len(values), 3), -np.inf), np.isfinite(values).all(axis=1)
        if is_finite.any():
            totals[is_finite] = self._totals(values[is_finite])
        return totals


def _explained(totals: Batched, layout: Layout, values: Array) -> Array:
    with running_foreign_code():
        return by_rows(totals, layout, values)
