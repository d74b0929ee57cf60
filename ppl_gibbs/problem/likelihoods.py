"""Likelihoods and losses of a linear predictor. The built-in ones are written as a user's would be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl_gibbs.arrays import Array
from ppl_gibbs.errors import InputError, unknown

type Parameters = Mapping[str, Any]


@dataclass(frozen=True)
class Likelihood:
    """How a response depends on its linear predictor η. Give either `distribution` or `loss`.

    distribution(eta, **parameters) returns an unnamed PyMC distribution, such as `pm.Gumbel.dist(eta, 1)`.
    loss(eta, y, **parameters) returns a PyTensor expression with one loss for each row.
    `parameters` maps each further argument to its default, or to None if it must be given. A value is a
    number, an array with one for each row, an array of another length that all rows share, or a prior.
    """

    name: str
    distribution: Callable[..., Any] | None = None
    loss: Callable[..., Any] | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    positive: tuple[str, ...] = ()
    """The parameters that must be above zero."""
    per_class: bool = False
    """Whether η has a last axis with an entry for each class."""
    simulate: Callable[[Array, np.random.Generator], Array] | None = None
    """For validating a loss: plausible responses given η. A distribution draws its own."""

    def __post_init__(self) -> None:
        if (self.distribution is None) == (self.loss is None):
            raise InputError(f"The likelihood {self.name!r} needs exactly one of distribution= and loss=.")

    def log_density(self, eta: Any, y: Any, **parameters: Any) -> Any:
        """The symbolic pointwise log likelihood, or minus the loss."""
        if self.loss:
            return -self._called(self.loss, eta, y, **parameters)
        return pm.logp(self._called(self.distribution, eta, **parameters), y, warn_rvs=False)

    def _called(self, function: Any, eta: Any, *y: Any, **parameters: Any) -> Any:
        import pytensor.tensor as pt

        try:
            result = function(eta, *map(pt.as_tensor, y), **parameters)
            if not isinstance(result, pt.TensorVariable):
                raise TypeError(f"it returned {type(result).__name__}")
        except Exception as error:
            raise InputError(
                f"The likelihood {self.name!r} failed ({type(error).__name__}: {error}). Its arguments are "
                "symbolic, so use pm.math or pytensor.tensor, such as pm.math.where for np.where, and no "
                "`if`. An array parameter needs a value for each row, unless all rows share it."
            ) from error
        if result.ndim != eta.ndim - self.per_class:
            raise InputError(f"The likelihood {self.name!r} must give one value for each row, not a sum.")
        return result

    def identity(self) -> Any:
        """What the functions compute, which their names would not tell."""
        import pytensor.tensor as pt

        from ppl_gibbs.graph_key import Opaque, graph_key

        parameters = {name: pt.scalar() for name in self.parameters}
        eta, y = (pt.matrix(), pt.lvector()) if self.per_class else (pt.vector(), pt.vector())
        try:
            key = graph_key([eta, y, *parameters.values()], [self.log_density(eta, y, **parameters)])
        except InputError as error:
            raise Opaque from error
        return self.name, dict(self.parameters), self.simulate, key

    def evaluate(self, eta: Array, y: Array, fixed: Parameters, drawn: Parameters | None = None) -> Array:
        """`log_density` in NumPy. η is (draw, row[, class]); `drawn` parameters have a value a draw."""
        evaluate = batched_over_draws(
            lambda eta, **given: [self.log_density(eta, y, **fixed, **given)], eta, drawn or {}
        )
        return evaluate(len(eta), np.random.default_rng(0), eta, *(drawn or {}).values())[0]

    def draw(self, eta: Array, rng: np.random.Generator, **parameters: Any) -> Array:
        """A response for each row of η."""
        if self.simulate:
            return self.simulate(eta, rng)
        if not self.distribution:
            raise InputError(
                f"The loss {self.name!r} has no distribution to draw responses from; give simulate=."
            )
        return interpreted([], self._called(self.distribution, pm.math.as_tensor(eta), **parameters), rng)()

    def is_discrete(self, rows: int, **parameters: Any) -> bool:
        eta = pm.math.zeros((rows, 2) if self.per_class else (rows,))
        return bool(self.distribution and "int" in self._called(self.distribution, eta, **parameters).dtype)


def batched_over_draws(expressions: Callable[..., list[Any]], eta: Array, drawn: Parameters) -> Any:
    """The user's functions see one draw, whose shapes are those of the model."""
    import pytensor.tensor as pt

    from ppl_gibbs.batches import Batched

    symbols = [pt.tensor(shape=np.shape(values)[1:], dtype="float64") for values in (eta, *drawn.values())]
    return Batched(expressions(symbols[0], **dict(zip(drawn, symbols[1:], strict=True))), symbols)


