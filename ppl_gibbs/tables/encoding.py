"""Columns as standardised numbers, in a form that can be stored and applied to new rows."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array

from .cells import MISSING, Column, Kind, folded
from .columns import Columns

EMPTY = "(empty)"
"""The category of an input's empty cells."""


def in_one_case(labels: pd.Series) -> pd.Series:
    """Each label in its commonest spelling, unless all differ only in letter case, as AA and Aa do."""
    spelling = {folded(label): label for label in labels.value_counts(ascending=True).index}
    if len(spelling.keys() - MISSING) < 2:
        return labels
    return labels.map({label: spelling[folded(label)] for label in labels.dropna().unique()}).astype(object)


@dataclass(frozen=True)
class Encoder:
    """A number is standardised. A category becomes centred indicators, of which two levels need only one."""

    name: str
    centre: list[float]
    scale: float
    levels: list[str] = field(default_factory=list)
    is_date: bool = False
    unit: str | None = None
    """None in a model of format 1, which did not store it."""
    spelling: str | None = None

    @classmethod
    def fit(cls, name: str, column: Column) -> Encoder:
        values = column.values
        if column.kind != "category":
            largest = values.abs().max()  # Squares of raw values could overflow.
            scale = float((values / largest).std(ddof=0) * largest)
            return cls(
                name, [float(values.mean())], scale, [], column.kind == "date", column.unit, column.spelling
            )
        levels = sorted(values.fillna(EMPTY).unique(), key=lambda level: (folded(level), level))
        encoder = cls(name, [0.0], 1.0, levels)
        shares = (np.bincount(encoder.codes(values)) / len(values))[len(levels) == 2 :]
        return replace(encoder, centre=shares.tolist(), scale=float(np.sqrt(shares @ (1 - shares))))

    @property
    def kind(self) -> Kind:
        return "category" if self.levels else "date" if self.is_date else "number"

    def codes(self, values: pd.Series) -> Array:
        """Each label's level; −1 where it has none."""
        keys = Counter(map(folded, self.levels))
        loose = {folded(level): code for code, level in enumerate(self.levels) if keys[folded(level)] == 1}
        exact, labels = {level: code for code, level in enumerate(self.levels)}, values.fillna(EMPTY)
        codes = {label: exact.get(label, loose.get(folded(label), -1)) for label in labels.unique()}
        return labels.map(codes).to_numpy(int)

    def encode(self, values: pd.Series) -> Array:
        """A row of NaN for a missing number or an unknown category."""
        if not self.levels:
            return (values.to_numpy(float)[:, None] - self.centre) / self.scale
        codes = self.codes(values)[:, None]
        count = len(self.levels)
        indicators = np.where(codes < 0, np.nan, codes == np.arange(count == 2, count))
        return (indicators - self.centre) / self.scale

    def read(self, columns: Columns) -> pd.Series:
        """New cells, as the training cells were read."""
        if (name := columns.find(self.name)) is None:
            raise InputError(f"The new rows have no column {self.name!r}, which the model needs.")
        values, kind, unit, _ = columns.read(name, self.kind, self.spelling)
        if self.unit is None:
            if unit != "%":
                return values
            # Format 1 took 45% as 45 from text, and as 0.45 from a workbook.
            return min(values, values / 100, key=lambda reading: abs(reading.median() - self.centre[0]))
        if kind == "number" and unit != self.unit and (all([unit, self.unit]) or "%" in (unit, self.unit)):
            learnt = f"in {self.unit!r}" if self.unit else "without a unit"
            columns.cells[name].reject(
                values.notna() & (values != 0),
                f"{{}}, but the model learnt this column {learnt}",
                "Write it in the same way.",
            )
        return values


def encode_all(encoders: list[Encoder], values: list[pd.Series], rows: int) -> Array:
    """Centred, and scaled so that the columns' mean variance is one, as random features expect."""
    inputs = np.hstack([np.empty((rows, 0)), *map(Encoder.encode, encoders, values, strict=True)])
    return inputs * np.sqrt(inputs.shape[1] / max(len(encoders), 1))
