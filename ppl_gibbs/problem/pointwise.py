"""A likelihood's value for each row, as a graph or as numbers."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph.replace import vectorize_graph

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched, in_double, inlined
from ppl_gibbs.support.graph_key import Opaque, graph_key
from ppl_gibbs.support.numpy_mode import interpreted

from .likelihoods import Likelihood

type Parameters = Mapping[str, Any]

# Few enough for the temporary arrays to stay in the processor's cache.
_NUMBERS_AT_ONCE = 2**16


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

    def sampler(self, **parameters: Any) -> Callable[[Array, np.random.Generator], Array]:
        """A function that draws a response for each row of η."""
        if self.likelihood.simulate:
            return self.likelihood.simulate
        if not self.likelihood.distribution:
            raise InputError(
                f"The loss {self.likelihood.name!r} has no distribution to draw responses from; give "
                "simulate=."
            )
        symbol = pt.matrix() if self.likelihood.per_class else pt.vector()
        responses = self._called(self.likelihood.distribution, symbol, **parameters)
        function, generators = interpreted([symbol], responses), find_rng_nodes([responses])

        def draw(eta: Array, rng: np.random.Generator) -> Array:
            reseed_rngs(generators, int(rng.integers(2**62)))
            return function(eta)

        return draw

    def draw(self, eta: Array, rng: np.random.Generator, **parameters: Any) -> Array:
        return self.sampler(**parameters)(eta, rng)

    def is_discrete(self, rows: int, **parameters: Any) -> bool:
        eta = pm.math.zeros((rows, 2) if self.likelihood.per_class else (rows,))
        return bool(
            self.likelihood.distribution
            and "int" in self._called(self.likelihood.distribution, eta, **parameters).dtype
        )


class AtNodes:
    """`log_density` in NumPy, compiled once for any η, responses and values of the unknown parameters."""

    def __init__(
        self, likelihood: Likelihood, y: Array, classes: int, fixed: Parameters, unknown: Parameters
    ):
        """`y` and `unknown` are examples, which give the types."""
        self._per_class = likelihood.per_class
        eta = pt.tensor(shape=(None, classes) if self._per_class else (None,))
        nodes = pt.tensor(shape=(None, *eta.type.shape))
        responses = pt.vector(dtype=y.dtype.name)
        self._symbols = {name: pt.tensor(shape=np.shape(value)) for name, value in unknown.items()}
        (density,) = inlined([Pointwise(likelihood).log_density(eta, responses, **fixed, **self._symbols)])
        self._function = interpreted(
            [nodes, responses, *self._symbols.values()], vectorize_graph(density, {eta: nodes})
        )
        self._lock = threading.Lock()  # A PyTensor function keeps its working arrays.

    def __call__(self, eta: Array, y: Array, parameters: Parameters) -> Array:
        """η is (node, row, latent), and the result (node, row)."""
        values = [np.asarray(parameters[name], float) for name in self._symbols]
        parts = np.array_split(
            eta if self._per_class else eta[..., 0], min(len(eta), 1 + eta.size // _NUMBERS_AT_ONCE)
        )
        with self._lock, np.errstate(all="ignore"), in_double():
            return np.concatenate([self._function(part, y, *values) for part in parts])


def batched_over_draws(expressions: Callable[..., list[Any]], eta: Array, drawn: Parameters) -> Any:
    """The user's functions see one draw, whose shapes are those of the model."""
    symbols = [pt.tensor(shape=np.shape(values)[1:], dtype="float64") for values in (eta, *drawn.values())]
    return Batched(expressions(symbols[0], **dict(zip(drawn, symbols[1:], strict=True))), symbols)
