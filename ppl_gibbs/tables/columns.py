"""A table's columns by name, read with what the user and the other columns say about their spelling."""

import re
from typing import Any

import pandas as pd

from ppl_gibbs.errors import InputError

from .cells import Cells, Column, Kind, folded, tidy

_IDENTIFIER = re.compile(r"(?i:(^|[\W_])id$|^(index|row)$|^unnamed|^\(column)|[a-z]I[dD]$")


class Columns:
    def __init__(self, frame: pd.DataFrame):
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
        names = [tidy(name) or f"(column {i + 1})" for i, name in enumerate(frame.columns)]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"Two columns are named {name!r}. Rename one.")
        self.frame = frame
        self.cells = {
            name: Cells(name, column) for name, (_, column) in zip(names, frame.items(), strict=True)
        }
        marks = set().union(*(cells.decimal_marks for cells in self.cells.values()))
        self.mark = frame.attrs.get("decimal") or (marks.pop() if len(marks) == 1 else None)

    def without(self, positions: list[int]) -> Columns:
        return Columns(self.frame[~pd.RangeIndex(len(self.frame)).isin(positions)]) if positions else self

    def read(self, name: str, kind: Kind | None = None, spelling: str | None = None) -> Column:
        """The `spelling` serves where nothing in this table settles it."""
        cells, given = self.cells[name], self.frame.attrs
        match kind or cells.kind:
            case "number":
                return cells.numbers(self.mark or spelling, given.get("separator") in (",", None))
            case "date":
                return cells.dates(given.get("date_order") or spelling)
        return cells.labels()

    def find(self, name: Any) -> str | None:
        if tidy(name) in self.cells:
            return tidy(name)
        matches = [own for own in self.cells if folded(own) == folded(name)]
        if len(matches) > 1:
            raise InputError(f"{name!r} could mean any of the columns {matches}. Write it exactly.")
        return matches[0] if matches else None


def is_named_as_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name))
