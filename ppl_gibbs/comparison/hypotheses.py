"""`restrict`: a hypothesis about a model's parameters, as a model of its own."""

import functools
import itertools
import operator
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from ppl_gibbs.errors import InputError, ModelError, unknown
from ppl_gibbs.sampling.from_pymc.graph import require_model
from ppl_gibbs.sampling.from_pymc.scales import FAMILIES, ON_THE_LINE, family, parameters, scale_of
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.draft import Draft, Entry
from ppl_gibbs.support.formula_models import as_pymc
from ppl_gibbs.support.graphs import is_fixed, plain, rebuilt, shape_of, value_of

from .references import Reference

# Not inside brackets, as in Bambi's "bs(x, df=4)".
_RELATION = re.compile(r"(<=|>=|==?|<|>)(?![^(\[]*[)\]])")
_ELEMENTWISE = (None, "log", "logodds", "interval", "log_exp_m1", "circular")

type Side = Reference | Array


def restrict(model: Any, /, *conditions: Any, **values: Any) -> pm.Model:
    """A copy of a PyMC or Bambi model in which a hypothesis holds.

    `d=0` fixes a parameter, and leaves the other priors as they are. `d=(0, None)` confines it.
    A condition is text, such as "beta[2] = 0" or "a < b < c", or a function from the variables by name to a
    Boolean tensor. An inequality conditions the joint prior, which `evidence` then normalises.
    """
    draft = Draft(require_model(as_pymc(model)))
    used = draft.used
    if not conditions and not values:
        raise InputError('Give a hypothesis, such as d=0, d=(0, None) or "a < b".')
    relations = [relation for text, value in values.items() for relation in _keyword(draft, text, value)]
    for condition in conditions:
        if isinstance(condition, str):
            relations += _parsed(draft, condition)
        else:
            _require_that(draft, _boolean(draft, condition))
    for left, sign, right in relations:
        if sign == "=":
            _fix(draft, *((left, right) if isinstance(left, Reference) else (right, left)))
    apart = functools.cache(functools.partial(_set_apart, draft))
    inequalities = [
        (
            apart(left) if isinstance(left, Reference) else left,
            sign,
            apart(right) if isinstance(right, Reference) else right,
        )
        for left, sign, right in relations
        if sign != "="
    ]
    _confine(draft, inequalities)
    # Such as the scale of an effect that is now zero.
    for name in (used & draft.named("free_RVs").keys()) - draft.used:
        del draft.entries[name]
    return draft.model()


def _keyword(draft: Draft, text: str, value: Any) -> Iterator[tuple[Side, str, Side]]:
    reference = Reference.of(draft, text)
    if not isinstance(value, tuple):
        yield reference, "=", _numbers(text, value)
        return
    if len(value) != 2 or all(bound is None for bound in value):
        raise InputError(f"An interval for {text!r} is (lower, upper), with None for at most one of them.")
    lower, upper = (None if bound is None else _numbers(text, bound) for bound in value)
    if lower is not None:
        yield lower, "<=", reference
    if upper is not None:
        yield reference, "<=", upper


def _numbers(text: str, value: Any) -> Array:
    with suppress(TypeError, ValueError):
        if not isinstance(value, str) and not np.isnan(numbers := np.asarray(value, float)).any():
            return numbers
    raise InputError(f"Expected a number for {text!r}, or an interval as (lower, upper), not {value!r}.")


def _parsed(draft: Draft, text: str) -> Iterator[tuple[Side, str, Side]]:
    """With the smaller side on the left."""
    parts = _RELATION.split(text)
    if len(parts) < 3:
        raise InputError(f'Expected a condition such as "d > 0" or "a < b", not {text!r}.')
    sides = [_side(draft, part) for part in parts[::2]]
    for sign, (left, right) in zip(parts[1::2], itertools.pairwise(sides), strict=True):
        if not isinstance(left, Reference) and not isinstance(right, Reference):
            raise InputError(f"{text!r} compares two numbers.")
        yield (right, sign.replace(">", "<"), left) if ">" in sign else (left, sign.replace("==", "="), right)


