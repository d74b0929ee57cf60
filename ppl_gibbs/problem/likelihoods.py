"""Likelihoods and losses of a linear predictor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ppl_gibbs.errors import InputError, unknown
from ppl_gibbs.support.arrays import Array

from .priors import LogNormalPrior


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


def resolve(likelihood: str | Likelihood, link: str | None = None) -> Likelihood:
    if isinstance(likelihood, Likelihood) and not link:
        return likelihood
    name = str(likelihood).lower().replace("-", "_")
    if link not in (None, "logit", "probit") or (link and name not in ("bernoulli", "binomial")):
        raise InputError(f"link={link!r} is not available; bernoulli and binomial take 'logit' or 'probit'.")
    name = f"{name}_probit" if link == "probit" else name
    if name not in BUILT_IN:
        raise unknown("likelihood", likelihood, BUILT_IN)
    return BUILT_IN[name]


def _distribution(name: str, eta: Any, **parameters: Any) -> Any:
    from .distributions import DISTRIBUTIONS  # The closed forms need no PyMC.

    return DISTRIBUTIONS[name](eta, **parameters)


_DEFAULTS: dict[str, dict[str, Any]] = {
    "normal": {"noise_sd": None},
    "bernoulli": {},
    "bernoulli_probit": {},
    "binomial": {"trials": None},
    "binomial_probit": {"trials": None},
    "categorical": {},
    "poisson": {"exposure": 1.0},
    "negative_binomial": {"dispersion": LogNormalPrior(0, 2), "exposure": 1.0},
    "student_t": {"noise_sd": None, "nu": 4.0},
    "laplace": {"noise_sd": None},
}
BUILT_IN = {
    name: Likelihood(
        name, partial(_distribution, name), None, defaults, tuple(defaults), name == "categorical"
    )
    for name, defaults in _DEFAULTS.items()
}
