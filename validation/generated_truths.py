"""The evidences of generated models: the latents by a closed form or a grid, then the rest by quadrature.

`fineness` divides every spacing, so that convergence can be checked.
"""

import functools

import numba
import numpy as np
from scipy import sparse, special

REACH = 20.0
"""The grids start by spanning ±REACH in each unconstrained coordinate."""


def log_integral(log_f, dimensions, fineness=1):
    """log ∫ exp(log_f(u₁, …)) du, where `log_f` broadcasts over an open grid.

    The trapezoid rule in t, with u = centre + width·sinh(t), resolves a narrow peak and a long tail at once.
    The grid spans the whole range while it homes in. Only then are empty tails cut, and each spacing halved
    until dropping every other node changes little. Convergence is geometric, so the error is far less.
    """
    axes = range(dimensions)
    centre, width = np.zeros(dimensions), np.ones(dimensions)

    def marginals(ts):
        us = [centre[i] + width[i] * np.sinh(ts[i]) for i in axes]
        gaps = [width[i] * np.cosh(ts[i]) * (ts[i][1] - ts[i][0]) for i in axes]
        log_mass = log_f(*np.ix_(*us)) + sum(np.log(gap) for gap in np.ix_(*gaps))
        total = special.logsumexp(log_mass)
        mass = np.exp(log_mass - total)
        return total, us, gaps, [mass.sum(axis=tuple(set(axes) - {i})) for i in axes]

    def whole_range(i, step):
        low, high = np.arcsinh((np.array([-REACH, REACH]) - centre[i]) / width[i])
        return np.linspace(low, high, int((high - low) / step) + 2)

    for _ in range(12):
        ts = [whole_range(i, 0.6 / fineness) for i in axes]
        _, us, gaps, shares = marginals(ts)
        if all(share.max() < 0.6 for share in shares):
            break
        for i in axes:
            peak = np.argmax(shares[i] / gaps[i])
            centre[i], width[i] = us[i][peak], min(1, 0.5 * gaps[i][peak] / shares[i][peak])
    rough = [True] * dimensions
    for _ in range(8):
        for i in axes:
            occupied = np.flatnonzero(shares[i] > 1e-10**fineness)
            t = ts[i][max(occupied[0] - 1, 0) : occupied[-1] + 2]
            ts[i] = np.linspace(t[0], t[-1], 2 * len(t) - 1) if rough[i] else t
        total, _, _, shares = marginals(ts)
        rough = [abs(2 * share[::2].sum() - 1) > 2e-3 / fineness for share in shares]
        if not any(rough) and all(share[0] + share[-1] < 1e-4 for share in shares):
            return float(total)
    raise ArithmeticError("the quadrature did not converge, or its tails hold mass")


def integrate_priors(log_likelihood, priors, fineness=1):
    """log E[exp(log_likelihood(θ₁, …))]. A number in place of a prior is a known parameter."""
    unknown = [i for i, prior in enumerate(priors) if not np.isscalar(prior)]

    def log_f(*us):
        values, log_prior = list(priors), 0.0
        for i, u in zip(unknown, us, strict=True):
            values[i], term = priors[i].unconstrained(u)
            log_prior = log_prior + term
        return log_prior + log_likelihood(*values)

    return log_integral(log_f, len(unknown), fineness)


