"""The kinds of larger model that people write, on simulated data, spelled as their authors would.

None has an exact evidence. `references.py` measures it from the same `*_data` functions.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import interpolate, sparse, spatial, special

KINDS = {}

REFERENCES = {
    "crossed_logistic": (-7735.180, 0.013, "importance sampling of the scales, Laplace draws of the effects"),
    "two_parameter_items": (-5744.442, 0.020, "quadrature per person, importance sampling of the rest"),
    "graded_response": (-6431.744, 0.005, "quadrature per person, importance sampling of the rest"),
    "capture_recapture": (-464.090, 0.002, "quadrature per individual, importance sampling of the rest"),
    "bym2_map": (-5249.143, 0.021, "quadrature per area, importance sampling with Gaussian field draws"),
    "level_and_season": (-125.816, 0.006, "closed form given the scales, importance sampling of those"),
    "spline_mean_and_spread": (-48.928, 0.008, "the mean in closed form, nested importance sampling"),
    "hsgp_mean_and_spread": (-42.363, 0.010, "the mean in closed form, nested importance sampling"),
    "poisson_gp": (-207.248, 0.009, "importance sampling of the kernel, Laplace draws of the function"),
    "three_variance_components": (-23.357, 0.003, "closed form given the scales, importance sampling"),
    "horseshoe_logistic": (-58.377, 0.065, "importance sampling at small scales, and their share of a chain"),
}
"""Measured at the default sizes, with every prior normalised: (log evidence, standard error, method)."""


def kind(build):
    KINDS[build.__name__] = build
    return build


def crossed_data(rows=12_000, levels=(4, 6, 16, 50, 120)):
    rng = np.random.default_rng(101)
    x = np.column_stack([rng.integers(0, 2, rows) - 0.5, rng.normal(size=(rows, 2))])
    groups = [rng.choice(count, rows, p=rng.dirichlet(np.full(count, 3.0))) for count in levels]
    eta = -0.3 + x @ [0.4, -0.25, 0.1]
    for group, count, sd in zip(groups, levels, np.resize([0.5, 0.25, 0.05, 0.35, 0.15], 99), strict=False):
        eta += rng.normal(0, sd, count)[group]
    return x, groups, rng.binomial(1, special.expit(eta))


@kind
def crossed_logistic(rows=12_000, levels=(4, 6, 16, 50, 120)):
    """The regression behind multilevel regression and poststratification."""
    x, groups, y = crossed_data(rows, levels)
    with pm.Model() as model:
        eta = pm.Normal("intercept", 0, 1.5) + x @ pm.Normal("beta", 0, 1, shape=3)
        for k, (group, count) in enumerate(zip(groups, levels, strict=True)):
            effects = pm.HalfNormal(f"sd_{k}", 1) * pm.Normal(f"z_{k}", shape=count)
            eta += effects[group]
        pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def items_data(people=500, items=20):
    rng = np.random.default_rng(102)
    eta = rng.lognormal(0, 0.35, items) * (rng.normal(size=(people, 1)) - rng.normal(0.2, 0.9, items))
    return rng.binomial(1, special.expit(eta))


@kind
def two_parameter_items(people=500, items=20):
    with pm.Model() as model:
        ability = pm.Normal("ability", shape=people)
        discrimination = pm.LogNormal("discrimination", 0, 0.5, shape=items)
        difficulty = pm.Normal("difficulty", pm.Normal("mean", 0, 2), pm.HalfNormal("sd", 2), shape=items)
        eta = discrimination * (ability[:, None] - difficulty)
        pm.Bernoulli("y", logit_p=eta, observed=items_data(people, items))
    return model


def graded_data(people=500, items=10, categories=4):
    rng = np.random.default_rng(103)
    cuts = np.linspace(-1.5, 1.5, categories - 1) + rng.normal(0, 0.5, (items, 1))
    eta = rng.lognormal(0.2, 0.3, items) * rng.normal(size=(people, 1))
    return ((eta + rng.logistic(size=eta.shape))[..., None] > cuts).sum(axis=-1)


@kind
def graded_response(people=500, items=10, categories=4):
    """Samejima's model. The cutpoints' prior is a normal restricted to increasing values."""
    y = graded_data(people, items, categories)
    with pm.Model() as model:
        ability = pm.Normal("ability", shape=people)
        discrimination = pm.LogNormal("discrimination", 0, 0.5, shape=items)
        cuts = pm.Normal(
            "cuts",
            0,
            2,
            shape=(items, categories - 1),
            transform=pm.distributions.transforms.ordered,
            initval=np.tile(np.linspace(-1, 1, categories - 1), (items, 1)),
        )
        eta = discrimination * ability[:, None]
        pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, observed=y, compute_p=False)
    return model


def captures_data(augmented=400, occasions=6):
    rng = np.random.default_rng(104)
    captures = rng.binomial(occasions, special.expit(rng.normal(-0.8, 1.0, 2 * augmented // 5)))
    seen = captures[captures > 0]
    return np.pad(seen, (0, augmented - len(seen)))


@kind
def capture_recapture(augmented=400, occasions=6):
    """Model Mh with data augmentation, as in Kéry and Schaub's chapter 6."""
    y = captures_data(augmented, occasions)
    with pm.Model() as model:
        inclusion, mean_p = pm.Uniform("inclusion", 0, 1), pm.Uniform("mean_p", 0, 1)
        eta = pm.math.logit(mean_p) + pm.Uniform("sd", 0, 5) * pm.Normal("z", shape=augmented)
        pm.ZeroInflatedBinomial("y", psi=inclusion, n=occasions, p=pm.math.invlogit(eta), observed=y)
    return model


