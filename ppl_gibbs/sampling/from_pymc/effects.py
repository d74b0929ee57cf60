"""How a model's priors multiply each other on the way to the data.

A latent with a scale parameter is location + scale × its own standardised draw, so the centred, non-centred
and indexed spellings of one model all come to the same products of such draws.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from ppl_gibbs.support.graphs import (
    REARRANGEMENTS,
    carried,
    factors,
    is_fixed,
    is_random,
    operation,
    shape_of,
    value_of,
)

from .graph import ModelGraph
from .scales import FAMILIES, family, parameters, untruncated

_LINEAR = REARRANGEMENTS | {
    *("Add", "Sub", "Neg", "Abs", "Cast", "Sum", "CumOp", "Join", "MakeVector", "Maximum", "Minimum"),
    *("IncSubtensor", "AdvancedIncSubtensor", "AllocDiag", "Second", "Switch", "Split", "SpecifyAssumptions"),
}
_MATRIX_POWERS = {
    "Dot": (1, 1),
    "KroneckerProduct": (1, 1),
    "MatrixInverse": (-1,),
    "Solve": (-1, 1),
    "SolveTriangular": (-1, 1),
}
_MOST_PRODUCTS = 256


class Product(NamedTuple):
    draws: frozenset[tuple[Variable, float]] = frozenset()
    """Standardised draws, each with its power. With none, and no `variety`, it is a constant."""
    variety: float = math.inf
    """If it has a factor that is a non-linear function of other draws: how many values that can take."""

    def times(self, other: Product) -> Product:
        powers = Counter(dict(self.draws))
        powers.update(dict(other.draws))
        return Product(
            frozenset(item for item in powers.items() if item[1]), min(self.variety, other.variety)
        )

    def to_the(self, power: float) -> Product:
        return self._replace(draws=frozenset((draw, power * own) for draw, own in self.draws))


type Sum = set[Product]
_CONSTANT = Product()


class Effects:
    def __init__(self, graph: ModelGraph):
        self.products: dict[Product, bool] = {}
        """Those that reach a parameter or a non-linear function; True if that parameter is a scale."""
        self.draws: dict[Variable, str] = {}
        """Each prior that has a scale parameter, with the latent that it belongs to."""
        self.unread: list[str] = graph.potentials_in("prior")
        """The priors whose scale cannot be told."""
        self.bent: dict[float, set[Variable]] = defaultdict(set)
        """The draws inside non-linear factors, by their `variety`."""
        self._graph = graph
        self._sums: dict[Variable, Sum] = {}
        self._sizes: dict[Variable, int] = {}
        self._owners = {part: name for name in graph.latents for part in graph.parts(name)}
        self._owners |= {part: "" for name in graph.observed for part in graph.parts(name)}
        self._read(list((graph.latents | graph.observed | graph.potentials).values()))
        self._reach(*graph.potentials.values())

    def _read(self, outputs: list[Variable]) -> None:
        for node in toposort(outputs):
            if is_random(node):
                rv = node.outputs[-1] if node.op.default_output is None else node.default_output()
                self._sums[rv] = self._distribution(rv)
            elif operation(node) == "Scan":
                self._loop(node)
            elif self._sum(*node.inputs) and operation(node) not in ("Shape", "Shape_i", "Sign"):
                self._sums |= dict.fromkeys(node.outputs, self._operation(node))

    def _sum(self, *variables: Variable) -> Sum:
        """The terms of them all; empty for what depends on no draw."""
        return set().union(*(self._sums.get(x, ()) for x in variables))

    def _reach(self, *variables: Variable, is_scale: bool = False, power: float = 1.0) -> None:
        for product in (term.to_the(power) for term in self._sum(*variables)):
            if product.draws:
                self.products[product] = is_scale or self.products.get(product, False)

    def _nonlinear(self, *inputs: Variable, variety: float | None = None) -> Sum:
        self._reach(*inputs)
        if not self._sum(*inputs):
            return set()
        variety = variety or max(map(self._variety, inputs))
        self.bent[variety] |= {draw for term in self._sum(*inputs) for draw, _ in term.draws}
        return {Product(variety=variety)}

    def _variety(self, x: Variable) -> int:
        """Indexing and broadcasting repeat values; data make new ones."""
        if x not in self._sizes:
            node = x.owner
            size = math.prod(shape_of(x)) if hasattr(x.type, "shape") else 1
            if node and not is_random(node) and operation(node) in REARRANGEMENTS:
                size = min(size, self._variety(node.inputs[0]))
            elif node and type(node.op).__name__ == "Elemwise":
                size = max(map(self._variety, node.inputs))
            self._sizes[x] = size
        return self._sizes[x]

    def _multiplied(self, *powers: tuple[Variable, float]) -> Sum:
        random = [(x, power) for x, power in powers if self._sum(x)]
        total = {_CONSTANT}
        for x, power in random:
            terms = self._sum(x)
            is_shifted = _CONSTANT in terms and (len(random) > 1 or power != 1)
            if is_shifted or (power < 0 and len(terms) > 1) or len(terms) * len(total) > _MOST_PRODUCTS:
                terms = self._nonlinear(x)
            total = {so_far.times(term.to_the(power)) for so_far in total for term in terms}
        return total if random else set()

    def _root(self, covariance: Variable) -> Sum:
        """A covariance of side n is a scale for n draws."""
        side = math.prod(shape_of(covariance)[:-1])
        return {
            term._replace(variety=min(term.variety, side)) if term.variety < math.inf else term
            for term in self._multiplied((covariance, 0.5))
        }

    def _operation(self, node: Apply) -> Sum:
        name = operation(node)
        inputs = node.inputs
        if name in _LINEAR:
            self._reach(*inputs[: name == "Switch"])
            is_shifted = name in ("Add", "Sub") and any(
                not self._sum(x) and not (is_fixed(x) and not value_of(x).any()) for x in inputs
            )
            return self._sum(*carried(node)).union([_CONSTANT] * is_shifted)
        if name == "Cholesky":
            return self._root(inputs[0])
        if name == "Prod":
            return self._multiplied(
                (inputs[0], self._variety(inputs[0]) / math.prod(shape_of(node.outputs[0])))
            )
        if name in _MATRIX_POWERS or name == "Einsum":
            return self._multiplied(*zip(inputs, _MATRIX_POWERS.get(name, [1] * len(inputs)), strict=True))
        if name == "Pow" and is_fixed(inputs[1]) and np.ptp(power := value_of(inputs[1])) == 0:
            return self._multiplied((inputs[0], float(power.max())))
        if name != "Pow" and factors(node):
            return self._multiplied(*factors(node))
        random = [x for x in inputs if self._sum(x)]
        if len(random) > 1 and type(node.op).__name__ not in ("Elemwise", "LogAddExp"):
            # An operation that cannot be seen into may multiply its inputs.
            self.unread += [self.draws[d] for term in self._sum(*random) for d, _ in term.draws]
        return self._nonlinear(*inputs)

    def _loop(self, node: Apply) -> None:
        """One step, taking its state as given, beside the initial state."""
        op = node.op
        outer = op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_inner_inp"]
        handed_in = [*op.inner_seqs(op.inner_inputs), *op.inner_non_seqs(op.inner_inputs)]
        for position, inner in enumerate(op.inner_inputs):
            source = node.inputs[outer[position]]
            self._sums[inner] = self._sum(source) if inner in handed_in else set()
            self._sizes[inner] = self._variety(source)
        self._read(list(op.inner_outputs))
        initial = [*op.outer_mitsot(node.inputs), *op.outer_sitsot(node.inputs)]
        self._sums |= dict.fromkeys(node.outputs, self._sum(*op.inner_outputs, *initial))

    def _distribution(self, rv: Variable) -> Sum:
        kind = family(untruncated(rv))
        owner = self._owners.get(rv, "")
        parts = [x for x in rv.owner.inputs if x in self._owners and not self._graph.is_named(x)]
        others = [x for x in rv.owner.inputs if x not in parts]
        terms = self._sum(*parts)
        if kind not in FAMILIES:
            self.unread += [owner] * bool(owner and not parts)
            self._reach(*others)
            return terms if owner else set()
        positions = FAMILIES[kind]
        given = parameters(rv)
        scale = given[positions.scale]
        location = [] if positions.location is None else [given[positions.location]]
        self._reach(*(x for x in others if x is not scale and x not in location))
        # A gamma's scale is not its spread unless its shape is fixed.
        is_spread = not (positions.is_positive and any(self._sum(x) for x in given if x is not scale))
        if not owner:
            self._reach(*location)
            self._reach(scale, is_scale=is_spread, power=1 / positions.power)
            return set()
        self.draws[rv] = owner
        if not is_spread and self._sum(scale):
            return self._nonlinear(scale, variety=self._variety(rv))
        own = Product(frozenset({(rv, 1.0)}))
        spread = self._sum(scale)
        if positions.power == 2:
            spread = self._root(scale)
        elif _CONSTANT in spread:
            spread = self._nonlinear(scale)
        terms |= {own.times(term) for term in spread or [_CONSTANT]} | self._sum(*location)
        self._sums[rv] = terms
        return self._nonlinear(rv) if kind in ("lognormal", "LogitNormal") else terms
