"""The candidate models' features, and the priors that they share."""

from dataclasses import dataclass

import numpy as np

from ppl_gibbs.problem.features import RandomFeatures
from ppl_gibbs.problem.priors import LogNormalPrior, VariancePrior
from ppl_gibbs.support.arrays import Array

ACTIVATIONS = ("relu", "tanh", "quadratic")
INTERCEPT, LINEAR, RANDOM = KINDS = ("intercept", "linear", "random features")
# The features have unit total variance, so the weights' sd is the signal's. Its logarithm is normal with:
LOG_SCALE = LogNormalPrior(0.5, 1.5)
INTERCEPT_SD = 10.0
NOISE = VariancePrior(0.1, 1e-10)
# The directions that a Gram matrix loses would need a prior scale a million times the noise to matter.
GRAM_FLOOR = 1e-12
_NARROWEST = 8
_CHUNK_ROWS = 8192


@dataclass(eq=False)
class Candidate:
    kind: str
    activation: str
    width: int

    @property
    def name(self) -> str:
        if self.kind == RANDOM:
            return f"{self.width} {self.activation} features"
        return "intercept only" if self.kind == INTERCEPT else self.kind


def widths(n: int, classes: int, is_sampled: bool) -> list[int]:
    """From a few features to beyond 2n, or to where the decomposition or the sampler would be too slow."""

    def is_affordable(p: int) -> bool:
        rank = min(n, p)
        if is_sampled:
            return rank * classes <= 1000 and n * rank * classes <= 1e6
        return rank <= 3000 and n * p <= 6e7

    widest = _NARROWEST
    while widest < max(2 * n, 256) and is_affordable(2 * widest):
        widest *= 2
    return [p for p in (widest // 4**k for k in range(6, -1, -1)) if p >= _NARROWEST]


def random_map(candidate: Candidate, inputs: Array, seed: int) -> RandomFeatures | None:
    if candidate.kind != RANDOM:
        return None
    return RandomFeatures(inputs.shape[1], candidate.width, candidate.activation, bias=True, seed=seed)


class Design:
    """A candidate's features, centred and scaled to unit total variance on the training rows."""

    def __init__(self, candidate: Candidate, inputs: Array, features: RandomFeatures | None):
        self._is_linear = candidate.kind == LINEAR
        self._map = features
        self.training = self._raw(inputs)
        self._centre = self.training.mean(axis=0)
        self.training -= self._centre
        self._scale = np.sqrt(np.einsum("ij,ij->", self.training, self.training) / len(inputs)) or 1.0
        self.training /= self._scale

    def _raw(self, inputs: Array) -> Array:
        if not self._map:
            return inputs.copy() if self._is_linear else inputs[:, :0].copy()
        features = np.empty((len(inputs), self._map.width))
        for start in range(0, len(inputs), _CHUNK_ROWS):
            features[start : start + _CHUNK_ROWS] = self._map(inputs[start : start + _CHUNK_ROWS])
        return features

    def __call__(self, inputs: Array) -> Array:
        return (self._raw(inputs) - self._centre) / self._scale


def features_of(candidate: Candidate, inputs: Array, seed: int) -> Array:
    return Design(candidate, inputs, random_map(candidate, inputs, seed)).training
