"""How a teacher's signal becomes a response."""

from functools import cached_property
from typing import Any

import numpy as np

from ppl_gibbs.errors import InputError, require_known
from ppl_gibbs.support.arrays import Array

from .likelihoods import BUILT_IN, Likelihood, resolve
from .priors import checked, is_prior


class Responses:
    def __init__(self, likelihood: str | Likelihood, link: str | None = None, **parameters: Any):
        self.likelihood = likelihood = resolve(likelihood, link)
        self.is_gaussian = likelihood is BUILT_IN["normal"]
        if likelihood.per_class:
            raise InputError(
                f"The teacher has one signal a row, but {likelihood.name} needs one for each class."
            )
        require_known(f"argument for the {likelihood.name} likelihood:", likelihood.parameters, *parameters)
        self.parameters = dict(likelihood.parameters) | parameters
        for name, value in self.parameters.items():
            if value is None or is_prior(value):
                raise InputError(f"The teacher's {likelihood.name} likelihood needs a value for {name}=.")
            shared = len(value) if np.ndim(value) and likelihood not in BUILT_IN.values() else None
            self.parameters[name] = checked(name, value, shared, name in likelihood.positive)

    @cached_property
    def _sampler(self) -> Any:
        from .pointwise import Pointwise  # The closed forms need no PyMC.

        return Pointwise(self.likelihood).sampler(**self.parameters)

    def draw(self, signal: Array, rng: np.random.Generator) -> Array:
        if self.is_gaussian:
            return signal + self.parameters["noise_sd"] * rng.standard_normal(len(signal))
        try:
            return self._sampler(signal, rng)
        except ValueError as error:
            raise InputError(
                f"No {self.likelihood.name} responses can be drawn for signals up to "
                f"{np.abs(signal).max():.3g}: {str(error).splitlines()[0]}"
            ) from error
