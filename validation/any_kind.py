"""Models with discrete latents or without gradients, with evidences from closed forms and quadrature."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from generated_truths import log_integral, log_normal
from pytensor.compile.ops import wrap_py
from scipy import special, stats
from zoo import Case


def spike_and_slab(seed=0, inputs=10, rows=100, spelling="product"):
    """Each input is in or out. As a "scale", out means a weight a hundred times as narrow."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs)) + 0.5 * rng.normal(size=(rows, 1))
    y = x[:, :3] @ [1, -0.6, 0.3] + rng.normal(size=rows)
    narrow = 0.01 * (spelling == "scale")
    with pm.Model() as model:
        included = pm.Bernoulli("included", 0.3, shape=inputs)
        weights = (
            pm.Normal("weights", 0, pt.switch(included, 1, narrow))
            if narrow
            else included * pm.Normal("weights", shape=inputs)
        )
        pm.Normal("y", x @ weights, pm.LogNormal("noise", 0, 0.5), observed=y)
    states = np.array(list(itertools.product([0, 1], repeat=inputs)))
    design = x * np.where(states, 1, narrow)[:, None]
    logs, step = np.linspace(-1.2, 1.2, 121, retstep=True)
    priors = stats.bernoulli.logpmf(states, 0.3).sum(axis=1)[:, None] + stats.norm.logpdf(logs, 0, 0.5)
    return Case(model, special.logsumexp(linear_marginal(design, y, 1, np.exp(logs)) + priors) + np.log(step))


def linear_marginal(design, y, weight_sd, noises):
    """log p(y) for y ~ N(design w, noise²) and w ~ N(0, weight_sd²), by design and by noise."""
    spreads, axes = np.linalg.eigh(design.mT @ design)
    pulls = np.vecmat(y @ design, axes)[..., None] ** 2
    totals = spreads[..., None] + (noises[..., None, :] / weight_sd) ** 2
    misfit = (y @ y - np.sum(pulls / totals, axis=-2)) / noises**2
    volume = np.log(totals * (weight_sd / noises[..., None, :]) ** 2).sum(axis=-2) + len(y) * np.log(
        2 * np.pi * noises**2
    )
    return -(misfit + volume) / 2


def numpy_regression(seed=0, inputs=5, rows=60):
    """A linear model that only NumPy can compute."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs)) + rng.normal(size=(rows, 1))
    y = x @ rng.normal(size=inputs) + rng.normal(size=rows)
    forward = wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])(lambda weights: x @ weights)
    with pm.Model() as model:
        pm.Normal(
            "y", forward(pm.Normal("weights", 0, 3, shape=inputs)), pm.LogNormal("noise", 0, 0.5), observed=y
        )
    logs, step = np.linspace(-1.5, 1.5, 301, retstep=True)
    fit = linear_marginal(x, y, 3, np.exp(logs))

    def log_likelihood(u):
        z = special.ndtri(u)
        return log_normal(y - 3 * z[:, 1:] @ x.T, np.exp(z[:, :1] / 2)).sum(axis=1)

    truth = special.logsumexp(fit + stats.norm.logpdf(logs, 0, 0.5)) + np.log(step)
    return Case(model, truth, on_the_cube=(inputs + 1, log_likelihood))


def logistic_growth(seed=0):
    """By `pm.ode`. The truth uses the equation's solution."""
    t = np.arange(1.0, 11)

    def solution(rate, capacity):
        return capacity / (1 + (capacity - 1) * np.exp(-rate * t))

    y = solution(0.7, 10) + np.random.default_rng(seed).normal(0, 0.4, len(t))
    equation = pm.ode.DifferentialEquation(
        lambda state, _, theta: theta[0] * state[0] * (1 - state[0] / theta[1]), t, n_states=1, n_theta=2
    )
    with pm.Model() as model:
        theta = [pm.LogNormal("rate", 0, 0.5), pm.LogNormal("capacity", 2, 0.5)]
        pm.Normal("y", equation(y0=[1.0], theta=theta)[:, 0], pm.LogNormal("noise", -1, 0.5), observed=y)

    def log_joint(rate, capacity, noise):
        fitted = solution(np.exp(rate)[..., None], np.exp(capacity)[..., None])
        prior = log_normal(rate, 0.5) + log_normal(capacity - 2, 0.5) + log_normal(noise + 1, 0.5)
        return prior + log_normal(y - fitted, np.exp(noise)[..., None]).sum(axis=-1)

    return Case(model, log_integral(log_joint, 3))
