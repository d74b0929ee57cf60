"""From a `Target` to its normaliser, with an error, a verdict and draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array

from ..target import Target
from .density import LIKELIHOOD, PRIOR
from .diagnose import lost_to_overflow, lost_to_rounding, require_no_nan
from .effort import Effort, OutOfTime
from .joint import JointLevel
from .loop import Level, Outcome, settle
from .path import pointwise_path, tempered_path
from .routes import Routes
from .survey import WHOLE_PRIOR

MOST_DIMENSIONS = 250_000


@dataclass
class Answer:
    log_z: float
    se: float
    fit: float
    fit_se: float
    diagnostics: dict[str, Any]
    path: pd.DataFrame | None = None
    """log Z and the mean log likelihood, with their errors, by the likelihood's power."""
    reasons: list[str] = field(default_factory=list)
    some_draws: Array = field(default_factory=lambda: np.empty(0))


class Sampler:
    def __init__(
        self, target: Target, rng: np.random.Generator, effort: Effort | None = None, route: str = "auto"
    ):
        if (size := target.layout.size) > MOST_DIMENSIONS:
            raise ModelError(f"The model has {size:,} free parameters; the limit is {MOST_DIMENSIONS:,}.")
        self.target, self.effort, self._rng = target, effort or Effort(), rng
        self.routes = Routes(target, rng, self.effort, route)
        self.prior_mass = Answer(0.0, 0.0, 0.0, 0.0, {})
        """What each integral is divided by."""

    def has_valid_parameters(self) -> bool:
        """Whether no value of one latent makes the prior of another undefined."""
        prior = self.routes.prior
        return prior.can_be_drawn or bool(
            np.isfinite(self.routes.terms(prior.rough_draws[:512])[:, PRIOR]).all()
        )

    def mass_of_prior(self, target_se: float) -> Answer:
        with self.effort.sharing(1 / 2):
            return self.integrate(WHOLE_PRIOR, target_se / 2, route="auto")[0]

    def integrate(
        self,
        weights: Array,
        target_se: float = 0.1,
        route: str | None = None,
        *,
        witnesses: Array | None = None,
        path: bool = False,
        replicates: int = 8,
    ) -> tuple[Answer, Callable[[int, np.random.Generator], Array]]:
        """The answer, and a function that draws posterior values as (chain, draw, coordinate)."""
        mass, routes = self.prior_mass, self.routes
        own_se = math.sqrt(target_se**2 - min(mass.se, target_se / 2) ** 2)

        def estimate(weights: Array, route: str, cheap: float, given: Array | None = None) -> Outcome:
            return settle(routes.levels(weights, route, given, replicates), own_se, cheap, self.effort)

        result = estimate(weights, route or routes.route, routes.cheap_seconds, witnesses)
        level, summary = result.level, result.level.summary
        reasons = [*result.reasons, *(f"In normalising the prior: {why}" for why in mass.reasons)]
        if not np.isfinite(summary["log_z"]):
            raise ModelError("No particle reached a point of positive density. " + " ".join(reasons))
        with self.effort.off_the_clock():
            values = level.draws(int(np.clip(2e6 // routes.size, 16, 512)), self._rng, rough=True)[0]
            reasons += self._beyond_floats(level, values, weights)
        table, doubts = self._path(result, weights, estimate) if path else (None, [])
        diagnostics = level.diagnostics | {
            "replicates": [log_z - mass.log_z for log_z in level.diagnostics["replicates"]],
            "dimensions": routes.size,
            "missed_mass": result.findings.missed + result.findings.unresolved,
            "log_prior_mass": mass.log_z,
            "evaluations": round(self.effort.spent / routes.cost.gradient),
        }
        log_z = summary["log_z"] - mass.log_z
        se = math.hypot(np.nan_to_num(result.findings.se, nan=math.inf), mass.se)
        power = float(weights[LIKELIHOOD])
        fit, fit_se = power * summary["likelihood"], power * summary["likelihood_se"]
        return Answer(log_z, se, fit, fit_se, diagnostics, table, reasons + doubts, values), level.draws

    def _beyond_floats(self, level: Level, values: Array, weights: Array) -> list[str]:
        terms, prior = self.routes.terms, self.routes.prior
        if not isinstance(level, JointLevel) or not self.routes.is_dense:  # A survey has looked already.
            trial = prior.rough_draws[: len(values) // 2 * prior.exact]
            beyond = 2 * values[::4] - np.median(values, axis=0)
            require_no_nan(self.target, terms, np.vstack([trial, beyond]), values[0])
        return lost_to_overflow(self.target, terms, values, weights) + lost_to_rounding(
            terms, values[::16], weights
        )

    def _path(
        self, result: Outcome, weights: Array, estimate: Callable[[Array, str, float], Outcome]
    ) -> tuple[pd.DataFrame | None, list[str]]:
        self.effort.renew()
        mass, routes = self.prior_mass, self.routes
        try:
            # Tempering from the prior lags behind random scales, and needs a dense fit.
            if not result.level.diagnostics.get("outer") and routes.is_dense:
                return tempered_path(result, lambda: estimate(weights, "prior", routes.cheap_seconds))
            table, doubts = pointwise_path(
                result, weights, lambda at: estimate(at, "auto", 0.05), self.effort
            )
        except OutOfTime:
            return None, ["There was no time for the path. Raise `max_seconds`."]
        return table.assign(log_z=table["log_z"] - mass.log_z, se=np.hypot(table["se"], mass.se)), doubts