def _side(draft: Draft, text: str) -> Side:
    try:
        return _numbers(text, float(text))
    except ValueError:
        return Reference.of(draft, text)


def _boolean(draft: Draft, condition: Any) -> Variable:
    if isinstance(condition, Variable):
        condition = rebuilt([condition], {old: new for old, new in draft.clones.items() if old is not new})[0]
    elif callable(condition):
        condition = condition(_ByName(draft.named("free_RVs", "deterministics", "data_vars")))
    if not isinstance(condition, Variable) or condition.dtype != "bool" or not draft.parents([condition]):
        raise InputError(
            "A condition must be text, or give a Boolean tensor of the model's parameters, as "
            'lambda m: m["a"] < 2 * m["b"] does. Write an equality as text or as name=value.'
        )
    return plain(condition)


class _ByName(dict[str, Variable]):
    def __missing__(self, name: str) -> Variable:
        raise unknown("parameter", name, self)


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
    transform = draft.entries[draft.twins.get(name, name)].transform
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
    lower, upper = (
        bound[reference.place]
        for bound in _support(draft.entries[draft.twins.get(reference.name, reference.name)])
    )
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


def _set_apart(draft: Draft, reference: Reference) -> Reference:
    """Give an independent element a variable of its own, so that no wall runs through a large latent."""
    name, place = reference
    entry = draft.entries[draft.twins.get(name, name)]
    rv = entry.variable
    is_independent = (
        entry.kind == "free_RVs" and isinstance(rv.owner.op, RandomVariable) and not rv.owner.op.ndim_supp
    )
    if (
        not place
        or not is_independent
        or getattr(entry.transform, "name", None) not in _ELEMENTWISE[:3]
        or family(rv) in ("flat", "half_flat")
        or not rv.dtype.startswith("float")
    ):
        return reference
    element = rv.owner.op(*(pt.broadcast_to(x, shape_of(rv))[place] for x in parameters(rv)))
    element.tag.known_as = name
    own = draft.unused_name(f"{name}_{'_'.join(map(str, place))}")
    draft.entries[own] = Entry("free_RVs", element, transform=entry.transform)
    draft.set_element(name, place, element)
    return Reference(own)


def _confine(draft: Draft, inequalities: list[tuple[Side, str, Side]]) -> None:
    """Bounds on a whole free variable become its own, so that samplers meet no wall."""
    bounds: dict[str, list[Array]] = {}
    for left, sign, right in inequalities:
        reference, bound = (left, right) if isinstance(left, Reference) else (right, left)
        assert isinstance(reference, Reference)
        entry = draft.entries[reference.name]
        is_continuous = entry.variable.dtype.startswith("float")
        sides = [_tensor(draft, side) for side in (left, right)]
        if not any(_broadcasts(*shapes) for shapes in itertools.permutations(map(shape_of, sides))):
            raise InputError(f"The two sides of the condition on {reference.name!r} differ in shape.")
        if isinstance(bound, Reference) or reference.place or not is_continuous or not _takes_bounds(entry):
            # A tie has no mass, and is where PyMC starts its samplers.
            _require_that(draft, (operator.le if is_continuous or "=" in sign else operator.lt)(*sides))
            continue
        ends = bounds.setdefault(reference.name, list(_support(entry)))
        is_upper = reference is left
        ends[is_upper] = (np.minimum if is_upper else np.maximum)(ends[is_upper], bound)
    for name, (lower, upper) in bounds.items():
        if not np.all(lower < upper):
            raise ModelError(f"The prior of {name!r} has no mass in that interval.")
        _bound(draft, name, *(None if np.isinf(end).all() else end for end in (lower, upper)))


def _takes_bounds(entry: Entry) -> bool:
    if entry.kind != "free_RVs" or family(entry.variable) in ("", "flat", "half_flat"):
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
            base = rv.owner.clone().outputs[rv.index]
            pm.logcdf(base, entry.initial)
            truncated = pm.Truncated.dist(base, lower, upper, shape=shape_of(rv))
            truncated.tag = rv.tag
            draft.substitute({rv: truncated})
