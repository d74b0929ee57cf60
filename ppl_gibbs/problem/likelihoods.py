"""Likelihoods and losses of a linear predictor. The built-in ones are written as a user's would be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl_gibbs.arrays import Array
from ppl_gibbs.errors import InputError, unknown


@dataclass(frozen=True)
class Likelihood:
    """How a response depends on its linear predictor η. Give either `distribution` or `loss`.

    distribution(eta, **parameters) returns an unnamed PyMC distribution, such as `pm.Gumbel.dist(eta, 1)`.
    loss(eta, y, **parameters) returns a PyTensor expression with one loss for each row.
    `parameters` maps each further argument to its default, or to None if it must be given. A value is a
    number, an array with one for each row, or a prior.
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
            return -self.loss(eta, y, **parameters)
        assert self.distribution
        return pm.logp(self.distribution(eta, **parameters), y, warn_rvs=False)

    def identity(self) -> Any:
        """What the functions compute, which their names would not tell."""
        import pytensor.tensor as pt

        parameters = {name: pt.scalar() for name in self.parameters}
        eta, y = (
            pt.matrix() if self.per_class else pt.vector(),
            pt.lvector() if self.per_class else pt.vector(),
        )
        return self.name, dict(self.parameters), self.log_density(eta, y, **parameters)

    def evaluate(self, eta: Array, y: Array, **parameters: Any) -> Array:
        """`log_density` for NumPy arrays that broadcast together."""
        import pytensor.tensor as pt

        given = {name: pt.as_tensor(np.asarray(value, float)) for name, value in parameters.items()}
        return self._run(lambda eta: self.log_density(eta, pt.as_tensor(y), **given), eta)

    def draw(self, eta: Array, rng: np.random.Generator, **parameters: Any) -> Array:
        """A response for each η."""
        if self.simulate:
            return self.simulate(eta, rng)
        if not (distribution := self.distribution):
            raise InputError(
                f"The loss {self.name!r} has no distribution to draw responses from; give simulate=."
            )
        return self._run(lambda eta: distribution(eta, **parameters), eta, rng)

    def is_discrete(self, **parameters: Any) -> bool:
        import pytensor.tensor as pt

        eta = pt.zeros((1, 2) if self.per_class else (1,))
        return bool(self.distribution and "int" in self.distribution(eta, **parameters).dtype)

    @staticmethod
    def _run(expression: Callable[[Any], Any], eta: Array, rng: np.random.Generator | None = None) -> Array:
        import pytensor.tensor as pt

        symbol = pt.tensor(shape=np.shape(eta), dtype="float64")
        with np.errstate(all="ignore"):
            return interpreted([symbol], expression(symbol), rng)(np.asarray(eta, float))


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
    if isinstance(likelihood, Likelihood):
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