def log_normal(x, sd):
    return -0.5 * (x / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


class _AnyRatio:
    @staticmethod
    def unconstrained(u):
        return np.exp(u), u


def gaussian_evidence(summarise, rows, intercept_sd, noise, scales, shapes=(), fineness=1):
    """For y ~ N(intercept, noise² V), where V depends on the scales only through their ratios to the noise.

    `summarise(*ratios, *shapes)` gives log|V| and, for generalised least squares on a constant, the residual
    sum of squares, the estimate and its precision. An unknown noise is integrated at fixed ratios, which
    costs little and straightens the ridge along which noise and signal trade places.
    """

    def given(sd, log_det, unexplained, mean, precision):
        shrink = 1 + precision * (intercept_sd / sd) ** 2
        squares = (unexplained + precision * mean**2 / shrink) / sd**2
        return -0.5 * (rows * np.log(2 * np.pi * sd**2) + log_det + np.log(shrink) + squares)

    def known_noise(*values):
        return given(noise, *summarise(*(v / noise for v in values[: len(scales)]), *values[len(scales) :]))

    if np.isscalar(noise):
        return integrate_priors(known_noise, [*scales, *shapes], fineness)
    nodes, weights = np.polynomial.legendre.leggauss(64 * fineness)

    def unknown_noise(*values):
        log_det, unexplained, mean, precision = (np.asarray(part)[..., None] for part in summarise(*values))
        ratios = [ratio[..., None] for ratio in values[: len(scales)]]
        bounds = [np.log(prior.high / ratio) for prior, ratio in zip(scales, ratios, strict=True)]
        ceiling, reach = (
            functools.reduce(np.minimum, bounds, np.log(noise.high)),
            (6 + 2 * fineness) / rows**0.5,
        )

        def around(centre, nodes):
            high = np.minimum(centre + reach, ceiling)
            low = np.minimum(centre, high) - reach
            log_sd = low + (high - low) * (nodes + 1) / 2
            sd = np.exp(log_sd)
            terms = given(sd, log_det, unexplained, mean, precision) + noise.log_density(sd) + log_sd
            for prior, ratio in zip(scales, ratios, strict=True):
                terms = terms + prior.log_density(ratio * sd) + log_sd
            return log_sd, terms, (high - low) / 2

        # A prior can pull the peak out of a window around the likelihood's, so the window follows it.
        centre = 0.5 * np.log(unexplained / rows)
        for _ in range(1 + fineness):
            log_sd, terms, _ = around(centre, np.linspace(-0.9, 0.9, 9))
            centre = np.take_along_axis(log_sd, terms.argmax(axis=-1, keepdims=True), axis=-1)
        _, terms, half_width = around(centre, nodes)
        return special.logsumexp(terms + np.log(weights * half_width), axis=-1)

    return integrate_priors(unknown_noise, [*[_AnyRatio] * len(scales), *shapes], fineness)


def spectral_summary(y, directions, *eigenvalues):
    """`summarise` for V = I + Σ ratio² U diag(eigenvalues) Uᵀ, with orthonormal columns U = `directions`."""
    both = np.column_stack([y, np.ones(len(y))])
    along = directions.T @ both
    across = both - directions @ along
    products = along[:, [0, 0, 1]] * along[:, [0, 1, 1]]
    outside = (across[:, [0, 0, 1]] * across[:, [0, 1, 1]]).sum(axis=0) * (len(along) < len(y))

    def summarise(*ratios):
        variance = 1 + sum(r[..., None] ** 2 * e for r, e in zip(ratios, eigenvalues, strict=True))
        y_y, one_y, one_one = np.moveaxis((1 / variance) @ products + outside, -1, 0)
        return np.log(variance).sum(axis=-1), y_y - one_y**2 / one_one, one_y / one_one, one_one

    return summarise


def design_summary(y, design):
    """`summarise` for V = I + ratio² design designᵀ."""
    directions, singular, _ = np.linalg.svd(design, full_matrices=False)
    return spectral_summary(y, directions, singular**2)


def covariance_summary(y, covariance):
    """`summarise` for V = I + ratio² covariance(shape)."""

    @functools.cache
    def at(shape):
        eigenvalues, directions = np.linalg.eigh(covariance(shape))
        return spectral_summary(y, directions, eigenvalues)

    def summarise(ratio, shape):
        parts = [at(value)(ratio.ravel()) for value in np.ravel(shape)]
        return np.stack(parts, axis=-1).reshape(4, *np.broadcast_shapes(ratio.shape, np.shape(shape)))

    return summarise


def kalman_summary(y, stationary):
    """`summarise` for an AR(1) chain seen with unit noise; unless stationary, it starts at zero."""

    def summarise(ratio, persistence):
        variance = ratio**2 / (1 - persistence**2) if stationary else 0 * ratio
        log_det = unexplained = mean = precision = y_hat = one_hat = 0.0
        for value in y:
            total, y_error, one_error = variance + 1, value - y_hat, 1 - one_hat
            # Recursive least squares: a difference of sums would cancel when the noise is tiny.
            surprise, gained = y_error - mean * one_error, precision + one_error**2 / total
            unexplained = unexplained + surprise**2 / total * precision / gained
            mean = mean + surprise * one_error / total / gained
            log_det, precision = log_det + np.log(total), gained
            y_hat, one_hat = persistence * (value - y_error / total), persistence * (1 - one_error / total)
            variance = persistence**2 * variance / total + ratio**2
        return log_det, unexplained, mean, precision

    return summarise


_NODES, _WEIGHTS = special.roots_hermitenorm(5)
_STENCIL = np.arange(-3, 5)
_LAGRANGE = np.linalg.inv(np.vander(_STENCIL, increasing=True))


def normal_weights(means, sd, grid):
    """A sparse W with (W f)ᵢ = E f(N(meansᵢ, sd²)) for an f that the grid resolves and is flat beyond it."""
    step, size = grid[1] - grid[0], len(grid)
    at, sd = (np.clip(means, grid[0], grid[-1])[:, None] - grid[0]) / step, sd / step
    if sd < 1:
        # The grid cannot see so narrow a normal, so interpolate f at Gauss–Hermite nodes.
        nodes = (at + sd * _NODES)[..., None]
        columns = np.floor(nodes) + _STENCIL
        weights = (nodes % 1) ** np.arange(8) @ _LAGRANGE * _WEIGHTS[:, None] / _WEIGHTS.sum()
    else:
        band = int(min(16 * sd + 2, size))
        columns = np.clip(np.round(at) - band // 2, 0, size - band) + np.arange(band)
        weights = np.exp(log_normal(columns - at, sd))
        weights[:, :1] += special.ndtr((columns[:, :1] - 0.5 - at) / sd)
        weights[:, -1:] += special.ndtr((at - columns[:, -1:] - 0.5) / sd)
    starts = np.arange(len(means) + 1) * weights[0].size
    columns = np.clip(columns, 0, size - 1).astype(np.int32)
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(means), size))


