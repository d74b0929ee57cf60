"""The paper's data generators."""

from typing import Any, Literal

import numpy as np

from ppl_gibbs.errors import positive, require_known, whole
from ppl_gibbs.support.arrays import Array

from .features import Activation, RandomFeatures
from .likelihoods import Likelihood, resolve
from .population import Dense, Departures, Factored, Population
from .teacher import Responses

type Teacher = Literal["linear", "features"]

_INSPECTED_ROWS = 3000


class Experiment:
    """Fixed random features and a fixed teacher, from which any number of data sets can be drawn.

    The "linear" teacher is xᵀw* with ‖w*‖ = 1. The "features" teacher uses the first `teacher_width`
    features, with weights of unit norm or, if `teacher_sd` is given, drawn from N(0, teacher_sd²).
    `anisotropic` draws each input's variance uniformly between 0 and 2. Responses follow the `likelihood`,
    whose parameters are further arguments; a `noise_sd` defaults to the root of `noise_variance`.
    """

    def __init__(
        self,
        width: int,
        *,
        d: int = 400,
        activation: Activation = "relu",
        standardise: bool = False,
        noise_variance: float = 0.1,
        teacher: Teacher = "linear",
        teacher_width: int = 400,
        teacher_sd: float | None = None,
        anisotropic: bool = False,
        seed: int = 0,
        likelihood: str | Likelihood = "normal",
        **parameters: Any,
    ):
        require_known("teacher", ["linear", "features"], teacher)
        self.width = whole("width", width)
        self._is_linear = teacher == "linear"
        widest = width if self._is_linear else max(width, whole("teacher_width", teacher_width))
        self.features = RandomFeatures(d, widest, activation, standardise=standardise, seed=seed)
        self.noise_sd = parameters.get("noise_sd", float(np.sqrt(positive("noise_variance", noise_variance))))
        if "noise_sd" in resolve(likelihood).parameters:
            parameters["noise_sd"] = self.noise_sd
        self.responses = Responses(likelihood, **parameters)
        self._rng = np.random.default_rng([seed, 1])
        self._input_sd = np.sqrt(self._rng.uniform(0, 2, d)) if anisotropic else np.ones(d)
        weights = self._rng.standard_normal(d if self._is_linear else teacher_width)
        scale = 1 / np.linalg.norm(weights) if teacher_sd is None else positive("teacher_sd", teacher_sd)
        self.teacher_weights = weights * scale

    def noiseless(self, n: int) -> tuple[Array, Array]:
        """Features and the teacher's output for n new inputs."""
        return self._rows(whole("n", n), self._rng)

    def _rows(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        inputs = rng.standard_normal((n, self.features.d)) * self._input_sd
        features = self.features(inputs)
        seen = inputs if self._is_linear else features[:, : len(self.teacher_weights)]
        return features[:, : self.width], seen @ self.teacher_weights

    def departures(self) -> Departures:
        """From rows of its own, so that later data sets stay as they were."""
        return Departures.of(*self._rows(_INSPECTED_ROWS, np.random.default_rng(0)))

    def sample(self, n: int) -> tuple[Array, Array]:
        """A new data set: features (n × width) and responses."""
        features, signal = self.noiseless(n)
        return features, self.responses.draw(signal, self._rng)

    @property
    def _directions(self) -> Array:
        return self.features.weights.T * self._input_sd / np.sqrt(self.features.d)

    @property
    def _teacher(self) -> tuple[Array, Array]:
        """Its weights on standardised inputs and on the features, of which one set is zero."""
        weights, width = self.teacher_weights, self.features.width
        if self._is_linear:
            return weights * self._input_sd, np.zeros(width)
        return np.zeros(self.features.d), np.pad(weights, (0, width - len(weights)))

    def population(self) -> Population:
        """The moments of the features and the signal."""
        mean, covariance, with_inputs = self.features.exact_moments(self._directions)
        on_inputs, on_features = self._teacher
        cross = with_inputs @ on_inputs + covariance @ on_features
        signal = float(mean @ on_features), float(on_inputs @ on_inputs + on_features @ cross)
        return Population(Dense(covariance), mean, cross, *signal).narrowed(self.width)

    def limiting_population(self) -> Population:
        """What `population` tends to as d grows: each unit is a linear one plus noise of its own."""
        features, directions = self.features, self._directions
        scale = float(np.sqrt(np.mean(self._input_sd**2)))
        mean, variance, linear = features.moments_at(scale)
        factor, floor = np.sqrt(linear) / scale * directions, max(variance - linear, 0)
        on_inputs, on_rest = self._teacher
        on_inputs = on_inputs + on_rest @ factor
        # Units differ in length by 1/√d, which shifts the signal by as much. The rest averages to 1/d.
        lengths = np.linalg.norm(directions, axis=1)
        grid = np.linspace(lengths.min(), lengths.max(), 1 if self._is_linear else 33)
        signal_mean = float(on_rest @ np.interp(lengths, grid, [features.moments_at(at).mean for at in grid]))
        cross = factor @ on_inputs + floor * on_rest
        signal_variance = float(on_inputs @ on_inputs + floor * on_rest @ on_rest)
        population = Population(
            Factored(factor, floor), np.full(len(factor), mean), cross, signal_mean, signal_variance
        )
        return population.narrowed(self.width)
