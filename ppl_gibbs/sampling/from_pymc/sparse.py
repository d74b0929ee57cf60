"""Products with a fixed sparse matrix as indexing and sums, which every back end can run in batches."""

from collections.abc import Iterable
from typing import Any

import pytensor.tensor as pt
import scipy.sparse
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from ppl_gibbs.support.graphs import is_fixed, operation


def dense_products(variables: Iterable[Variable]) -> dict[Variable, Variable]:
    """Replacements for those that the variables are computed from."""
    products = {}
    for node in toposort(list(variables)):
        if operation(node) not in ("Dot", "StructuredDot") or _is_sparse(product := node.outputs[0]):
            continue
        left, right = node.inputs
        if _is_sparse(left) and not _is_sparse(right) and is_fixed(left):
            products[product] = _times(_matrix(left), right).astype(product.dtype)
        elif _is_sparse(right) and not _is_sparse(left) and is_fixed(right):
            products[product] = _times(_matrix(right).T, left.T).T.astype(product.dtype)
    return products


def _is_sparse(variable: Variable) -> bool:
    return hasattr(variable.type, "format")


def _matrix(variable: Any) -> scipy.sparse.coo_array:
    return scipy.sparse.coo_array(variable.eval(mode="FAST_COMPILE") if variable.owner else variable.data)


def _times(matrix: Any, dense: Any) -> Any:
    entries = dense[matrix.col] * matrix.data.reshape(-1, *[1] * (dense.ndim - 1))
    return pt.zeros((matrix.shape[0], *tuple(dense.shape)[1:]))[matrix.row].inc(entries)