class _Table:
    """Each latent's likelihood on a grid, scaled to a peak of one."""

    def __init__(self, response, y, owner, step, fineness):
        latents = owner.max() + 1
        # With few latents the scale's posterior has a long tail, under which they roam far.
        reach = (40 if latents < 30 else 14) * fineness**0.5
        self.step = step / fineness
        self.grid = np.arange(-reach, reach, self.step)
        values, which = np.unique(y, return_inverse=True)
        counts = sparse.csr_array((np.ones(len(y)), (owner, which)))
        log_table = counts @ response.log_density(values[:, None], self.grid)
        peaks = log_table.max(axis=1, keepdims=True)
        self.values, self.log_scale = np.exp(np.maximum(log_table - peaks, -300)), peaks.sum()


def groups_likelihood(response, y, group, fineness=1):
    """log p(y | mean, sd) when each group's linear predictor is N(mean, sd²)."""
    narrowest = np.bincount(group, response.information(y)).max() ** -0.5
    table = _Table(response, y, group, min(0.15, 0.25 * narrowest), fineness)
    by_node = np.ascontiguousarray(table.values.T)

    def log_likelihood(mean, sd):
        columns = [normal_weights(np.ravel(mean), value, table.grid) @ by_node for value in sd.ravel()]
        totals = np.transpose([np.log(np.maximum(column, 1e-300)).sum(axis=1) for column in columns])
        return totals.reshape(np.broadcast_shapes(np.shape(mean), sd.shape)) + table.log_scale

    return log_likelihood


@numba.njit(cache=True)
def _filter(mass, likelihoods, starts, columns, weights):
    total = 0.0
    for likelihood in likelihoods:
        seen = mass * likelihood
        chance = seen.sum()
        if chance < 1e-250:
            return -1e9
        total += np.log(chance)
        mass = np.zeros(len(mass))
        for i in range(len(seen)):
            share = seen[i] / chance
            if abs(share) > 1e-20:
                for k in range(starts[i], starts[i + 1]):
                    mass[columns[k]] += share * weights[k]
    return total


def chain_likelihood(response, y, mean, first_sd=None, fineness=1):
    """log p(y | step sd, persistence) for an AR(1) predictor, stationary unless `first_sd` is given."""
    information = response.information(y)
    coarsest = min(0.4, 0.6 * information.max() ** -0.5)
    table = _Table(response, y, np.arange(len(y)), min(coarsest, 0.5 * information.sum() ** -0.5), fineness)

    @functools.cache
    def thinned(stride):
        return table.grid[::stride], np.ascontiguousarray(table.values[:, ::stride])

    def log_likelihood(sd, persistence):
        grid, values = thinned(max(1, int(min(sd / 1.2, coarsest) / fineness / table.step)))
        start_sd = first_sd or sd / np.sqrt(1 - persistence**2)
        reach = np.inf if first_sd else 8 * fineness * start_sd + 8 * table.step
        near = slice(*np.searchsorted(grid, [mean - reach, mean + reach]))
        grid, values = grid[near], np.ascontiguousarray(values[:, near])
        start = normal_weights(np.array([mean]), start_sd, grid).toarray()[0]
        move = normal_weights(mean + persistence * (grid - mean), sd, grid)
        move.sum_duplicates()
        return _filter(start, values, move.indptr, move.indices, move.data) + table.log_scale

    return np.vectorize(log_likelihood)
