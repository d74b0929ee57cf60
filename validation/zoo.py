"""PyMC models whose evidence is known exactly, for the tests and the calibration study.

The answers come from closed forms and quadrature written here, independently of the package.
"""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats


@dataclass(frozen=True)
class Case:
    model: pm.Model
    log_evidence: float
    options: dict = field(default_factory=dict)
    on_the_cube: tuple | None = None
    """For nested samplers: the number of the prior's quantiles, and the log likelihood of rows of them."""


ORDINARY, HARD = {}, {}
"""One mode and no funnel; everything else."""


def ordinary(build):
    ORDINARY[build.__name__] = build
    return build


def hard(build):
    HARD[build.__name__] = build
    return build


def integrate(log_f, low, high, points=20001):
    """log ∫ exp(log_f) over the last axis, for an integrand that vanishes at both ends."""
    grid = np.linspace(low, high, points)
    return special.logsumexp(log_f(grid), axis=-1) + np.log(grid[1] - grid[0])


def log_half_cauchy(log_x, scale=1.0):
    return stats.halfcauchy.logpdf(np.exp(log_x), scale=scale) + log_x


def orthogonal_rows(n, p, rng):
    return np.linalg.qr(rng.normal(size=(p, n)))[0].T


def relu_features(n, p, rng):
    z = rng.normal(size=(n, 400)) @ rng.normal(size=(400, p)) / 20
    return (np.maximum(z, 0) - 0.3989) / 0.5838


@ordinary
def normal_mean(**prior_options):
    with pm.Model() as model:
        t = pm.Normal("t", 0, 1, **prior_options)
        pm.Normal("y", t, 1, observed=[0.5, 1, 1.5])
    return Case(model, -4.074963)


@ordinary
def poisson_rate():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[2, 0, 3, 1])
    return Case(model, -6.835249)


@ordinary
def ordered_means():
    with pm.Model() as model:
        means = pm.Normal("means", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.Normal("y", means, 1, observed=[-1, 1])
    return Case(model, -2.510631)


def _forbidding(role, log_evidence, outside=-np.inf):
    model = normal_mean().model
    with model:
        pm.Potential("positive", pt.switch(model["t"] > 0, 0.0, outside))
    return Case(model, log_evidence, {"potentials": {"positive": role}})


@ordinary
def prior_potential():
    return _forbidding("prior", -3.450959)


@ordinary
def likelihood_potential():
    return _forbidding("likelihood", -4.144106)


@ordinary
def missing_response():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("t"), 1, observed=[np.nan, 1, 2, 3])
    return Case(model, -5.949963)


@ordinary
def prior_against_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("t", 0, 0.5), 0.5, observed=[20.0])
    return Case(model, -400.572365)


@ordinary
def cauchy_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("t", 0, 1), 0.5, observed=[2.0])
    return Case(model, -2.640688)


@ordinary
def rotated_scales(d=100):
    rotation = orthogonal_rows(d, d, np.random.default_rng(d))
    with pm.Model() as model:
        pm.Normal("y", rotation @ pm.Normal("t", shape=d), np.logspace(-2, 0, d), observed=np.ones(d))
    return Case(model, {10: -14.311417, 32: -45.675044, 100: -142.638125}[d])


@ordinary
def dirichlet_counts():
    alpha, counts = np.array([0.5, 1, 2, 0.7, 3]), np.array([0, 11, 3, 25, 1])
    with pm.Model() as model:
        pm.Multinomial("y", counts.sum(), pm.Dirichlet("chances", alpha), observed=counts)
    return Case(model, stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum()))


@ordinary
def vague_priors_large_units():
    y = 3e4 + 2e3 * np.random.default_rng(1).normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 1e6), tau=pm.Gamma("precision", 0.001, 0.001), observed=y)

    def joint(log_tau):
        variance, n = np.exp(-log_tau), len(y)
        within = -(n - 1) / 2 * np.log(2 * np.pi * variance) - n * y.var() / (2 * variance) - np.log(n) / 2
        prior = stats.gamma.logpdf(np.exp(log_tau), 0.001, scale=1000) + log_tau
        return prior + within + stats.norm.logpdf(y.mean(), 0, np.sqrt(1e12 + variance / n))

    return Case(model, integrate(joint, -25, -5))


