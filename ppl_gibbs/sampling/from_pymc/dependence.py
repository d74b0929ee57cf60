"""Which elements of the discrete latents meet in some term, read from the graph.

Trying values would miss a dependence that only some values show, and the sum would then be silently wrong.
Each element of a latent is a site, numbered from one. Each element of an expression gets one of the sites
that it depends on, or zero, and all of those sites are joined. An unknown operation joins everything.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.sparse
from pymc.exceptions import NotConstantValueError
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.subtensor import indices_from_subtensor
from scipy.sparse.csgraph import connected_components

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.graphs import REARRANGEMENTS, applied, carried, is_fixed, operation, shape_of, value_of

from .foreign import is_foreign


def joined_sites(
    sites: Mapping[Variable, Array], terms: Sequence[Variable]
) -> tuple[Array, list[Array | None]]:
    """The cluster of each site, and of each term's elements. Cluster zero depends on no site."""
    tracer = _Tracer(dict(sites))
    for node in toposort(terms):
        if any(source in tracer.sites for source in node.inputs) and not operation(node).startswith("Shape"):
            try:
                tracer.sites |= dict(zip(node.outputs, tracer.outputs(node), strict=True))
            except NotConstantValueError:
                raise _ragged([x.name for x in ancestors(node.inputs) if x in sites]) from None
    count, pairs = 1 + sum(own.size for own in sites.values()), np.hstack(tracer.links)
    labels = connected_components(
        scipy.sparse.coo_array((np.ones(pairs.shape[1]), pairs), (count, count)), False
    )[1]
    return labels, [labels[tracer.sites[term]] if term in tracer.sites else None for term in terms]


def _ragged(names: list[Any]) -> ModelError:
    return ModelError(
        f"The length of an array depends on {' and '.join(map(repr, names))}. Keep it fixed, and choose its "
        "elements instead, as in pm.math.switch(np.arange(n) < position, before, after)."
    )


class _Tracer:
    def __init__(self, sites: dict[Variable, Array]):
        self.sites, self.links = sites, [np.zeros((2, 0), int)]

    def _joined(self, sites: Array, axis: Any = None) -> Array:
        leaders = np.broadcast_to(sites.max(axis, keepdims=True, initial=0), sites.shape)
        self.links.append(np.stack([leaders, sites])[:, (sites > 0) & (sites != leaders)])
        return sites.max(axis, initial=0)

    def _merged(self, parts: Sequence[Array]) -> Array:
        return self._joined(np.stack(np.broadcast_arrays(*parts)), 0)

    def outputs(self, node: Apply) -> list[Array]:
        sites = self._by_element(node) if len(node.outputs) == 1 else None
        if sites is None:
            sites = self._merged([self._joined(self.sites[x]) for x in node.inputs if x in self.sites])
        if is_foreign(node) and not sites.ndim:  # Only the next node may know the shape of its results.
            return [np.broadcast_to(sites, [n or 1 for n in x.type.shape]) for x in node.outputs]
        return [np.broadcast_to(sites, shape_of(output)) for output in node.outputs]

    def _by_element(self, node: Apply) -> Array | None:
        op, name = node.op, operation(node)
        given = {place: self.sites[x] for place, x in enumerate(node.inputs) if x in self.sites}
        if isinstance(op, Elemwise):
            return self._merged(list(given.values()))
        if isinstance(op, CheckAndRaise | SpecifyShape) and given.keys() == {0}:
            return given[0]
        if isinstance(op, CAReduce | Argmax):
            return self._joined(given[0], op.axis)
        if isinstance(op, CumOp | SortOp | ArgSortOp):
            return np.expand_dims(self._joined(given[0], op.axis), op.axis)
        if name == "Dot" and all(x.ndim == 2 for x in node.inputs):
            return self._merged([np.expand_dims(self._joined(x, 1 - i), 1 - i) for i, x in given.items()])
        if isinstance(op, Blockwise):
            batch = op.batch_ndim(node)
            blocks = self._merged([self._joined(x, tuple(range(batch, x.ndim))) for x in given.values()])
            return blocks.reshape(blocks.shape + (1,) * (node.outputs[0].ndim - batch))
        if name in ("Subtensor", "AdvancedSubtensor") and given.keys() - {0}:
            return self._looked_up(node)
        if name in ("Join", "MakeVector") or (name in REARRANGEMENTS and given.keys() == {0}):
            return self._moved(node, carried(node))
        if getattr(op, "set_instead_of_inc", False) and given.keys() <= {0, 1}:
            return self._moved(node, node.inputs[:2])
        if name.endswith("IncSubtensor") and given.keys() <= {0, 1}:
            return self._added(node)
        return None

    def _moved(self, node: Apply, sources: list[Variable]) -> Array | None:
        """The operation itself carries the sites to their places."""
        try:
            inputs = [self._of(x) if x in sources else value_of(x) for x in node.inputs]
        except NotConstantValueError:
            return None
        return value_of(applied(node, map(pt.as_tensor, inputs))[0]).astype(int)

    def _added(self, node: Apply) -> Array | None:
        """As `x[rows].inc(y)`, where a row may come up more than once."""
        whole, part, *inputs = node.inputs
        if not all(map(is_fixed, inputs)):
            return None
        sites = self._of(whole).flatten()
        places = pt.as_tensor(np.arange(sites.size).reshape(shape_of(whole)))
        targets = value_of(places[tuple(indices_from_subtensor(inputs, node.op.idx_list))])
        added = np.broadcast_to(self._of(part), targets.shape)
        np.maximum.at(sites, targets, added)
        self._merged([sites[targets], added])
        return self._merged([sites.reshape(shape_of(whole)), self._of(whole)])

    def _of(self, x: Variable) -> Array:
        return self.sites[x] if x in self.sites else np.zeros(shape_of(x), int)

    def _looked_up(self, node: Apply) -> Array | None:
        """As `means[label]`: an element depends on the sites of its indices."""
        table, *inputs = node.inputs
        index = indices_from_subtensor(inputs, node.op.idx_list)
        axes = [axis for axis, entry in enumerate(index) if not isinstance(entry, slice)]
        positions = [index[axis] for axis in axes]
        is_plain = all(x in positions for x in inputs if x in self.sites) and all(
            x.dtype != "bool" for x in positions
        )
        if table in self.sites or not is_plain or axes[-1] - axes[0] >= len(axes):
            return None
        sites = self._merged(list(map(self._of, positions)))
        return sites.reshape(sites.shape + (1,) * (table.ndim - 1 - axes[-1]))
