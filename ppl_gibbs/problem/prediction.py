"""Predictions for new rows from posterior draws."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from scipy.special import logsumexp

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array, tails
from ppl_gibbs.support.numpy_mode import interpreted

from .likelihoods import Likelihood
from .pointwise import Pointwise, batched_over_draws
from .specification import Problem

_NUMBERS_AT_ONCE = 8_000_000


def linear_predictor(design: Array, coefficients: Array) -> Array:
    """η as (draw, row[, class])."""
    return np.moveaxis(np.tensordot(design, coefficients, (1, 1)), 0, 1)


@dataclass(frozen=True)
class Predictor:
    likelihood: Likelihood
    coefficients: Array
    """(draw, column of the design[, class])"""
    drawn: dict[str, Array]
    """Draws of the likelihood's unknown parameters."""
    vectors: Collection[str] = ()
    """The fixed parameters that are arrays, but not by row."""

    @classmethod
    def of(cls, problem: Problem, draws: Any) -> Predictor:
        """From the posterior draws of the problem's model."""

        names = ["intercept"] * problem.intercept + ["w"] * bool(problem.p)
        if (
            any(name not in draws for name in names + problem.unknowns)
            or draws.sizes.get("feature", 0) != problem.p
        ):
            raise InputError("That result does not come from this problem's model.")
        flat = {name: np.concatenate(draws[name].values) for name in names + problem.unknowns}
        if problem.intercept:
            flat["intercept"] = flat["intercept"][:, None]
        coefficients = np.hstack([flat.pop(name) for name in names])
        return cls(problem.likelihood, coefficients, flat, problem.vectors)

    def _by_row(self, fixed: dict[str, Any]) -> dict[str, Array]:
        return {name: value for name, value in fixed.items() if np.ndim(value) and name not in self.vectors}

    def log_density(self, design: Array, y: Array, fixed: dict[str, Any]) -> Array:
        """Of each row's response under the posterior predictive distribution."""
        numbers = len(design) * self.coefficients.size // self.coefficients.shape[1]
        parts = []
        for rows in np.array_split(np.arange(len(design)), 1 + numbers // _NUMBERS_AT_ONCE):
            own = fixed | {name: value[rows] for name, value in self._by_row(fixed).items()}
            eta = linear_predictor(design[rows], self.coefficients)
            parts.append(logsumexp(Pointwise(self.likelihood).evaluate(eta, y[rows], own, self.drawn), 0))
        return np.concatenate(parts) - np.log(len(self.coefficients))

    def probabilities(self, design: Array, classes: int, fixed: dict[str, Any]) -> Array:
        return np.exp(
            [self.log_density(design, np.full(len(design), code), fixed) for code in range(classes)]
        ).T

    def simulated(self, design: Array, fixed: dict[str, Any], seed: int) -> Iterator[tuple[Array, Array]]:
        """For each row, a response for each draw and its mean; for a loss, which cannot make one, η.

        Every row is simulated with the same random numbers, so its prediction depends on that row alone.
        """
        count = len(self.coefficients)
        by_row = self._by_row(fixed)
        simulate = self._simulator(fixed, self.drawn | {name: np.zeros(count) for name in by_row})
        for row in range(len(design)):
            own = [np.full(count, values[row]) for values in by_row.values()]
            yield simulate(
                seed, linear_predictor(design[[row]], self.coefficients), *self.drawn.values(), *own
            )

    def summary(self, design: Array, fixed: dict[str, Any], level: float, seed: int) -> pd.DataFrame:
        """The mean and central interval of a new response."""
        shares = tails(level)
        rows = [
            [means.mean(), *np.quantile(draws, shares, method="inverted_cdf")]
            for draws, means in self.simulated(design, fixed, seed)
        ]
        return pd.DataFrame(rows, columns=["mean", "lower", "upper"], dtype=float)

    def _simulator(self, fixed: dict[str, Any], varying: dict[str, Array]) -> Callable[..., Any]:
        """From a seed, one row's η and the parameters that vary by draw: a response and its mean for each."""
        distribution = self.likelihood.distribution
        count = len(self.coefficients)
        if not distribution:
            return lambda _, eta, *__: (eta, eta)

        def response_and_mean(eta: Any, **given: Any) -> list[Any]:
            response = distribution(eta, **fixed | given)
            return [response, _mean(response)]

        if any(draws.ndim > 1 for draws in varying.values()):
            batched = batched_over_draws(response_and_mean, np.zeros((count, 1)), varying)
            return lambda seed, *given: batched(count, np.random.default_rng(seed), *given)
        # Any distribution takes a value for each row, so the draws can stand as rows.
        inputs = [pt.vector(shape=(count,)) for _ in range(1 + len(varying))]
        outputs = response_and_mean(inputs[0], **dict(zip(varying, inputs[1:], strict=True)))
        function = interpreted(inputs, outputs)
        generators = find_rng_nodes(outputs)

        def simulate(seed: int, eta: Array, *given: Array) -> Any:
            reseed_rngs(generators, seed)
            return function(eta[:, 0], *given)

        return simulate


@dataclass(frozen=True)
class Predictive:
    """New rows' responses, by simulation, with the methods of a SciPy distribution."""

    _predictor: Predictor
    _design: Array
    _fixed: dict[str, Any]
    _classes: list[Any]

    def _each(self, statistic: Callable[[Array, Array], Any]) -> Array:
        if self._classes:
            raise InputError("Classes have only their probabilities, mean(), and logpmf().")
        return np.array(
            [statistic(*row) for row in self._predictor.simulated(self._design, self._fixed, 0)]
        ).T

    def mean(self) -> Array:
        """With classes, the probability of each."""
        if self._classes:
            return self._predictor.probabilities(self._design, len(self._classes), self._fixed)
        return self._each(lambda _, means: means.mean())

    def var(self) -> Array:
        return self._each(lambda draws, _: draws.var())

    def std(self) -> Array:
        return np.sqrt(self.var())

    def ppf(self, share: Any) -> Array:
        return self._each(lambda draws, _: np.quantile(draws, share, method="inverted_cdf"))

    def interval(self, level: float) -> tuple[Array, ...]:
        return tuple(self.ppf(tails(level)))

    def logpdf(self, y: Any) -> Array:
        y = np.broadcast_to(y, len(self._design))
        codes = pd.Index(self._classes).get_indexer(y) if self._classes else y
        return self._predictor.log_density(self._design, codes, self._fixed)

    logpmf = logpdf

    def __repr__(self) -> str:
        return f"Predictive({self._predictor.likelihood.name}, {len(self._design)} rows)"


def _mean(response: Any) -> Any:
    """The formula where PyMC has one; otherwise the draws are averaged."""
    try:
        return mean(response)
    except NotImplementedError, UndefinedMomentException:
        return response