@ordinary
def probit_shared_latent(n=30):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(pm.Normal("t")), observed=np.ones(n))
    return Case(model, -np.log(n + 1))


@ordinary
def separable_classes():
    x = np.linspace(-3, 3, 40)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x * pm.Normal("w", 0, 100), observed=x > 0)

    def joint(w):
        return stats.norm.logpdf(w, 0, 100) + special.log_expit(np.abs(x)[:, None] * w).sum(axis=0)

    return Case(model, integrate(joint, -50, 900))


@ordinary
def gaussian_p400(p=400):
    rng = np.random.default_rng(2)
    features, y = relu_features(200, p, rng), rng.normal(size=200)
    with pm.Model() as model:
        pm.Normal("y", features @ pm.Normal("w", 0, 0.3, shape=p), 0.3, observed=y)
    return Case(model, stats.multivariate_normal.logpdf(y, cov=0.09 * (features @ features.T + np.eye(200))))


def _independent_latents(observe, log_likelihood, simulate, latent_sd, n=200, p=400):
    rng = np.random.default_rng(3)
    features = orthogonal_rows(n, p, rng) * latent_sd / 0.3
    y = simulate(rng, latent_sd * rng.normal(size=n))
    with pm.Model() as model:
        observe(features @ pm.Normal("w", 0, 0.3, shape=p), y)
    terms = integrate(
        lambda eta: stats.norm.logpdf(eta, 0, latent_sd) + log_likelihood(y[:, None], eta),
        *(-10 * latent_sd, 10 * latent_sd),
    )
    return Case(model, terms.sum())


@ordinary
def logistic_p400():
    return _independent_latents(
        lambda eta, y: pm.Bernoulli("y", logit_p=eta, observed=y),
        lambda y, eta: special.log_expit((2 * y - 1) * eta),
        lambda rng, eta: rng.binomial(1, special.expit(eta)),
        latent_sd=6.0,
    )


def correlated_logistic_p400():
    """In neither collection, as its evidence is not exact.

    It is measured to ± 0.002, as the mean Z of 32 tempered SMC runs: see `references.correlated_logistic`.
    """
    rng = np.random.default_rng(12)
    features = relu_features(200, 400, rng)
    y = rng.binomial(1, special.expit(features @ rng.normal(0, 0.3, 400)))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=features @ pm.Normal("w", 0, 0.3, shape=400), observed=y)
    return Case(model, -128.4548)


@ordinary
def poisson_p400():
    return _independent_latents(
        lambda eta, y: pm.Poisson("y", pt.exp(eta), observed=y),
        lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)),
        lambda rng, eta: rng.poisson(np.exp(eta)),
        latent_sd=1.5,
    )


@ordinary
def student_t_p400():
    return _independent_latents(
        lambda eta, y: pm.StudentT("y", 4, eta, sigma=0.3, observed=y),
        lambda y, eta: stats.t.logpdf(y, 4, eta, 0.3),
        lambda rng, eta: eta + 0.3 * rng.standard_t(4, len(eta)),
        latent_sd=2.0,
    )


@hard
def unknown_noise_p400():
    rng = np.random.default_rng(4)
    features = relu_features(200, 400, rng)
    y = features @ rng.normal(0, 0.05, 400) + 0.3 * rng.normal(size=200)
    with pm.Model() as model:
        w = pm.Normal("w", 0, 0.05, shape=400)
        pm.Normal("y", features @ w, pm.HalfNormal("noise", 1), observed=y)
    spectrum, axes = np.linalg.eigh(0.05**2 * features @ features.T)

    def joint(log_sd):
        data = stats.norm.logpdf((axes.T @ y)[:, None], 0, np.sqrt(spectrum[:, None] + np.exp(2 * log_sd)))
        return data.sum(axis=0) + stats.halfnorm.logpdf(np.exp(log_sd)) + log_sd

    return Case(model, integrate(joint, -25, 3))


