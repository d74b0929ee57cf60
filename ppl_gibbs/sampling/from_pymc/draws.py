"""Between the sampler's flat values and ArviZ's named, constrained draws."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import cachetools
import numpy as np
import pymc as pm
import xarray as xr

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.graphs import rebuilt, shape_of

from ..labels import index_of
from .graph import ModelGraph
from .graph_target import GraphTarget
from .log_scale import on_log_scale
from .observed import observations


def _storable(dim: str | None) -> Any:
    """A DataTree reads a slash as a path."""
    return dim and dim.replace("/", "_")


@dataclass(frozen=True)
class Labels:
    coords: dict[str, Any]
    dims: dict[str, list[Any]]

    @classmethod
    def of(cls, model: pm.Model) -> Labels:
        coords = {
            _storable(dim): index_of(list(labels))
            for dim, labels in model.coords.items()
            if labels is not None
        }
        return cls(
            coords, {name: list(map(_storable, dims)) for name, dims in model.named_vars_to_dims.items()}
        )

    def dataset(self, arrays: dict[str, Array], leading: list[str]) -> xr.Dataset:
        variables = {}
        for name, array in arrays.items():
            given = self.dims.get(name, [])
            dims = [
                given[axis] if axis < len(given) and self._fits(given[axis], length) else f"{name}_dim_{axis}"
                for axis, length in enumerate(array.shape[len(leading) :])
            ]
            variables[name] = ([*leading, *dims], array)
        dataset = xr.Dataset(variables)
        return dataset.assign_coords(
            {dim: self.coords.get(str(dim), np.arange(n)) for dim, n in dataset.sizes.items()}
        )

    def _fits(self, dim: str | None, length: int) -> bool:
        return dim is not None and len(self.coords.get(dim, range(length))) == length


def numbers_per_draw(graph: ModelGraph) -> int:
    sizes = [np.prod(shape_of(graph.outputs[name])) for name in graph.latents if name in graph.outputs]
    return int(sum(sizes)) + sum(data.size for data in graph.data.values())


def named_draws(target: GraphTarget, labels: Labels, values: Array, rng: np.random.Generator) -> xr.DataTree:
    """`values` is (chain, draw, coordinate)."""
    chains, draws, size = values.shape
    graph, parts = target.graph, target.layout.split(values.reshape(chains * draws, size))
    given = dict(zip(graph.continuous, parts, strict=True)) | target.summation.draws(
        parts, chains * draws, rng
    )
    pointwise = _pointwise(graph)
    results = _outputs(target, tuple(given))(chains * draws, rng, *given.values())
    arrays = iter(
        np.ascontiguousarray(result).reshape(chains, draws, *result.shape[1:]) for result in results
    )
    groups = {
        group: labels.dataset({name: next(arrays) for name in names}, ["chain", "draw"])
        for group, names in [("posterior", list(graph.outputs)), ("log_likelihood", pointwise)]
    }
    return xr.DataTree.from_dict(groups | {"observed_data": labels.dataset(observations(graph), [])})


def _pointwise(graph: ModelGraph) -> list[str]:
    """Without observed variables, the loss terms are the only pointwise quantities."""
    return list(graph.observed) or graph.potentials_in("likelihood")


@cachetools.cached(WeakKeyDictionary(), key=lambda target, given: target)
def _outputs(target: GraphTarget, given: tuple[str, ...]) -> Batched:
    graph = target.graph
    expressions = [
        *on_log_scale(graph.in_values(graph.outputs.values())),
        *(graph.log_terms[name] for name in _pointwise(graph)),
    ]
    return Batched(expressions, [graph.values[name] for name in given])


def thinned_posterior(
    graph: ModelGraph, tree: Any, count: int, rng: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """Up to `count` draws of a `pm.sample` result by name, and their positions in the flattened chains."""
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise ModelError("posterior= takes the DataTree that pm.sample returns, with its posterior group.")
    posterior, given = tree["posterior"].to_dataset(), {}
    chosen = np.sort(rng.permutation(posterior.sizes["chain"] * posterior.sizes["draw"])[:count])
    for name, latent in graph.latents.items():
        if name not in posterior:
            raise another_model(f"it has no draws of {name!r}")
        draws = posterior[name].transpose("chain", "draw", ...).values
        if draws.shape[2:] != shape_of(latent):
            raise another_model(f"its {name!r} has shape {draws.shape[2:]}, not {shape_of(latent)}")
        given[name] = np.concatenate(draws)[chosen]
    stored = tree["observed_data"].to_dataset() if "observed_data" in tree.children else xr.Dataset()
    for name, data in observations(graph).items():
        theirs = np.ravel(stored.get(name, data))
        if theirs.size != data.size or not np.allclose(theirs, data.ravel(), rtol=1e-9, atol=0):
            raise another_model(f"it was fitted to other observations of {name!r}")
    return given, chosen


def flat_values(graph: ModelGraph, draws: dict[str, Array]) -> Array:
    """Named draws, with one leading axis, as rows of values."""
    parts = dict(zip(graph.latents, _unconstrained(graph, draws), strict=True))
    return np.hstack([parts[name].reshape(len(parts[name]), -1) for name in graph.continuous])


def total_at(graph: ModelGraph, draws: dict[str, Array], terms: list[str]) -> Array:
    """The sum of some log terms at each named draw."""
    parts = _unconstrained(graph, draws)
    rng = np.random.default_rng(0)
    total = Batched([sum(graph.log_terms[name].sum() for name in terms)], list(graph.values.values()))
    chunks = np.array_split(np.arange(len(parts[0])), 1 + len(parts[0]) // 256)
    return np.concatenate([total(len(rows), rng, *(part[rows] for part in parts))[0] for rows in chunks])


def _unconstrained(graph: ModelGraph, draws: dict[str, Array]) -> list[Array]:
    given = [graph.projections.get(name, np.asarray)(draws[name]) for name in graph.latents]
    stand_ins = {latent: latent.type() for latent in graph.latents.values()}
    expressions = rebuilt([graph.unconstrain(name) for name in graph.latents], stand_ins | graph.constants)
    return Batched(expressions, list(stand_ins.values()))(len(given[0]), np.random.default_rng(0), *given)


def another_model(sign: str) -> ModelError:
    return ModelError(
        f"The posterior= draws belong to another model: {sign}. Sample again, or leave them out."
    )
