"""Models whose posterior has many narrow peaks, with evidences from closed forms and fine grids."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from any_kind import linear_marginal
from scipy import special, stats
from zoo import Case


def _noise(is_known):
    """Its prior, and the nodes and log weights of a quadrature rule for it."""
    if is_known:
        return 1.0, np.ones(1), np.zeros(1)
    logs, step = np.linspace(-1.2, 1.2, 81, retstep=True)
    return pm.LogNormal("noise", 0, 0.5), np.exp(logs), stats.norm.logpdf(logs, 0, 0.5) + np.log(step)


def _on_the_square(design, y):
    """Over one parameter and the noise, with the weights integrated out by hand."""

    def log_likelihood(u):
        return linear_marginal(design(u[:, :1]), y, 3, np.exp(special.ndtri(u[:, 1:]) / 2))[:, 0]

    return 2, log_likelihood


def period_search(seed=0, cycles=3000, amplitude=1.3, points=60, *, is_noise_known=True):
    """The shortest period that the prior allows fits so many cycles into the baseline."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, cycles, points))
    y = amplitude * np.sin(2 * np.pi * t / rng.uniform(1.05, 4) + 1) + rng.normal(size=points)
    with pm.Model() as model:
        phase = 2 * np.pi * t / pt.exp(pm.Uniform("log_period", 0, np.log(1000)))
        a, (noise, noises, log_weights) = pm.Normal("a", 0, 3, shape=3), _noise(is_noise_known)
        pm.Normal("y", a[0] + a[1] * pt.sin(phase) + a[2] * pt.cos(phase), noise, observed=y)

    def design(frequencies):
        phase = 2 * np.pi * frequencies * t
        return np.stack([np.ones_like(phase), np.sin(phase), np.cos(phase)], axis=-1)

    edges, step = np.linspace(1e-3, 1, 30 * cycles + 1, retstep=True)
    parts = []
    for frequencies in np.array_split(edges[1:] - step / 2, cycles // 100 + 1):
        prior = np.log(step / frequencies / np.log(1000))[:, None] + log_weights
        parts.append(special.logsumexp(linear_marginal(design(frequencies[:, None]), y, 3, noises) + prior))
    return Case(model, special.logsumexp(parts), on_the_cube=_on_the_square(lambda u: design(1000**-u), y))


def transit(seed=0, points=1000, depth=2.5, half_width=3, *, is_noise_known=True):
    """A box-shaped dip. The likelihood is constant while its middle stays between two readings."""
    rng, t = np.random.default_rng(seed), np.arange(points)
    y = rng.normal(size=points) - depth * (np.abs(t - rng.uniform(0, points)) < half_width)
    with pm.Model() as model:
        inside = pt.abs(t - pm.Uniform("when", 0, points)) < half_width
        noise, noises, log_weights = _noise(is_noise_known)
        pm.Normal("y", pt.switch(inside, -pm.Normal("depth", 0, 3), 0.0), noise, observed=y)

    def design(shares):
        return 1.0 * (np.abs(t - points * shares) < half_width)[..., None]

    fits = linear_marginal(design((t[:, None] + 0.5) / points), y, 3, noises) + log_weights
    return Case(model, special.logsumexp(fits) - np.log(points), on_the_cube=_on_the_square(design, y))


def radial_velocity(t, period, eccentricity, periastron, phase):
    """Of unit semi-amplitude, for NumPy arrays or PyTensor variables."""
    xp = np if isinstance(period, np.ndarray | float) else pt
    mean_anomaly = 2 * np.pi * t / period + phase
    anomaly = mean_anomaly + 0.85 * eccentricity * xp.sign(xp.sin(mean_anomaly))
    for _ in range(5):
        miss = anomaly - eccentricity * xp.sin(anomaly) - mean_anomaly
        anomaly = anomaly - miss / (1 - eccentricity * xp.cos(anomaly))
    along, across = xp.cos(anomaly) - eccentricity, xp.sqrt(1 - eccentricity**2) * xp.sin(anomaly)
    cosine = (along * xp.cos(periastron) - across * xp.sin(periastron)) / (1 - eccentricity * xp.cos(anomaly))
    return cosine + eccentricity * xp.cos(periastron)


def one_planet(seed=0, points=200, days=1500, amplitude=4.0, period=None):
    """The truth is importance sampling around the planet that made the data, good to about 0.003.

    It holds only while the signal is strong enough for other periods to be negligible.
    """
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, days, points))
    period = period or float(np.exp(rng.uniform(np.log(2), np.log(200))))
    made = np.array([period, 0.3, *rng.uniform(0, 2 * np.pi, 2)])
    y = 1 + amplitude * radial_velocity(t, *made) + rng.normal(0, np.hypot(2, 1.5), points)
    with pm.Model() as model:
        orbit = [
            pt.exp(pm.Uniform("log_period", 0, np.log(1e4))),
            pm.Beta("eccentricity", 0.867, 3.03),
            *(pm.Uniform(name, 0, 2 * np.pi) for name in ("periastron", "phase")),
        ]
        signal = pt.exp(pm.Uniform("log_amplitude", np.log(0.1), np.log(100))) * radial_velocity(t, *orbit)
        noise = pt.sqrt(4 + pm.HalfNormal("jitter", 5) ** 2)
        pm.Normal("y", pm.Uniform("offset", -50, 50) + signal, noise, observed=y)

    def log_joint(u):
        """Over the log period, the eccentricity's vector, the mean longitude midway, and the other three."""
        log_period, h, k, longitude, log_amplitude, jitter, offset = u.T[..., None]
        e, periastron = np.minimum(np.hypot(h, k), 0.999), np.arctan2(h, k)
        shape = radial_velocity(t - days / 2, np.exp(log_period), e, periastron, longitude - periastron)
        fit = stats.norm.logpdf(y, offset + np.exp(log_amplitude) * shape, np.hypot(2, jitter)).sum(axis=1)
        prior = stats.beta.logpdf(e, 0.867, 3.03) - np.log(e) + stats.halfnorm.logpdf(jitter, scale=5)
        return fit + prior[:, 0] - np.log(np.log(1e4) * (2 * np.pi) ** 2 * np.log(1000) * 100)

    longitude = made[2] + made[3] + np.pi * days / period
    centre = [
        np.log(period),
        0.3 * np.sin(made[2]),
        0.3 * np.cos(made[2]),
        longitude,
        np.log(amplitude),
        1.5,
        1,
    ]
    spread = np.diag([0.05 * period / days, 0.08, 0.08, 0.1, 0.1, 0.3, 0.2]) ** 2
    for count in (4000, 4000, 60_000):
        standard, factor = stats.multivariate_t(np.zeros(7), df=7, seed=rng), np.linalg.cholesky(spread)
        u = centre + (z := standard.rvs(count)) @ factor.T
        log_weights = log_joint(u) - standard.logpdf(z) + np.log(factor.diagonal()).sum()
        shares = special.softmax(log_weights)
        centre, spread = shares @ u, np.cov(u.T, aweights=shares)
    return Case(model, special.logsumexp(log_weights) - np.log(count))


