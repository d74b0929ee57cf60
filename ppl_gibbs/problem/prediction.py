"""Predictions for new rows from posterior draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ppl_gibbs.arrays import Array
from ppl_gibbs.errors import InputError
from ppl_gibbs.problem.likelihoods import Likelihood

_NUMBERS_AT_ONCE = 8_000_000


def tails(level: float) -> list[float]:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
    return [(1 - level) / 2, (1 + level) / 2]


@dataclass(frozen=True)
class Predictor:
    likelihood: Likelihood
    coefficients: Array
    """(draw, column of the design[, class])"""
    drawn: dict[str, Array]
    """Draws of the likelihood's unknown parameters."""

    def _chunks(self, design: Array, fixed: dict[str, Any]) -> Any:
        """(rows, η as (draw, row[, class]), parameters), a few rows at a time."""
        per_row = self.coefficients.size // self.coefficients.shape[1]
        for rows in np.array_split(np.arange(len(design)), 1 + len(design) * per_row // _NUMBERS_AT_ONCE):
            eta = np.moveaxis(np.tensordot(design[rows], self.coefficients, (1, 1)), 0, 1)
            parameters = {name: value[rows] if np.ndim(value) else value for name, value in fixed.items()}
            yield rows, eta, parameters | {name: draws[:, None] for name, draws in self.drawn.items()}

    def log_density(self, design: Array, y: Array, fixed: dict[str, Any]) -> Array:
        """Of each row's response under the posterior predictive distribution."""
        parts = [
            logsumexp(self.likelihood.evaluate(eta, np.tile(y[rows], (len(eta), 1)), **parameters), axis=0)
            for rows, eta, parameters in self._chunks(design, fixed)
        ]
        return np.concatenate(parts) - np.log(len(self.coefficients))

    def probabilities(self, design: Array, classes: int) -> Array:
        return np.exp([self.log_density(design, np.full(len(design), code), {}) for code in range(classes)]).T

    def summary(
        self, design: Array, fixed: dict[str, Any], level: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        """The mean and central interval of a new response; for a loss, which cannot make one, of η."""
        parts = []
        for _, eta, parameters in self._chunks(design, fixed):
            draws = eta if self.likelihood.loss else self.likelihood.draw(eta, rng, **parameters)
            parts.append(
                np.vstack(
                    [draws.mean(axis=0), np.quantile(draws, tails(level), axis=0, method="inverted_cdf")]
                )
            )
        table = pd.DataFrame(np.hstack(parts).T, columns=["mean", "lower", "upper"])
        if self.likelihood.name.startswith("bernoulli"):
            table["mean"] = np.exp(self.log_density(design, np.ones(len(design), int), {}))
        return table
