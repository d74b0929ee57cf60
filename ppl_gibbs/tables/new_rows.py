"""Rows that are to be predicted, read as the training rows were."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array

from .columns import Columns, is_named_as_identifier
from .encoding import Encoder, encode_all
from .summaries import Summaries


class NewRows:
    def __init__(self, frame: pd.DataFrame, encoders: list[Encoder]):
        self._given, self._encoders = Columns(frame), encoders
        self._aside = Summaries(self._given).certain
        self.columns = self._given.without(list(self._aside))
        self.positions = np.setdiff1d(np.arange(len(frame)), list(self._aside))
        """Of the rows that are observations, among those given."""
        if not len(self.positions):
            raise InputError("There are no rows to predict.")
        self._values = [encoder.read(self.columns) for encoder in encoders]
        self.inputs = encode_all(encoders, self._values, len(self.positions))
        """NaN where a number is missing or a category unknown."""

    def identifiers(self, target: str) -> pd.DataFrame:
        """The columns of text, or named as identifiers, that the model does not use."""
        used = {self._given.find(name) for name in [target, *(encoder.name for encoder in self._encoders)]}
        carried = {
            name: cells.column.to_numpy()
            for name, cells in self._given.cells.items()
            if name not in used
            and (cells.kind != "number" or is_named_as_identifier(name))
            and cells.labels().values.count()
        }
        return pd.DataFrame(carried, index=range(len(self._given.frame)))

    def notes(self, training: Array) -> list[str]:
        """For each row given, what makes its prediction less certain. `training` holds encoded inputs."""
        notes: list[list[str]] = [[] for _ in range(len(self._given.frame))]
        for row, why in self._aside.items():
            notes[row].append(f"no observation: {why}")
        for row, note in self._remarks(training):
            notes[self.positions[row]].append(note)
        return ["; ".join(own) for own in notes]

    def _remarks(self, training: Array) -> Iterator[tuple[int, str]]:
        starts = np.cumsum([0, *(len(encoder.centre) for encoder in self._encoders)])
        for encoder, values, start in zip(self._encoders, self._values, starts, strict=False):
            own, known = self.inputs[:, start], training[:, start]
            for row in np.flatnonzero(np.isnan(own)).tolist():
                cell = values.iloc[row]
                yield (
                    row,
                    f"{encoder.name} is " + ("missing" if pd.isna(cell) else f"the unseen category {cell!r}"),
                )
            for row in np.flatnonzero((own < known.min() - 1e-9) | (own > known.max() + 1e-9)).tolist():
                yield row, f"{encoder.name} is outside the training range"