@hard
def conjugate_noise_p400():
    rng = np.random.default_rng(5)
    features, y = relu_features(200, 400, rng), rng.normal(size=200)
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("variance", 3, 0.5))
        pm.Normal("y", features @ pm.Normal("w", 0, sd, shape=400), sd, observed=y)
    shape = 0.5 / 3 * (np.eye(200) + features @ features.T)
    return Case(model, stats.multivariate_t.logpdf(y, shape=shape, df=6))


@hard
def logistic_with_unknown_scale(n=100, spread=0.7):
    """By symmetry each label has probability one half at every scale, so the scale keeps its prior."""
    rng = np.random.default_rng(11)
    with pm.Model() as model:
        w = pm.Normal("w", 0, pm.LogNormal("scale", 1, spread), shape=2 * n)
        pm.Bernoulli("y", logit_p=orthogonal_rows(n, 2 * n, rng) @ w, observed=rng.integers(0, 2, n))
    return Case(model, -n * np.log(2))


@hard
def uniform_bound():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Uniform("b", 0, 100), observed=[20, 50, 99.9])
    return Case(model, -20.721765)


def _two_modes(d, widths=(0.2, 0.2), centres=(1, -1)):
    with pm.Model() as model:
        t = pm.Normal("t", shape=d)
        parts = [
            np.log(share) + pm.logp(pm.Normal.dist(centre, width), t).sum()
            for share, centre, width in zip([0.25, 0.75], centres, widths, strict=True)
        ]
        pm.Potential("likelihood", pt.logaddexp(*parts))
    masses = [d * stats.norm.logpdf(1, 0, np.hypot(1, width)) for width in widths]
    return Case(
        model, special.logsumexp(masses, b=[0.25, 0.75]), {"potentials": {"likelihood": "likelihood"}}
    )


@hard
def separate_modes(d=80):
    return _two_modes(d)


@hard
def modes_of_unequal_width():
    return _two_modes(10, widths=(0.15, 0.4))


@hard
def sign_symmetries(d=12):
    y = np.linspace(2, 4, d)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("t", shape=d) ** 2, 0.3, observed=y)
    terms = integrate(lambda t: stats.norm.logpdf(t) + stats.norm.logpdf(y[:, None], t**2, 0.3), -6, 6)
    return Case(model, terms.sum())


@hard
def three_component_mixture():
    rng = np.random.default_rng(6)
    y = rng.choice([-4.0, 0, 4], 60) + rng.normal(size=60)
    with pm.Model() as model:
        pm.NormalMixture("y", np.ones(3) / 3, pm.Normal("means", 0, 5, shape=3), 1, observed=y)
    grid = np.arange(-7, 7, 0.125)
    density, prior = stats.norm.pdf(y, grid[:, None]) / 3, stats.norm.logpdf(grid, 0, 5) + np.log(0.125)
    pairs = density[:, None] + density
    slabs = [
        np.log(pairs + row).sum(axis=2) + prior + prior[:, None] + p
        for row, p in zip(density, prior, strict=True)
    ]
    return Case(model, special.logsumexp(slabs))


@hard
def mixture_with_unknown_weights(k=4):
    y = np.array([-5.2, -4.6, -1.4, -1.0, 2.1, 2.5, 6.0, 6.3])
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(k))
        pm.NormalMixture("y", weights, pm.Normal("means", 0, 5, shape=k), 0.5, observed=y)
    member = np.array(list(itertools.product(range(k), repeat=len(y))))[..., None] == np.arange(k)
    counts, sums = member.sum(axis=1), np.einsum("aik,i->ak", member, y)
    precision = counts / 0.25 + 1 / 25
    clusters = special.gammaln(counts + 1) - np.log(25 * precision) / 2 + (sums / 0.25) ** 2 / (2 * precision)
    constant = math.lgamma(k) - math.lgamma(k + len(y)) + stats.norm.logpdf(y, 0, 0.5).sum()
    return Case(model, special.logsumexp(clusters.sum(axis=1)) + constant)


