"""Draws from the prior, and whether they can be trusted to follow its density."""

import threading

import numpy as np
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable

from ppl_gibbs.arrays import Array
from ppl_gibbs.sampling.translate.batches import Batched
from ppl_gibbs.sampling.translate.graph import ModelGraph, rebuilt

# Distributions whose density is known to be normalised and to match their random draws. The normaliser of
# any other prior (LKJ, a CustomDist, one cut by a transform) is estimated.
_TRUSTED_MODULES = (
    "pytensor.tensor.random.basic",
    "pymc.distributions.continuous",
    "pymc.distributions.mixture",
    "pymc.distributions.truncated",
)
_TRUSTED_CLASSES = {"ZeroSumNormalRV", "MvStudentTRV", "RandomWalkRV", "PartialObservedRV"}


class Prior:
    """The product of the latents' own distributions, before any prior Potential, in unconstrained values."""

    def __init__(self, graph: ModelGraph, size: int, rng: np.random.Generator):
        self._lock = threading.Lock()
        count = 3072 if size < 80 else 512
        values = rebuilt([graph.unconstrain(name) for name in graph.latents], graph.constants)
        try:
            self._draw = Batched(values, optimise=False)
            trial = self.draw(count, rng)
        except (NotImplementedError, ValueError, TypeError):
            # No random method, or parents that make a parameter invalid.
            trial = np.full((count, size), np.nan)
        self.exact = not np.isnan(trial).any() and all(
            _is_trusted(rv, graph.transforms[name]) for name, rv in graph.latents.items()
        )
        """Whether `draw` follows the density, which is then normalised."""
        self.rough_draws = np.where(np.isfinite(trial), trial, rng.uniform(-2, 2, trial.shape))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        with self._lock:  # A PyTensor function keeps its intermediate values in itself.
            draws = self._draw(count, rng)
        return np.concatenate([draw.reshape(count, -1) for draw in draws], axis=1)


def _is_trusted(rv: Variable, transform: object) -> bool:
    op = rv.owner.op
    known = type(op).__module__ in _TRUSTED_MODULES or type(op).__name__ in _TRUSTED_CLASSES
    return known and (transform is None or type(transform) is type(_default_transform(op, rv)))
