"""Hold a user's `pm.sample` result against the model and against our own draws."""

from typing import Any

import numpy as np

from ppl_gibbs.support.arrays import Array

from .from_pymc.draws import another_model, flat_values, thinned_posterior, total_at
from .from_pymc.graph import ModelGraph
from .monte_carlo.density import LIKELIHOOD, Density, combine

_DRAWS = 512
# An MCMC sample thinned to this many draws is taken to hold at least a quarter as many independent ones.
_AUTOCORRELATION = 4


def reuse(
    original: ModelGraph,
    sampled: ModelGraph,
    density: Density,
    tree: Any,
    weights: Array,
    rng: np.random.Generator,
) -> Array:
    """Some of the draws as values of the `sampled` graph, or `ModelError` if they target another density."""
    posterior, chosen = thinned_posterior(original, tree, _DRAWS, rng)
    values = flat_values(sampled, posterior)
    flowed = density.evaluate(density.plain(weights), values, gradient=True)
    finite = np.isfinite(combine(flowed.terms, weights))
    if finite.mean() < 0.9:
        raise another_model("this model gives them zero density")
    values, gradient = values[finite], flowed.gradient[finite]
    if original.discrete:  # Each of PyMC's steps records its own density, before the others have moved.
        return values
    statistics = tree["sample_stats"] if "sample_stats" in tree.children else {}
    recorded = next((statistics[name] for name in ("lp", "logp") if name in statistics), None)
    if recorded is not None and not original.altered:
        ours = total_at(original, posterior, [*original.latents, *original.potentials_in("prior")])
        ours = ours + weights[LIKELIHOOD] * total_at(original, posterior, original.likelihood_terms)
        gap = (ours.ravel() - recorded.transpose("chain", "draw").values.ravel()[chosen])[finite]
        if np.std(gap) > 1e-4 * max(1, np.std(ours.ravel()[finite])):
            raise another_model("the log densities recorded with them are not this model's")
        return values
    if not density.target.has_gradient:
        return values
    # Stein's identities, E g = 0 and E (x − m) g = −1, hold under the right density and in any one mode,
    # but not beside a wall.
    deviations = values - values.mean(axis=0)
    has_walls = np.isinf(
        combine(density.evaluate(density.plain(weights), values + deviations).terms, weights)
    )
    stein = deviations * gradient + 1
    scores = np.column_stack([gradient, stein, stein.sum(axis=1)])
    errors = scores.std(axis=0) * np.sqrt(_AUTOCORRELATION / len(scores))
    if not has_walls.any() and np.any(np.abs(scores.mean(axis=0)) > 6 * errors):
        raise another_model("they do not follow this model's gradients")
    return values


def coverage_note(given: Array, ours: Array) -> list[str]:
    """Say so if much of the posterior lies where the given draws never go."""
    low, high = given.min(axis=0), given.max(axis=0)
    margin = (high - low) / 4
    outside = float(np.any((ours < low - margin) | (ours > high + margin), axis=1).mean())
    if outside < 0.05:
        return []
    return [
        f"The posterior= draws miss about {outside:.0%} of the posterior, probably another mode. The "
        "evidence and its own draws include that part; summaries made from the given draws do not."
    ]
