"""Measures the evidences of the models in `kinds.py`, with densities written by hand and no PyMC.

Every estimate is an importance sampling average, so it is unbiased for Z: each approximation only shapes a
proposal. The latents are integrated exactly, by quadrature, or by draws of their own.
"""

import argparse
import math
import time

import horseshoe_chain
import kinds
import numpy as np
from scipy import linalg, optimize, sparse, special, stats
from scipy.sparse import csgraph

MEASURES = {}
NODES = np.linspace(-7, 7, 71)
"""The trapezoid rule for a standard normal, which unlike Gauss–Hermite copes with a sharp likelihood."""
NODE_WEIGHTS = stats.norm.pdf(NODES) * (NODES[1] - NODES[0])


def measure(function):
    MEASURES[function.__name__] = function
    return function


def log_normal(x, mean=0.0, sd=1.0):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def log_half_normal(log_x, sd):
    """The density of log x, as with every prior on a positive quantity here."""
    return np.log(2) + log_normal(np.exp(log_x), 0, sd) + log_x


def log_half_cauchy(log_x, scale):
    return np.log(2 / np.pi) - np.logaddexp(log_x - np.log(scale), np.log(scale) - log_x)


def log_inverse_gamma(log_x, shape, scale):
    return shape * (np.log(scale) - log_x) - scale * np.exp(-log_x) - math.lgamma(shape)


def log_uniform(logit):
    return special.log_expit(logit) + special.log_expit(-logit)


def log_mean(logs):
    return special.logsumexp(logs) - np.log(len(logs))


def summary(logs):
    """The log of the mean weight, its standard error, and the effective number of draws."""
    shares = special.softmax(logs)
    return log_mean(logs), np.sqrt(shares @ shares - 1 / len(logs)), 1 / (shares @ shares)


