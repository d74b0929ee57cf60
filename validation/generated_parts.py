"""The priors and likelihoods that generated models are assembled from, each written for PyMC and in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_truths import (
    chain_likelihood,
    design_summary,
    gaussian_evidence,
    groups_likelihood,
    integrate_priors,
    log_normal,
)
from scipy import special, stats


@dataclass(frozen=True)
class Draft:
    """A data set, with `declare(spelling)` to fill a model and `log_evidence(fineness)` for its truth."""

    description: str
    declare: Callable
    log_evidence: Callable


def family(families, *spellings):
    def register(draft):
        draft.spellings = spellings
        families[draft.__name__] = draft
        return draft

    return register


def pick(rng, *options):
    return options[rng.integers(len(options))]


def log_uniform(rng, low, high):
    """Rounded to two digits, so that a description states it exactly."""
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.2g}")


@dataclass(frozen=True)
class Prior:
    label: str
    declare: Callable
    log_density: Callable
    low: float = 0.0
    high: float = np.inf

    def __str__(self):
        return self.label

    def unconstrained(self, u):
        """The value at the coordinate u, and the log density of u."""
        if self.low == -np.inf:
            return u, self.log_density(u)
        if self.high == np.inf:
            return np.exp(u), self.log_density(np.exp(u)) + u
        value = self.low + (self.high - self.low) * special.expit(u)
        jacobian = np.log(self.high - self.low) + special.log_expit(u) + special.log_expit(-u)
        return value, self.log_density(value) + jacobian


def declared(name, prior):
    """A number in place of a prior is a known parameter."""
    return prior if np.isscalar(prior) else prior.declare(name)


def named(distribution, arguments, twin):
    """The prior `distribution(*arguments)` of PyMC, whose SciPy twin is given."""
    label = f"{distribution.__name__}({', '.join(f'{a:g}' for a in arguments)})"
    return Prior(label, lambda name: distribution(name, *arguments), twin.logpdf, *twin.support())


def normal(sd):
    return named(pm.Normal, [0, sd], stats.norm(0, sd))


def uniform(low, high):
    return named(pm.Uniform, [low, high], stats.uniform(low, high - low))


def scale_prior(rng, widest=100):
    s, (shape, rate) = pick(rng, 1, 2.5, 5), pick(rng, (1, 0.01), (0.5, 0.05), (2, 0.5), (0.01, 0.01))
    precision = stats.gamma(shape, scale=1 / rate)
    return pick(
        rng,
        named(pm.HalfNormal, [s], stats.halfnorm(0, s)),
        named(pm.HalfCauchy, [s], stats.halfcauchy(0, s)),
        named(pm.Exponential, [1 / s], stats.expon(0, s)),
        uniform(0, pick(rng, 10, widest)),
        named(pm.LogNormal, [-1, 1], stats.lognorm(1, scale=np.exp(-1))),
        Prior(
            f"Gamma({shape}, {rate}) precision",
            lambda name: pm.Gamma(f"{name}_precision", shape, rate) ** -0.5,
            lambda sd: precision.logpdf(sd**-2) + np.log(2 / sd**3),
        ),
        Prior(
            "exp(Normal(0, 2))", lambda name: pt.exp(pm.Normal(f"log_{name}", 0, 2)), stats.lognorm(2).logpdf
        ),
    )


def persistence_prior(rng):
    return pick(rng, uniform(-1, 1), uniform(0, 1), named(pm.Beta, [5, 1.5], stats.beta(5, 1.5)))


def concentration_prior(rng):
    return pick(
        rng,
        named(pm.Exponential, [0.1], stats.expon(0, 10)),
        named(pm.LogNormal, [2, 1.5], stats.lognorm(1.5, scale=np.exp(2))),
        named(pm.Gamma, [2, 0.1], stats.gamma(2, scale=10)),
    )


@dataclass(frozen=True)
class Response:
    """A likelihood for y given a linear predictor.

    A normal one has `noise`, a number or a prior. The others have a `log_density(y, predictor)` and an
    `information(y)`, about its greatest curvature, which sets the spacing of grids.
    """

    label: str
    draw: Callable
    observe: Callable
    noise: Prior | float | None = None
    log_density: Callable | None = None
    information: Callable | None = None

    def __str__(self):
        return self.label


def normal_response(rng, known=None):
    sd = log_uniform(rng, 0.05, 2)
    noise = sd if known or (known is None and rng.random() < 0.3) else scale_prior(rng)
    return Response(
        f"normal, noise {noise}",
        lambda eta: rng.normal(eta, sd),
        lambda eta, y: pm.Normal("y", eta, declared("noise", noise), observed=y),
        noise,
    )


def other_response(rng):
    sd, nu = log_uniform(rng, 0.2, 1.5), pick(rng, 3, 4, 7)
    trials, alpha = pick(rng, 5, 10, 40), pick(rng, 2, 10)
    return pick(
        rng,
        Response(
            f"Student-t({nu}), scale {sd}",
            lambda eta: eta + sd * rng.standard_t(nu, len(eta)),
            lambda eta, y: pm.StudentT("y", nu=nu, mu=eta, sigma=sd, observed=y),
            log_density=lambda y, eta: (
                stats.t.logpdf(0, nu, 0, sd) - (nu + 1) / 2 * np.log1p(((y - eta) / sd) ** 2 / nu)
            ),
            information=lambda y: np.full(len(y), 2 / sd**2),
        ),
        Response(
            "Poisson",
            lambda eta: rng.poisson(np.exp(eta)),
            lambda eta, y: pm.Poisson("y", pt.exp(eta), observed=y),
            log_density=lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1),
            information=lambda y: y + 1.0,
        ),
        Response(
            f"binomial({trials})",
            lambda eta: rng.binomial(trials, special.expit(eta)),
            lambda eta, y: pm.Binomial("y", trials, logit_p=eta, observed=y),
            log_density=lambda y, eta: (
                np.log(special.comb(trials, y)) + y * eta - trials * np.logaddexp(0, eta)
            ),
            information=lambda y: np.full(len(y), trials / 4),
        ),
        Response(
            f"negative binomial({alpha})",
            lambda eta: rng.poisson(np.exp(eta) * rng.gamma(alpha, 1 / alpha, len(eta))),
            lambda eta, y: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=alpha, observed=y),
            log_density=lambda y, eta: (
                np.log(special.comb(y + alpha - 1, y))
                + y * (eta - np.log(alpha))
                - (y + alpha) * np.log1p(np.exp(eta) / alpha)
            ),
            information=lambda y: np.minimum(y, alpha) + 1.0,
        ),
    )


def volatility_response(rng):
    return Response(
        "normal with the predictor as log variance",
        lambda eta: rng.normal(0, np.exp(eta / 2)),
        lambda eta, y: pm.Normal("y", 0, pt.exp(eta / 2), observed=y),
        log_density=lambda y, eta: log_normal(y, np.exp(eta / 2)),
        information=lambda y: np.ones(len(y)),
    )


def any_response(rng):
    """A likelihood, the true spread of its predictor, and a prior for a latent scale."""
    if rng.random() < 0.45:
        return normal_response(rng), log_uniform(rng, 0.02, 3), scale_prior(rng)
    return other_response(rng), log_uniform(rng, 0.03, 1.2), scale_prior(rng, widest=5)


def unbalanced_groups(rng, groups):
    extra = log_uniform(rng, 0.5, min(groups, 20, 2000 / groups))
    return np.repeat(np.arange(groups), 1 + rng.poisson(extra, groups))


def effects(name, mean, sd, count, index, spelling):
    """Independent normal effects, at each row's index."""
    if spelling == "centred":
        return pm.Normal(name, mean, sd, shape=count)[index]
    z = pm.Normal(f"{name}_z", shape=count)
    return mean + sd * z[index] if spelling == "indexed" else pm.Deterministic(name, mean + sd * z)[index]


