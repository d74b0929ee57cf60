"""What the cells of a column mean: numbers, dates or category labels, and which are missing."""

import re
import unicodedata
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array

from . import dates
from .numbers import CURRENCY, Numbers

MISSING = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"}
_NO_NUMBER = {*MISSING, *"-–—.", "--", "none", "missing", "n.a.", "#div/0!", "#value!", "#num!", "#ref!"}
# A few texts such as "1st" or "10 mg" serve well as categories.
_MOST_WORDED_LABELS = 10
_REMEDY = "Correct it, leave the column out with --drop, or use --categorical if it holds labels."

type Kind = Literal["number", "date", "category"]


class Column(NamedTuple):
    values: pd.Series
    """Floats, or objects for labels. NaN is missing."""
    kind: Kind
    unit: str = ""
    spelling: str | None = None
    """The decimal mark, or the order of day, month and year, where the cells depend on it."""


def tidy(name: Any) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).replace("\ufeff", "").split()))


def folded(name: Any) -> str:
    """Equal for names that differ only in letter case, spacing, a final stop, or how letters are stored."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().removesuffix(".")


class Cells:
    """One column. Each distinct value is examined once."""

    def __init__(self, name: str, column: pd.Series):
        self.name, self.column = name, column
        if pd.api.types.is_timedelta64_dtype(column):
            column = column.dt.total_seconds()
        is_typed = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
        self._typed = column.astype("float64") if is_typed else None
        try:
            self._codes, distinct = pd.factorize(column.iloc[:0] if is_typed else column.astype(object))
        except TypeError:
            self._codes, distinct = pd.factorize(column.astype(str))
        # A last, empty entry stands for the cells that pandas already knows to be missing.
        values = [*distinct, ""]
        self._texts = pd.Series([str(value) for value in values], dtype="str").str.strip()
        self._is_blank = self._texts.str.lower().isin(_NO_NUMBER).to_numpy()
        self._numbers = Numbers(self._texts, np.array([isinstance(value, str) for value in values]))
        self._by_mark: dict[str, Array] = {}

    @cached_property
    def kind(self) -> Kind:
        if self._typed is not None:
            return "number"
        if isinstance(self.column.dtype, pd.CategoricalDtype):
            return "category"
        is_number, units = self._numbers.is_number, self._numbers.units
        is_usual = (units == self._unit) & (len(self._texts) > _MOST_WORDED_LABELS + 1)
        if self._are_most(is_number & (is_usual | self._has_unit(f"|%|{CURRENCY}"))):
            return "number"
        return (
            "date" if any(self._are_most(np.isfinite(days)) for days in self._days.values()) else "category"
        )

    def _are_most(self, chosen: Array) -> bool:
        return bool(chosen[self._codes].sum() >= max(np.sum(~self._is_blank[self._codes]) / 2, 1))

    def _has_unit(self, pattern: str) -> Array:
        units = pd.Series(self._numbers.units)
        return units.isin([unit for unit in units.unique() if re.fullmatch(pattern, unit)]).to_numpy()

    @cached_property
    def _unit(self) -> str:
        """The commonest. A currency is often written only on some cells."""
        units = pd.Series(self._numbers.units[self._codes][self._numbers.is_number[self._codes]])
        common = units.value_counts().index.tolist() or [""]
        return common[1] if not common[0] and common[1:] and re.fullmatch(CURRENCY, common[1]) else common[0]

    @cached_property
    def _days(self) -> dict[str, Array]:
        return dates.readings(self._texts)

    @property
    def decimal_marks(self) -> set[str]:
        return self._numbers.marks if self.kind == "number" else set()

    def matching(self, pattern: str) -> Array:
        """The positions of the cells whose text contains it, in any letter case."""
        return np.flatnonzero(self._texts.str.contains(pattern, case=False).to_numpy()[self._codes])

    def rough_numbers(self, hint: str | None) -> Array:
        """NaN for whatever is no number. The `hint` is the decimal mark, unless the cells show it."""
        if self._typed is not None:
            return self._typed.to_numpy()
        if (mark := self._mark(hint) or ".") not in self._by_mark:
            self._by_mark[mark] = self._numbers.values(mark)
        return self._by_mark[mark][self._codes]

    def _mark(self, hint: str | None) -> str | None:
        return min(marks) if len(marks := self._numbers.marks) == 1 else hint

    def numbers(self, hint: str | None, is_point_usual: bool) -> Column:
        values = self.rough_numbers(hint)
        self.reject(np.isinf(values), "{}, which is too large", "Leave the cell empty if it is missing.")
        if self._typed is not None:
            return Column(self._typed, "number")
        if not self._mark(hint):
            self.reject(
                self._numbers.is_ambiguous(is_point_usual)[self._codes],
                "{}, which could have a decimal mark or a thousands separator",
                "Name the decimal mark with --decimal.",
            )
        is_given = ~self._is_blank[self._codes]
        self.reject(np.isnan(values) & is_given, "{}, which is not a number like the others", _REMEDY)
        may_be_bare = bool(re.fullmatch(CURRENCY, self._unit))
        has_unit = self._has_unit(re.escape(self._unit) + "|" * may_be_bare)[self._codes]
        self.reject(~has_unit & is_given & (values != 0), "{}, in another unit than the others", _REMEDY)
        return Column(pd.Series(values, self.column.index), "number", self._unit, self._mark(hint))

    def dates(self, hint: str | None) -> Column:
        """The `hint` is the order of day, month and year, unless the cells show it."""
        counts = {order: np.isfinite(days).sum() for order, days in self._days.items()}
        orders = [order for order, count in counts.items() if count == max(counts.values())]
        order = hint if hint in orders else orders[0]
        days = self._days[order]
        self.reject(
            (np.isnan(days) & ~self._is_blank)[self._codes],
            "{}, which is not a date like the others",
            _REMEDY,
        )
        if hint not in orders:
            self.reject(
                (np.ptp([self._days[other] for other in orders], axis=0) > 0)[self._codes],
                "{}, which could be two different dates",
                f"Name the order of day, month and year with --date-order {' or '.join(orders)}.",
            )
        is_known = order == hint or len(orders) == 1
        return Column(
            pd.Series(days[self._codes], self.column.index), "date", "", order if is_known else None
        )

    def labels(self) -> Column:
        """Only an empty cell is missing. Whole numbers are written the same however they were stored."""
        if self._typed is not None:
            texts = self._typed.map(lambda value: f"{value:.15g}", na_action="ignore")
            return Column(texts.astype(object), "category")
        texts = self._texts.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True).map(tidy)
        labels = texts.astype(object).where(texts != "").to_numpy()[self._codes]
        return Column(pd.Series(labels, self.column.index, object), "category")

    def reject(self, is_faulty: Any, what: str, remedy: str) -> None:
        if np.any(is_faulty):
            position = int(np.argmax(is_faulty))
            cell = repr(tidy(self.column.iloc[position]))
            row = self.column.index[position]
            raise InputError(
                f"Row {row} of column {self.name!r} holds {what.replace('{}', cell, 1)}. {remedy}"
            )
