"""All subsets of a model's terms, as one model with a switch for each term, which is compiled once."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.traversal import graph_inputs

from ppl_gibbs.errors import InputError, ModelError
from ppl_gibbs.jobs.runner import seed_for
from ppl_gibbs.sampling.from_pymc.scales import family
from ppl_gibbs.sampling.result import Evidence
from ppl_gibbs.support.draft import Draft
from ppl_gibbs.support.graphs import IMPROPER, is_switch, plain, shape_of

from .bayes_factors import row_of
from .candidates import prepared_for
from .references import OUTSIDE_BRACKETS, Reference

MOST_SUBSETS = 4096
_COLON = re.compile(":" + OUTSIDE_BRACKETS)


class Subsets:
    def __init__(self, model: pm.Model, terms: Sequence[str] | None):
        draft = Draft(model)
        formula = {
            x.tag.term: name
            for name, x in draft.named("free_RVs", "deterministics").items()
            if hasattr(x.tag, "term")
        }
        if terms is None:
            # Group-specific terms are usually part of the design, not of the question.
            terms = [term for term in formula if "|" not in term]
        if not terms:
            raise InputError(
                'Name the coefficients that may be zero, as terms=["a", "b"], or give several models.'
            )
        references = dict(itertools.chain(*(_referred(draft, term, formula) for term in terms)))
        self.terms = list(references)
        self.members = marginal_subsets(self.terms, [term for term in formula if term not in references])
        """By name, whether each term is included."""
        self.model = _switched(draft, list(references.values()))


def _referred(draft: Draft, term: str, formula: dict[str, str]) -> Iterator[tuple[str, Reference]]:
    """The coefficients that carry a term. Each element of a plain vector is a term of its own."""
    if term in formula:
        carrier = max(
            draft.own_parents(formula[term]),
            key=lambda name: (math.prod(shape_of(draft[name])), draft.entries[name].transform is None),
        )
        yield term, Reference(carrier)
        return
    reference = Reference.of(draft, term)
    entry = draft.entries[reference.name]
    if entry.kind != "free_RVs":
        raise ModelError(
            f"A term must be a free variable, which {term!r} is not. Name one that it is made of."
        )
    shape = shape_of(entry.variable)
    if len(shape) != 1 or reference.place or (entry.transform is not None and entry.transform.ndim_supp):
        yield term, reference
        return
    labels = (entry.dims and draft.coords.get(entry.dims[0])) or range(shape[0])
    yield from ((f"{term}[{label}]", Reference(reference.name, (i,))) for i, label in enumerate(labels))


def _parts(term: str) -> tuple[frozenset[str], str]:
    """Of "a:b|g": its factors, and its grouping."""
    factors, _, group = term.partition("|")
    return frozenset(_COLON.split(factors)) - {"1"}, group


def marginal_subsets(terms: list[str], kept: list[str]) -> dict[str, tuple[bool, ...]]:
    """An interaction needs its lower terms, and a group's slope needs that group's intercept."""
    parts = {term: _parts(term) for term in [*terms, *kept]}
    needs = {
        term: {other for other in terms if parts[other][0] < factors and parts[other][1] == group}
        for term, (factors, group) in parts.items()
    }
    for term in kept:
        if needs[term]:
            raise InputError(
                f"{term!r} is in every model, so {min(needs[term])!r} must be too. Add it to the terms."
            )
    subsets: list[set[str]] = [set()]
    for term in sorted(terms, key=lambda term: len(needs[term])):
        subsets += [subset | {term} for subset in subsets if needs[term] <= subset]
        if len(subsets) > MOST_SUBSETS:
            raise InputError(
                f"These {len(terms)} terms have more than {MOST_SUBSETS:,} subsets. Vary fewer, with terms=."
            )
    return {
        " + ".join(term for term in terms if term in subset) or "(none)": tuple(
            term in subset for term in terms
        )
        for subset in subsets
    }


def _switched(draft: Draft, references: list[Reference]) -> pm.Model:
    """A coefficient that is switched off keeps its prior, which then integrates to one."""
    switch = pytensor.shared(np.ones(len(references)), "switches", shape=(len(references),))
    switch.tag.is_switch = True
    for name in dict.fromkeys(reference.name for reference in references):
        rv = draft[name]
        if family(rv) in IMPROPER:
            raise ModelError(
                f"{name!r} has an improper (flat) prior, so it cannot be left out. Give it a proper one."
            )
        value = plain(draft.detached(name, f"{name}_unrestricted"))
        for index, reference in enumerate(references):
            if reference.name == name:
                part = value[reference.place]
                value = part.set(part * switch[index]) if reference.place else value * switch[index]
        draft.define(name, value)
    return draft.model()


class Switchboard:
    """Runs of one switched model. `call` holds the arguments of `evidence`."""

    def __init__(self, call: dict[str, Any]):
        self._route, self._seed = call.get("route", "auto"), call.get("seed", 0)
        self._prepared = prepared_for(call | {"progress": False})
        (self._switch,) = filter(is_switch, graph_inputs(call["model"].deterministics))

    def run(self, included: Sequence[bool], target_se: float, draws_a_chain: int = 1000) -> Evidence:
        """Its draws must be used before the next run."""
        self._switch.set_value(np.array(included, float))
        # A second run at another precision is independent of the first, by which it was chosen.
        self._prepared.restart(seed_for(self._seed, *included, target_se), target_se)
        self._prepared.draws_a_chain = draws_a_chain
        return self._prepared.run(self._route)


def estimated_subsets(
    call: dict[str, Any], members: list[tuple[bool, ...]], target_se: float
) -> list[dict[str, Any]]:
    board = Switchboard(call)
    results = (board.run(included, target_se) for included in members)
    return [row_of(result, False, result.n) for result in results]
