"""What the cells of a column mean: missing, numbers in either spelling, or category labels."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError

_MISSING = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"}
_MISSING_NUMBER = {
    "-",
    "–",
    "—",
    ".",
    "--",
    "none",
    "missing",
    "n.a.",
    "#div/0!",
    "#value!",
    "#num!",
    "#ref!",
}
_MARKS = [(".", ","), (",", ".")]
_POINTED = r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[,]\d{3})+)(?:[.]\d*)?|[.]\d+)(?:e[-+]?\d+)?"
_SPELLINGS = {".": _POINTED, ",": _POINTED.replace("[,]", "\\.").replace("[.]", ",")}


def tidy(name: Any) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).replace("\ufeff", "").split()))


def folded(name: Any) -> str:
    """Equal for names that differ only in letter case, spacing, a final stop, or how letters are stored."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().removesuffix(".")


class Cells:
    """One column. Each distinct value is examined once."""

    def __init__(self, name: str, column: pd.Series):
        self.name = name
        self.index = column.index
        is_typed = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
        self._typed = column.astype("float64") if is_typed else None
        self.is_declared_category = isinstance(column.dtype, pd.CategoricalDtype)
        if self._typed is None:
            try:
                self._codes, distinct = pd.factorize(column.astype(object))
            except TypeError:
                self._codes, distinct = pd.factorize(column.astype(str))
            # A last, empty entry stands for the cells that pandas already knows to be missing.
            values = [*distinct, ""]
            self._is_text = np.array([isinstance(value, str) for value in values])
            self._texts = pd.Series([str(value) for value in values], dtype="str").str.strip()
            self._missing = self._texts.str.lower().isin(_MISSING).to_numpy()
            self._bare = _bare(self._texts, self._missing)
            self._spelt = {
                mark: self._bare.str.fullmatch(pattern).to_numpy() for mark, pattern in _SPELLINGS.items()
            }
            self._blank = self._missing | self._texts.str.lower().isin(_MISSING_NUMBER).to_numpy()

    @property
    def looks_numeric(self) -> bool:
        if self._typed is not None:
            return True
        numbers = (self._spelt["."] | self._spelt[","])[self._codes]
        blank = self._blank[self._codes]
        return not self.is_declared_category and numbers.sum() >= max((~blank).sum() / 2, 1)

    @property
    def decimal_marks(self) -> set[str]:
        """The marks that some cell of text can only be read with."""
        if self._typed is not None or not self.looks_numeric:
            return set()
        return {
            mark for mark, other in _MARKS if np.any(self._spelt[mark] & ~self._spelt[other] & self._is_text)
        }

    def numbers(self, table_mark: str | None, separator: str | None) -> pd.Series:
        """`table_mark` is the decimal mark that the user or the other columns indicate."""
        if self._typed is not None:
            self._reject(
                np.isinf(self._typed.to_numpy()),
                "an infinite number",
                "Leave the cell empty if it is missing.",
            )
            return self._typed
        marks = self.decimal_marks
        mark = marks.pop() if len(marks) == 1 else table_mark
        if mark is None:
            doubtful = "[.,]" if separator == ";" else "," if separator != "," else "$^"
            unclear = (
                self._bare.str.contains(doubtful).to_numpy()
                & self._spelt["."]
                & self._spelt[","]
                & self._is_text
            )
            self._reject(
                unclear[self._codes],
                "{}, which could have a decimal mark or a thousands separator",
                "Name the decimal mark with --decimal.",
            )
            mark = "."
        readable = np.where(self._is_text, self._spelt[mark], self._spelt["."])
        self._reject(
            (~readable & ~self._blank)[self._codes],
            "{}, which is not a number like the others",
            "Correct it, leave the column out with --drop, or use --categorical if it holds labels.",
        )
        plain = self._bare.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        values = (
            plain.where(self._is_text, self._bare).where(readable).astype("float64").to_numpy()[self._codes]
        )
        self._reject(np.isinf(values), "{}, which is too large", "Correct it.")
        return pd.Series(values, self.index)

    def labels(self) -> pd.Series:
        """Text, with NaN for missing cells. Whole numbers are written the same however they were stored."""
        if self._typed is not None:
            return self._typed.map(lambda value: f"{value:.15g}", na_action="ignore").astype(object)
        texts = self._texts.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True).map(tidy)
        return pd.Series(texts.astype(object).where(~self._missing).to_numpy()[self._codes], self.index)

    def _reject(self, faulty: Any, what: str, remedy: str) -> None:
        if np.any(faulty):
            position = int(np.argmax(faulty))
            cell = "" if self._typed is not None else self._texts.iloc[self._codes[position]]
            raise InputError(
                f"Row {self.index[position]} of column {self.name!r} holds {what.format(repr(cell))}. "
                f"{remedy}"
            )


def _bare(texts: pd.Series, missing: Any) -> pd.Series:
    """Without what spreadsheets put around a number."""
    bare = (
        texts.str.normalize("NFKC")
        .str.lower()
        .str.replace("−", "-")
        .str.replace(r"^'|[$€£¥]", "", regex=True)
        .str.strip()
    )
    bare = bare.str.replace(r"[ '’](\d{3})\b", r"\1", regex=True)
    bare = bare.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)
    return bare.str.removesuffix("%").str.strip() if bare[~missing].str.endswith("%").all() else bare


class Columns:
    """A table's cells by tidy column name, with its rows of titles and totals set aside."""

    def __init__(self, frame: pd.DataFrame):
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
        names = [tidy(name) or f"(column {i + 1})" for i, name in enumerate(frame.columns)]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"Two columns are named {name!r}. Rename one.")
        self._separator = frame.attrs.get("separator")
        self.set_aside = _not_data(frame, names)
        kept = frame[~self.set_aside].set_axis(names, axis=1)
        self.index = kept.index
        self.cells = {name: Cells(name, kept[name]) for name in names}
        marks = set().union(*(cells.decimal_marks for cells in self.cells.values()))
        self._mark = frame.attrs.get("decimal") or (marks.pop() if len(marks) == 1 else None)

    def numbers(self, name: str) -> pd.Series:
        return self.cells[name].numbers(self._mark, self._separator)

    def find(self, name: Any) -> str | None:
        if tidy(name) in self.cells:
            return tidy(name)
        matches = [own for own in self.cells if folded(own) == folded(name)]
        if len(matches) > 1:
            raise InputError(f"{name!r} could mean any of the columns {matches}. Write it exactly.")
        return matches[0] if matches else None


def _not_data(frame: pd.DataFrame, names: list[str]) -> Any:
    """In a file: the header again, as on each printed page, and totals or notes at the foot."""
    aside = np.zeros(len(frame), bool)
    if "source" not in frame.attrs or not len(frame):
        return aside
    header = list(map(tidy, frame.columns))
    ends_alike = frame.iloc[:, -1].map(lambda cell: isinstance(cell, str) and cell == frame.columns[-1])
    for position in np.flatnonzero(ends_alike).tolist():
        aside[position] = list(map(tidy, frame.iloc[position])) == header
    for position in range(len(frame) - 1, max(len(frame) - 6, 0), -1):
        texts = [folded(cell) for cell in frame.iloc[position].dropna() if tidy(cell)]
        is_note = len(texts) == 1 and len(names) > 1 and len(texts[0].split()) > 1
        is_total = bool(texts) and re.fullmatch(r"(grand )?(totals?|sum|mean|average):?", texts[0])
        if not (is_note or is_total):
            break
        aside[position] = True
    return aside
