"""`restrict`: a hypothesis about a model's parameters, as a model of its own."""

import functools
import itertools
import operator
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Chain, Interval, ordered
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from ppl_gibbs.errors import InputError, ModelError
from ppl_gibbs.sampling.from_pymc.scales import FAMILIES, ON_THE_LINE, family, parameters, scale_of
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.draft import Draft, Entry
from ppl_gibbs.support.graphs import IMPROPER, frozen, is_fixed, rebuilt, shape_of, value_of

from .candidates import plain_model
from .conditions import Relation, Side, alternatives, as_boolean, from_keyword
from .references import Reference

# Below this, rounding spoils the normaliser of pm.Truncated, and `evidence` integrates the prior instead.
_LEAST_TRUNCATED_MASS = 1e-6
# Those of `pymc.dims` have no name.
_UNBOUNDABLE = (*IMPROPER, "")
_ELEMENTWISE = (None, "log", "logodds", "interval", "log_exp_m1", "circular")


def restrict(model: Any, /, *conditions: Any, **values: Any) -> pm.Model:
    """A copy of a PyMC or Bambi model in which a hypothesis holds.

    `d=0` fixes a parameter, and leaves the other priors as they are. `d=(0, None)` confines it.
    A condition is text, such as "beta[2] = 0", "a < b < c" or "d < -1 or d > 1", or a function from the
    variables by name to a Boolean tensor. An inequality conditions the joint prior, which `evidence` then
    normalises.
    """
    draft = Draft(plain_model(model))
    used = draft.used
    if not conditions and not values:
        raise InputError('Give a hypothesis, such as d=0, d=(0, None) or "a < b".')
    relations = [relation for text, value in values.items() for relation in from_keyword(draft, text, value)]
    unions = []
    for condition in conditions:
        if not isinstance(condition, str):
            _require_that(draft, as_boolean(draft, condition))
        elif len(options := alternatives(draft, condition)) > 1:
            unions.append(options)
        elif len(conditions) > 1 or values or not _put_in_order(draft, options[0]):
            relations += options[0]
    for left, sign, right in relations:
        if sign == "=":
            _fix(draft, *((left, right) if isinstance(left, Reference) else (right, left)))
    apart = functools.cache(functools.partial(_set_apart, draft))

    def inequalities(relations: list[Relation]) -> list[Relation]:
        return [
            (
                apart(left) if isinstance(left, Reference) else left,
                sign,
                apart(right) if isinstance(right, Reference) else right,
            )
            for left, sign, right in relations
            if sign != "="
        ]

    for options in ([inequalities(option) for option in options] for options in unions):
        _require_that(
            draft, pt.any([pt.all([_holds(draft, *relation) for relation in option]) for option in options])
        )
    _confine(draft, inequalities(relations))
    # Such as the scale of an effect that is now zero.
    for name in (used & draft.named("free_RVs").keys()) - draft.used:
        del draft.entries[name]
    return draft.model()


def _tensor(draft: Draft, side: Side) -> Variable:
    return side.value(draft) if isinstance(side, Reference) else pt.constant(side)


def _require_that(draft: Draft, holds: Variable) -> None:
    draft.constrain("hypothesis", pt.switch(holds.all(), 0.0, -np.inf))


def _fix(draft: Draft, reference: Any, side: Side) -> None:
    name, value = reference.name, _tensor(draft, side)
    entry, shape = draft.entries[name], shape_of(reference.value(draft))
    if not _broadcasts(shape_of(value), shape):
        raise InputError(f"A value of shape {shape_of(value)} does not suit {name!r}, of shape {shape}.")
    if not draft.own_parents(name):
        raise ModelError(
            f"{name!r} is computed from parameters that reach the data in other ways, so to fix it would "
            "not remove any. Fix one of those, or give an interval."
        )
    if reference.place and draft.is_replaced(name, reference.place):
        raise ModelError(f"That element of {name!r} is restricted already. Give all conditions in one call.")
    transform = draft.rest_of(name).transform
    if reference.place and getattr(transform, "name", None) not in _ELEMENTWISE:
        raise ModelError(f"The elements of {name!r} constrain each other. Give an interval, or fix them all.")
    if not isinstance(side, Reference):
        _require_possible(draft, reference, side)
    whole = entry.variable
    if reference.place:
        draft.set_element(name, reference.place, value)
    elif whole in ancestors([value]):
        raise ModelError(f"{name!r} cannot be set to a parameter that depends on it. Swap the two sides.")
    else:
        draft.define(name, pt.broadcast_to(value, shape_of(whole)))
    _collapse(draft)


