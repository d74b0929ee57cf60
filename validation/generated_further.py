"""Further families for work on the estimator. It has seen them, so they are no fair test of it.

They are kept apart from `DEVELOPMENT`, whose members decide which model a seed gives by default.
"""

import generated_truths as truths
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_parts import (
    Draft,
    concentration_prior,
    declared,
    effects,
    family,
    log_uniform,
    named,
    normal_response,
    persistence_prior,
    pick,
    scale_prior,
    simulate_ar,
    stationary_ar,
    unbalanced_groups,
    uniform,
    volatility_response,
)
from kinds import cubic_splines
from scipy import linalg, special, stats

FURTHER = {}


@family(FURTHER, "centred", "non-centred", "indexed")
def nested_groups(rng, size):
    outer = max(3, round(size ** rng.uniform(0.4, 0.75)))
    each, repeats = max(2, size // outer), pick(rng, 2, 3)
    parent, child = np.repeat(np.arange(outer), each), np.repeat(np.arange(outer * each), repeats)
    response, scales = normal_response(rng), [scale_prior(rng), scale_prior(rng)]
    spreads = [log_uniform(rng, 0.02, 3) for _ in scales]
    y = response.draw(rng.normal(rng.normal(rng.normal(), spreads[0], outer)[parent], spreads[1])[child])

    def declare(spelling):
        mean = pm.Normal("intercept", 0, 2)
        upper = effects("outer", mean, declared("outer_sd", scales[0]), outer, parent, spelling)
        if spelling == "indexed":
            eta = effects(
                "inner", upper[child], declared("inner_sd", scales[1]), len(parent), child, spelling
            )
        else:
            eta = effects("inner", upper, declared("inner_sd", scales[1]), len(parent), child, spelling)
        response.observe(eta, y)

    def log_evidence(fineness):
        contrasts = np.kron(np.eye(outer), linalg.helmert(each, full=True).T)
        is_mean = np.arange(outer * each) % each == 0
        summary = truths.spectral_summary(
            y, contrasts[child] / repeats**0.5, is_mean * each * repeats, repeats
        )
        return truths.gaussian_evidence(summary, len(y), 2, response.noise, scales, (), fineness)

    return Draft(
        f"{outer} × {each} groups, sds {scales[0]}, {scales[1]} (truly {spreads}); {response}",
        declare,
        log_evidence,
    )


@family(FURTHER, "centred", "non-centred")
def correlated_slopes(rng, size):
    groups, x = max(3, size // 2), np.linspace(-1, rng.uniform(1, 2), pick(rng, 3, 5))
    design, response = np.vander(x, 2, increasing=True), normal_response(rng, known=True)
    priors = [scale_prior(rng), scale_prior(rng), uniform(-1, 1)]
    a, b, rho = log_uniform(rng, 0.05, 2), log_uniform(rng, 0.05, 2), rng.uniform(-0.8, 0.8)
    y = response.draw(
        rng.multivariate_normal([0, 0], [[a * a, rho * a * b], [rho * a * b, b * b]], groups) @ design.T
    )

    def declare(spelling):
        a, b, rho = map(declared, ["intercept_sd", "slope_sd", "rho"], priors, strict=True)
        factor = pt.stack([pt.stack([a, 0 * a]), pt.stack([rho * b, pt.sqrt(1 - rho**2) * b])])
        if spelling == "centred":
            lines = pm.MvNormal("lines", np.zeros(2), chol=factor, shape=(groups, 2))
        else:
            lines = pm.Normal("z", shape=(groups, 2)) @ factor.T
        response.observe(lines @ design.T, y)

    def log_evidence(fineness):
        fitted = np.linalg.lstsq(design, y.T)[0]
        error, scatter = response.noise**2 * np.linalg.inv(design.T @ design), fitted @ fitted.T
        residual = truths.log_normal(y.T - design @ fitted, response.noise).sum()

        def log_likelihood(a, b, rho):
            p, q, r = a * a + error[0, 0], b * b + error[1, 1], rho * a * b + error[0, 1]
            det = p * q - r * r
            squares = (q * scatter[0, 0] + p * scatter[1, 1] - 2 * r * scatter[0, 1]) / det
            return residual - 0.5 * (groups * np.log(det / np.linalg.det(error)) + squares)

        return truths.integrate_priors(log_likelihood, priors, fineness)

    return Draft(
        f"{groups} lines, sds {priors[0]}, {priors[1]} (truly {a}, {b}); {response}", declare, log_evidence
    )


@family(FURTHER, "centred", "unit mean")
def gamma_poisson(rng, size):
    true_shape, exposure = log_uniform(rng, 1, 100), log_uniform(rng, 1, 30) * rng.lognormal(0, 0.5, size)
    y = rng.poisson(exposure * rng.gamma(true_shape, 1 / true_shape, size))
    priors = [scale_prior(rng), concentration_prior(rng)]

    def declare(spelling):
        mean, shape = map(declared, ["mean", "shape"], priors, strict=True)
        if spelling == "centred":
            rate = pm.Gamma("rate", shape, shape / mean, shape=size)
        else:
            rate = mean * pm.Gamma("frailty", shape, shape, shape=size)
        pm.Poisson("y", exposure * rate, observed=y)

    def log_likelihood(mean, shape):
        shape, odds = shape[..., None], (mean / shape)[..., None] * exposure
        ways = -special.betaln(shape, y + 1) - np.log(shape + y)
        return (ways + y * np.log(odds) - (shape + y) * np.log1p(odds)).sum(axis=-1)

    description = f"{size} rates, mean {priors[0]}, shape {priors[1]} (truly {true_shape})"
    return Draft(
        description, declare, lambda fineness: truths.integrate_priors(log_likelihood, priors, fineness)
    )


@family(FURTHER, "centred")
def beta_binomial(rng, size):
    mean, concentration = rng.uniform(0.15, 0.7), log_uniform(rng, 4, 200)
    trials = 2 + rng.poisson(log_uniform(rng, 3, 60), size)
    y = rng.binomial(trials, rng.beta(mean * concentration, (1 - mean) * concentration, size))
    priors = [pick(rng, uniform(0, 1), named(pm.Beta, [2, 2], stats.beta(2, 2))), concentration_prior(rng)]

    def declare(spelling):
        mean, total = map(declared, ["mean", "concentration"], priors, strict=True)
        pm.Binomial("y", trials, pm.Beta("chance", mean * total, (1 - mean) * total, shape=size), observed=y)

    def log_likelihood(mean, total):
        (hits, tries), counts = np.unique([y, trials], axis=1, return_counts=True)
        a, b = (mean * total)[..., None], ((1 - mean) * total)[..., None]
        terms = special.betaln(a + hits, b + (tries - hits)) - special.betaln(a, b)
        return (terms + np.log(special.comb(tries, hits))) @ counts

    description = f"{size} chances, mean {priors[0]}, concentration {priors[1]} (truly {concentration})"
    return Draft(
        description, declare, lambda fineness: truths.integrate_priors(log_likelihood, priors, fineness)
    )


@family(FURTHER, "centred", "non-centred")
def stochastic_volatility(rng, size):
    response, spread, scale = volatility_response(rng), log_uniform(rng, 0.2, 1.5), scale_prior(rng, widest=5)
    true_persistence = pick(rng, 0.8, 0.9, 0.97)
    persistence = persistence_prior(rng) if size <= 300 else true_persistence
    y = response.draw(simulate_ar(rng, size, spread, true_persistence))

    def declare(spelling):
        sd = declared("sd", scale)
        response.observe(stationary_ar(sd, declared("persistence", persistence), size, spelling), y)

    def log_evidence(fineness):
        log_likelihood = truths.chain_likelihood(response, y, 0.0, None, fineness)
        return truths.integrate_priors(log_likelihood, [scale, persistence], fineness)

    return Draft(
        f"{size} times, step {scale}, persistence {persistence} (spread {spread})", declare, log_evidence
    )


@family(FURTHER, "centred", "unit field")
def proper_car(rng, size):
    """Spelled with MvNormal, because `pm.CAR` omits its constant."""
    side = int(min(size, 225) ** 0.5)
    cells = np.indices((side, min(size, 225) // side)).reshape(2, -1).T
    neighbours = (np.abs(cells - cells[:, None]).sum(axis=-1) == 1).astype(float)
    areas, degrees = len(cells), np.diag(neighbours.sum(axis=1))
    response, spread, scale = normal_response(rng), log_uniform(rng, 0.05, 3), scale_prior(rng)
    dependence = pick(rng, uniform(0, 1), named(pm.Beta, [4, 1], stats.beta(4, 1)))

    def covariance(alpha):
        return np.linalg.inv(degrees - alpha * neighbours)

    y = response.draw(rng.normal() + spread * np.linalg.cholesky(covariance(0.95)) @ rng.normal(size=areas))

    def declare(spelling):
        sd, precision = declared("sd", scale), degrees - declared("alpha", dependence) * neighbours
        if spelling == "centred":
            field = pm.MvNormal("field", np.zeros(areas), tau=precision / sd**2)
        else:
            field = sd * pm.MvNormal("field", np.zeros(areas), tau=precision)
        response.observe(pm.Normal("intercept", 0, 2) + field, y)

    def log_evidence(fineness):
        summary = truths.covariance_summary(y, covariance)
        return truths.gaussian_evidence(summary, areas, 2, response.noise, [scale], [dependence], fineness)

    return Draft(
        f"{areas} areas, sd {scale} (truly {spread}), alpha {dependence}; {response}", declare, log_evidence
    )


@family(FURTHER, "ZeroSumNormal", "scaled ZeroSumNormal", "mean subtracted")
def zero_sum_groups(rng, size):
    size = min(size, 500)
    response, spread, scale = normal_response(rng), log_uniform(rng, 0.02, 3), scale_prior(rng)
    group = unbalanced_groups(rng, size)
    y = response.draw(rng.normal(rng.normal(), spread, size)[group])

    def declare(spelling):
        sd = declared("sd", scale)
        if spelling == "ZeroSumNormal":
            effect = pm.ZeroSumNormal("effect", sd, shape=size)
        elif spelling == "scaled ZeroSumNormal":
            effect = sd * pm.ZeroSumNormal("z", shape=size)
        else:
            raw = pm.Normal("raw", 0, sd, shape=size)
            effect = raw - raw.mean()
        response.observe(pm.Normal("intercept", 0, 2) + effect[group], y)

    def log_evidence(fineness):
        summary = truths.design_summary(y, linalg.helmert(size).T[group])
        return truths.gaussian_evidence(summary, len(y), 2, response.noise, [scale], (), fineness)

    return Draft(
        f"{size} groups, {len(y)} rows, sd {scale} (truly {spread}); {response}", declare, log_evidence
    )


@family(FURTHER, "centred", "double cumsum")
def p_spline(rng, size):
    """The weights' second differences are independent, counting from two zeros before the first."""
    size = min(size, 120)
    x = rng.uniform(0, 1, max(8, int(size * log_uniform(rng, 1, 8))))
    basis, response, scale = cubic_splines(x, size), normal_response(rng), scale_prior(rng)
    height = log_uniform(rng, 0.05, 3)
    y = response.draw(rng.normal() + height * np.sin(rng.uniform(2, 12) * x))

    def declare(spelling):
        sd = declared("sd", scale)
        if spelling == "centred":
            first = pm.Normal.dist(0, sd)
            weights = pm.GaussianRandomWalk("slopes", sigma=sd, init_dist=first, shape=size).cumsum()
        else:
            weights = sd * pm.Normal("z", shape=size).cumsum().cumsum()
        response.observe(pm.Normal("intercept", 0, 2) + basis @ weights, y)

    def log_evidence(fineness):
        summary = truths.design_summary(y, basis @ np.tri(size) @ np.tri(size))
        return truths.gaussian_evidence(summary, len(y), 2, response.noise, [scale], (), fineness)

    return Draft(
        f"{size} splines, {len(y)} rows, sd {scale}, height {height}; {response}", declare, log_evidence
    )
