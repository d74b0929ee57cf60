"""The candidate models' features, and the priors that they share."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ppl_gibbs.arrays import Array
from ppl_gibbs.problem.features import RandomFeatures

ACTIVATIONS = ("relu", "tanh", "quadratic")
KINDS = ("intercept", "linear", "random features")
# The features have unit total variance, so the weights' sd is the signal's. Its logarithm is normal with:
LOG_SCALE_MEAN, LOG_SCALE_SD = 0.5, 1.5
INTERCEPT_SD = 10.0
_NARROWEST = 8
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Candidate:
    kind: str
    activation: str = ""
    width: int = 0

    @property
    def name(self) -> str:
        if self.kind == KINDS[2]:
            return f"{self.width} {self.activation} features"
        return "intercept only" if self.kind == KINDS[0] else self.kind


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


def raw_features(inputs: Array, features: RandomFeatures) -> Array:
    result = np.empty((len(inputs), features.width))
    for start in range(0, len(inputs), _CHUNK_ROWS):
        result[start : start + _CHUNK_ROWS] = features(inputs[start : start + _CHUNK_ROWS])
    return result


def random_map(candidate: Candidate, inputs: Array, seed: int) -> RandomFeatures | None:
    if candidate.kind != KINDS[2]:
        return None
    return RandomFeatures(inputs.shape[1], candidate.width, candidate.activation, bias=True, seed=seed)


class Design:
    """A candidate's features, centred and scaled to unit total variance on the training rows."""

    def __init__(self, candidate: Candidate, inputs: Array, features: RandomFeatures | None):
        self._candidate, self.random_map = candidate, features
        self.training = self._raw(inputs)
        self._centre = self.training.mean(axis=0)
        self.training -= self._centre
        self._scale = np.sqrt(np.einsum("ij,ij->", self.training, self.training) / len(inputs)) or 1.0
        self.training /= self._scale

    def _raw(self, inputs: Array) -> Array:
        if self.random_map:
            return raw_features(inputs, self.random_map)
        return inputs.copy() if self._candidate.kind == KINDS[1] else inputs[:, :0].copy()

    def __call__(self, inputs: Array) -> Array:
        return (self._raw(inputs) - self._centre) / self._scale


def principal_axes(features: Array) -> tuple[Array, Array]:
    """The squared singular values and left singular vectors, from the smaller Gram matrix.

    That is safe here, as the features are standardised: the directions that it loses would need a prior scale
    a million times the noise to matter.
    """
    n, p = features.shape
    if not p:
        return np.empty(0), np.empty((n, 0))
    squares, vectors = scipy.linalg.eigh(
        features @ features.T if p >= n else features.T @ features, driver="evd"
    )
    kept = squares > 1e-12 * squares[-1]
    return squares[kept], vectors[:, kept] if p >= n else features @ (
        vectors[:, kept] / np.sqrt(squares[kept])
    )