def _broadcasts(shape: tuple[int, ...], onto: tuple[int, ...]) -> bool:
    return len(shape) <= len(onto) and all(a in (1, b) for a, b in zip(shape[::-1], onto[::-1], strict=False))


def _require_possible(draft: Draft, reference: Reference, value: Array) -> None:
    """The edge of the support will do, as in a scale of zero."""
    variable = draft[reference.name]
    lower, upper = (bound[reference.place] for bound in _support(draft.rest_of(reference.name)))
    is_whole = variable.dtype.startswith("float") or np.all(value % 1 == 0)
    if not (is_whole and np.all(np.isfinite(value) & (lower <= value) & (value <= upper))):
        raise ModelError(f"{reference.name!r} cannot take the value {value}.")


def _support(entry: Entry) -> tuple[Array, Array]:
    """Infinite where it is not a fixed interval."""
    shape = shape_of(entry.variable)
    everywhere = np.full(shape, -np.inf), np.full(shape, np.inf)
    if getattr(entry.transform, "name", None) not in _ELEMENTWISE[1:-1]:
        return everywhere
    ends = [entry.transform.backward(pt.constant(end), *entry.variable.owner.inputs) for end in everywhere]
    if not all(map(is_fixed, ends)):
        return everywhere
    with np.errstate(all="ignore"):
        lower, upper = np.sort([value_of(end) for end in ends], axis=0)
    return lower, upper


def _collapse(draft: Draft) -> None:
    """A latent whose scale has become zero is its location."""
    for name, rv in draft.named("free_RVs").items():
        kind = family(rv)
        if (
            kind in ON_THE_LINE | {"ZeroSumNormal"}
            and is_fixed(scale := scale_of(rv))
            and not value_of(scale).any()
        ):
            position = FAMILIES[kind].location
            location = pt.constant(0.0, dtype=rv.dtype) if position is None else parameters(rv)[position]
            draft.define(name, pt.broadcast_to(location, shape_of(rv)))
            return _collapse(draft)


def _independent(draft: Draft, name: str, place: tuple[Any, ...]) -> Entry | None:
    """The free variable behind the name, if its elements are continuous and independent given its parents."""
    entry = draft.rest_of(name)
    op = entry.variable.owner.op
    if draft.is_replaced(name, place):
        return None
    if entry.kind != "free_RVs" or not isinstance(op, RandomVariable) or op.ndim_supp:
        return None
    is_plain = family(entry.variable) not in _UNBOUNDABLE and entry.variable.dtype == "float64"
    return entry if is_plain and getattr(entry.transform, "name", None) in _ELEMENTWISE[:3] else None


