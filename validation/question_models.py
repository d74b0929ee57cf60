"""Hypothesis tests and formula models, with answers that owe nothing to the estimator."""

import itertools

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
from scipy import integrate, linalg, optimize, special, stats


def t_test(differences):
    """Jeffreys's prior on the sd, and a Cauchy prior on the effect size."""
    with pm.Model() as model:
        sd = pm.math.exp(pm.Flat("log_sd"))
        pm.Normal("y", sd * pm.Cauchy("d", 0, 0.5**0.5), sd, observed=differences)
    return model


def t_test_factor(differences, lower=-np.inf, upper=np.inf, scale=0.5**0.5):
    """The log Bayes factor of an interval of effect sizes against zero, from the non-central t."""
    n, prior = len(differences), stats.cauchy(0, scale)
    t = np.mean(differences) / stats.sem(differences)
    d = np.linspace(max(lower, -8), min(upper, 8), 8001)
    heights = np.nan_to_num(stats.nct.pdf(t, n - 1, d * np.sqrt(n))) * prior.pdf(d)
    return np.log(np.trapezoid(heights, d) / (prior.cdf(upper) - prior.cdf(lower)) / stats.t.pdf(t, n - 1))


def anova(y, levels):
    """One fixed factor under the default prior of Rouder, Morey, Speckman and Province (2012)."""
    codes, labels = pd.factorize(levels, sort=True)
    with pm.Model(coords={"level": labels}) as model:
        sd, g = pm.math.exp(pm.Flat("log_sd")), pm.InverseGamma("g", 0.5, 0.5**2 / 2)
        effect = pm.ZeroSumNormal("effect", pm.math.sqrt(g), dims="level")
        pm.Normal("y", pm.Flat("mean") + sd * effect[codes], sd, observed=y)
    return model


def regression_table(rows=200, inputs=8, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs)) + 0.6 * rng.normal(size=(rows, 1))
    eta = x @ np.resize([0.5, 0, 0.2, 0, 0.15, 0, -0.2, 0], inputs)
    table = pd.DataFrame(x + 1, columns=[f"x{i}" for i in range(inputs)])
    return table.assign(y=3 + eta + rng.normal(size=rows), event=rng.random(rows) < special.expit(2 * eta))


def _sd(term):
    return np.broadcast_to(term.prior.args["sigma"], term.data.reshape(len(term.data), -1).shape[1:])


def design(model, terms=None):
    """The centred columns times their priors' sds, after the intercept's."""
    component = model.parameters[model.family.likelihood.parent]
    chosen = [term for name, term in component.common_terms.items() if terms is None or name in terms]
    columns = [
        (term.data - term.data.mean(axis=0)).reshape(len(term.data), -1) * _sd(term) for term in chosen
    ]
    intercept = component.intercept_term
    if intercept is None:
        return np.hstack([term.data.reshape(len(term.data), -1) * _sd(term) for term in chosen])
    return np.column_stack([np.full(len(model.data), intercept.prior.args["sigma"]), *columns])


def _noise_prior(model, sd):
    scale = model.parameters["sigma"].prior.args["sigma"]
    return np.log(2) + stats.t.logpdf(sd, 4, scale=scale)


def gaussian_evidence(model, terms=None):
    """Of a Gaussian Bambi model with default priors: exact given the noise, and by quadrature over that."""
    x, y = design(model, terms), model.response_term.data - model.response_term.data.mean()
    left, singular, _ = np.linalg.svd(x, full_matrices=False)
    sd = y.std() * np.geomspace(0.01, 10, 4001)[:, None]
    seen, variances = left.T @ y, singular**2 + sd**2
    heights = stats.norm.logpdf(seen, 0, np.sqrt(variances)).sum(axis=1, keepdims=True)
    heights -= ((len(y) - len(seen)) * np.log(2 * np.pi * sd**2) + (y @ y - seen @ seen) / sd**2) / 2
    return special.logsumexp(heights + _noise_prior(model, sd) + np.log(sd * np.log(sd[1] / sd[0])))


def exact_inclusion(model, terms):
    has = np.array(list(itertools.product([False, True], repeat=len(terms))))
    return special.softmax([gaussian_evidence(model, [*itertools.compress(terms, row)]) for row in has]) @ has


def by_importance(log_density, start, count=40_000):
    """A log integral and its error, from a Student-t at the peak."""
    peak = optimize.minimize(lambda x: -log_density(x), start, method="BFGS")
    steps = 1e-3 * np.eye(len(start))
    signs = list(itertools.product([1, -1], repeat=2))
    curvature = [
        [sum(-a * b * log_density(peak.x + a * one + b * other) for a, b in signs) / 4e-6 for one in steps]
        for other in steps
    ]
    proposal = stats.multivariate_t(peak.x, 1.2 * np.linalg.inv(curvature), df=5, seed=0)
    draws = proposal.rvs(count)
    log_weights = np.array([log_density(x) for x in draws]) - proposal.logpdf(draws)
    weights = special.softmax(log_weights)
    return special.logsumexp(log_weights) - np.log(count), np.sqrt(np.sum((weights - 1 / count) ** 2))


def linear(count=None):
    table = regression_table(120, 2).assign(
        site=np.resize(["a", "b", "c"], 120), sex=np.resize(["f", "m"], 120)
    )
    model = bmb.Model("y ~ x0 * site + x1 + sex", table)
    return model, (gaussian_evidence(model), 0.0)


