"""`average`: which terms matter, and what follows if no one model is chosen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, softmax

from ppl_gibbs.errors import InputError
from ppl_gibbs.jobs.runner import Runner
from ppl_gibbs.report.text import printable, with_error
from ppl_gibbs.support.arrays import Array

from .bayes_factors import log_chances, ranked
from .members import Listed, Nested, Rows, sides
from .mixed_draws import Mixture, allotted

_REMARKS_SHOWN = 3


@dataclass(eq=False, repr=False)
class Average:
    models: pd.DataFrame
    """As `compare` ranks them."""
    inclusion: pd.DataFrame
    """For each term, the probability that it belongs, and the Bayes factor for that."""
    reasons: list[str]
    """Why the probabilities cannot be trusted; empty if they can."""
    notes: list[str]
    _members: Listed | Nested
    _seed: int

    @property
    def reliable(self) -> bool:
        return not self.reasons

    @property
    def verdict(self) -> str:
        best = self.models.sort_values("probability", ascending=False, kind="stable").iloc[0]
        chance = with_error(best["probability"], best["probability_se"])
        lead = f"Of {len(self.models)} models, {best.name} is the most probable, at {chance}."
        return (
            lead if self.reliable else f"NOT RELIABLE, since every probability depends on every model. {lead}"
        )

    @property
    def remarks(self) -> list[str]:
        """The first few reasons and notes."""
        lines = [*self.reasons, *self.notes]
        more = len(lines) - _REMARKS_SHOWN
        return lines[:_REMARKS_SHOWN] + [f"The table of models has {more} more notes."] * (more > 0)

    @cached_property
    def _mixture(self) -> Mixture:
        rng = np.random.default_rng(self._seed)
        parts = self._members.parts(allotted(self.models["probability"], rng))
        return Mixture(list(parts), list(self._members.candidates.models.values()), rng)

    @cached_property
    def posterior(self) -> xr.DataTree:
        """Draws from each model in proportion to its probability, made on first use."""
        return self._mixture.posterior(self.reasons)

    def predict(self, data: Any = None) -> xr.DataTree:
        """`posterior` with a `posterior_predictive` group, for new rows if they are given.

        These are a DataFrame for Bambi models, and new values of `pm.Data` by name for PyMC ones.
        """
        return self.posterior.assign(posterior_predictive=xr.DataTree(self._mixture.predictions(data)))

    def plot(self, ax: Any = None) -> Any:
        """Each term's probability before and after the data."""
        from .question_figures import inclusion_panel

        return inclusion_panel(self).draw(ax)

    def __repr__(self) -> str:
        table = self.inclusion.drop(columns="reliable").to_string(float_format="{:.3f}".format)
        lines = [*[table] * (not self.inclusion.empty), self.verdict]
        return printable("\n".join([*lines, *(f"- {line}" for line in self.remarks)]))


def average(
    models: Any,
    terms: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    *,
    prior_probabilities: Mapping[str, float] | Callable[[list[str]], float] | None = None,
    potentials: Mapping[str, str] | None = None,
    runner: Runner | None = None,
    **options: Any,
) -> Average:
    """Average over a dictionary of models, or over all subsets of one model's terms.

    For one model, `terms` are those that may be left out: by default a Bambi formula's common terms. For a
    dictionary they are the variables that only some models have, unless given as {term: names of models}.
    `prior_probabilities` are by name, or a function of a model's list of terms. `options` go to `evidence`.
    """
    for name in options.keys() & {"posterior", "path"}:
        raise InputError(f"{name} applies to one model, not to an average.")
    source = Listed if isinstance(models, Mapping) else Nested
    members = source(models, [terms] if isinstance(terms, str) else terms, potentials, options)
    has = members.has
    if callable(prior_probabilities):
        prior_probabilities = {
            name: prior_probabilities(list(has.columns[row]))
            for name, row in zip(has.index, has.to_numpy(), strict=True)
        }
    log_prior = log_chances(list(has.index), prior_probabilities)
    runner = runner or Runner()
    with runner.held():
        rows = members.rows(runner, log_prior)
    table = ranked(members.candidates, rows, log_prior)
    reasons = [f"{name}: {notes}" for name, notes in table.loc[~table["reliable"], "notes"].items()]
    reasons += [f"{name}: {doubt}" for name, doubt in members.candidates.doubts.items()]
    inclusion = _inclusion(has, rows, log_prior).assign(reliable=not reasons)
    notes = [note for note in dict.fromkeys(table.loc[table["reliable"], "notes"]) if note]
    return Average(table, inclusion, reasons, notes, members, options.get("seed", 0))


def _inclusion(has: pd.DataFrame, rows: Rows, log_prior: Array) -> pd.DataFrame:
    prior = softmax(log_prior) @ has.to_numpy()
    masses, errors = sides(has, rows, log_prior)
    log_odds, se = masses[0] - masses[1], np.sqrt(np.sum(errors**2, axis=(0, 2)))
    columns = {
        "prior_probability": prior,
        "probability": expit(log_odds),
        "probability_se": expit(log_odds) * expit(-log_odds) * se,
        "log_bayes_factor": log_odds - np.log(prior / (1 - prior)),
        "log_bayes_factor_se": se,
    }
    return pd.DataFrame(columns, index=has.columns)