def grouped(rng, size, response, true_mean):
    """A draft in which each group has a normal effect on this response."""
    spread, scale = log_uniform(rng, 0.03, 1.2), scale_prior(rng, widest=5)
    priors, group = [normal(pick(rng, 1.5, 3)), scale], unbalanced_groups(rng, size)
    y = response.draw(rng.normal(true_mean, spread, size)[group])

    def declare(spelling):
        mean, sd = map(declared, ["intercept", "sd"], priors, strict=True)
        response.observe(effects("effect", mean, sd, size, group, spelling), y)

    def log_evidence(fineness):
        return integrate_priors(groups_likelihood(response, y, group, fineness), priors, fineness)

    return Draft(
        f"{size} groups, {len(y)} rows, sd {scale} (truly {spread}); {response}", declare, log_evidence
    )


def simulate_ar(rng, size, spread, persistence):
    path = [rng.normal(0, spread)]
    for shock in rng.normal(0, spread * np.sqrt(1 - persistence**2), size - 1):
        path.append(persistence * path[-1] + shock)
    return np.array(path)


def stationary_ar(sd, persistence, size, spelling):
    spread = sd / pt.sqrt(1 - persistence**2)
    if spelling == "centred":
        return pm.AR("x", pt.stack([persistence]), sigma=sd, init_dist=pm.Normal.dist(0, spread), shape=size)
    if spelling == "non-centred":
        first = pm.Normal.dist(0, spread / sd)
        return sd * pm.AR("z", pt.stack([persistence]), sigma=1, init_dist=first, shape=size)
    lags = np.abs(np.arange(size) - np.arange(size)[:, None])
    return pm.MvNormal("x", np.zeros(size), spread**2 * persistence**lags)


def persisting(rng, periods, response):
    """A draft in which a stationary autoregression drives this response."""
    priors, spread = [scale_prior(rng, widest=5), persistence_prior(rng)], log_uniform(rng, 0.1, 1)
    y = response.draw(simulate_ar(rng, periods, spread, rng.uniform(0.3, 0.95)))

    def declare(spelling):
        sd, persistence = map(declared, ["sd", "rho"], priors, strict=True)
        response.observe(stationary_ar(sd, persistence, periods, spelling), y)

    def log_evidence(fineness):
        log_likelihood = chain_likelihood(response, y, 0.0, None, fineness)
        return integrate_priors(log_likelihood, priors, fineness)

    description = f"{periods} periods, {priors[0]}, {priors[1]} (truly spread {spread}); {response}"
    return Draft(description, declare, log_evidence)


def linear_gaussian(rng, description, design, signal):
    """A draft for a normal response to sd × design × z, which `signal(sd, spelling)` declares."""
    response, scale, spread = normal_response(rng), scale_prior(rng), log_uniform(rng, 0.03, 2)
    y = response.draw(rng.normal() + design @ rng.normal(0, spread, design.shape[1]))

    def declare(spelling):
        response.observe(pm.Normal("intercept", 0, 2) + signal(declared("sd", scale), spelling), y)

    def log_evidence(fineness):
        summary = design_summary(y, design)
        return gaussian_evidence(summary, len(y), 2, response.noise, [scale], (), fineness)

    return Draft(f"{description}, sd {scale} (truly {spread}); {response}", declare, log_evidence)
