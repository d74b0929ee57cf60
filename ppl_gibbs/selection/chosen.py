"""The model that `select` chose: it predicts, becomes a PyMC model, and is saved whole."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_gibbs import selection
from ppl_gibbs.analytic.unknown_scale import UnknownScale
from ppl_gibbs.comparison.judge import Judge
from ppl_gibbs.errors import InputError
from ppl_gibbs.report.record import Check
from ppl_gibbs.support import files
from ppl_gibbs.support.arrays import Array, tails
from ppl_gibbs.tables.cells import Columns
from ppl_gibbs.tables.encoding import Encoder, encode_all

from .candidates import Candidate, Design, random_map
from .conjugate import HIGHEST_WITH_COPIES, exact_fit

_ROWS_AT_ONCE = 4096


@dataclass(eq=False, repr=False)
class ChosenModel(Candidate):
    FORMAT = 1

    likelihood: str
    log_evidence: float
    """The mean over draws of the features, by which it was ranked."""
    se: float
    draw_log_evidence: float
    """With the one draw that this model keeps: that nearest to the mean."""
    draw_se: float
    reasons: list[str]
    copies: int
    encoders: list[Encoder]
    target: Encoder
    arrays: dict[str, Array] = field(default_factory=dict)
    """The training data, the features' weights, and any posterior draws."""

    @property
    def reliable(self) -> bool:
        return not self.reasons

    @cached_property
    def _design(self) -> Design:
        if features := random_map(self, self.arrays["inputs"], 0):
            # Stored, not drawn again from a seed, as NumPy's streams may change.
            features.weights = self.arrays["feature_weights"]
            features.offsets = self.arrays["feature_offsets"]
        return Design(self, self.arrays["inputs"], features)

    @cached_property
    def exact(self) -> UnknownScale:
        return exact_fit(self._design.training, self.arrays["y"], self.copies)

    @cached_property
    def _sampled(self) -> tuple[Any, dict[str, Any]]:
        return selection.sampled.stored_predictor(self.likelihood, self.target, self.arrays)

    def _inputs(self, columns: Columns) -> Array:
        if not len(columns.index):
            raise InputError("There are no rows to predict.")
        values = [encoder.read(columns) for encoder in self.encoders]
        return encode_all(self.encoders, values, len(columns.index))

    def predict(self, frame: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
        """For each row, the mean and central interval of its target, or each class's probability.

        A row with a missing input gets no prediction, and a `note` that says so.
        """
        tails(level)
        columns = Columns(frame)
        inputs = self._inputs(columns)
        complete = np.isfinite(inputs).all(axis=1)
        if not complete.any():
            raise InputError("Every row has a missing cell in a column that the model needs.")
        table = self.predict_encoded(inputs[complete], level).set_axis(np.flatnonzero(complete))
        table = table.reindex(range(len(inputs))).set_axis(columns.index)
        if not complete.all():
            table["note"] = np.where(complete, "", "an input is missing")
        return table if self.reliable else table.assign(reliable=False)

    def predict_encoded(self, inputs: Array, level: float = 0.9) -> pd.DataFrame:
        chunks = np.array_split(inputs, 1 + len(inputs) // _ROWS_AT_ONCE)
        return pd.concat([self._summary(self._design(chunk), level) for chunk in chunks], ignore_index=True)

    def _summary(self, features: Array, level: float) -> pd.DataFrame:
        if self.likelihood == "normal":
            return self.exact.summary(features, level)
        predictor, fixed = self._sampled
        design = np.insert(features, 0, 1, axis=1)
        if not self.target.levels:
            return predictor.summary(design, fixed, level, 0)
        probabilities = predictor.probabilities(design, len(self.target.levels), fixed)
        table = pd.DataFrame(probabilities, columns=[f"P({label})" for label in self.target.levels])
        table.insert(0, "prediction", np.array(self.target.levels, object)[probabilities.argmax(axis=1)])
        return table

    def log_density(self, frame: pd.DataFrame) -> pd.Series:
        """The log predictive density, or probability, of each row's target; NaN where a cell is missing."""
        columns = Columns(frame)
        inputs = self._inputs(columns)
        response = self.target.read(columns)
        y = self.target.codes(response) if self.target.levels else response.to_numpy()
        complete = np.isfinite(inputs).all(axis=1) & response.notna().to_numpy()
        features = self._design(inputs[complete])
        result = np.full(len(y), np.nan)
        if self.likelihood == "normal":
            result[complete] = self.exact.log_density(features, y[complete])
        else:
            predictor, fixed = self._sampled
            result[complete] = predictor.log_density(np.insert(features, 0, 1, axis=1), y[complete], fixed)
        return pd.Series(result, columns.index)

    def model(self) -> Any:
        """A `pm.Model` of the target in its own units, whose evidence is `draw_log_evidence`."""
        is_capped = self.likelihood == "normal" and self.exact.bounds[1] == HIGHEST_WITH_COPIES
        highest = HIGHEST_WITH_COPIES if is_capped else np.inf
        return selection.sampled.problem_of(
            self._design.training, self.arrays["y"], self.likelihood, self.target, highest
        ).model()

    def check(self, seed: int = 0) -> Check:
        """Sample `model()` and hold its evidence against the one that the search found."""
        name = "the chosen model's evidence, sampled afresh"
        run = selection.sampled.evidence(self.model(), seed=seed)
        return Judge(1).estimate(name, run.to_dict(), self.draw_log_evidence, self.draw_se)

    def save(self, path: str | Path) -> None:
        """Write a netCDF file that `pg.load` reads. It holds the encoded training rows."""
        files.write(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        stored = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "arrays"}
        variables = {
            name: ([f"{name}_{axis}" for axis in range(array.ndim)], array)
            for name, array in self.arrays.items()
        }
        attributes = {
            "format": self.FORMAT,
            "kind": "chosen model",
            "model": json.dumps(stored, default=asdict),
        }
        return bytes(xr.Dataset(variables, attrs=attributes).to_netcdf(engine="h5netcdf"))

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> ChosenModel:
        stored = json.loads(tree.attrs["model"])
        stored["encoders"] = [Encoder(**encoder) for encoder in stored["encoders"]]
        stored["target"] = Encoder(**stored["target"])
        return cls(**stored, arrays={str(name): array.values for name, array in tree.data_vars.items()})

    def __repr__(self) -> str:
        doubt = "" if self.reliable else ", NOT RELIABLE"
        return (
            f"ChosenModel({self.name}, {self.likelihood}, target {self.target.name!r}, log evidence "
            f"{self.log_evidence:.2f} ± {self.se:.2f}{doubt})"
        )
