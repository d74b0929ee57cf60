"""A Gaussian problem stated as ridge regression."""

from functools import cached_property
from typing import Any

import numpy as np

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.spectrum import Spectrum

from .priors import VariancePrior


class Conjugate:
    """Columns stretched so that all coefficients share one prior."""

    def __init__(self, problem: Any):
        if not problem.has_closed_form:
            raise ModelError(
                "There is a closed form only for the normal likelihood, with one fixed noise_sd and a fixed "
                "prior_sd, or with ridge= and noise_sd=VariancePrior(...). Use pg.evidence(problem.model())."
            )
        self.problem = problem
        self.noise: float | VariancePrior = problem.parameters["noise_sd"]
        unit = 1.0 if isinstance(self.noise, VariancePrior) else self.noise
        self.penalty = float((unit / problem.prior_sd) ** 2)
        """λn"""
        self.stretch = np.ones(problem.p + problem.intercept)
        self.stretch[: int(problem.intercept)] = problem.intercept_sd / problem.prior_sd

    @property
    def known_variance(self) -> float:
        if isinstance(self.noise, VariancePrior):
            raise ModelError("This quantity is implemented for known noise only.")
        return self.noise**2

    def columns(self, features: Array) -> Array:
        return self.problem.design(features) * self.stretch if self.problem.intercept else features

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.columns(self.problem.features), self.problem.y)