def map_data(areas=2000):
    """Neighbours, Riebler's scaling factor, expected counts, a covariate and the counts."""
    rng = np.random.default_rng(105)
    sites = rng.uniform(size=(areas, 2))
    starts, ends = spatial.Delaunay(sites).vertex_neighbor_vertices
    neighbours = sparse.csr_array((np.ones(len(ends), int), ends, starts)).toarray()
    laplacian = np.diag(neighbours.sum(axis=1)) - neighbours
    scaling = np.exp(np.log(np.diag(np.linalg.inv(laplacian + 1 / areas)) - 1 / areas).mean())
    field = np.cos(sites @ rng.normal(0, 12, (2, 60)) + rng.uniform(0, 2 * np.pi, 60)).sum(axis=1) / 30**0.5
    expected, x = rng.lognormal(2, 0.7, areas), rng.normal(size=areas)
    risk = np.exp(-0.1 + 0.2 * x + 0.3 * field + 0.25 * rng.normal(size=areas))
    return neighbours, scaling, expected, x, rng.poisson(expected * risk)


@kind
def bym2_map(areas=2000):
    """As in PyMC's example. `pm.ICAR` omits its constant; the evidence is that of the normalised prior."""
    neighbours, scaling, expected, x, y = map_data(areas)
    with pm.Model() as model:
        sd, rho = pm.HalfNormal("sd", 1), pm.Beta("rho", 0.5, 0.5)
        spatial_part, own_part = pm.ICAR("phi", W=neighbours), pm.Normal("theta", shape=areas)
        mixture = pt.sqrt(1 - rho) * own_part + pt.sqrt(rho / scaling) * spatial_part
        eta = pm.Normal("intercept", 0, 1) + pm.Normal("slope", 0, 1) * x + sd * mixture
        pm.Poisson("y", pt.exp(np.log(expected) + eta), observed=y)
    return model


def monthly_data(months=200):
    rng = np.random.default_rng(106)
    season = list(np.sin(2 * np.pi * np.arange(11) / 12))
    while len(season) < months:
        season.append(rng.normal(0, 0.03) - sum(season[-11:]))
    return 2 + rng.normal(0, 0.15, months).cumsum() + season + rng.normal(0, 0.3, months)


@kind
def level_and_season(months=200):
    """Harvey's structural model: any twelve successive seasonal terms sum to noise."""
    with pm.Model() as model:
        level_sd, season_sd = pm.HalfNormal("level_sd", 0.5), pm.HalfNormal("season_sd", 0.5)
        level = pm.GaussianRandomWalk("level", sigma=level_sd, init_dist=pm.Normal.dist(0, 5), shape=months)
        season = pm.AR(
            "season", -np.ones(11), sigma=season_sd, init_dist=pm.Normal.dist(0, 1, shape=11), shape=months
        )
        pm.Normal("y", level + season, pm.HalfNormal("noise", 1), observed=monthly_data(months))
    return model


def crash_data(points=133):
    """Shaped like Silverman's motorcycle data: quiet, then a swing with much more noise. Standardised."""
    rng = np.random.default_rng(107)
    t = np.sort(rng.beta(1.4, 1.8, points))
    mean = -120 * np.exp(-(((t - 0.35) / 0.08) ** 2)) + 40 * np.exp(-(((t - 0.55) / 0.08) ** 2))
    y = rng.normal(mean, 2 + 28 * special.expit((t - 0.24) / 0.02) * special.expit((0.78 - t) / 0.12))
    return (t - t.mean()) / t.std(), (y - y.mean()) / y.std()


