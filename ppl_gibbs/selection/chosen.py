"""The model that `select` chose: it predicts, becomes a PyMC model, and is saved whole."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from ppl_gibbs import selection
from ppl_gibbs.analytic.unknown_scale import UnknownScale
from ppl_gibbs.comparison.judge import Judge
from ppl_gibbs.report.record import Check
from ppl_gibbs.support import files
from ppl_gibbs.support.arrays import Array, tails
from ppl_gibbs.tables.encoding import Encoder
from ppl_gibbs.tables.new_rows import NewRows

from .candidates import Candidate, Design, random_map
from .conjugate import HIGHEST_WITH_COPIES, exact_fit

_ROWS_AT_ONCE = 4096
_DONORS = 16


@dataclass(eq=False, repr=False)
class ChosenModel(Candidate):
    FORMAT = 2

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

    def predict(self, frame: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
        """For each row, its identifiers, and its target's mean and interval or each class's probability.

        A `note` names any input that was filled in, or that lies outside the training rows' range.
        """
        tails(level)
        rows = NewRows(frame, self.encoders)
        table = self.predict_encoded(np.nan_to_num(rows.inputs), level)
        if "lower" in table and (has_gaps := np.isnan(rows.inputs).any(axis=1)).any():
            table.loc[has_gaps, ["lower", "upper"]] = self._widened(
                table[has_gaps], rows.inputs[has_gaps], level
            )
        table = table.set_axis(rows.positions).reindex(range(len(frame)))
        if any(notes := rows.notes(self.arrays["inputs"])):
            table["note"] = notes
        table = table if self.reliable else table.assign(reliable=False)
        return rows.identifiers(self.target.name).join(table, suffixes=(" (given)", "")).set_axis(frame.index)

    def _widened(self, table: pd.DataFrame, inputs: Array, level: float) -> Array:
        """The intervals' ends, with the spread that the missing inputs' possible values add."""
        known, columns = self.arrays["inputs"], ["mean", "lower", "upper"]
        donors = np.random.default_rng(0).choice(known, _DONORS)
        # So few rows would misjudge the spread by chance.
        donors = (donors - donors.mean(axis=0)) * known.std(axis=0) / (donors.std(axis=0) + 1e-6)
        trials = [self.predict_encoded(np.where(np.isnan(inputs), donor, inputs), level) for donor in donors]
        means, lower, upper = np.transpose([trial[columns].to_numpy() for trial in [table, *trials]])
        spread = stats.norm.isf((1 - level) / 2) * means[:, 1:].std(axis=1)
        low, high = (
            means[:, 0] + side * np.hypot(ends[:, 0] - means[:, 0], spread)
            for side, ends in [(-1, lower), (1, upper)]
        )
        # No trial passes a bound of the target, such as zero for counts.
        return np.column_stack([np.maximum(low, lower.min(axis=1)), np.minimum(high, upper.max(axis=1))])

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
        """The log predictive density, or probability, of each row's target; NaN where that is unknown."""
        rows = NewRows(frame, self.encoders)
        response = self.target.read(rows.columns)
        y = self.target.codes(response) if self.target.levels else response.to_numpy()
        is_known = y >= 0 if self.target.levels else np.isfinite(y)
        features, y = self._design(np.nan_to_num(rows.inputs[is_known])), y[is_known]
        result = np.full(len(frame), np.nan)
        if self.likelihood == "normal":
            result[rows.positions[is_known]] = self.exact.log_density(features, y)
        else:
            predictor, fixed = self._sampled
            result[rows.positions[is_known]] = predictor.log_density(
                np.insert(features, 0, 1, axis=1), y, fixed
            )
        return pd.Series(result, frame.index)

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
