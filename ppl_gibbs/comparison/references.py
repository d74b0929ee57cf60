"""A model's variables and their elements as users name them, such as "beta[2]" or "dose[high]"."""

import re
from typing import NamedTuple

from pytensor.graph.basic import Variable

from ppl_gibbs.errors import InputError, unknown
from ppl_gibbs.support.draft import Draft
from ppl_gibbs.support.graphs import plain, shape_of

OUTSIDE_BRACKETS = r"(?![^(\[]*[)\]])"
"""Ends a pattern that must not match inside a name such as Bambi's "bs(x, df=4)"."""
_ELEMENT = re.compile(r"(.*?)\s*\[(.*)\]", re.DOTALL)


class Reference(NamedTuple):
    name: str
    place: tuple[int, ...] = ()

    @classmethod
    def of(cls, draft: Draft, text: str) -> Reference:
        """An index is a label of its dimension, as ArviZ prints it, or else a position."""
        known, text = draft.named("free_RVs", "deterministics"), str(text).strip()
        if text in known:
            return cls(text)
        name, items = found.groups() if (found := _ELEMENT.fullmatch(text)) else (text, "")
        if name not in known:
            raise unknown("parameter", name, known)
        shape, dims = shape_of(known[name]), draft.entries[name].dims
        # The label of an interaction holds commas itself.
        parts = items.split(",") if len(shape) != 1 else [items]
        if len(parts) > len(shape):
            raise InputError(f"{text!r} has too many indices: {name!r} has shape {shape}.")
        labels = [draft.coords.get(dims[axis]) if dims else None for axis in range(len(parts))]
        return cls(name, tuple(map(_position, [name] * len(parts), parts, labels, shape, strict=False)))

    def value(self, draft: Draft) -> Variable:
        return plain(draft[self.name])[self.place] if self.place else plain(draft[self.name])


def _position(name: str, item: str, labels: tuple[object, ...] | None, length: int) -> int:
    item, shown = item.strip().strip("'\""), list(map(str, labels or range(length)))
    if item in shown:
        return shown.index(item)
    # Among labels that are numbers, a position would be mistaken for one.
    if (
        re.fullmatch(r"-?\d+", item)
        and -length <= int(item) < length
        and not (labels and _has_numbers(shown))
    ):
        return int(item) % length
    raise unknown(f"element of {name!r}:", item, shown)


def _has_numbers(labels: list[str]) -> bool:
    return any(re.fullmatch(r"-?[\d.]+", label) for label in labels)
