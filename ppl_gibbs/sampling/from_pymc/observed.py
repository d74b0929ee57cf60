"""What a model's observed variables say about its data: how many they are, and which."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.graphs import is_fixed, shape_of, value_of

from ..data_key import DataKey, flattened, unordered_digest
from .graph import ModelGraph
from .scales import TRIALS_POSITION, family, parameters, untruncated

_AS_DISTRIBUTED, _POINT_MASS, _AT_MOST, _AT_LEAST = range(4)


def observations(graph: ModelGraph) -> dict[str, Array]:
    return {name: _present(graph, name, data) for name, data in graph.data.items()}


def _present(graph: ModelGraph, name: str, array: Array) -> Array:
    array = np.broadcast_to(array, graph.data[name].shape)
    return array[graph.present[name]] if name in graph.present else array


def count_observations(graph: ModelGraph) -> int:
    """A row of a multivariate variable is one, but each value of a series; without data, the loss's terms."""
    count = 0
    for name in graph.observed or graph.potentials_in("likelihood"):
        terms = math.prod(shape_of(graph.log_terms[name]))
        rv = graph.observed.get(name)
        is_series = rv is not None and (
            type(rv.owner.op).__module__.endswith("timeseries") or (terms == 1 and rv.dtype == "float64")
        )
        count += _present(graph, name, graph.data[name]).size if is_series else terms
    return count


def data_key(graph: ModelGraph) -> DataKey:
    arrays = observations(graph)
    y = flattened(arrays.values())
    key = DataKey.of(list(arrays.values()))
    trials = flattened(_present(graph, name, _trials(graph, name)) for name in arrays)
    censoring = flattened(_present(graph, name, _censoring(graph, name)) for name in arrays)
    key.pair(y, [flattened(np.full(array.size, index) for index, array in enumerate(arrays.values()))])
    for name, data in graph.data.items():
        if data.ndim and data.size and name not in graph.present:
            key.pair(data.reshape(len(data), -1), _covariates(graph, name))
    return replace(
        key,
        order=None if len(arrays) == 1 and _is_exchangeable(graph, *arrays) else key.order,
        trials=None if np.isnan(trials).any() else unordered_digest(y, trials),
        censoring=unordered_digest(y, censoring),
    )


def _trials(graph: ModelGraph, name: str) -> Array:
    for part in graph.parts(name):
        kind = family(untruncated(part))
        if kind == "bernoulli":
            return np.array(1)
        if kind in TRIALS_POSITION and is_fixed(trials := parameters(part)[TRIALS_POSITION[kind]]):
            # The components of a mixture may lie along a further axis.
            return value_of(trials).max(axis=tuple(range(graph.data[name].ndim, trials.ndim)))
    return np.array(np.nan)


def _censoring(graph: ModelGraph, name: str) -> Array:
    y = graph.data[name]
    kinds = np.full(y.shape, _AS_DISTRIBUTED)
    is_real = y.dtype.kind == "f"
    for part in graph.parts(name):
        marks = {"CensoredRV": [_AT_MOST, _AT_LEAST], "diracdelta": [_POINT_MASS] * is_real}
        for mark, bound in zip(reversed(marks.get(family(part), [])), part.owner.inputs[::-1], strict=False):
            if is_fixed(bound):
                is_at_bound = y == value_of(bound).astype(y.dtype if is_real else float)
                # A count of at most zero is zero.
                kinds[is_at_bound & (is_real | (y != 0))] = mark
    return kinds


def _covariates(graph: ModelGraph, name: str) -> Iterator[Array]:
    rows = len(graph.data[name])
    for source in ancestors(graph.observed[name].owner.inputs):
        if isinstance(source, Constant) and isinstance(source.data, np.ndarray) and rows in source.data.shape:
            yield from np.moveaxis(source.data, source.data.shape.index(rows), -1).reshape(-1, rows)


def _is_exchangeable(graph: ModelGraph, name: str) -> bool:
    shape = graph.data[name].shape
    given = [x for part in graph.parts(name) for x in part.owner.inputs if getattr(x.type, "ndim", 0)]
    is_pointwise = len(shape) == graph.log_terms[name].ndim == 1
    by_row = [x for x in given if x not in graph.parts(name) and shape_of(x)[:1] == shape]
    return is_pointwise and all(is_fixed(x) and not np.ptp(value_of(x)) for x in by_row)
