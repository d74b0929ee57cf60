"""Development families from ecology, psychology, sport, imaging and evolution."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_parts import Response, effects, family, grouped, linear_gaussian, log_uniform, persisting, pick
from scipy import special

ASSORTED = {}


@family(ASSORTED, "centred", "non-centred", "indexed")
def plant_cover(rng, size):
    """The share of each quadrat that is covered, by site."""
    precision = pick(rng, 6, 15, 40)

    def shapes(eta):
        return precision * special.expit(eta), precision * special.expit(-eta)

    def log_density(y, eta):
        a, b = shapes(eta)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    response = Response(
        f"beta, precision {precision}",
        lambda eta: np.clip(rng.beta(*shapes(eta)), 1e-4, 1 - 1e-4),
        lambda eta, y: pm.Beta("y", mu=pt.sigmoid(eta), nu=precision, observed=y),
        log_density=log_density,
        information=lambda y: np.full(len(y), 1 + precision / 4),
    )
    return grouped(rng, size, response, rng.uniform(-1, 1))


@family(ASSORTED, "centred", "non-centred", "indexed")
def reaction_times(rng, size):
    """Each person has their own drift towards a threshold."""
    threshold = pick(rng, 1.5, 2.5)
    response = Response(
        f"Wald, threshold {threshold}",
        lambda eta: rng.wald(threshold * np.exp(-eta), threshold**2),
        lambda eta, y: pm.Wald("y", mu=threshold * pt.exp(-eta), lam=threshold**2, observed=y),
        log_density=lambda y, eta: (
            np.log(threshold) - np.log(2 * np.pi * y**3) / 2 - (threshold - np.exp(eta) * y) ** 2 / (2 * y)
        ),
        information=lambda y: 2 * threshold**2 / y + 1,
    )
    return grouped(rng, size, response, rng.uniform(-0.5, 0.5))


@family(ASSORTED, "centred", "non-centred")
def noisy_sensor(rng, size):
    """A persistent level, read with logistic noise."""
    scale = log_uniform(rng, 0.15, 1)
    response = Response(
        f"logistic noise, scale {scale}",
        lambda eta: rng.logistic(eta, scale),
        lambda eta, y: pm.Logistic("y", eta, scale, observed=y),
        log_density=lambda y, eta: (
            special.log_expit((y - eta) / scale) + special.log_expit((eta - y) / scale) - np.log(scale)
        ),
        information=lambda y: np.full(len(y), scale**-2),
    )
    return persisting(rng, min(size, 300), response)


@family(ASSORTED, "centred", "non-centred", "indexed")
def league(rng, size):
    """The margin of a match is the difference between two teams' strengths."""
    teams = min(size, 300)
    matches = round(teams * rng.uniform(1.5, 6))
    home = rng.integers(teams, size=matches)
    sides = np.stack([home, (home + rng.integers(1, teams, matches)) % teams])

    def signal(sd, spelling):
        strengths = effects("strength", 0, sd, teams, sides, spelling)
        return strengths[0] - strengths[1]

    return linear_gaussian(
        rng, f"{teams} teams, {matches} matches", np.subtract(*np.eye(teams)[sides]), signal
    )


@family(ASSORTED, "centred", "non-centred")
def deblurring(rng, size):
    """A rough source, seen through a blur."""
    cells, width = min(size, 200), log_uniform(rng, 0.5, 4)
    places = rng.uniform(0, cells, round(cells * rng.uniform(1.2, 3)))
    blur = np.exp(-(((places[:, None] - np.arange(cells)) / width) ** 2) / 2) / np.sqrt(width)

    def signal(sd, spelling):
        return blur @ effects("source", 0, sd, cells, ..., spelling)

    return linear_gaussian(rng, f"{cells} cells, {len(places)} readings, blur {width}", blur, signal)


@family(ASSORTED, "centred", "non-centred")
def phylogeny(rng, size):
    """A trait changes along each branch of a tree, and is measured at some of its nodes."""
    nodes = min(size, 300)
    paths = np.diag(np.sqrt(rng.exponential(0.3, nodes)))
    for node in range(1, nodes):
        paths[node] += paths[rng.integers(node)]
    measured = rng.integers(nodes, size=round(nodes * rng.uniform(1.2, 3)))

    def signal(sd, spelling):
        if spelling == "centred":
            return pm.MvNormal("trait", np.zeros(nodes), chol=sd * paths)[measured]
        return sd * (paths[measured] @ pm.Normal("z", shape=nodes))

    return linear_gaussian(rng, f"{nodes} nodes, {len(measured)} rows", paths[measured], signal)
