"""The paper's data generators."""

from typing import Literal

import numpy as np

from ppl_gibbs.errors import positive, require_known, whole
from ppl_gibbs.support.arrays import Array

from .features import Activation, RandomFeatures

type Teacher = Literal["linear", "features"]


class Experiment:
    """Fixed random features and a fixed teacher, from which any number of data sets can be drawn.

    The "linear" teacher is xᵀw* with ‖w*‖ = 1. The "features" teacher uses the first `teacher_width`
    features, with weights of unit norm or, if `teacher_sd` is given, drawn from N(0, teacher_sd²).
    `anisotropic` draws each input's variance uniformly between 0 and 2.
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
    ):
        require_known("teacher", ["linear", "features"], teacher)
        self.width = whole("width", width)
        self._is_linear = teacher == "linear"
        widest = width if self._is_linear else max(width, whole("teacher_width", teacher_width))
        self.features = RandomFeatures(d, widest, activation, standardise=standardise, seed=seed)
        self.noise_sd = float(np.sqrt(positive("noise_variance", noise_variance)))
        self._rng = np.random.default_rng([seed, 1])
        self._input_sd = np.sqrt(self._rng.uniform(0, 2, d)) if anisotropic else np.ones(d)
        weights = self._rng.standard_normal(d if self._is_linear else teacher_width)
        scale = 1 / np.linalg.norm(weights) if teacher_sd is None else positive("teacher_sd", teacher_sd)
        self.teacher_weights = weights * scale

    def noiseless(self, n: int) -> tuple[Array, Array]:
        """Features and the teacher's output for n new inputs."""
        inputs = self._rng.standard_normal((whole("n", n), self.features.d)) * self._input_sd
        features = self.features(inputs)
        seen = inputs if self._is_linear else features[:, : len(self.teacher_weights)]
        return features[:, : self.width], seen @ self.teacher_weights

    def sample(self, n: int) -> tuple[Array, Array]:
        """A new data set: features (n × width) and responses."""
        features, signal = self.noiseless(n)
        return features, signal + self.noise_sd * self._rng.standard_normal(n)
