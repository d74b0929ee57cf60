"""`bayes_factor`: is there an effect?"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_gibbs.errors import InputError, ModelError, require_known
from ppl_gibbs.report.text import factor, printable, with_error
from ppl_gibbs.sampling.prepared import PreparedModel
from ppl_gibbs.sampling.result import Evidence
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.draft import Draft
from ppl_gibbs.support.graphs import plain, shape_of

from .bayes_factors import ranked, row_of
from .candidates import Candidates, plain_model
from .hypotheses import restrict
from .references import Reference

_DIRECTIONS = ("two-sided", "greater", "less")
_PRIOR_DRAWS = 200_000
_MOST_PRIOR_NUMBERS = 20_000_000


@dataclass(eq=False, repr=False)
class BayesFactor:
    """For the alternative against the null."""

    parameter: str
    hypotheses: dict[str, str]
    """The "null" and the "alternative", in words."""
    null: tuple[float, float]
    """A point is an interval of no length."""
    table: pd.DataFrame
    """The two hypotheses, as `compare` ranks them."""
    models: dict[str, pm.Model]
    _reference: Reference
    _size: int
    _candidates: Candidates
    _alternative: Evidence = field(repr=False)

    @property
    def variable(self) -> str:
        """The one that the parameter is, or is an element of."""
        return self._reference.name

    @property
    def log_bayes_factor(self) -> float:
        return float(np.subtract(*self.table.loc[["alternative", "null"], "log_bayes_factor"]))

    @property
    def se(self) -> float:
        return float(self.table["log_bayes_factor_se"].max(skipna=False))

    @property
    def reliable(self) -> bool:
        return bool(self.table["ranking_reliable"].all())

    @property
    def notes(self) -> list[str]:
        """Any reasons for doubt, and remarks."""
        first, second = self.table["notes"]
        each = [f"Under the {name}: {notes}" for name, notes in self.table["notes"].items() if notes]
        return each if first != second else [first] * bool(first)

    @property
    def posterior(self) -> xr.DataTree:
        """Under the alternative."""
        return self._alternative.posterior

    @property
    def posterior_draws(self) -> Array:
        """A row for each draw, and a column for each element."""
        draws = self.posterior["posterior"].dataset[self.variable][:, :, *self._reference.place]
        return draws.to_numpy().reshape(math.prod(draws.shape[:2]), -1)

    @property
    def elements(self) -> list[str]:
        """The labels of the columns of `posterior_draws`."""
        draws = self.posterior["posterior"].dataset[self.variable][0, 0, *self._reference.place]
        return [
            ", ".join(map(str, labels))
            for labels in itertools.product(*(draws[dim].values for dim in draws.dims))
        ]

    @cached_property
    def prior_draws(self) -> Array:
        """Under the alternative. A variable with a flat prior is held at its posterior median."""
        call, posterior = self._candidates.calls["alternative"], self.posterior["posterior"]
        held = self._candidates.prepared["alternative"].flat
        model = call["model"]
        if held:
            model = restrict(
                model, **{name: posterior[name].median(["chain", "draw"]).values for name in held}
            )
        settings = {key: call[key] for key in ("seed", "potentials", "prior_scale") if key in call}
        prepared = PreparedModel(model, **settings, priors=call.get("priors"))
        count = min(_PRIOR_DRAWS, 100 + _MOST_PRIOR_NUMBERS // prepared.size)
        return prepared.prior_draws(lambda x: plain(x)[self._reference.place], self._reference.name, count)

    @property
    def sentence(self) -> str:
        """The result as a paper would give it."""
        log_factor, words = self.log_bayes_factor, self.hypotheses
        if math.isnan(log_factor):
            return f"NOT RELIABLE: there is no estimate for {words['alternative']} against {words['null']}."
        better, worse = ("alternative", "null")[:: 1 if log_factor >= 0 else -1]
        sentence = (
            f"{'' if self.reliable else 'NOT RELIABLE: '}The data are {factor(abs(log_factor))} times as "
            f"probable under {words[better]} as under {words[worse]} (log BF10 = "
            f"{with_error(log_factor, self.se)}, Monte Carlo error)."
        )
        if self._size > 1:
            return sentence
        low, median, high = np.quantile(self.posterior_draws, [0.025, 0.5, 0.975])
        digits = max(1 - math.floor(math.log10((high - low) / 4 or 1)), 0)
        interval = f"{median:.{digits}f} (95% interval {low:.{digits}f} to {high:.{digits}f})"
        return f"{sentence} Under {words['alternative']}, the posterior median is {interval}."

    def plot(self, ax: Any = None) -> Any:
        """The prior and the posterior under the alternative, and the null."""
        from .question_figures import parameter_panel

        return parameter_panel(self).draw(ax)

    def __repr__(self) -> str:
        return printable("\n".join([self.sentence, *(f"- {note}" for note in self.notes)]))


def bayes_factor(
    model: Any,
    parameter: str,
    null: float | tuple[float | None, float | None] = 0,
    direction: Literal["two-sided", "greater", "less"] = "two-sided",
    *,
    potentials: Mapping[str, str] | None = None,
    **options: Any,
) -> BayesFactor:
    """Test one parameter of a PyMC or Bambi model, such as "d" or "beta[2]", or a whole vector at once.

    `null` is a value or an interval. The alternative is the model's prior outside it: on both sides, or only
    above or below. `options` go to `evidence`.
    """
    require_known("direction", _DIRECTIONS, direction)
    model = plain_model(model)
    reference = Reference.of(draft := Draft(model), parameter)
    if (shape := shape_of(reference.value(draft))) and (isinstance(null, tuple) or direction != "two-sided"):
        raise ModelError(
            f"{parameter!r} has shape {shape}, so it can be tested only against one value. For a direction "
            f'or an interval name one element, such as "{reference.name}[0]".'
        )
    models = {"null": restrict(model, **{parameter: null})}
    ends = null if isinstance(null, tuple) else (null, null)
    lower, upper = (
        sign * math.inf if end is None else float(end) for sign, end in zip((-1, 1), ends, strict=True)
    )
    sides = {"less": f"{parameter} < {lower:g}", "greater": f"{parameter} > {upper:g}"}
    sides = {
        side: words
        for (side, words), end in zip(sides.items(), (lower, upper), strict=True)
        if direction in (side, "two-sided") and math.isfinite(end)
    }
    if not sides:
        raise InputError(f"The null leaves no values of {parameter!r} in the direction {direction!r}.")
    words = {"null": _in_words(parameter, lower, upper), "alternative": " or ".join(sides.values())}
    if len(sides) == 2 and lower == upper:
        models["alternative"], words["alternative"] = model, f"{parameter} ≠ {lower:g}"
    else:
        exact = {"less": f"{parameter} < {lower!r}", "greater": f"{parameter} > {upper!r}"}
        models["alternative"] = restrict(model, " or ".join(exact[side] for side in sides))
    candidates = Candidates(models, potentials, options)
    results = {name: candidates.estimate(name) for name in models}
    rows = {name: row_of(result, False, candidates.n) for name, result in results.items()}
    table = ranked(candidates, rows, np.zeros(2))
    return BayesFactor(
        parameter,
        words,
        (lower, upper),
        table,
        models,
        reference,
        math.prod(shape),
        candidates,
        results["alternative"],
    )


def _in_words(parameter: str, lower: float, upper: float) -> str:
    if lower == upper:
        return f"{parameter} = {lower:g}"
    if math.isinf(upper):
        return f"{parameter} ≥ {lower:g}"
    return f"{lower:g} ≤ " * math.isfinite(lower) + f"{parameter} ≤ {upper:g}"