def spline(count=None):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 150)
    model = bmb.Model("y ~ bs(x, df=8)", pd.DataFrame({"x": x, "y": np.sin(x) + rng.normal(0, 0.3, 150)}))
    return model, (gaussian_evidence(model), 0.0)


def logistic(count=40_000):
    model = bmb.Model("event ~ x0 + x1 + x2", regression_table(150, 3), family="bernoulli")
    x = design(model) * (2 * model.response_term.data - 1)[:, None]
    return model, by_importance(
        lambda z: special.log_expit(x @ z).sum() - (z @ z + 4 * np.log(2 * np.pi)) / 2, np.zeros(4), count
    )


def ordinal(count=40_000):
    table = regression_table(150, 2)
    table["grade"] = pd.cut(table["y"], [-np.inf, 2, 3, 4, np.inf], labels=list("abcd"))
    model = bmb.Model("grade ~ x0 + x1", table, family="cumulative")
    x, y, centres = design(model), table["grade"].cat.codes.to_numpy(), np.array([-2, 0, 2])
    # The prior is three normals, conditioned on their order.
    in_order = integrate.quad(
        lambda b: stats.norm.pdf(b) * stats.norm.cdf(b + 2) * stats.norm.sf(b - 2), -9, 9
    )[0]

    def log_density(z):
        cuts = np.cumsum([z[0], *np.exp(z[1:3])])
        edges, eta = np.array([-np.inf, *cuts, np.inf]), x @ z[3:]
        prior = -(np.sum((cuts - centres) ** 2) + z[3:] @ z[3:] + 5 * np.log(2 * np.pi)) / 2 + z[1:3].sum()
        chances = special.expit(edges[y + 1] - eta) - special.expit(edges[y] - eta)
        return np.log(chances + 1e-300).sum() + prior - np.log(in_order)

    return model, by_importance(log_density, np.zeros(5), count)


def _slopes_table():
    """18 groups of 10 days, whose intercepts and slopes are correlated."""
    rng = np.random.default_rng(2)
    group, day = np.divmod(np.arange(180), 10)
    effects = rng.multivariate_normal([250, 10], [[600, 90], [90, 36]], 18)[group]
    return pd.DataFrame(
        {
            "group": group.astype(str),
            "day": day,
            "y": effects[:, 0] + effects[:, 1] * day + rng.normal(0, 25, 180),
        }
    )


def _mixed_evidence(model, scales, is_correlated, count):
    table, x = model.data, design(model)
    y, same = table["y"] - table["y"].mean(), table["group"].to_numpy()[:, None] == table["group"].to_numpy()
    z = np.column_stack([np.ones(len(table)), table["day"]])
    same = np.asarray(same, float)

    def log_density(point):
        sds, rho = np.exp(point[:3]), np.tanh(point[3]) if is_correlated else 0
        covariance = np.outer(sds[:2], sds[:2]) * [[1, rho], [rho, 1]]
        factor = linalg.cholesky(
            x @ x.T + same * (z @ covariance @ z.T) + sds[2] ** 2 * np.eye(len(y)), lower=True
        )
        fit = -(np.sum(linalg.solve_triangular(factor, y, lower=True) ** 2) + len(y) * np.log(2 * np.pi)) / 2
        prior = (
            stats.halfnorm.logpdf(sds[:2], scale=scales).sum() + _noise_prior(model, sds[2]) + point[:3].sum()
        )
        # LKJ with η = 2 is 3(1 − ρ²)/4, and the Jacobian is 1 − ρ².
        return (
            fit
            - np.log(np.diag(factor)).sum()
            + prior
            + (np.log(0.75 * (1 - rho**2) ** 2) if is_correlated else 0)
        )

    return by_importance(log_density, np.array([3, 2, 3, 0.0])[: 3 + is_correlated], count)


def mixed(count=20_000):
    """Bambi gives a group's intercept and slope independent priors."""
    model = bmb.Model("y ~ day + (day | group)", _slopes_table())
    scales = [
        term.prior.args["sigma"].args["sigma"]
        for term in model.parameters["mu"].group_specific_terms.values()
    ]
    return model, _mixed_evidence(model, scales, False, count)


def correlated(count=20_000):
    """The same formula, with the slopes' prior depending on the intercepts through a correlation."""

    def dependent(name, sigma, dims):
        so_far = pm.Model.get_context()
        rho = 2 * pm.Beta("correlation", 2, 2) - 1
        mean = rho * sigma * so_far["1|group_offset"]
        return pm.Normal(name, mean, sigma * pm.math.sqrt(1 - rho**2), dims=dims)

    spreads = [bmb.Prior("HalfNormal", sigma=scale) for scale in (50, 10)]
    priors = {
        "1|group": bmb.Prior("Normal", mu=0, sigma=spreads[0]),
        "day|group": bmb.Prior("Dependent", dist=dependent, sigma=spreads[1], noncentered=False),
    }
    model = bmb.Model("y ~ day + (day | group)", _slopes_table(), priors=priors)
    return model, _mixed_evidence(model, [50, 10], True, count)


# Each takes the number of draws for its reference value, and gives that with its error.
FORMULAS = {build.__name__: build for build in (linear, mixed, correlated, logistic, ordinal, spline)}