def cubic_splines(x, count):
    knots = np.pad(np.linspace(x.min(), x.max(), count - 2), 3, mode="edge")
    return interpolate.BSpline.design_matrix(x, knots, 3).toarray()


@kind
def spline_mean_and_spread(points=133, mean_basis=20, spread_basis=10):
    x, y = crash_data(points)

    def curve(name, count):
        weights = pm.HalfNormal(f"{name}_sd", 1) * pm.Normal(f"{name}_z", shape=count)
        return pm.Normal(f"{name}_intercept", 0, 1) + cubic_splines(x, count) @ weights

    with pm.Model() as model:
        pm.Normal("y", curve("mean", mean_basis), pt.exp(curve("spread", spread_basis)), observed=y)
    return model


@kind
def hsgp_mean_and_spread(points=133, mean_basis=40, spread_basis=20):
    """Vehtari's motorcycle case study."""
    x, y = crash_data(points)

    def curve(name, count):
        amplitude, length = pm.HalfNormal(f"{name}_amplitude", 1), pm.LogNormal(f"{name}_length", -0.7, 0.7)
        gp = pm.gp.HSGP(m=[count], c=1.5, cov_func=amplitude**2 * pm.gp.cov.ExpQuad(1, length))
        return pm.Normal(f"{name}_intercept", 0, 1) + gp.prior(name, X=x[:, None])

    with pm.Model() as model:
        pm.Normal("y", curve("mean", mean_basis), pt.exp(curve("spread", spread_basis)), observed=y)
    return model


def counts_data(points=100):
    rng = np.random.default_rng(108)
    x = np.sort(rng.uniform(0, 10, points))
    return x, rng.poisson(np.exp(1 + 0.9 * np.sin(1.3 * x) + 0.4 * np.cos(2.9 * x)))


@kind
def poisson_gp(points=100):
    x, y = counts_data(points)
    with pm.Model() as model:
        amplitude, length = pm.HalfNormal("amplitude", 1), pm.InverseGamma("length", 4, 4)
        f = pm.gp.Latent(cov_func=amplitude**2 * pm.gp.cov.Matern52(1, length)).prior("f", X=x[:, None])
        pm.Poisson("y", pt.exp(pm.Normal("intercept", 0, 2) + f), observed=y)
    return model


def two_way_data(treatments=5, airports=8):
    rng = np.random.default_rng(109)
    treatment, airport = np.indices((treatments, airports)).reshape(2, -1)
    mean = 0.45 + rng.normal(0, 0.03, treatments)[treatment] + rng.normal(0, 0.35, airports)[airport]
    return treatment, airport, rng.normal(mean, 0.22)


@kind
def three_variance_components(treatments=5, airports=8):
    """Gelman and Hill's flight simulator model, with the wide uniform priors of its BUGS code."""
    treatment, airport, y = two_way_data(treatments, airports)
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.Uniform("treatment_sd", 0, 100), shape=treatments)
        b = pm.Normal("b", 0, pm.Uniform("airport_sd", 0, 100), shape=airports)
        mean = pm.Normal("mu", 0, 100) + a[treatment] + b[airport]
        pm.Normal("y", mean, pm.Uniform("noise", 0, 100), observed=y)
    return model


def sparse_data(n=100, p=1500):
    """Features, labels, and the global scale that Piironen and Vehtari derive from a guess of 3 effects."""
    rng = np.random.default_rng(110)
    x = rng.normal(size=(n, p))
    return x, rng.binomial(1, special.expit(x[:, :3] @ [2.5, -2.0, 1.5])), 3 / (p - 3) * 2 / np.sqrt(n)


@kind
def horseshoe_logistic(n=100, p=1500):
    """Piironen and Vehtari's regularised horseshoe, with a slab of scale 2 and 4 degrees of freedom."""
    x, y, global_scale = sparse_data(n, p)
    with pm.Model() as model:
        tau, lam = pm.HalfCauchy("tau", global_scale), pm.HalfCauchy("lam", 1, shape=p)
        c2 = pm.InverseGamma("c2", 2, 8)
        beta = pm.Normal("z", shape=p) * tau * lam * pt.sqrt(c2 / (c2 + tau**2 * lam**2))
        pm.Bernoulli("y", logit_p=pm.Normal("intercept", 0, 2) + x @ beta, observed=y)
    return model
