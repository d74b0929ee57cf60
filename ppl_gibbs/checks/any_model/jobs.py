"""The jobs on one model."""

from typing import Any

import numpy as np

from ppl_gibbs.sampling.from_pymc.draws import total_at
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.labels import by_coordinate
from ppl_gibbs.sampling.nuts import run_nuts
from ppl_gibbs.support.arrays import Array

from ..jobs import as_record, estimate, nuts_record

LEVELS = np.array([[0.2], [0.5], [0.8]])
_MOST_COORDINATES = 200


def _coordinates(posterior: Any) -> Array:
    """(chain, draw, coordinate), thinned evenly where there are very many."""
    columns = [draws for _, draws in by_coordinate(posterior)]
    step = -(-len(columns) // _MOST_COORDINATES)
    return np.dstack(columns[::step])


def smc(model: Any, seed: int, route: str, potentials: dict[str, str]) -> dict[str, Any]:
    result = estimate(model, seed, route, route == "prior", potentials=potentials)
    latents = list(snapshot(model, potentials).latents)
    draws = _coordinates(result.posterior["posterior"].dataset[latents])
    quantiles = np.quantile(draws, LEVELS[:, 0], axis=(0, 1))
    # Chains come from separate replicates, so their differences show how far draws share ancestors.
    shares = np.mean(draws[:, None] <= quantiles[:, None], axis=2)
    variance = np.mean(shares.var(axis=0, ddof=1) / (LEVELS * (1 - LEVELS))) / len(draws)
    return as_record(result) | {
        "quantiles": quantiles,
        "effective_draws": 1 / max(variance, 1 / draws[..., 0].size),
    }


def nuts(model: Any, seed: int, potentials: dict[str, str]) -> dict[str, Any]:
    graph = snapshot(model, potentials)
    latents = list(graph.latents)

    def quantities(posterior: Any) -> Array:
        coordinates = _coordinates(posterior[latents])
        draws = {name: np.concatenate(posterior[name].values) for name in latents}
        fit = total_at(graph, draws, graph.likelihood_terms)
        return np.dstack([coordinates, fit.reshape(coordinates.shape[:2])])

    run = run_nuts(model, seed, quantities)
    label, _ = next(by_coordinate(run.tree["posterior"].dataset[latents]))
    percentiles = np.quantile(run.quantities[..., :-1], np.linspace(0, 1, 201), axis=(0, 1))
    return nuts_record(run, label, "log likelihood") | {"percentiles": percentiles}
