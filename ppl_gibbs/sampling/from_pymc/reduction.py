"""Sample only the directions of a weight vector that the data can see.

If w has a Gaussian prior and enters the model only through B @ w, then w = μ + D(V v + the rest), with V
the right singular vectors of B D. The rest integrates to one, so the model in v has the same evidence and
KL, in at most n dimensions.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import applys_between
from pytensor.tensor.elemwise import DimShuffle

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.graphs import is_fixed, operation, shape_of, value_of
from ppl_gibbs.support.spectrum import leading_svd, svd

from .graph import ModelGraph
from .scales import family, parameters

# Beyond this many observations per weight, an unknown noise scale makes no funnel.
OBSERVATIONS_PER_WEIGHT = 5


def users_of(graph: ModelGraph) -> dict[Variable, list[Apply]]:
    """The operations that read each variable on the way to the density."""
    users: dict[Variable, list[Apply]] = defaultdict(list)
    for node in applys_between([], list((graph.latents | graph.observed | graph.potentials).values())):
        if type(node.op).__name__ not in ("Shape", "Shape_i"):
            for variable in node.inputs:
                users[variable].append(node)
    return users


def reduced(graph: ModelGraph) -> ModelGraph:
    for name in graph.latents:
        rv = graph.latents[name]
        if family(rv) == "normal" and graph.transforms[name] is None and rv.ndim in (1, 2):
            graph = _reduce(graph, name)
    return graph


def _product(graph: ModelGraph, weights: Variable) -> Apply | None:
    """The matrix product with fixed data that is the weights' only use, if there is one."""
    users = users_of(graph)
    operand = weights
    if weights.ndim == 1 and len(users[weights]) == 1 and isinstance(users[weights][0].op, DimShuffle):
        operand = users[weights][0].outputs[0]
        if users[weights][0].op.new_order != (0, "x"):
            return None
    if len(users[operand]) != 1 or operand.ndim != 2:
        return None
    node = users[operand][0]
    is_product = operation(node) == "Dot" and node.inputs[1] is operand
    return node if is_product and is_fixed(node.inputs[0]) else None


def _reduce(graph: ModelGraph, name: str) -> ModelGraph:
    weights = graph.latents[name]
    product = _product(graph, weights)
    location, scale = parameters(weights)
    if product is None or not is_fixed(location):
        return graph
    shape = shape_of(weights)
    rows, width = shape_of(product.inputs[0])
    shared_scale = all(scale.type.broadcastable)
    if not shared_scale and not (is_fixed(scale) and all(scale.type.broadcastable[1:])):
        return graph
    # With few weights nothing is saved, but the rotation makes them independent, which straightens funnels.
    if is_fixed(scale) and width * (1 if len(graph.latents) == 1 else OBSERVATIONS_PER_WEIGHT) <= rows:
        return graph
    features = value_of(product.inputs[0]).astype(float)
    stretch = np.ones((width, 1)) if shared_scale else value_of(scale).reshape(width, 1)
    if not np.isfinite(features).all() or not (stretch > 0).all():
        return graph
    stretched = features if shared_scale else features * stretch.T
    norms = np.linalg.norm(stretched, axis=0)
    if width <= rows and norms.max() > 1e6 * norms.min():
        return graph
    mean = np.broadcast_to(value_of(location), shape).reshape(width, -1)
    seen, directions = _seen_directions(stretched)
    spread = scale.squeeze() if shared_scale else 1.0
    latent = pm.Normal.dist(0.0, spread, shape=(seen.shape[1], *shape[1:]))
    columns = latent[:, None] if weights.ndim == 1 else latent
    unseen = pm.Normal.dist(shape=mean.shape) * spread
    lifted = mean + stretch * (unseen + directions @ (columns - directions.T @ unseen))

    def project(draws: Array) -> Array:
        centred = (draws.reshape(len(draws), width, -1) - mean) / stretch
        return np.einsum("pr,npk->nrk", directions, centred, optimize=True).reshape(
            len(draws), -1, *shape[1:]
        )

    graph = replace(
        graph,
        latents=graph.latents | {name: latent},
        projections=graph.projections | {name: project},
    )
    return graph.substitute(
        {product.outputs[0]: pt.dot(seen, columns) + features @ mean, weights: lifted.reshape(shape)}
    )


def _seen_directions(features: Array) -> tuple[Array, Array]:
    """(features @ V, V) for the right singular vectors V."""
    if features.shape[1] > 2 * len(features):
        left, singular = leading_svd(features, 1e-6)
        if len(singular) == len(features):
            return left * singular, features.T @ (left / singular)
    # The largest columns go first, as a pivot would put them.
    order = np.argsort(-np.abs(features).max(axis=0))
    left, singular, right = svd(features[:, order])
    return left * singular, right[np.argsort(order)]
