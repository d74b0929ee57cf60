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
from .density import LIKELIHOOD, PRIOR, Density
from .diagnose import lost_to_overflow, lost_to_rounding
from .integrator import Integral, Integrator
from .replicates import summarise
from .survey import WHOLE_PRIOR, Prior, Survey, take_survey

MOST_DIMENSIONS = 6000
_DEFAULT_SECONDS = 60
_FEWEST_EVALUATIONS = 2_000_000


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
    def __init__(self, target: Target, rng: np.random.Generator, budget: float | None = None):
        if (size := target.layout.size) > MOST_DIMENSIONS:
            raise ModelError(
                f"The model has {size:,} free parameters; the limit is {MOST_DIMENSIONS:,}. "
                "Integrate out Gaussian latents, or use fewer."
            )
        self.density, self._rng = Density(target), rng
        self.budget = budget or max(_DEFAULT_SECONDS / self.density.seconds, _FEWEST_EVALUATIONS)
        with self.density.compiling():
            self.prior = Prior(target, rng)
        self._prior_survey: Survey | None = None
        self._prior_mass: Integral | None = None

    def survey(self, weights: Array, hints: Array | None = None) -> Survey:
        return take_survey(self.density, self.prior, weights, self._rng, hints)

    def has_valid_parameters(self) -> bool:
        """Whether no value of one latent makes the prior of another undefined."""
        plain = self.density.plain(WHOLE_PRIOR)
        values = self.prior.rough_draws
        return self.prior.can_be_drawn or bool(
            np.isfinite(self.density.evaluate(plain, values).terms[:, PRIOR]).all()
        )

    def normalise_by(self, part: "Sampler", target_se: float) -> None:
        """Divide by the mass of `part`'s prior. The rest of this one's must integrate to one."""
        survey = part.survey(WHOLE_PRIOR)
        self._prior_survey = survey if part is self else None
        self._prior_mass = mass = Integrator(
            survey, None, target_se / 2, self.budget / 2, self._rng
        ).automatic()
        mass.reasons += lost_to_overflow(part.density, self._some_points(mass), survey.data_pull, WHOLE_PRIOR)

    def _some_points(self, integral: Integral) -> Array:
        return np.concatenate(integral.replicates.draws(128, self._rng, moves=0))

    def integrate(
        self,
        weights: Array,
        target_se: float = 0.1,
        route: str = "auto",
        *,
        witnesses: Array | None = None,
        path: bool = False,
        replicates: int = 8,
    ) -> tuple[Answer, Callable[[int, np.random.Generator], Array]]:
        """The answer, and a function that draws posterior values as (chain, draw, coordinate)."""
        mass = self._prior_mass
        log_mass, mass_se = (mass.log_z, mass.sampling_se) if mass else (0.0, 0.0)
        if not self.prior.exact and not self._prior_survey:
            self._prior_survey = self.survey(WHOLE_PRIOR)
        own_se = math.sqrt(target_se**2 - min(mass_se, target_se / 2) ** 2)
        integrator = Integrator(
            self.survey(weights, witnesses), self._prior_survey, own_se, self.budget, self._rng
        )
        integrator.fewest_replicates = replicates
        integrator.prior_has_funnel = bool(mass and mass.has_funnel)
        integral = {
            "auto": lambda: integrator.automatic(None if witnesses is None else witnesses[::4]),
            "fitted": integrator.from_fits,
            "prior": integrator.from_prior,
            "poor fit": integrator.from_poor_fit,
        }[route]()
        if not np.isfinite(integral.log_z):
            raise ModelError("No particle reached a point of positive density; " + " ".join(integral.reasons))

        survey, runs = integrator.survey, integral.replicates
        reasons = [
            *integral.reasons,
            *(f"In normalising the prior: {why}" for why in (mass.reasons if mass else [])),
        ]
        integrator.budget += self.budget
        table = _path(integrator, integral, reasons) if path else None
        points = self._some_points(integral)
        reasons += lost_to_overflow(self.density, points, survey.data_pull, weights)
        values = survey.values(points)
        reasons += lost_to_rounding(self.density, values[::16], weights)
        diagnostics = {
            "route": integral.route,
            "dimensions": self.density.size,
            "modes": len(survey.modes.fits),
            "stages": max(len(plan.stages) for plan in runs.plans) - 1,
            "resamplings": float(np.mean([trace[:, 2].sum() for trace in runs.traces])),
            "particles": runs.particles,
            "replicates": (runs.log_zs - log_mass).tolist(),
            "missed_mass": integral.missed_mass,
            "log_prior_mass": log_mass,
            "evaluations": self.density.evaluations,
        }

        def draws(count: int, rng: np.random.Generator) -> Array:
            chains = runs.draws(count, rng)
            return survey.values(np.concatenate(chains)).reshape(chains.shape)

        log_z = integral.log_z - log_mass
        se = math.hypot(integral.se, mass_se)
        fit, fit_se = (survey.power * runs.summary[name] for name in ("likelihood", "likelihood_se"))
        return Answer(log_z, se, fit, fit_se, diagnostics, table, reasons, values), draws


def _path(integrator: Integrator, integral: Integral, reasons: list[str]) -> pd.DataFrame:
    """Temper from the prior, unless the integral did, and add any doubts that this raises to `reasons`."""
    tempered = integral if integral.route == "prior" else integrator.from_prior()
    if tempered is not integral:
        reasons += [f"Along the path: {reason}" for reason in tempered.reasons]
        if abs(tempered.log_z - integral.log_z) > 4 * math.hypot(tempered.se, integral.se) + 0.02:
            reasons.append("The path from the prior ends at another value than the route from the fit.")
    powers = np.array([stage.weights[LIKELIHOOD] for stage in tempered.replicates.plans[0].stages])
    first = np.count_nonzero(powers == 0)
    traces = np.array(tempered.replicates.traces)
    return pd.DataFrame(
        summarise(traces[:, first:, 0], traces[:, first:, 1], traces[:, [first - 1], 0]), powers[first:]
    )
