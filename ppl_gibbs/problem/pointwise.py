"""A likelihood's value for each row, as a graph or as numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.graph_key import Opaque, graph_key
from ppl_gibbs.support.numpy_mode import interpreted

from .likelihoods import Likelihood

type Parameters = Mapping[str, Any]


@dataclass(frozen=True)
class Pointwise:
    likelihood: Likelihood

    def log_density(self, eta: Any, y: Any, **parameters: Any) -> Any:
        """The symbolic pointwise log likelihood, or minus the loss."""
        if self.likelihood.loss:
            return -self._called(self.likelihood.loss, eta, y, **parameters)
        return pm.logp(self._called(self.likelihood.distribution, eta, **parameters), y, warn_rvs=False)

    def _called(self, function: Any, eta: Any, *y: Any, **parameters: Any) -> Any:
        try:
            result = function(eta, *map(pt.as_tensor, y), **parameters)
            if not isinstance(result, pt.TensorVariable):
                raise TypeError(f"it returned {type(result).__name__}")
        except Exception as error:
            raise InputError(
                f"The likelihood {self.likelihood.name!r} failed ({type(error).__name__}: {error}). Its "
                "arguments are symbolic, so use pm.math or pytensor.tensor, such as pm.math.where for "
                "np.where, and no `if`. An array parameter needs a value for each row, unless all rows share "
                "it."
            ) from error
        if result.ndim != eta.ndim - self.likelihood.per_class:
            raise InputError(
                f"The likelihood {self.likelihood.name!r} must give one value for each row, not a sum."
            )
        return result

    def identity(self) -> Any:
        """What the functions compute, which their names would not tell."""
        parameters = {name: pt.scalar() for name in self.likelihood.parameters}
        eta, y = (pt.matrix(), pt.lvector()) if self.likelihood.per_class else (pt.vector(), pt.vector())
        try:
            key = graph_key([eta, y, *parameters.values()], [self.log_density(eta, y, **parameters)])
        except InputError as error:
            raise Opaque from error
        return self.likelihood.name, dict(self.likelihood.parameters), self.likelihood.simulate, key

    def evaluate(self, eta: Array, y: Array, fixed: Parameters, drawn: Parameters | None = None) -> Array:
        """`log_density` in NumPy. η is (draw, row[, class]); `drawn` parameters have a value a draw."""
        evaluate = batched_over_draws(
            lambda eta, **given: [self.log_density(eta, y, **fixed, **given)], eta, drawn or {}
        )
        return evaluate(len(eta), np.random.default_rng(0), eta, *(drawn or {}).values())[0]

    def draw(self, eta: Array, rng: np.random.Generator, **parameters: Any) -> Array:
        """A response for each row of η."""
        if self.likelihood.simulate:
            return self.likelihood.simulate(eta, rng)
        if not self.likelihood.distribution:
            raise InputError(
                f"The loss {self.likelihood.name!r} has no distribution to draw responses from; give "
                "simulate=."
            )
        return interpreted(
            [], self._called(self.likelihood.distribution, pm.math.as_tensor(eta), **parameters), rng
        )()

    def is_discrete(self, rows: int, **parameters: Any) -> bool:
        eta = pm.math.zeros((rows, 2) if self.likelihood.per_class else (rows,))
        return bool(
            self.likelihood.distribution
            and "int" in self._called(self.likelihood.distribution, eta, **parameters).dtype
        )


def batched_over_draws(expressions: Callable[..., list[Any]], eta: Array, drawn: Parameters) -> Any:
    """The user's functions see one draw, whose shapes are those of the model."""
    symbols = [pt.tensor(shape=np.shape(values)[1:], dtype="float64") for values in (eta, *drawn.values())]
    return Batched(expressions(symbols[0], **dict(zip(drawn, symbols[1:], strict=True))), symbols)