def _hierarchical(y, errors, centred):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        shape = len(y)
        theta = (
            pm.Normal("theta", mu, tau, shape=shape) if centred else mu + tau * pm.Normal("z", shape=shape)
        )
        pm.Normal("y", theta, errors, observed=y)

    def joint(log_tau):
        variance = errors[:, None] ** 2 + np.exp(2 * log_tau)
        precision, pull = (1 / variance).sum(axis=0) + 1 / 25, (y[:, None] / variance).sum(axis=0)
        data = stats.norm.logpdf(y[:, None], 0, np.sqrt(variance)).sum(axis=0)
        return data + pull**2 / (2 * precision) - np.log(25 * precision) / 2 + log_half_cauchy(log_tau, 5)

    return Case(model, integrate(joint, -25, 10))


@hard
def centred_eight_schools():
    return _hierarchical(
        np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), True
    )


@hard
def non_centred_strong_data():
    return _hierarchical(3 * np.random.default_rng(7).normal(size=20), np.full(20, 0.05), False)


def _horseshoe(centred):
    y = np.concatenate([[6.0, -4, 2.5], np.random.default_rng(8).normal(size=17)])
    rotation = orthogonal_rows(20, 20, np.random.default_rng(8))
    with pm.Model() as model:
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=20)
        beta = pm.Normal("beta", 0, scales) if centred else pm.Normal("z", shape=20) * scales
        pm.Normal("y", rotation @ beta, 1, observed=rotation @ y)

    def joint(log_tau):
        def local(log_lam):
            sd = np.hypot(1, np.exp(log_tau[:, None] + log_lam))
            return stats.norm.logpdf(y[:, None, None], 0, sd) + log_half_cauchy(log_lam)

        return integrate(local, -25, 25, 251).sum(axis=0) + log_half_cauchy(log_tau)

    return Case(model, integrate(joint, -15, 5, 201))


@hard
def centred_horseshoe():
    return _horseshoe(True)


@hard
def non_centred_horseshoe():
    return _horseshoe(False)


@hard
def correlated_effects(groups=12):
    rng = np.random.default_rng(10)
    y = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], groups) + 0.7 * rng.normal(size=(groups, 2))
    with pm.Model() as model:
        sd, rho = pm.HalfNormal("sd"), pm.Uniform("rho", -1, 1)
        covariance = sd**2 * (np.eye(2) + rho * (1 - np.eye(2)))
        pm.Normal("y", pm.MvNormal("effects", np.zeros(2), covariance, shape=(groups, 2)), 0.7, observed=y)

    def joint(log_sd):
        def given_rho(logit):
            rho, variance = np.tanh(logit), np.exp(2 * log_sd)[:, None]
            total = np.log((1 - rho**2) / 2)
            for sign in (1, -1):
                along = (y[:, 0] + sign * y[:, 1])[:, None, None] / np.sqrt(2)
                total = total + stats.norm.logpdf(along, 0, np.sqrt(0.49 + variance * (1 + sign * rho))).sum(
                    axis=0
                )
            return total

        return integrate(given_rho, -10, 10, 201) + stats.halfnorm.logpdf(np.exp(log_sd)) + log_sd

    return Case(model, integrate(joint, -15, 3, 361))


@hard
def curved_ridge():
    y = 2 + 0.5 * np.random.default_rng(9).normal(size=25)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 2) * pm.Normal("b", 0, 2), 0.5, observed=y)
    within = stats.norm.logpdf(y, y.mean(), 0.5).sum() - stats.norm.logpdf(0, 0, 0.1)
    between = integrate(
        lambda a: stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(y.mean(), 0, np.hypot(2 * a, 0.1)), -20, 20
    )
    return Case(model, within + between)


@hard
def hand_written_funnel(d=9):
    """A funnel that cannot be read from the graph, as its scale sits inside a Potential."""
    with pm.Model() as model:
        log_sd, t = pm.Normal("log_sd", 0, 1.5), pm.Normal("t", shape=d)
        pm.Potential("likelihood", pm.logp(pm.Normal.dist(t, pt.exp(log_sd)), 0.3))
    joint = integrate(
        lambda s: stats.norm.logpdf(s, 0, 1.5) + d * stats.norm.logpdf(0.3, 0, np.hypot(1, np.exp(s))),
        -15,
        10,
    )
    return Case(model, joint, {"potentials": {"likelihood": "likelihood"}})


ALL = ORDINARY | HARD
