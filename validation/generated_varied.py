"""Further families to develop on: several variance components, and latents that are not normal."""

import functools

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
    normal,
    normal_response,
    other_response,
    pick,
    scale_prior,
    unbalanced_groups,
)
from scipy import sparse, special, stats

VARIED = {}


def _crossed_summary(y, subject, item):
    """`summarise` for V = I + a² [same subject] + b² [same item]."""
    columns, counts = (
        np.column_stack([np.eye(item.max() + 1)[item], y, np.ones(len(y))]),
        np.bincount(subject),
    )
    means = sparse.csr_array((1 / counts[subject], (subject, np.arange(len(y))))) @ columns
    within = np.linalg.qr(columns - means[subject], mode="r")

    @functools.cache
    def at(a):
        white = np.vstack([within, means * np.sqrt(counts / (1 + a**2 * counts))[:, None]])
        white = np.linalg.qr(white, mode="r")
        directions, singular, _ = np.linalg.svd(white[:, :-2])
        return np.log1p(a**2 * counts).sum(), np.append(singular**2, [0, 0]), *white[:, -2:].T @ directions

    def given(a, b):
        log_det, eigenvalues, values, ones = at(a)
        weights = 1 / (1 + b[:, None] ** 2 * eigenvalues)
        precision = weights @ ones**2
        mean = weights @ (ones * values) / precision
        unexplained = (weights * (values - mean[:, None] * ones) ** 2).sum(axis=1)
        return log_det - np.log(weights).sum(axis=1), unexplained, mean, precision

    return lambda a, b: np.stack([given(value, b.ravel()) for value in a.ravel()], axis=1)


@family(VARIED, "centred", "non-centred", "indexed")
def crossed_effects(rng, size):
    """Each subject meets some of the items, so the design is unbalanced."""
    items = max(3, round(size ** rng.uniform(0.35, 0.6)))
    subjects = max(3, size - items)
    seen = 2 + rng.binomial(items - 2, rng.uniform(0.1, 1) * min(1, 4000 / subjects / items), subjects)
    subject = np.repeat(np.arange(subjects), seen)
    item = np.concatenate([rng.choice(items, count, replace=False) for count in seen])
    used, item = np.unique(item, return_inverse=True)
    items, response, scales = len(used), normal_response(rng), [scale_prior(rng), scale_prior(rng)]
    spreads = [log_uniform(rng, 0.02, 3) for _ in scales]
    y = response.draw(
        rng.normal(rng.normal(), spreads[0], subjects)[subject] + rng.normal(0, spreads[1], items)[item]
    )

    def declare(spelling):
        mean = pm.Normal("intercept", 0, 2)
        by_subject = effects("subject", 0, declared("subject_sd", scales[0]), subjects, subject, spelling)
        by_item = effects("item", 0, declared("item_sd", scales[1]), items, item, spelling)
        response.observe(mean + by_subject + by_item, y)

    def log_evidence(fineness):
        summary = _crossed_summary(y, subject, item)
        return truths.gaussian_evidence(summary, len(y), 2, response.noise, scales, (), fineness)

    layout = f"{subjects} subjects × {items} items, {len(y)} rows"
    return Draft(
        f"{layout}, sds {scales[0]}, {scales[1]} (truly {spreads}); {response}", declare, log_evidence
    )


def _trend_summary(y):
    """`summarise` for a level and a slope that both walk from zero, seen with unit noise."""

    def summarise(level_ratio, slope_ratio):
        log_det = unexplained = mean = precision = level_var = covariance = slope_var = 0.0
        y_level = y_slope = one_level = one_slope = 0.0
        for value in y:
            slope_var = slope_var + slope_ratio**2
            level_var = level_var + 2 * covariance + slope_var + level_ratio**2
            covariance, total = covariance + slope_var, level_var + 1
            y_error, one_error = value - y_level - y_slope, 1 - one_level - one_slope
            surprise, gained = y_error - mean * one_error, precision + one_error**2 / total
            unexplained = unexplained + surprise**2 / total * precision / gained
            mean = mean + surprise * one_error / total / gained
            log_det, precision, gain = log_det + np.log(total), gained, covariance / total
            y_level, y_slope = value - y_error / total, y_slope + gain * y_error
            one_level, one_slope = 1 - one_error / total, one_slope + gain * one_error
            level_var, covariance, slope_var = level_var / total, gain, slope_var - gain * covariance
        return log_det, unexplained, mean, precision

    return summarise


