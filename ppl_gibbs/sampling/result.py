"""The result of `evidence`, and its file."""

import html
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ppl_gibbs.report.text import printable, with_error
from ppl_gibbs.support import files

from .data_key import DataKey
from .labels import restored, storable


@dataclass(eq=False, repr=False)
class Evidence:
    """An estimate of log Z = log E_prior[likelihood^(β/n)], in nats. At β = n it is the log evidence."""

    FORMAT = 2

    log_partition: float
    se: float
    """The standard error, widened so that two of them cover about 95%."""
    kl: float
    """D(posterior ‖ prior), not divided by n."""
    kl_se: float
    fit: float
    """The posterior mean of −β L_E, the log likelihood at β = n. log Z = fit − kl."""
    fit_se: float
    n: int
    beta: float
    reasons: list[str]
    """Why the estimate cannot be trusted, and what to change; empty if it can."""
    notes: list[str]
    observations: str
    """A digest of the observed values."""
    data_key: DataKey
    """By which `compare` recognises the same data."""
    is_loss: bool
    """Whether the likelihood holds terms that are not normalised densities."""
    diagnostics: dict[str, Any]
    settings: dict[str, Any]
    path: pd.DataFrame | None
    """log Z, KL and risk along β, if `path=True` was passed."""
    _draws: xr.DataTree | Callable[[], xr.DataTree] = field(default_factory=xr.DataTree)

    @property
    def reliable(self) -> bool:
        return not self.reasons

    @property
    def log_evidence(self) -> float:
        if not self.is_bayesian:
            raise AttributeError(
                f"At β = {self.beta:g} and n = {self.n} the normaliser is not an evidence; use log_partition."
            )
        return self.log_partition

    @property
    def is_bayesian(self) -> bool:
        return math.isclose(self.beta, self.n)

    @property
    def expected_risk(self) -> float:
        """The posterior mean of the loss per observation, E L_E."""
        return -self.fit / self.beta

    @property
    def bic_plus(self) -> float:
        """E L_E + KL/β = −(log Z)/β, per observation; smaller is better."""
        return -self.log_partition / self.beta

    @property
    def posterior(self) -> xr.DataTree:
        """Constrained, named draws with their pointwise log likelihood, made on first use."""
        if callable(self._draws):
            self._draws = self._draws()
        return self._draws

    def to_dict(self) -> dict[str, Any]:
        """Everything but the key, the path and the draws."""
        return {
            item.name: getattr(self, item.name)
            for item in fields(self)
            if item.name not in ("data_key", "path", "_draws")
        }

    def save(self, path: str | Path) -> None:
        """Write a netCDF file, which `load` and ArviZ both read."""
        files.write(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        tree = storable(self.posterior)
        stored = self.to_dict() | {"data_key": asdict(self.data_key)}
        tree.attrs = {"format": self.FORMAT, "kind": "evidence", "evidence": json.dumps(stored)}
        if self.path is not None:
            tree["beta_path"] = self.path.to_xarray()
        return bytes(tree.to_netcdf(engine="h5netcdf"))

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Evidence:
        path = None
        if "beta_path" in tree.children:
            path = tree["beta_path"].to_dataset().to_dataframe().reset_index(drop=True)
            tree = tree.drop_nodes("beta_path")
        stored = json.loads(tree.attrs["evidence"])
        tree.attrs = {}
        # Format 1 has no key, but it has the data.
        key = stored.pop("data_key", None)
        data_key = (
            DataKey(**key)
            if key
            else DataKey.of([y.values for y in tree["observed_data"].to_dataset().values()])
        )
        return cls(**stored, data_key=data_key, path=path, _draws=restored(tree))

    def plot(self, ax: Any = None) -> Any:
        """Each replicate's estimate about the pooled one; with a path, log Z and KL along β."""
        from .figures import panels  # An evidence alone needs no report.

        return panels(self)[-1].draw(ax)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Evidence)
            and json.dumps(self.to_dict()) == json.dumps(other.to_dict())
            and (other.path is None if self.path is None else self.path.equals(other.path))
            and storable(self.posterior).equals(storable(other.posterior))
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_draws": self.posterior}

    def __repr__(self) -> str:
        name = "log evidence" if self.is_bayesian else f"log Z at β={self.beta:g}"
        rows = [
            (name, with_error(self.log_partition, self.se) + ("" if self.reliable else "  NOT RELIABLE")),
            ("fit", with_error(self.fit, self.fit_se)),
            ("KL penalty", with_error(self.kl, self.kl_se)),
            ("BIC⁺", f"{with_error(self.bic_plus, self.se / self.beta)} per observation, n = {self.n}"),
            ("verdict", "reliable" if self.reliable else "not reliable: the true error may be far larger"),
        ]
        width = max(len(label) for label, _ in rows)
        lines = [f"{label:<{width}}  {text}" for label, text in rows]
        return printable("\n".join([*lines, *(f"- {line}" for line in [*self.reasons, *self.notes])]))

    def _repr_html_(self) -> str:
        colour = "#1a7f37" if self.reliable else "#cf222e"
        style = f"border-left: 4px solid {colour}; padding-left: 1em; white-space: pre-wrap"
        return f'<pre style="{style}">{html.escape(repr(self))}</pre>'