def interpreted(
    inputs: list[Any], outputs: Any, rng: np.random.Generator | None = None
) -> Callable[..., Any]:
    """A PyTensor function that runs in NumPy, with random variables seeded from `rng`."""
    from pymc.pytensorf import compile as compile_function

    from ppl_gibbs.numpy_mode import NUMPY

    return compile_function(
        inputs,
        outputs,
        random_seed=int(rng.integers(2**62)) if rng else 0,
        mode=NUMPY,
        on_unused_input="ignore",
    )


def resolve(likelihood: "str | Likelihood", link: str | None = None) -> Likelihood:
    if isinstance(likelihood, Likelihood) and not link:
        return likelihood
    name = str(likelihood).lower().replace("-", "_")
    if link not in (None, "logit", "probit") or (link and name not in ("bernoulli", "binomial")):
        raise InputError(f"link={link!r} is not available; bernoulli and binomial take 'logit' or 'probit'.")
    name = f"{name}_probit" if link == "probit" else name
    if name not in BUILT_IN:
        raise unknown("likelihood", likelihood, BUILT_IN)
    return BUILT_IN[name]


class _PyMC:
    """Stands in for the module until a likelihood is used, so that the closed forms need not import it."""

    def __getattr__(self, name: str) -> Any:
        import pymc

        return getattr(pymc, name)


pm = _PyMC()


def _probit_logit(eta: Any) -> Any:
    """logit Φ(η). Φ itself rounds to one beyond η = 8, where a misclassified row would be impossible."""
    standard = pm.Normal.dist()
    return pm.logcdf(standard, eta, warn_rvs=False) - pm.logcdf(standard, -eta, warn_rvs=False)


def _rate(eta: Any, exposure: Any) -> Any:
    return pm.math.exp(eta + pm.math.log(exposure))


def _built_in(name: str, distribution: Callable[..., Any], **parameters: Any) -> Likelihood:
    return Likelihood(
        name, distribution, parameters=parameters, positive=tuple(parameters), per_class=name == "categorical"
    )


BUILT_IN = {
    likelihood.name: likelihood
    for likelihood in [
        _built_in("normal", lambda eta, noise_sd: pm.Normal.dist(eta, noise_sd), noise_sd=None),
        _built_in("bernoulli", lambda eta: pm.Bernoulli.dist(logit_p=eta)),
        _built_in("bernoulli_probit", lambda eta: pm.Bernoulli.dist(logit_p=_probit_logit(eta))),
        _built_in("binomial", lambda eta, trials: pm.Binomial.dist(trials, logit_p=eta), trials=None),
        _built_in(
            "binomial_probit",
            lambda eta, trials: pm.Binomial.dist(trials, logit_p=_probit_logit(eta)),
            trials=None,
        ),
        _built_in("categorical", lambda eta: pm.Categorical.dist(logit_p=eta)),
        _built_in("poisson", lambda eta, exposure: pm.Poisson.dist(_rate(eta, exposure)), exposure=1.0),
        _built_in(
            "negative_binomial",
            lambda eta, dispersion, exposure: pm.NegativeBinomial.dist(
                mu=_rate(eta, exposure), alpha=dispersion
            ),
            dispersion=lambda name: pm.LogNormal(name, 0, 2),
            exposure=1.0,
        ),
        _built_in(
            "student_t",
            lambda eta, noise_sd, nu: pm.StudentT.dist(nu, eta, sigma=noise_sd),
            noise_sd=None,
            nu=4.0,
        ),
        _built_in("laplace", lambda eta, noise_sd: pm.Laplace.dist(eta, noise_sd), noise_sd=None),
    ]
}
