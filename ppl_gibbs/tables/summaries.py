"""Rows that are no observations: the header again, notes at the foot, and statistics of the rest."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import ignoring_warnings

from .cells import tidy
from .columns import Columns

_TOTAL = r"\b(?:sub-?)?totals?\b|^sum\b"
_STATISTICS: dict[str, Callable[..., Any]] = {
    _TOTAL: np.nansum,
    r"^(?:mean|average|avg)\b": np.nanmean,
    r"^median\b": np.nanmedian,
    r"^(?:s\.?d|std|stdev|st\.? dev|standard deviation)\b": lambda block, axis: np.nanstd(
        block, axis, ddof=1
    ),
    r"^min(?:imum)?\b": np.nanmin,
    r"^max(?:imum)?\b": np.nanmax,
    r"^count\b": lambda block, axis: np.isfinite(block).sum(axis),
}
_LONGEST_FOOT, _MOST_CHECKED = 12, 20
# Totals may be rounded, or older than the last edit. Without a label they must be closer, and stand out.
_LABELLED_SHARE, _UNLABELLED_SHARE, _STANDING_OUT = 0.25, 0.02, 3
_SHARE_OF_SD = 0.1


class Summaries:
    """Rows are given by position. A word such as "average" is only a category, unless the numbers agree."""

    def __init__(self, columns: Columns):
        self._columns, self._count = columns, len(columns.frame)
        self._numbers = [c.rough_numbers(columns.mark) for c in columns.cells.values() if c.kind == "number"]
        self.certain: dict[int, str] = dict.fromkeys(self._headers(), "repeats the header")
        self.doubtful: dict[int, str] = {}
        """With the name of the column that raises the doubt."""
        labelled = [
            (name, pattern, rows)
            for name, cells in columns.cells.items()
            if len(cells.matching("|".join(_STATISTICS)))
            for pattern in _STATISTICS
            if len(rows := cells.matching(pattern))
        ]
        self._foot = self._find_foot({row for *_, rows in labelled for row in rows[-_LONGEST_FOOT:]})
        with ignoring_warnings(category=RuntimeWarning):
            for name, pattern, rows in labelled:
                self._judge(name, pattern, rows)
        self._find_unlabelled_total()
        self.doubtful = {row: name for row, name in self.doubtful.items() if row not in self.certain}

    def _texts(self, row: int) -> list[str]:
        return [tidy(cell) for cell in self._columns.frame.iloc[row].dropna() if tidy(cell)]

    def _headers(self) -> list[int]:
        frame = self._columns.frame
        header = [tidy(name) for name in frame.columns if tidy(name)]
        if len(header) < 2:
            return []
        named = frame.iloc[:, [bool(tidy(name)) for name in frame.columns].index(True)]
        suspects = np.flatnonzero(
            named.astype(object).map(lambda cell: isinstance(cell, str) and cell.strip() == header[0])
        )
        return [row for row in suspects.tolist() if self._texts(row) == header]

    def _find_foot(self, labelled: set[int]) -> int:
        """Where the last rows begin that each have a label, or hold only words that occur nowhere else."""
        start = self._count
        while start > max(self._count - _LONGEST_FOOT, 1):
            if self._is_note(start - 1):
                self.certain[start - 1] = "a note"
            elif start - 1 not in labelled and start - 1 not in self.certain:
                break
            start -= 1
        return start

    def _is_note(self, row: int) -> bool:
        texts, columns = self._texts(row), self._columns.cells.values()
        if len(texts) != 1 or len(columns) < 2 or not re.search(r"[^\W\d]{2}\S* .*[^\W\d]", texts[0]):
            return False
        return sum(len(cells.matching(f"^{re.escape(texts[0])}$")) for cells in columns) < 2

    def _judge(self, name: str, pattern: str, rows: Array) -> None:
        cells, is_total = self._columns.cells[name], pattern == _TOTAL
        is_data = np.arange(self._count) < self._foot
        is_data[[*rows, *self.certain]] = False
        starts = dict(zip(rows.tolist(), [0, *rows[:-1]], strict=True))

        def agrees(row: int, fewest: int) -> bool:
            """With the rows since the last such label, or with all."""
            own = starts[row] + np.flatnonzero(is_data[starts[row] : row])
            return any(
                len(block) >= fewest and self._agrees(row, pattern, block)
                for block in (own, np.flatnonzero(is_data))
            )

        if len(rows) > 1 and np.mean([agrees(row, 2) for row in rows[:_MOST_CHECKED]]) >= 0.8:
            self.certain |= dict.fromkeys(starts, "sums up other rows")
            return
        labels = cells.column.iloc[rows].map(tidy)
        for row in rows[~labels.duplicated(keep=False).to_numpy()][-_MOST_CHECKED:].tolist():
            if (is_total or row >= self._foot) and (cells.kind != "category" or agrees(row, 5)):
                self.certain[row] = "sums up other rows"
            elif row >= self._foot:
                self.doubtful[row] = name

    def _agrees(self, row: int, pattern: str, block: Array) -> bool:
        """Whether at least half of the row's numbers are that statistic of the block."""
        matches = []
        for column in self._numbers:
            if np.isfinite(column[row]):
                expected = _STATISTICS[pattern](column[block], axis=0)
                tolerance = _SHARE_OF_SD * np.nanstd(column[block])
                tolerance += _LABELLED_SHARE * abs(expected) * (pattern == _TOTAL)
                matches.append(abs(column[row] - expected) <= tolerance)
        return bool(matches) and 2 * sum(matches) >= len(matches) + (pattern != _TOTAL)

    def _find_unlabelled_total(self) -> None:
        votes: Counter[int] = Counter()
        for column in self._numbers if self._count > 2 else []:
            values = np.nan_to_num(column, posinf=0, neginf=0)
            values[list(self.certain)] = 0
            row = int(np.argmax(np.abs(values)))
            own, others = values[row], np.delete(values, row)
            is_close = abs(own - others.sum()) <= _UNLABELLED_SHARE * abs(own)
            votes[row] += bool(is_close and abs(own) > _STANDING_OUT * np.abs(others).max())
        for row, count in votes.items():
            if count and 2 * count >= sum(np.isfinite(column[row]) for column in self._numbers):
                if count > 1:
                    self.certain[row] = "sums up other rows"
                elif row in (0, self._foot - 1):
                    self.doubtful[row] = next(iter(self._columns.cells))
