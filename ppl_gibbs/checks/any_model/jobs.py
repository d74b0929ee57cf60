"""The jobs on one model."""

from typing import Any

import numpy as np

from ppl_gibbs.sampling.from_pymc.draws import total_at
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.nuts import run_nuts
from ppl_gibbs.support.arrays import Array

from ..jobs import as_record, estimate, mean_with_error, nuts_record

_MOST_COORDINATES = 200


def _coordinates(posterior: Any, names: list[str]) -> tuple[list[str], Array]:
    """Labels and (chain, draw, coordinate), thinned evenly where there are very many."""
    labels = [
        name + (str(list(index)) if index else "")
        for name in names
        for index in np.ndindex(posterior[name].shape[2:])
    ]
    draws = np.dstack([posterior[name].values.reshape(*posterior[name].shape[:2], -1) for name in names])
    step = -(-len(labels) // _MOST_COORDINATES)
    return labels[::step], draws[..., ::step]


def smc(model: Any, seed: int, route: str, potentials: dict[str, str]) -> dict[str, Any]:
    result = estimate(model, seed, route, route == "prior", potentials=potentials)
    labels, draws = _coordinates(result.posterior["posterior"], list(snapshot(model, potentials).latents))
    quantiles = np.quantile(np.concatenate(draws), [0.2, 0.5, 0.8], axis=0)
    return as_record(result) | {"labels": labels, "quantiles": quantiles, "draws": draws[..., 0].size}


def nuts(model: Any, seed: int, potentials: dict[str, str]) -> dict[str, Any]:
    graph = snapshot(model, potentials)

    def quantities(posterior: Any) -> Array:
        _, coordinates = _coordinates(posterior, list(graph.latents))
        draws = {name: np.concatenate(posterior[name].values) for name in graph.latents}
        return np.dstack(
            [coordinates, total_at(graph, draws, graph.likelihood_terms).reshape(coordinates.shape[:2])]
        )

    run = run_nuts(model, seed, quantities)
    labels, draws = _coordinates(run.tree["posterior"], list(graph.latents))
    traces = {labels[0]: draws[..., 0], "log likelihood": run.quantities[..., -1]}
    percentiles = np.quantile(np.concatenate(draws), np.linspace(0, 1, 201), axis=0)
    return nuts_record(run, traces) | {
        "percentiles": percentiles,
        "fit": mean_with_error(run.quantities[..., -1]),
    }
