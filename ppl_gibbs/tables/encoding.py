"""Columns as standardised numbers, in a form that can be stored and applied to new rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array

from .cells import Columns, folded


def commonest_spellings(labels: pd.Series) -> dict[str, str]:
    return {folded(label): label for label in labels.value_counts(ascending=True).index}


@dataclass(frozen=True)
class Encoder:
    """A number is standardised. A category becomes centred indicators, of which two levels need only one."""

    name: str
    centre: list[float]
    scale: float
    levels: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, name: str, values: pd.Series) -> Encoder:
        if values.dtype != object:
            largest = values.abs().max()  # Squares of raw values could overflow.
            return cls(name, [float(values.mean())], float((values / largest).std(ddof=0) * largest))
        spelling = commonest_spellings(values)
        levels = [spelling[key] for key in sorted(spelling)]
        indicators = cls(name, [0.0], 1.0, levels).encode(values)
        return cls(
            name, indicators.mean(axis=0).tolist(), float(np.sqrt(indicators.var(axis=0).sum())), levels
        )

    def codes(self, values: pd.Series) -> Array:
        """Each label's level; −1 where it is missing."""
        known = {folded(level): code for code, level in enumerate(self.levels)}
        codes = values.map(
            {label: known.get(folded(label), -2) for label in values.dropna().unique()}
        ).fillna(-1)
        if (codes == -2).any():
            position = int(np.argmax(codes == -2))
            raise InputError(
                f"Row {values.index[position]} of column {self.name!r} holds {values.iloc[position]!r}, a "
                f"category that the model has never seen. It knows: {', '.join(self.levels)}."
            )
        return codes.to_numpy(int)

    def encode(self, values: pd.Series) -> Array:
        """A row of NaN for a missing cell."""
        if not self.levels:
            return (values.to_numpy(float)[:, None] - self.centre) / self.scale
        codes = self.codes(values)[:, None]
        count = len(self.levels)
        indicators = np.where(codes < 0, np.nan, codes == np.arange(count == 2, count))
        return (indicators - self.centre) / self.scale

    def read(self, columns: Columns) -> pd.Series:
        if (name := columns.find(self.name)) is None:
            raise InputError(f"The new rows have no column {self.name!r}, which the model needs.")
        return columns.cells[name].labels() if self.levels else columns.numbers(name)


def encode_all(encoders: list[Encoder], values: list[pd.Series], rows: int) -> Array:
    """Scaled so that the columns' mean variance is one, as random features expect."""
    inputs = np.hstack([np.empty((rows, 0)), *map(Encoder.encode, encoders, values, strict=True)])
    return inputs * np.sqrt(inputs.shape[1] / max(len(encoders), 1))