def _part(draft: Draft, entry: Entry, name: str, place: tuple[Any, ...], suffix: str) -> str:
    """A free variable of their own for some elements, so that no wall runs through a large latent."""
    rv, own = entry.variable, draft.unused_name(f"{name}_{suffix}")
    # Parameters that all elements share stay scalars, which shows the elements to be exchangeable.
    given = [
        x.squeeze() if all(x.type.broadcastable) else pt.broadcast_to(x, shape_of(rv))[place]
        for x in parameters(rv)
    ]
    size = np.shape(np.broadcast_to(0, shape_of(rv))[place])
    _, part = rv.owner.op(*given, size=size, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
    part.tag.known_as = name
    draft.entries[own] = Entry("free_RVs", part, transform=entry.transform)
    draft.set_element(name, place, part)
    return own


def _set_apart(draft: Draft, reference: Reference) -> Reference:
    name, place = reference
    if not place or not (entry := _independent(draft, name, place)):
        return reference
    return Reference(_part(draft, entry, name, place, "_".join(map(str, place))))


def _put_in_order(draft: Draft, chain: list[Relation]) -> bool:
    """Order the elements of one variable by a transform, if that is what the chain says.

    Behind walls, all but one of k! draws would be lost.
    """
    if chain[0][0] is chain[-1 if len(chain) == 1 else 1][2]:
        chain = chain[::-1]
    links = [chain[0][0], *(right for _, _, right in chain)]
    references = [link for link in links if isinstance(link, Reference)]
    is_rising = all(sign != "=" and left is link for (left, sign, _), link in zip(chain, links, strict=False))
    if not is_rising or len(set(references)) < len(links) or len({name for name, _ in references}) > 1:
        return False
    name = references[0].name
    if any(len(place) != draft[name].ndim for _, place in references):
        return False
    places = tuple(np.array([place for _, place in references]).T)
    if not (entry := _independent(draft, name, places)):
        return False
    part = draft.entries[_part(draft, entry, name, places, "ordered")]
    part.transform = Chain([entry.transform, ordered]) if entry.transform else ordered
    part.initial = value_of(
        part.transform.backward(pt.constant(-np.ones(len(links))), *part.variable.owner.inputs)
    )
    return True


def _holds(draft: Draft, left: Side, sign: str, right: Side) -> Variable:
    sides = [_tensor(draft, side) for side in (left, right)]
    if not any(_broadcasts(*shapes) for shapes in itertools.permutations(map(shape_of, sides))):
        names = " and ".join(repr(side.name) for side in (left, right) if isinstance(side, Reference))
        raise InputError(f"The two sides of the condition on {names} differ in shape.")
    is_continuous = any(
        isinstance(side, Reference) and draft[side.name].dtype == "float64" for side in (left, right)
    )
    # A tie then has no mass, and is where PyMC starts its samplers.
    return (operator.le if is_continuous or "=" in sign else operator.lt)(*sides).all()


def _confine(draft: Draft, inequalities: list[Relation]) -> None:
    """Bounds on a whole free variable become its own, so that samplers meet no wall."""
    bounds: dict[str, list[Array]] = {}
    for left, sign, right in inequalities:
        reference, bound = (left, right) if isinstance(left, Reference) else (right, left)
        assert isinstance(reference, Reference)
        entry, holds = draft.entries[reference.name], _holds(draft, left, sign, right)
        if isinstance(bound, Reference) or reference.place or not _takes_bounds(entry):
            _require_that(draft, holds)
            continue
        ends = bounds.setdefault(reference.name, list(_support(entry)))
        is_upper = reference is left
        ends[is_upper] = (np.minimum if is_upper else np.maximum)(ends[is_upper], bound)
    for name, (lower, upper) in bounds.items():
        if not np.all(lower < upper):
            raise ModelError(f"The prior of {name!r} has no mass in that interval.")
        _bound(draft, name, *(None if np.isinf(end).all() else end for end in (lower, upper)))


def _takes_bounds(entry: Entry) -> bool:
    if (
        entry.kind != "free_RVs"
        or entry.variable.dtype != "float64"
        or family(entry.variable) in _UNBOUNDABLE
    ):
        return False
    return entry.transform is None or any(np.isfinite(end).any() for end in _support(entry))


def _bound(draft: Draft, name: str, lower: Array | None, upper: Array | None) -> None:
    entry = draft.entries[name]
    rv = entry.variable
    if lower is None and upper is None:
        return
    entry.transform = Interval(lower, upper)
    entry.initial = value_of(entry.transform.backward(pt.zeros(shape_of(rv)), *rv.owner.inputs))
    # Given random parents, to truncate would not be to condition the joint prior.
    if not draft.parents(rv.owner.inputs):
        with suppress(NotImplementedError):
            (base,) = rebuilt([rv.owner.clone().outputs[rv.index]], frozen([rv]))
            cdf = [
                edge if end is None else np.exp(value_of(pm.logcdf(base, end)))
                for edge, end in enumerate((lower, upper))
            ]
            if np.min(cdf[1] - cdf[0]) < _LEAST_TRUNCATED_MASS:
                return
            truncated = pm.Truncated.dist(base, lower, upper, shape=shape_of(rv))
            truncated.tag = rv.tag
            draft.substitute({rv: truncated})
