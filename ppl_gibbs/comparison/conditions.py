"""The conditions that users give, read against a model. Text is parsed, and never run."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_gibbs.errors import InputError, unknown
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.draft import Draft
from ppl_gibbs.support.graphs import plain, rebuilt

from .references import OUTSIDE_BRACKETS, Reference

_RELATION = re.compile(r"(<=|>=|==?|<|>)" + OUTSIDE_BRACKETS)
_OR = re.compile(r"\s+or\s+" + OUTSIDE_BRACKETS)

type Side = Reference | Array
type Relation = tuple[Side, str, Side]
"""The sign is "=", "<" or "<="."""


def alternatives(draft: Draft, text: str) -> list[list[Relation]]:
    """The text holds if all the relations of any one list do."""
    options = [list(_parsed(draft, option)) for option in _OR.split(text)]
    if len(options) > 1 and any(sign == "=" for option in options for _, sign, _ in option):
        raise InputError(f'{text!r} joins an equality with "or". Compare those hypotheses one by one.')
    return options


def from_keyword(draft: Draft, text: str, value: Any) -> Iterator[Relation]:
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


def _parsed(draft: Draft, text: str) -> Iterator[Relation]:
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


def as_boolean(draft: Draft, condition: Any) -> Variable:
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