@family(VARIED, "centred", "cumsum")
def local_linear_trend(rng, size):
    times, response, scales = max(4, size // 2), normal_response(rng), [scale_prior(rng), scale_prior(rng)]
    steps = [log_uniform(rng, 0.05 / times**power, 10 / times**power) for power in (0.5, 1.5)]
    drift = rng.normal(0, steps[1], times).cumsum()
    y = response.draw(rng.normal() + rng.normal(drift, steps[0]).cumsum())

    def declare(spelling):
        def walk(name, prior):
            sd = declared(f"{name}_sd", prior)
            if spelling == "centred":
                return pm.GaussianRandomWalk(name, sigma=sd, init_dist=pm.Normal.dist(0, sd), shape=times)
            return (sd * pm.Normal(f"{name}_z", shape=times)).cumsum()

        level, slope = map(walk, ["level", "slope"], scales, strict=True)
        response.observe(pm.Normal("intercept", 0, 2) + level + slope.cumsum(), y)

    def log_evidence(fineness):
        return truths.gaussian_evidence(_trend_summary(y), times, 2, response.noise, scales, (), fineness)

    return Draft(
        f"{times} times, steps {scales[0]}, {scales[1]} (truly {steps}); {response}", declare, log_evidence
    )


@family(VARIED, "centred", "non-centred")
def measurement_error(rng, size):
    """A regression on a predictor known only by the mean of one or two readings, whose error is known."""
    response, spread, true_slope = normal_response(rng), log_uniform(rng, 0.3, 3), log_uniform(rng, 0.03, 2)
    error, true_slope = log_uniform(rng, 0.1 * spread, 1.5 * spread), pick(rng, -1, 1) * true_slope
    se, x = error / np.sqrt(rng.integers(1, 3, size)), rng.normal(0, spread, size)
    reading, y = rng.normal(x, se), response.draw(rng.normal() + true_slope * x)
    slope_sd, scale = pick(rng, 1, 2.5, 10), scale_prior(rng)

    def declare(spelling):
        x = effects("x", 0, declared("x_sd", scale), size, ..., spelling)
        pm.Normal("reading", x, se, observed=reading)
        response.observe(pm.Normal("intercept", 0, 2) + pm.Normal("slope", 0, slope_sd) * x, y)

    def log_likelihood(slope, sd, noise):
        # Given the readings, y is a regression on them. The intercept is updated for each error in turn.
        total, mean, variance = 0.0, 0.0, 2.0**2
        for level in np.unique(se):
            w, v = reading[se == level], y[se == level]
            reliability, (ww, wv, _, vv) = sd**2 / (sd**2 + level**2), len(w) * np.cov(w, v, ddof=0).ravel()
            gain, scatter = slope * reliability, noise**2 + slope**2 * reliability * level**2
            surprise, doubt = v.mean() - gain * w.mean() - mean, variance + scatter / len(w)
            squares = np.maximum(vv - 2 * gain * wv + gain**2 * ww, 0) / scatter + surprise**2 / doubt
            log_det = (len(w) - 1) * np.log(2 * np.pi * scatter) + np.log(2 * np.pi * len(w) * doubt)
            readings = truths.log_normal(w, np.hypot(sd, level)[..., None]).sum(axis=-1)
            total = total + readings - 0.5 * (log_det + squares)
            mean, variance = mean + variance / doubt * surprise, variance * scatter / len(w) / doubt
        return total

    def log_evidence(fineness):
        # The slope is in units of its prior sd, or weak data would leave mass beyond the grid's reach.
        priors = [normal(1), scale, response.noise]
        return truths.integrate_priors(lambda z, *sds: log_likelihood(slope_sd * z, *sds), priors, fineness)

    slope = f"slope {normal(slope_sd)} (truly {true_slope})"
    return Draft(
        f"{size} rows, {slope}, sd {scale} (truly {spread}), error {error}; {response}", declare, log_evidence
    )


def _log_normal_plus_laplace(x, se, scale):
    def side(z):
        # Each form overflows or cancels where the other is used.
        t = se / scale - z
        far = np.log(special.erfcx(np.maximum(t, 0) / 2**0.5) / 2) - z**2 / 2
        return np.where(t > 0, far, se / scale * (t - z) / 2 + special.log_ndtr(-np.minimum(t, 0)))

    return np.logaddexp(side(x / se), side(-x / se)) - np.log(2 * scale)


def _log_normal_plus_student(x, se, scale, nu, fineness):
    """A Student-t is a normal with a gamma precision, whose logarithm suits the trapezoid rule."""
    step = 0.5 / fineness
    precision = np.exp(np.arange(-12 - 4 * fineness, 3.5, step))
    weights = step * precision * stats.gamma.pdf(precision, nu / 2, scale=2 / nu)
    variance = se[:, None] ** 2 + scale**2 / precision
    densities = np.exp(np.maximum(x[..., None] ** 2 * (-0.5 / variance), -600))
    return np.log(np.einsum("...ij,ij->...i", densities, weights / np.sqrt(2 * np.pi * variance)))


@family(VARIED, "centred", "non-centred")
def robust_meta_analysis(rng, size):
    """The studies' effects are Student-t, or Laplace where there are no degrees of freedom."""
    nu, spread = pick(rng, None, None, 3, 4, 7), log_uniform(rng, 0.02, 2)
    se = log_uniform(rng, 0.05, 1) * rng.lognormal(0, 0.5, size)
    priors = [normal(pick(rng, 1, 5)), scale_prior(rng)]
    shocks = rng.standard_t(nu, size) if nu else rng.laplace(size=size)
    y = rng.normal(rng.normal(0, 0.7) + spread * shocks, se)

    def declare(spelling):
        def heavy(name, mean, scale):
            if nu:
                return pm.StudentT(name, nu=nu, mu=mean, sigma=scale, shape=size)
            return pm.Laplace(name, mean, scale, shape=size)

        mean, scale = map(declared, ["mean", "scale"], priors, strict=True)
        effect = heavy("effect", mean, scale) if spelling == "centred" else mean + scale * heavy("z", 0, 1)
        pm.Normal("y", effect, se, observed=y)

    def log_evidence(fineness):
        student = functools.partial(_log_normal_plus_student, nu=nu, fineness=fineness)
        log_density = student if nu else _log_normal_plus_laplace

        def log_likelihood(mean, scale):
            return np.transpose([log_density(y - mean, se, value).sum(axis=1) for value in scale.ravel()])

        return truths.integrate_priors(log_likelihood, priors, fineness)

    tails = f"Student-t({nu})" if nu else "Laplace"
    return Draft(
        f"{size} studies, {tails}, scale {priors[1]} (truly {spread}), median se {np.median(se):.2g}",
        declare,
        log_evidence,
    )


@family(VARIED, "inverse-gamma variance", "gamma precision", "unit precision")
def group_variances(rng, size):
    """Instruments that measure one quantity, each with its own variance."""
    true_shape, spread = log_uniform(rng, 1.5, 50), log_uniform(rng, 0.1, 3)
    group = unbalanced_groups(rng, size)
    y = rng.normal(rng.normal(), spread * rng.gamma(true_shape, 1 / true_shape, size)[group] ** -0.5)
    priors = [normal(pick(rng, 2, 10)), scale_prior(rng), concentration_prior(rng)]
    counts = np.bincount(group)
    means = np.bincount(group, y) / counts
    within = np.bincount(group, (y - means[group]) ** 2)

    def declare(spelling):
        mean, scale, shape = map(declared, ["mean", "scale", "shape"], priors, strict=True)
        if spelling == "inverse-gamma variance":
            sd = pt.sqrt(pm.InverseGamma("variance", shape, shape * scale**2, shape=size))
        elif spelling == "gamma precision":
            sd = pm.Gamma("precision", shape, shape * scale**2, shape=size) ** -0.5
        else:
            sd = scale / pt.sqrt(pm.Gamma("weight", shape, shape, shape=size))
        pm.Normal("y", mean, sd[group], observed=y)

    def log_likelihood(mean, scale, shape):
        shape, rate, half = shape[..., None], (shape * scale**2)[..., None], counts / 2
        constant = (special.gammaln(half) - special.betaln(shape, half)).sum(axis=-1)
        constant = constant - len(y) / 2 * np.log(2 * np.pi * rate[..., 0])
        misfits = (within + counts * (means - mean.reshape(-1, 1)) ** 2) / 2
        return constant - np.concatenate([np.vecdot(np.log1p(m / rate), shape + half) for m in misfits])

    description = (
        f"{size} variances, {len(y)} rows, scale {priors[1]} (truly {spread}), "
        f"shape {priors[2]} (truly {true_shape})"
    )
    return Draft(
        description, declare, lambda fineness: truths.integrate_priors(log_likelihood, priors, fineness)
    )


@family(VARIED, "Dirichlet", "normalised gammas")
def dirichlet_multinomial(rng, size):
    """The mean shares of three categories are unknown. Those of more are known, to spare the quadrature."""
    kinds, concentration, flatness = pick(rng, 3, 3, 3, 5, 8), log_uniform(rng, 3, 300), pick(rng, 1, 2)
    groups, true_shares = max(3, size // (kinds - 1)), rng.dirichlet(np.full(kinds, 5))
    trials = 2 + rng.poisson(log_uniform(rng, 5, 100), groups)
    y = rng.multinomial(trials, rng.dirichlet(concentration * true_shares, groups))
    prior = concentration_prior(rng)

    def declare(spelling):
        shares = pm.Dirichlet("shares", np.full(3, flatness)) if kinds == 3 else true_shares
        weights = declared("concentration", prior) * shares
        if spelling == "Dirichlet":
            chances = pm.Dirichlet("chances", weights, shape=(groups, kinds))
        else:
            raw = pm.Gamma("raw", weights, 1, shape=(groups, kinds))
            chances = raw / raw.sum(axis=1, keepdims=True)
        pm.Multinomial("y", trials, chances, observed=y)

    def log_ways(weight, counts):
        """Σ log Γ(weight + count) / (Γ(weight) count!)."""
        counts, repeats = np.unique(counts[counts > 0], return_counts=True)
        return -(special.betaln(weight[..., None], counts) + np.log(counts)) @ repeats

    def log_likelihood(total, shares):
        ways = sum(log_ways(total * share, counts) for share, counts in zip(shares, y.T, strict=True))
        return ways - log_ways(total, trials)

    def log_evidence(fineness):
        if kinds > 3:
            return truths.integrate_priors(
                lambda total: log_likelihood(total, true_shares), [prior], fineness
            )
        sticks = [named(pm.Beta, [flatness, b], stats.beta(flatness, b)) for b in (2 * flatness, flatness)]
        return truths.integrate_priors(
            lambda total, u, v: log_likelihood(total, [u, (1 - u) * v, (1 - u) * (1 - v)]),
            [prior, *sticks],
            fineness,
        )

    return Draft(
        f"{groups} groups × {kinds} categories, concentration {prior} (truly {concentration})",
        declare,
        log_evidence,
    )


def _slopes_likelihood(response, y, x, fineness):
    """log p(y | intercept, mean, sd) when row g of y has the predictor intercept + N(mean, sd²)·x."""
    narrowest = (response.information(y.ravel()).reshape(y.shape) @ x**2).max() ** -0.5
    # With few groups the scale's posterior has a long tail, under which the slopes roam far.
    reach = (20 if len(y) < 30 else 8) * fineness**0.5
    grid = np.arange(-reach, reach, min(0.15, 0.3 * narrowest) / fineness)
    columns = [np.unique(column, return_inverse=True) for column in y.T]

    def log_likelihood(intercept, mean, sd):
        weights = sparse.vstack([truths.normal_weights(mean.ravel(), s, grid) for s in sd.ravel()]).toarray()

        def given(a):
            table = sum(
                response.log_density(values[:, None], a + at * grid)[which]
                for at, (values, which) in zip(x, columns, strict=True)
            )
            peaks = table.max(axis=1, keepdims=True)
            chances = weights @ np.exp(np.maximum(table - peaks, -300)).T
            return np.log(np.maximum(chances, 1e-300)).sum(axis=1).reshape(sd.size, -1).T + peaks.sum()

        return np.array([given(a) for a in intercept.ravel()])

    return log_likelihood


@family(VARIED, "centred", "non-centred", "indexed")
def random_slopes(rng, size):
    """Groups share an intercept and differ in their response to a dose. The likelihood is not normal."""
    doses = np.linspace(pick(rng, -1, 0), 1, pick(rng, 3, 4, 6))
    response, spread = other_response(rng), log_uniform(rng, 0.03, 1.2)
    priors = [normal(pick(rng, 1.5, 3)), normal(pick(rng, 1, 2.5)), scale_prior(rng, widest=5)]
    group, x = np.repeat(np.arange(size), len(doses)), np.tile(doses, size)
    y = response.draw(rng.uniform(0, 1.5) + rng.normal(rng.uniform(-1, 1), spread, size)[group] * x)

    def declare(spelling):
        intercept, mean, sd = map(declared, ["intercept", "mean_slope", "sd"], priors, strict=True)
        response.observe(intercept + effects("slope", mean, sd, size, group, spelling) * x, y)

    def log_evidence(fineness):
        log_likelihood = _slopes_likelihood(response, y.reshape(size, -1), doses, fineness)
        return truths.integrate_priors(log_likelihood, priors, fineness)

    return Draft(
        f"{size} slopes, {len(doses)} doses, sd {priors[2]} (truly {spread}); {response}",
        declare,
        log_evidence,
    )