def separated_clusters(count=4, size=40, seed=0):
    """So far apart that only the labellings of one partition count, each a product of Student-t densities."""
    centres = 15.0 * (np.arange(count) - (count - 1) / 2)
    clusters = np.random.default_rng(seed).normal(centres[:, None], size=(count, size))
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("variance", 3, 3, shape=count))
        mean = pm.Normal("mean", 0, 30 * sd)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(count)), mean, sd, observed=clusters.ravel())
    each = stats.multivariate_t(shape=np.eye(size) + 30**2, df=6).logpdf(clusters)
    partition = stats.dirichlet_multinomial.logpmf([size] * count, np.ones(count), count * size)
    orders = special.gammaln(count * size + 1) - count * special.gammaln(size + 1)

    def log_likelihood(u):
        """The means' quantiles are put in order, which leaves one labelling and the same evidence."""
        rising = np.cumprod((u[:, :count] ** (1 / np.arange(1, count + 1)))[:, ::-1], axis=1)[:, ::-1]
        sd = np.sqrt(3 / special.gammaincinv(3, u[:, count : 2 * count]))[:, None]
        sticks = 1 - u[:, 2 * count :] ** (1 / np.arange(count - 1, 0, -1))
        shares = -np.diff(np.cumprod(1 - sticks, axis=1), prepend=1, append=0)[:, None]
        z = clusters.reshape(-1, 1) / sd - 30 * special.ndtri(rising)[:, None]
        return np.logaddexp.reduce(np.log(shares / sd / np.sqrt(2 * np.pi)) - z**2 / 2, axis=-1).sum(axis=1)

    truth = each.sum() + partition - orders + special.gammaln(count + 1)
    return Case(model, truth, on_the_cube=(3 * count - 1, log_likelihood))
