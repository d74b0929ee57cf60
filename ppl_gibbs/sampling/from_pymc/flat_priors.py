"""A flat prior as a proper stand-in, times a likelihood Potential that divides it out again.

The result has the same posterior, and its evidence is right up to the flat prior's arbitrary constant.
"""

from collections.abc import Mapping

import pymc as pm
import pytensor.tensor as pt

from ppl_gibbs.support.draft import Draft
from ppl_gibbs.support.graphs import shape_of

from .graph import potential_roles
from .scales import family

CORRECTION = "<flat priors>"
"""The name of that Potential."""
# Heavy tails reach data on any scale, and leave little to cancel there.
_STAND_INS = {
    "flat": lambda shape: pm.StudentT.dist(3, shape=shape),
    "half_flat": lambda shape: pm.HalfCauchy.dist(1, shape=shape),
}


def has_flat_prior(model: pm.Model) -> bool:
    return any(family(rv) in _STAND_INS for rv in model.free_RVs)


def with_stand_ins(model: pm.Model, roles: Mapping[str, str]) -> pm.Model:
    """The new variables are tagged `stands_in`. A prior Potential of flat variables alone is part of them."""
    draft, roles = Draft(model), potential_roles(model, roles)
    kinds = {name: family(rv) for name, rv in draft.named("free_RVs").items() if family(rv) in _STAND_INS}
    corrections = []
    for name, kind in kinds.items():
        stand_in, density = (_STAND_INS[kind](shape_of(draft[name])) for _ in range(2))
        stand_in.tag = draft[name].tag
        stand_in.tag.stands_in = True
        draft.substitute({draft[name]: stand_in})
        corrections.append(-pm.logp(density, stand_in).sum())
    for name, potential in draft.named("potentials").items():
        potential.tag.role = roles[name]
        if roles[name] == "prior" and set(draft.parents([potential])) <= kinds.keys():
            corrections.append(draft.entries.pop(name).variable.sum())
    draft.constrain(CORRECTION, pt.add(*corrections), "likelihood")
    return draft.model()


def stand_ins(model: pm.Model) -> list[str]:
    return [rv.name for rv in model.free_RVs if hasattr(rv.tag, "stands_in")]
