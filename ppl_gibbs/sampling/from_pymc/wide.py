"""Find a regression on more weights than rows, in which each weight has scales of its own."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.exceptions import NotConstantValueError
from pytensor.graph.basic import Apply, Variable, equal_computations
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise

from ppl_gibbs.support.graphs import is_fixed, operation, rebuilt, shape_of, value_of

from ..target import WideRegression
from .graph import ModelGraph
from .log_scale import on_log_scale
from .prior import conditional_sampler
from .scales import location_and_scale
from .to_jax import program

_FEWEST_WEIGHTS = 64
_UNCHANGING = {"DimShuffle", "SpecifyShape", "Alloc", "Identity", "ViewOp", "CheckParameterValue"}


class _Mixing(Exception):
    """An element of some array depends on the latents of another weight."""


def wide_regression(graph: ModelGraph) -> WideRegression | None:
    lengths = Counter(shape[0] for shape in graph.shapes.values() if len(shape) == 1)
    widths = [width for width, count in lengths.items() if count > 1 and width >= _FEWEST_WEIGHTS]
    if len(widths) != 1 or graph.discrete or graph.potentials_in("prior"):
        return None
    try:
        return _of_width(graph, *widths)
    except _Mixing, NotConstantValueError:
        return None


def _of_width(graph: ModelGraph, width: int) -> WideRegression | None:
    if not any(_is_product(node, width) for node in toposort(list(graph.log_terms.values()))):
        return None
    local = [name for name, shape in graph.shapes.items() if shape == (width,)]
    shared = [name for name in graph.latents if name not in local]
    terms = dict(zip(graph.log_terms, _with_fixed_shapes(list(graph.log_terms.values())), strict=True))
    likelihood = _total(terms, graph.likelihood_terms)
    products = [node for node in toposort([likelihood]) if _is_product(node, width)]
    if not products or not all(equal_computations(node.outputs, products[0].outputs) for node in products):
        return None
    design, weights = sorted(products[0].inputs, key=is_fixed, reverse=True)
    features = value_of(design if design is products[0].inputs[0] else design.T).astype(float)
    predictor = pt.dvector(shape=(len(features),))
    shape = shape_of(products[0].outputs[0])
    (likelihood,) = rebuilt([likelihood], {node.outputs[0]: predictor.reshape(shape) for node in products})
    totals = [_total(terms, shared), likelihood]
    scalars = {graph.values[name]: pt.dscalar() for name in local}
    if len(features) >= width or scalars.keys() & set(ancestors(totals)):
        return None
    index, placed = pt.lscalar(), [x for name in local for x in _placement(graph, name)]
    *priors, weight = _at(index, scalars, [*(terms[name] for name in local), weights])
    outputs = [pt.add(*priors), weight, *_at(index, scalars, _with_fixed_shapes(placed))]
    inputs, sources = [graph.values[name] for name in shared], set(ancestors(outputs))
    needed = [graph.latents[name] for name in shared if graph.values[name] in sources]
    scales = [name for name in shared if graph.latents[name] in set(ancestors(needed))]
    site = program([*inputs, *scalars.values(), index], outputs)
    rest = program([*inputs, predictor], [*totals, _total(terms, scales)])
    return WideRegression(
        features,
        tuple(map(graph.continuous.index, local)),
        tuple(map(graph.continuous.index, shared)),
        tuple(map(graph.continuous.index, scales)),
        site.function(),
        rest.function(),
        (site.data, rest.data),
        conditional_sampler(graph, scales),
        (site.structure() or site.fgraph, rest.structure() or rest.fgraph),
    )


def _total(terms: dict[str, Variable], names: list[str]) -> Variable:
    return sum((terms[name].sum() for name in names), pt.constant(np.float64(0)))


def _with_fixed_shapes(variables: list[Variable]) -> list[Variable]:
    shapes = [node for node in toposort(variables) if operation(node) in ("Shape", "Shape_i")]
    return rebuilt(variables, {node.outputs[0]: pt.constant(value_of(node.outputs[0])) for node in shapes})


def _is_product(node: Apply, width: int) -> bool:
    """Of a fixed matrix and a vector, which PyTensor stands up as a column or lays down as a row."""
    if operation(node) != "Dot":
        return False
    shapes = [None if is_fixed(x) else shape_of(x) for x in node.inputs]
    return shapes in ([None, (width, 1)], [(1, width), None]) and node.outputs[0].ndim == 2


def _placement(graph: ModelGraph, name: str) -> list[Variable]:
    """The location and scale from which a latent is measured, so that it moves with its parents."""
    found = location_and_scale(graph, name)
    if not found or not graph.parents(found) or found[1].ndim > 1:
        return [pt.constant(np.float64(0)), pt.constant(np.float64(1))]
    return on_log_scale(graph.in_values(found))


def _at(index: Variable, scalars: dict[Variable, Variable], vectors: Sequence[Variable]) -> list[Variable]:
    """One element of each vector, from that element of each local latent."""
    elements, local, (width,) = dict(scalars), set(scalars), shape_of(next(iter(scalars)))
    for node in toposort(vectors):
        local.update(node.outputs if local.intersection(node.inputs) else ())

    def element(x: Variable) -> Variable:
        if x in elements:
            return elements[x]
        if x not in local:
            return x.ravel()[index if math.prod(shape_of(x)) > 1 else 0]
        if math.prod(shape_of(x)) != width:
            raise _Mixing
        if operation(x.owner) in _UNCHANGING:
            elements[x] = element(x.owner.inputs[0])
        elif isinstance(x.owner.op, Elemwise):
            elements[x] = x.owner.op(*map(element, x.owner.inputs), return_list=True)[x.index]
        elif operation(x.owner) == "LogAddExp":
            elements[x] = pt.logaddexp(*map(element, x.owner.inputs))
        else:
            raise _Mixing
        return elements[x]

    return list(map(element, vectors))
