"""The jobs on one model."""

from typing import Any

import numpy as np

from ppl_gibbs.sampling.from_pymc.draws import total_at
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.labels import by_coordinate
from ppl_gibbs.sampling.nuts import run_nuts
from ppl_gibbs.support.arrays import Array

from ..jobs import as_record, estimate, nuts_record

_MOST_COORDINATES = 200


def _coordinates(posterior: Any, names: list[str]) -> tuple[Any, Array]:
    """Labels and (chain, draw, coordinate), thinned evenly where there are very many."""
    labels, draws = zip(*by_coordinate(posterior[names]), strict=True)
    step = -(-len(labels) // _MOST_COORDINATES)
    return labels[::step], np.dstack(draws[::step])


def smc(model: Any, seed: int, route: str, potentials: dict[str, str]) -> dict[str, Any]:
    result = estimate(model, seed, route, route == "prior", potentials=potentials)
    _, draws = _coordinates(result.posterior["posterior"].dataset, list(snapshot(model, potentials).latents))
    quantiles = np.quantile(np.concatenate(draws), [0.2, 0.5, 0.8], axis=0)
    return as_record(result) | {"quantiles": quantiles, "draws": draws[..., 0].size}


def nuts(model: Any, seed: int, potentials: dict[str, str]) -> dict[str, Any]:
    graph = snapshot(model, potentials)

    def quantities(posterior: Any) -> Array:
        _, coordinates = _coordinates(posterior, list(graph.latents))
        draws = {name: np.concatenate(posterior[name].values) for name in graph.latents}
        fit = total_at(graph, draws, graph.likelihood_terms)
        return np.dstack([coordinates, fit.reshape(coordinates.shape[:2])])

    run = run_nuts(model, seed, quantities)
    labels, draws = _coordinates(run.tree["posterior"].dataset, list(graph.latents))

    percentiles = np.quantile(np.concatenate(draws), np.linspace(0, 1, 201), axis=0)
    return nuts_record(run, labels[0], "log likelihood") | {"percentiles": percentiles}
