"""The distributions of the built-in likelihoods, written as a user's would be."""

from collections.abc import Callable
from typing import Any

import pymc as pm


def _probit_logit(eta: Any) -> Any:
    """logit Φ(η). Φ itself rounds to one beyond η = 8, where a misclassified row would be impossible."""
    standard = pm.Normal.dist()
    return pm.logcdf(standard, eta, warn_rvs=False) - pm.logcdf(standard, -eta, warn_rvs=False)


def _rate(eta: Any, exposure: Any) -> Any:
    return pm.math.exp(eta + pm.math.log(exposure))


DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "normal": lambda eta, noise_sd: pm.Normal.dist(eta, noise_sd),
    "bernoulli": lambda eta: pm.Bernoulli.dist(logit_p=eta),
    "bernoulli_probit": lambda eta: pm.Bernoulli.dist(logit_p=_probit_logit(eta)),
    "binomial": lambda eta, trials: pm.Binomial.dist(trials, logit_p=eta),
    "binomial_probit": lambda eta, trials: pm.Binomial.dist(trials, logit_p=_probit_logit(eta)),
    "categorical": lambda eta: pm.Categorical.dist(logit_p=eta),
    "poisson": lambda eta, exposure: pm.Poisson.dist(_rate(eta, exposure)),
    "negative_binomial": lambda eta, dispersion, exposure: pm.NegativeBinomial.dist(
        _rate(eta, exposure), dispersion
    ),
    "student_t": lambda eta, noise_sd, nu: pm.StudentT.dist(nu, eta, sigma=noise_sd),
    "laplace": lambda eta, noise_sd: pm.Laplace.dist(eta, noise_sd),
}
