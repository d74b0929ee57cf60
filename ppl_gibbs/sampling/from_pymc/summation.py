"""Sum the discrete latents out of a model's log terms, and draw them again given the continuous ones.

Clusters are summed independently. All are put in their first state at once, then in their second, and so on,
so the work is that of the largest.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched

from .clusters import MOST_STATES, Clusters
from .graph import ModelGraph
from .indices import require_indices_in_range
from .stepped import MOST_STEPPED

_NUMBERS_A_CALL = 4e6


class Summation:
    """For a graph without discrete latents, it only sorts the terms."""

    def __init__(self, graph: ModelGraph):
        self._graph = graph
        self.inputs = [graph.values[name] for name in graph.continuous]
        self._roles = (list(graph.latents), graph.potentials_in("prior"), graph.likelihood_terms)
        self._terms = {name: term.astype("float64") for name, term in graph.log_terms.items()}
        self._owners: dict[str, Array] = {}
        """For the terms that depend on a site, the cluster of each element."""
        if graph.discrete:
            self._clusters = found = Clusters(graph)
            if not found.can_be_summed:
                raise _too_many(found.in_the_largest)
            self._terms, self._owners = found.terms, found.of_terms
            self._states, self._is_state = found.enumerated()

    @cached_property
    def _by_state(self) -> dict[str, Variable]:
        values = {self._clusters.values[name]: states for name, states in self._states.items()}
        batches = {value: pt.constant(states.astype(value.dtype)) for value, states in values.items()}
        vectorised = vectorize_graph([self._terms[name] for name in self._owners], batches)
        terms = dict(zip(self._owners, vectorised, strict=True))
        require_indices_in_range(terms, self._graph.values, self._graph.shapes)
        return terms

    def _joint(self, names: Sequence[str]) -> Any:
        """The sum of these terms, by state and cluster."""
        total = pt.constant(np.where(self._is_state, 0, -np.inf))
        for name in filter(self._owners.__contains__, names):
            term = _by_cluster(self._by_state[name], self._owners[name], self._is_state.shape)
            # A term need not be defined in a state that an earlier one forbids.
            total = pt.switch(pt.isneginf(total), -np.inf, total + term)
        return total

    def _rest(self, name: str) -> Variable:
        """The part of a term that depends on no site."""
        if name not in self._owners:
            return self._terms[name]
        free = np.flatnonzero(self._owners[name] == 0)
        return self._by_state[name][0].ravel()[free] if len(free) else pt.constant(np.zeros(0))

    def _given(self, names: Sequence[str], earlier: Sequence[str]) -> Variable:
        """By cluster, the log of the mean of some terms' product under the earlier ones."""
        before, after = (pt.logsumexp(self._joint(used), axis=0) for used in (earlier, [*earlier, *names]))
        return pt.switch(pt.isneginf(before), -np.inf, after - before)

    @cached_property
    def groups(self) -> list[list[tuple[str, Variable]]]:
        """The named terms of the prior, the constraint and the likelihood. Continuous latents' come first."""
        graph, (prior, constraint, likelihood) = self._graph, self._roles
        groups = [
            [(name, self._rest(name)) for name in names]
            for names in ([*graph.continuous, *graph.discrete], constraint, likelihood)
        ]
        if graph.discrete:
            groups[0].append((graph.discrete[0], pt.logsumexp(self._joint(prior), axis=0)))
        for group, names, earlier in [(1, constraint, prior), (2, likelihood, prior + constraint)]:
            if summed := [name for name in names if name in self._owners]:
                groups[group].append((summed[0], self._given(names, earlier)))
        return groups

    def totals(self) -> Batched:
        """The three sums, as a function of the continuous latents."""
        sums = [sum((term.sum() for _, term in group), pt.constant(np.float64(0))) for group in self.groups]
        return Batched(sums, self.inputs)

    def draws(self, parts: list[Array], count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Of the discrete latents, given so many draws of each continuous one."""
        if not self._graph.discrete:
            return {}
        joint = Batched([self._joint(list(self._terms))], self.inputs)
        picks = []
        for rows in np.array_split(
            np.arange(count), min(count, math.ceil(count * self._clusters.summands / _NUMBERS_A_CALL))
        ):
            (heights,) = joint(len(rows), rng, *(part[rows] for part in parts))
            picks.append(np.argmax(heights + rng.gumbel(size=heights.shape), axis=1))
        chosen = np.concatenate(picks)
        return {
            name: states[chosen[:, self._clusters.of_latents[name] - 1], *np.indices(states.shape[1:])]
            for name, states in self._states.items()
        }


def _by_cluster(term: Any, owners: Array, shape: tuple[int, ...]) -> Any:
    states, count = shape
    term, owners = term.reshape((states, owners.size)), owners.ravel()
    if not len(owners) % count and np.array_equal(
        owners, np.repeat(np.arange(count) + 1, len(owners) // count)
    ):
        return term.reshape((states, count, len(owners) // count)).sum(axis=-1)  # Far quicker than a scatter.
    return pt.zeros((states, count + 1))[:, owners].inc(term)[:, 1:]


def _too_many(names: list[str]) -> ModelError:
    return ModelError(
        f"Too many elements of {' and '.join(map(repr, names))} act together. Up to {MOST_STEPPED} can be "
        f"sampled, and more can be summed out only if they have at most {MOST_STATES:,} states. In place "
        "of switches on weights, use a shrinkage prior such as pm.Laplace; in place of a label for each row, "
        "a pm.Mixture likelihood; in place of a chain of hidden states, the forward algorithm in a Potential."
    )