def importance(log_f, mean, rng, draws, spread=0.5, covariance=None, df=4):
    """log ∫ exp(log_f), from a Student-t fitted in pilot rounds. exp(log_f) may be an unbiased estimate."""
    pilots = [] if covariance is not None else [max(150, draws // 12)] * 4
    covariance = spread**2 * np.eye(len(mean)) if covariance is None else covariance
    for count in [*pilots, draws]:
        proposal = stats.multivariate_t(mean, covariance, df=df, seed=rng)
        points = proposal.rvs(count)
        # Beyond e^±25 the arithmetic overflows, and no prior here has mass.
        logs = np.array([log_f(x) if np.abs(x).max() < 25 else -np.inf for x in points])
        logs -= proposal.logpdf(points)
        capped = special.softmax(np.minimum(logs, np.sort(logs)[-count // 15]))
        mean, covariance = capped @ points, 1.2 * np.cov(points.T, aweights=capped)
    return summary(logs)


def importance_from_mode(log_f, start, rng, draws):
    """For dozens of well-determined parameters, which pilot rounds would fit worse than Laplace does."""
    mode = optimize.minimize(lambda x: -log_f(x), start).x
    hessian = optimize.approx_fprime(mode, lambda x: optimize.approx_fprime(x, log_f, 1e-4), 1e-4)
    return importance(log_f, mode, rng, draws, covariance=np.linalg.inv(-hessian), df=20)


def over_latents(log_likelihood, slope_and_curvature, size, rng, draws=16, df=None):
    """Estimates log E[exp(log_likelihood(z))] for a standard normal z, by draws around the mode."""

    def log_joint(z):
        return log_likelihood(z) + log_normal(z).sum()

    z = np.zeros(size)
    height = log_joint(z)
    for _ in range(40):
        slope, curvature = slope_and_curvature(z)
        factor = linalg.cholesky(np.eye(size) + curvature)
        step = linalg.cho_solve((factor, False), slope - z)
        if step @ (slope - z) < 0.01:
            break
        while not (reached := log_joint(z + step)) >= height:
            step /= 2
        z, height = z + step, reached
    unit = rng.standard_t(df, (draws // 2, size)) if df else rng.normal(size=(draws // 2, size))
    unit = np.concatenate([unit, -unit])
    log_proposal = (stats.t.logpdf(unit, df) if df else log_normal(unit)).sum(axis=1)
    points = z + linalg.solve_triangular(factor, unit.T).T
    return log_mean([log_joint(x) for x in points] - log_proposal) - np.log(np.diag(factor)).sum()


def gaussian_log_density(y, covariance):
    factor = linalg.cholesky(covariance, lower=True)
    return log_normal(linalg.solve_triangular(factor, y, lower=True)).sum() - np.log(np.diag(factor)).sum()


@measure
def crossed_logistic(rng, rows=12_000, levels=(4, 6, 16, 50, 120)):
    x, groups, y = kinds.crossed_data(rows, levels)
    indicators = [np.eye(count)[group] for group, count in zip(groups, levels, strict=True)]
    signed = sparse.csr_array(np.column_stack([np.full(rows, 1.5), x, *indicators]) * (2 * y - 1)[:, None])
    # The curvature hardly depends on the scales, so that at one fit serves for all.
    fit, size = np.zeros(signed.shape[1]), signed.shape[1]
    for _ in range(6):
        miss = special.expit(-(signed @ fit))
        curvature = ((signed.T * (miss * (1 - miss))) @ signed).toarray()
        fit += np.linalg.solve(curvature + 15 * np.eye(size), signed.T @ miss - 15 * fit)

    def log_f(roots):
        """In square roots of the scales, as a scale near zero has a long tail in logarithms."""
        if roots.min() <= 0:
            return -np.inf
        sd = np.repeat([1, *roots**2], [4, *levels])
        scaled = sd[:, None] * curvature * sd
        return (np.log(4 * roots) + log_normal(roots**2)).sum() + over_latents(
            lambda z: special.log_expit(signed @ (sd * z)).sum(),
            lambda z: (sd * (signed.T @ special.expit(-(signed @ (sd * z)))), scaled),
            size,
            rng,
            draws=4,
        )

    return importance(log_f, np.full(len(levels), 0.5), rng, 6000, spread=0.15)


@measure
def two_parameter_items(rng, people=500, items=20):
    y = kinds.items_data(people, items).astype(float)

    def log_f(u):
        log_slope, difficulty, (mean, log_sd) = np.split(u, [items, 2 * items])
        eta = np.exp(log_slope)[:, None] * (NODES - difficulty[:, None])
        by_person = np.exp(y @ eta + special.log_expit(-eta).sum(axis=0)) @ NODE_WEIGHTS
        prior = log_normal(log_slope, 0, 0.5) + log_normal(difficulty, mean, np.exp(log_sd))
        return np.log(by_person).sum() + prior.sum() + log_normal(mean, 0, 2) + log_half_normal(log_sd, 2)

    return importance_from_mode(log_f, np.r_[np.zeros(items), 2 - 4 * y.mean(axis=0), 0, 0], rng, 40_000)


@measure
def graded_response(rng, people=500, items=10, categories=4):
    chosen = np.eye(categories)[kinds.graded_data(people, items, categories)].reshape(people, -1)

    def log_f(u):
        log_slope, first, log_gaps = np.split(u.reshape(items, categories), [1, 2], axis=1)
        cuts = np.hstack([first, np.exp(log_gaps)]).cumsum(axis=1)
        below = special.expit(cuts[..., None] - np.exp(log_slope)[..., None] * NODES)
        chances = np.maximum(np.diff(below, axis=1, prepend=0, append=1), 1e-300)
        by_person = np.exp(chosen @ np.log(chances).reshape(-1, len(NODES))) @ NODE_WEIGHTS
        ordered = log_normal(cuts, 0, 2).sum() + log_gaps.sum() + items * math.lgamma(categories)
        return np.log(by_person).sum() + log_normal(log_slope, 0, 0.5).sum() + ordered

    return importance_from_mode(log_f, np.zeros(items * categories), rng, 40_000)


@measure
def capture_recapture(rng, augmented=400, occasions=6):
    counts = np.bincount(kinds.captures_data(augmented, occasions), minlength=occasions + 1)
    k = np.arange(occasions + 1)[:, None]

    def log_f(u):
        inclusion, eta = special.expit(u[0]), u[1] + 5 * special.expit(u[2]) * NODES
        binomial = special.comb(occasions, k) * np.exp(k * eta + occasions * special.log_expit(-eta))
        chances = inclusion * binomial @ NODE_WEIGHTS + (1 - inclusion) * (k[:, 0] == 0)
        return counts @ np.log(chances) + log_uniform(u).sum()

    return importance(log_f, np.array([0.0, -1, -1]), rng, 100_000)


@measure
def bym2_map(rng, areas=2000):
    """Each area's own effect by quadrature; the intercept plus the spatial part by banded Laplace draws."""
    neighbours, scaling, expected, x, y = kinds.map_data(areas)
    order = csgraph.reverse_cuthill_mckee(sparse.csr_array(neighbours), symmetric_mode=True)
    neighbours, expected, x, y = neighbours[np.ix_(order, order)], expected[order], x[order], y[order]
    dense = np.diag(neighbours.sum(axis=1)) - neighbours
    laplacian, width = sparse.csr_array(dense), np.abs(np.subtract(*np.nonzero(dense))).max()
    bands = np.array([np.pad(np.diag(dense, k), (k, 0)) for k in range(width, -1, -1)])
    log_constant = (np.linalg.slogdet(dense + 1 / areas)[1] - np.log(areas)) / 2

    def log_f(u):
        """The arcsine prior on rho = sin² angle makes the angle uniform."""
        if u[0] > 2 or not 0 < u[1] < np.pi / 2:
            return -np.inf
        sd, rho, slope = np.exp(u[0]), np.sin(u[1]) ** 2, u[2]
        own, spatial = sd * np.sqrt(1 - rho) * NODES, sd * np.sqrt(rho / scaling)

        def by_area(field):
            """The log likelihood, and its first two derivatives."""
            rate = expected * np.exp(field + slope * x)
            logs = np.outer(y, own) - np.outer(rate, np.exp(own))
            peak = logs.max(axis=1)
            mass, first, second = (NODE_WEIGHTS * np.exp(np.outer([0, 1, 2], own))) @ np.exp(logs.T - peak)
            mean = rate * first / mass
            total = np.log(mass) + peak + y * np.log(rate) - special.gammaln(y + 1)
            return total.sum(), y - mean, np.maximum(mean - rate**2 * second / mass + mean**2, 1e-3)

        field = np.log((y + 0.5) / expected) - slope * x
        for _ in range(4):
            _, gradient, curvature = by_area(field)
            factor = linalg.cholesky_banded(
                np.vstack([bands[:-1] / spatial**2, bands[-1] / spatial**2 + curvature])
            )
            field = linalg.cho_solve_banded((factor, False), gradient + curvature * field)
        # The areas' skews add up, so move from the mode to where the gradient vanishes on average.
        pilot = linalg.lapack.dtbtrs(factor, rng.normal(size=(areas, 32)))[0]
        diagonal = (bands[-1] / spatial**2 + curvature)[:, None]
        from_neighbours = (bands[-1][:, None] * pilot - laplacian @ pilot) / spatial**2 / diagonal
        spread = np.sqrt(np.mean(1 / diagonal + from_neighbours**2, axis=1))
        gradient = (by_area(field + spread)[1] + by_area(field - spread)[1]) / 2
        field = field + linalg.cho_solve_banded((factor, False), gradient - laplacian @ field / spatial**2)
        unit = rng.normal(size=(areas, 4))
        unit = np.hstack([unit, -unit])
        logs = [
            by_area(v)[0]
            - v @ laplacian @ v / (2 * spatial**2)
            # PyMC holds the mean of an ICAR variable to 0 ± 0.001.
            + log_normal(v.mean(), 0, np.hypot(1, 0.001 * spatial))
            for v in field + linalg.lapack.dtbtrs(factor, unit)[0].T
        ]
        integral = log_mean(logs - log_normal(unit).sum(axis=0)) - np.log(factor[-1]).sum()
        prior = log_half_normal(u[0], 1) + np.log(2 / np.pi) + log_normal(slope)
        return integral + prior + log_constant + (areas - 1) * log_normal(0, 0, spatial)

    return importance(log_f, np.array([-1, 1.2, 0.2]), rng, 1200, spread=np.array([0.05, 0.15, 0.015]))


@measure
def level_and_season(rng, months=200):
    y, steps = kinds.monthly_data(months), np.tri(months)[:, 1:]
    sums = np.tri(months) - np.tri(months, k=-12)
    sums[:11] = np.eye(months)[:11]
    start, shocks = np.split(np.linalg.inv(sums), [11], axis=1)
    fixed, parts = 25 + start @ start.T, np.array([steps @ steps.T, shocks @ shocks.T, np.eye(months)])

    def log_f(log_sds):
        variances = np.exp(2 * log_sds) + 1e-10
        covariance = fixed + np.tensordot(variances, parts, 1)
        return gaussian_log_density(y, covariance) + log_half_normal(log_sds, [0.5, 0.5, 1]).sum()

    return importance(lambda u: log_f(u) if u.max() < 3 else -np.inf, np.array([-2, -3.5, -1]), rng, 15_000)


def over_mean_and_spread(y, mean_basis, spread_basis, rng):
    """The mean's weights exactly, the spread's by draws. Each curve gets a standard normal intercept."""
    mean_basis, spread_basis = (np.insert(basis, 0, 1, axis=1) for basis in (mean_basis, spread_basis))

    def whitened(z):
        log_sd = np.clip(spread_basis @ z, -12, 50)
        design, target = mean_basis * np.exp(-log_sd)[:, None], y * np.exp(-log_sd)
        factor = np.linalg.cholesky(np.eye(design.shape[1]) + design.T @ design)
        return log_sd, target, factor, linalg.solve_triangular(factor, design.T, lower=True)

    def log_likelihood(z):
        log_sd, target, factor, hat = whitened(z)
        explained = np.sum((hat @ target) ** 2) / 2
        return (log_normal(target) - log_sd).sum() + explained - np.log(np.diag(factor)).sum()

    def slope_and_curvature(z):
        _, target, _, hat = whitened(z)
        free, residual = 1 - (hat**2).sum(axis=0), target - hat @ target @ hat
        return spread_basis.T @ (residual**2 - free), (spread_basis.T * (residual**2 + free)) @ spread_basis

    return over_latents(log_likelihood, slope_and_curvature, spread_basis.shape[1], rng, df=10)


@measure
def spline_mean_and_spread(rng, points=133, mean_basis=20, spread_basis=10):
    x, y = kinds.crash_data(points)
    bases = kinds.cubic_splines(x, mean_basis), kinds.cubic_splines(x, spread_basis)

    def log_f(log_sds):
        scaled = [basis * sd for basis, sd in zip(bases, np.exp(log_sds), strict=True)]
        return over_mean_and_spread(y, *scaled, rng) + log_half_normal(log_sds, 1).sum()

    return importance(lambda u: log_f(u) if u.max() < 3 else -np.inf, np.zeros(2), rng, 3000)


@measure
def hsgp_mean_and_spread(rng, points=133, mean_basis=40, spread_basis=20):
    x, y = kinds.crash_data(points)
    x, half = x - (x.min() + x.max()) / 2, 1.5 * np.ptp(x) / 2

    def basis(count, amplitude, length):
        frequency = np.pi * np.arange(1, count + 1) / (2 * half)
        power = amplitude**2 * np.sqrt(2 * np.pi) * length * np.exp(-((length * frequency) ** 2) / 2)
        return np.sin(np.outer(x + half, frequency)) * np.sqrt(power / half)

    def log_f(u):
        bases = basis(mean_basis, *np.exp(u[:2])), basis(spread_basis, *np.exp(u[2:]))
        prior = log_half_normal(u[::2], 1) + log_normal(u[1::2], -0.7, 0.7)
        return over_mean_and_spread(y, *bases, rng) + prior.sum()

    return importance(lambda u: log_f(u) if u.max() < 3 else -np.inf, np.array([0, -1, 0, -0.5]), rng, 4000)


@measure
def poisson_gp(rng, points=100):
    x, y = kinds.counts_data(points)

    def log_f(u):
        r = 5**0.5 * np.abs(x - x[:, None]) / np.exp(u[1])
        # 1e-6 is the jitter that pm.gp.Latent adds, and 4 the intercept's variance.
        kernel = np.exp(2 * u[0]) * (1 + r + r**2 / 3) * np.exp(-r) + 1e-6 * np.eye(points) + 4
        root = np.linalg.cholesky(kernel)
        integral = over_latents(
            lambda z: y @ (root @ z) - np.exp(root @ z).sum(),
            lambda z: (root.T @ (y - np.exp(root @ z)), (root.T * np.exp(root @ z)) @ root),
            points,
            rng,
        )
        return (
            integral - special.gammaln(y + 1).sum() + log_half_normal(u[0], 1) + log_inverse_gamma(u[1], 4, 4)
        )

    return importance(lambda u: log_f(u) if u[0] < 3 else -np.inf, np.zeros(2), rng, 3000)


@measure
def three_variance_components(rng, treatments=5, airports=8):
    treatment, airport, y = kinds.two_way_data(treatments, airports)
    parts = np.array([index == index[:, None] for index in (treatment, airport, np.arange(len(y)))], float)

    def log_f(u):
        variances = (100 * special.expit(u)) ** 2 + 1e-9
        return gaussian_log_density(y, 1e4 + np.tensordot(variances, parts, 1)) + log_uniform(u).sum()

    return importance(log_f, np.array([-7.5, -5.5, -6]), rng, 50_000)


@measure
def horseshoe_logistic(rng):
    """The mass where the global scale is small, over that region's share of a long Markov chain.

    Importance sampling alone misses two thirds of the mass, where many weights are large at once.
    """
    x, y, global_scale = kinds.sparse_data()
    log_part, se, effective = _small_horseshoe(rng, x, y, global_scale)
    share, share_se = horseshoe_chain.share_below(_SMALL_LOG_SCALE, x, y, global_scale, rng)
    return log_part - np.log(share), np.hypot(se, share_se / share), effective


_SMALL_LOG_SCALE = -7.5


def _small_horseshoe(rng, x, y, global_scale, batches=250):
    """Most weights come from their prior. The likeliest come from a mixture of it and a fitted slab."""
    n, p = x.shape
    score = x.T @ (y - y.mean())
    order = np.argsort(-np.abs(score))
    signed, top = x[:, order] * (2 * y - 1)[:, None], min(p, 8)
    chance, centre, width = np.full(top, 0.3), 6 * score[order[:top]] / n, np.full(top, 0.7)
    mean, covariance = np.array([_SMALL_LOG_SCALE - 0.5, 1.5, 0]), np.diag([1.5, 0.7, 0.2])

    def batch(count=2000):
        proposal = stats.multivariate_t(mean, covariance, df=6, seed=rng)
        shared = proposal.rvs(count)
        log_tau, log_c2, intercept = shared.T[..., None]
        local = np.exp(log_tau) * np.abs(np.tan(np.pi * rng.random((count, p))))
        in_slab = rng.random((count, top)) < chance
        local[:, :top][in_slab] = np.abs(2 * rng.standard_cauchy(in_slab.sum()))
        sd = local / np.sqrt(1 + local**2 * np.exp(-log_c2))
        beta = sd * rng.normal(size=(count, p))
        lead, log_local = beta[:, :top], np.log(local[:, :top])
        lead[in_slab] = rng.normal(centre, width, (count, top))[in_slab]
        prior = log_half_cauchy(log_local, np.exp(log_tau)) + log_normal(lead, 0, sd[:, :top])
        slab = np.log(chance) + log_half_cauchy(log_local, 2) + log_normal(lead, centre, width)
        mixture = np.logaddexp(np.log1p(-chance) + prior, slab)
        logs = special.log_expit(beta @ signed.T + intercept * (2 * y - 1)).sum(axis=1)
        hyper = (
            log_half_cauchy(log_tau, global_scale)
            + log_inverse_gamma(log_c2, 2, 8)
            + log_normal(intercept, 0, 2)
        )
        logs += (prior - mixture).sum(axis=1) + hyper[:, 0] - proposal.logpdf(shared)
        logs[log_tau[:, 0] > _SMALL_LOG_SCALE] = -np.inf
        return logs, shared, lead.copy(), np.exp(slab - mixture)

    for _ in range(5):
        logs, shared, lead, from_slab = map(np.concatenate, zip(*(batch() for _ in range(10)), strict=True))
        capped = special.softmax(np.minimum(logs, np.sort(logs)[-100]))
        mean, covariance = capped @ shared, 1.2 * np.cov(shared.T, aweights=capped)
        shares = capped[:, None] * from_slab + 1e-300
        chance, centre = np.clip(shares.sum(axis=0), 0.02, 0.95), np.average(lead, 0, shares)
        width = np.maximum(1.2 * np.sqrt(np.average((lead - centre) ** 2, 0, shares)), 0.4)
    return summary(np.concatenate([batch()[0] for _ in range(batches)]))


@measure
def correlated_logistic(rng, runs=32):
    """The zoo's `correlated_logistic_p400`, by the hand-set peer on seeds that no race uses."""
    import peers
    import zoo

    model = zoo.correlated_logistic_p400().model
    return summary([peers.blackjax_by_hand(model, seed) for seed in rng.integers(1000, 2**31, runs)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(MEASURES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.kinds:
        start = time.process_time()
        with np.errstate(over="ignore"):
            log_evidence, se, effective = MEASURES[name](np.random.default_rng(options.seed))
        seconds = time.process_time() - start
        print(
            f"{name}: {log_evidence:.4f} ± {se:.4f} ({effective:.0f} effective draws, {seconds:.0f} s)",
            flush=True,
        )


if __name__ == "__main__":
    main()
