"""Whether the data tame a model's flat priors. Sampling cannot tell: it may never reach the infinite mass."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from scipy.optimize import minimize

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.graphs import operation, rebuilt, shape_of, value_of

from ..target import Layout
from .flat_priors import CORRECTION
from .graph import ModelGraph
from .prior import conditional_sampler, unnormalised_part

# The largest arguments for which floats follow these functions, or their differences.
_RESOLVED = {"Exp": 300.0, "GammaLn": 1e10}
# Distances along a ray, as powers of two.
_NEAREST, _FARTHEST, _LAST_STRETCH = -40.0, 100.0, 0.125
_BISECTIONS = 8
_DRAWS_A_RAY, _RAYS_THROUGH_DRAWS = 3, 16
_STEP, _SINGULAR = 1e-5, 1e-9
# A scale's proper posterior falls at least as its root, so a few hundred draws span less than this.
_WIDEST_LOG_RANGE = 25.0
_FINEST_SPREAD = 1e-13
_NUMBERS_A_BATCH = 5_000_000
_FAR = 10.0


def require_cancelling_mass(
    graph: ModelGraph, flats: list[str], mass_of: Callable[[ModelGraph], Any]
) -> None:
    """A cut prior can be normalised only if its mass is the same wherever the flat latents lie."""
    part = unnormalised_part(graph, has_valid_parameters=True)
    # A cut of a flat prior itself is the same in all the models.
    if not part or not (
        held := [name for name in flats if name in part.latents and _has_children(part, name)]
    ):
        return
    masses = []
    for far in (-_FAR, _FAR):
        values = {graph.values[name]: pt.constant(np.full(graph.shapes[name], far)) for name in held}
        constants = map(value_of, rebuilt(graph.in_values(graph.latents[name] for name in held), values))
        pinned = replace(part, latents={name: rv for name, rv in part.latents.items() if name not in held})
        with suppress(ModelError):  # It has no mass there.
            masses.append(
                mass_of(
                    pinned.substitute(
                        {part.latents[name]: pt.constant(x) for name, x in zip(held, constants, strict=True)}
                    )
                )
            )
    if (
        len(masses) < 2
        or not abs(masses[0].log_z - masses[1].log_z) < 5 * np.hypot(masses[0].se, masses[1].se) + 1e-9
    ):
        raise ModelError(
            f"The prior probability of the hypothesis depends on {' and '.join(map(repr, held))}, whose "
            "prior is flat, so it is undefined. State the hypothesis about a standardised effect, or use a "
            "proper prior."
        )


def _has_children(graph: ModelGraph, name: str) -> bool:
    users = [x for rv in graph.latents.values() for x in rv.owner.inputs]
    return name in graph.parents([*users, *(graph.potentials[key] for key in graph.potentials_in("prior"))])


class Propriety:
    """`flats` name the stand-ins."""

    def __init__(self, graph: ModelGraph, flats: list[str]):
        self._graph, self._flats = graph, flats
        self._layout = Layout(tuple(graph.shapes.values()), tuple(graph.latents))
        latents = tuple(map(self._layout.names.index, flats))
        self._columns, self._own = self._layout.coordinates(latents), self._layout.only(latents)
        terms = {name: graph.log_terms[name].ravel() for name in [*graph.likelihood_terms, *graph.latents]}
        measure = terms.pop(CORRECTION).sum() + pt.add(*(terms.pop(name).sum() for name in flats))
        likelihood = [terms.pop(name) for name in graph.likelihood_terms if name != CORRECTION]
        groups = [pt.concatenate([pt.zeros(1), *parts]) for parts in (likelihood, terms.values())]
        batched = partial(Batched, given=list(graph.values.values()), optimise=False, is_density=True)
        self._terms, self._limits = batched([measure, *groups]), batched(self._nearness(groups))
        self._draw = conditional_sampler(graph, flats)
        self._rows = 1 + _NUMBERS_A_BATCH // (self._layout.size + sum(map(np.size, graph.data.values())))

    def _nearness(self, terms: list[Variable]) -> list[Variable]:
        """How near the flat latents bring some function to its limit, and the logarithms that they set."""
        values = self._graph.values
        flats, others = (
            {values[name] for name in names} for names in (self._flats, values.keys() - self._flats)
        )
        shares, logs = [pt.zeros(1)], [pt.zeros(1)]
        written = self._graph.in_values(self._graph.latents[name] for name in self._flats)
        for node in toposort([*terms, *written, *self._parameters()]):
            if (limit := _RESOLVED.get(operation(node))) and flats & (sources := set(ancestors(node.inputs))):
                shares.append(abs(node.inputs[0]).ravel() / limit)
                is_own = not others & sources and math.prod(shape_of(node.inputs[0])) <= len(self._columns)
                logs += [node.inputs[0].ravel()] * (operation(node) == "Exp" and is_own)
        return [pt.concatenate(shares).max(), pt.concatenate(logs)]

    def _parameters(self) -> list[Variable]:
        """As written: in the log density an exponential may have cancelled against a logarithm."""
        rvs = [*self._graph.latents.values(), *self._graph.observed.values()]
        return self._graph.in_values(x for rv in rvs for x in rv.owner.inputs if self._graph.parents([x]))

    def _limits_at(self, flats: Array) -> list[Array]:
        return self._at(self._beside(flats, np.zeros((len(flats), self._layout.size))), self._limits)

    def _at(self, values: Array, function: Batched | None = None) -> list[Array]:
        chunks = np.split(values, range(self._rows, len(values), self._rows))
        parts = (
            (function or self._terms)(len(rows), np.random.default_rng(0), *self._layout.split(rows))
            for rows in chunks
        )
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def _given(self, flats: Array) -> Array:
        """Whole rows, with the other latents drawn from their prior by the same random numbers each time."""
        with suppress(NotImplementedError, ValueError, TypeError):
            return self._draw(flats, np.random.default_rng(0))
        return self._beside(flats, np.random.default_rng(0).uniform(0, 1, (len(flats), self._layout.size)))

    def _beside(self, flats: Array, values: Array) -> Array:
        values = values.copy()
        values[:, self._columns] = flats
        return values

    def check_model(self) -> None:
        axes = np.eye(len(self._columns))
        self._follow(0 * axes[0], np.vstack([axes, -axes, self._climbed(axes)]))
        self._require_identified(axes)

    def check_posterior(self, values: Array) -> None:
        """`values` are posterior draws of the flat latents."""
        logs = self._limits_at(values)[1]
        if (ranges := np.ptp(logs, axis=0)).max() > _WIDEST_LOG_RANGE:
            self._refuse(np.nan_to_num(np.corrcoef(logs[:, np.argmax(ranges)], values.T)[0, 1:]))
        centre = np.median(values, axis=0)
        # A perfect fit draws the scale of the noise towards zero, until rounding stops it.
        if (is_pinned := np.median(np.abs(values - centre), axis=0) < _FINEST_SPREAD * np.abs(centre)).any():
            self._refuse(is_pinned * 1.0)
        self._follow(centre, values[:: 1 + len(values) // _RAYS_THROUGH_DRAWS] - centre)

    def _follow(self, start: Array, directions: Array) -> None:
        """Refuse if, as far out along a ray as floats can go, the density falls no faster than 1/distance."""
        directions = np.repeat(directions[directions.any(axis=1)], _DRAWS_A_RAY, axis=0)

        if not len(directions):
            return

        def along(exponents: Array) -> Array:
            return start + 2 ** exponents[:, None] * directions

        near, far = (np.full(len(directions), end) for end in (_NEAREST, _FARTHEST))
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            is_resolved = self._limits_at(along(middle))[0] < 1
            near, far = np.where(is_resolved, middle, near), np.where(is_resolved, far, middle)
        outer, inner = (self._at(self._given(along(near - back))) for back in (0, _LAST_STRETCH))
        # Term by term, since one huge term would hide the change in the others.
        change = outer[0] - inner[0] + (outer[1] - inner[1]).sum(axis=1)
        for direction in directions[
            (near > _NEAREST) & np.isfinite(change) & (change > -1.01 * _LAST_STRETCH * np.log(2))
        ]:
            self._refuse(direction)

    def _climbed(self, axes: Array) -> Array:
        """Towards the likelihood's peak, which lies at infinity if classes are separable."""
        others = np.tile(self._given(0 * axes[:1]), (2 * len(axes) + 1, 1))

        def measure(point: Array) -> tuple[float, Array]:
            steps = _STEP * np.vstack([0 * axes[0], axes, -axes])
            heights = self._at(self._beside(point + steps, others))[1].sum(axis=1)
            return -heights[0], np.subtract(*heights[1:].reshape(2, -1)) / (-2 * _STEP)

        if len(axes) == 1:
            return axes[:0]
        return minimize(measure, 0 * axes[0], jac=True, method="L-BFGS-B", options={"maxfun": 16}).x[None]

    def _require_identified(self, axes: Array) -> None:
        """Refuse if some combination of the flat latents changes no term, as with a dummy for every level."""
        points = np.repeat(np.random.default_rng(0).uniform(0, 1, (3, self._layout.size)), len(axes), axis=0)
        steps = _STEP * np.tile(axes, (3, 1))
        up, down = (
            np.hstack(self._at(self._beside(points[:, self._columns] + step, points))[1:])
            for step in (steps, -steps)
        )
        matrix = np.hstack(np.split(up - down, 3)).T
        norms = np.linalg.norm(matrix, axis=0)
        if len(matrix) >= len(axes) and np.all((norms > 0) & np.isfinite(norms)):
            _, singular, directions = np.linalg.svd(matrix / norms, full_matrices=False)
            if singular[-1] < _SINGULAR * singular[0]:
                self._refuse(directions[-1])

    def _refuse(self, direction: Array) -> NoReturn:
        parts = zip(self._flats, self._own.split(np.abs(direction)), strict=True)
        names = " and ".join(repr(name) for name, part in parts if part.max() > np.abs(direction).max() / 10)
        raise ModelError(
            f"The posterior of {names} is improper: under a flat prior its density has no finite integral, "
            "so there is no Bayes factor. Give it a proper prior."
        )
