"""The discrete latents' elements, or sites, in clusters: those that meet in a term are summed together."""

from contextlib import suppress

import numpy as np
import pytensor.tensor as pt
from pymc.exceptions import NotConstantValueError
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import inlined
from ppl_gibbs.support.graphs import operation, plain, rebuilt, shape_of

from .dependence import joined_sites
from .graph import ModelGraph
from .supports import supports

MOST_STATES = 2**14
_MOST_SUMMANDS = 20_000_000


class Clusters:
    """They are numbered from one."""

    def __init__(self, graph: ModelGraph):
        self.ranges = supports(graph)
        ends = np.cumsum([1, *(low.size for low, _ in self.ranges.values())])
        self._sites = {
            name: np.arange(start, end).reshape(graph.shapes[name])
            for name, start, end in zip(self.ranges, ends, ends[1:], strict=False)
        }
        self.values = {name: plain(graph.values[name]).type(name) for name in self.ranges}
        """What stands for each latent in the `terms`: an ordinary tensor, also for `pymc.dims`."""
        stand_ins = {
            graph.values[name]: graph.values[name].type.filter_variable(x) for name, x in self.values.items()
        }
        terms = inlined(rebuilt([term.astype("float64") for term in graph.log_terms.values()], stand_ins))
        terms = rebuilt(terms, _fixed_shapes(terms))
        terms = rebuilt(terms, _elementwise_checks(terms, set(self.values.values())))
        labels, owners = joined_sites({self.values[name]: own for name, own in self._sites.items()}, terms)
        self.terms = dict(zip(graph.log_terms, terms, strict=True))
        self.of_terms = {name: own for name, own in zip(self.terms, owners, strict=True) if own is not None}
        """For the terms that depend on a site, the cluster of each element, or zero."""
        self.of_latents = {name: labels[own] for name, own in self._sites.items()}
        counts = np.concatenate([[1], *(count.ravel() for _, count in self.ranges.values())])
        # As floats, since their product may be vast.
        self._totals, self._strides = np.ones(labels.max() + 1), np.empty(len(labels))
        with np.errstate(over="ignore"):
            for site, label in enumerate(labels):
                self._strides[site] = self._totals[label]
                self._totals[label] *= counts[site]
        self.states = float(self._totals.max())
        """Of the largest cluster."""
        self.summands = self.states * sum(own.size for own in self.of_terms.values())
        self.can_be_summed = self.states <= MOST_STATES and self.summands <= _MOST_SUMMANDS
        largest = self._totals.argmax()
        self.in_the_largest = [name for name, own in self.of_latents.items() if np.any(own == largest)]

    def enumerated(self) -> tuple[dict[str, Array], Array]:
        """Each latent's values by state, and whether each cluster has so many states."""
        states, strides = np.arange(int(self.states)), self._strides.astype(int)
        values = {
            name: low + np.floor_divide.outer(states, strides[self._sites[name]]) % count
            for name, (low, count) in self.ranges.items()
        }
        return values, states[:, None] < self._totals[1:]


def _fixed_shapes(terms: list[Variable]) -> dict[Variable, Variable]:
    """Once vectorised, a computed length of one would no longer broadcast."""
    shapes = {}
    for node in toposort(terms):
        if operation(node) == "Shape":
            with suppress(NotConstantValueError):
                shapes[node.outputs[0]] = pt.constant(np.array(shape_of(node.inputs[0]), "int64"))
    return shapes


def _elementwise_checks(terms: list[Variable], discrete: set[Variable]) -> dict[Variable, Variable]:
    """PyMC voids a whole term if any parameter is invalid, which would tie all its sites together."""
    checks = {}
    for node in toposort(terms):
        if isinstance(node.op, CheckParameterValue) and discrete & set(ancestors(node.inputs[1:])):
            result, conditions = node.inputs[0], list(node.inputs[1:])
            while conditions:
                condition = conditions.pop()
                if condition.owner and operation(condition.owner) == "ScalarFromTensor":
                    (condition,) = condition.owner.inputs
                if condition.owner and not condition.type.ndim and operation(condition.owner) == "All":
                    (inner,) = condition.owner.inputs
                    is_list = inner.owner and operation(inner.owner) == "MakeVector"
                    conditions += inner.owner.inputs if is_list else [inner]
                    continue
                result = pt.switch(_aligned(pt.as_tensor(condition), result), result, -np.inf)
            checks[node.outputs[0]] = result
    return checks


def _aligned(condition: TensorVariable, result: Variable) -> Variable:
    """By element of the result where its leading axes broadcast to that, and otherwise as a whole."""
    rows = condition.all(tuple(range(result.ndim, condition.ndim)))
    lengths = zip(shape_of(rows)[::-1], shape_of(result)[::-1], strict=False)
    return rows if all(own in (1, other) for own, other in lengths) else rows.all()
