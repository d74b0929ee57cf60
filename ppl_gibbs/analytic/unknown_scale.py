"""A Gaussian regression on centred features, with unknown noise and an unknown scale for its weights.

σ² has a conjugate prior, intercept ~ N(0, (intercept_sd σ)²) and w ~ N(0, (sσ)²), for a standardised target.
The noise is integrated in closed form, and log s by quadrature.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root

from ppl_gibbs.problem.priors import VariancePrior
from ppl_gibbs.support.arrays import Array, tails
from ppl_gibbs.support.spectrum import Spectrum

from .classical import ClassicalFit
from .free_energy import Sums, free_energy, log_loss, noise_posterior, noise_without_each_row, psi
from .gibbs import spectral_sums

_MIXTURE_PARTS = 8


class UnknownScale:
    def __init__(
        self,
        spectrum: Spectrum,
        units: tuple[float, float],
        noise: VariancePrior,
        intercept_sd: float,
        log_prior: Callable[[Array], Array],
        bounds: tuple[float, float],
    ):
        """`spectrum` holds the standardised target, and `units` its mean and sd. The prior is of log s."""
        self._spectrum = spectrum
        self._noise = noise
        self.centre, self.unit = units
        self.bounds = bounds
        self.n = len(spectrum.y)
        self.y = self.centre + self.unit * spectrum.y
        self._intercept_leverage = intercept_sd**2 / (1 + self.n * intercept_sd**2)
        coarse = np.linspace(*bounds, 160)
        self._grid = np.linspace(*bounds, 8001)
        terms = free_energy(self._sums(np.exp(-2 * coarse)[:, None]), self.n, self.n, noise)
        log_z, risk = (
            CubicSpline(coarse, terms[name])(self._grid) for name in ("log_partition", "expected_risk")
        )
        log_joint = log_z + special.log_softmax(log_prior(self._grid))
        self._weights = special.softmax(log_joint)
        self.log_evidence = float(special.logsumexp(log_joint) - self.n * np.log(self.unit))
        self.fit = float(-self.n * (self._weights @ risk + np.log(self.unit)))

    def _sums(self, kappa: Array) -> Sums:
        """Centred features leave the intercept a direction of its own, along which the target is zero."""
        sums = spectral_sums(self._spectrum, kappa)
        h = self.n * self._intercept_leverage
        return sums._replace(dof=sums.dof + h, spread=sums.spread + psi(h, 1 - h))

    def _penalties(self, count: int) -> Array:
        """A column of equally likely values of 1/s² under the posterior."""
        shares = (np.arange(count) + 0.5) / count
        log_scales = np.interp(shares, np.cumsum(self._weights), self._grid)
        return np.exp(-2 * log_scales)[:, None]

    def leave_one_out(self) -> tuple[float, Array, Array]:
        """Each row's predictive t without that row (dof, location, scale), at the median prior scale."""
        (kappa,) = self._penalties(1)
        residual, complement = self._spectrum.residuals(kappa)
        complement = np.maximum(complement - self._intercept_leverage, 1e-14)
        noise = noise_without_each_row(residual, complement, self._sums(kappa), self.n, self._noise)
        location = self.y - self.unit * residual / complement
        return 2 * noise.shape, location, self.unit / np.sqrt(noise.mean_precision * complement)

    def scores(self) -> dict[str, float]:
        rank = len(self._spectrum.squares) + 1
        variance = self.unit**2 * np.mean(self._spectrum.outside**2)
        is_saturated = rank >= self.n or variance < 1e-10 * self.unit**2
        best = np.nan if is_saturated else -self.n * log_loss(variance, variance)
        classical = ClassicalFit(self.n, rank + 1, best)
        loo = -stats.t.logpdf(self.y, *self.leave_one_out()).mean()
        return {
            "log_evidence": self.log_evidence,
            "fit": self.fit,
            "loo": loo,
            "bic": classical.bic,
            "aic": classical.aic,
        }

    def _predictive(self, new: Array) -> tuple[float, Array, Array]:
        """A mixture of t's with a column for each prior scale: (dof, locations, scales)."""
        spectrum = self._spectrum
        kappa = self._penalties(_MIXTURE_PARTS)
        leverage = (spectrum.shrunk_norms(kappa, new) / kappa).T
        noise = noise_posterior(self._sums(kappa), self.n, self.n, self._noise)
        scales = np.sqrt((1 + leverage + self._intercept_leverage) / noise.mean_precision)
        return 2 * noise.shape, self.centre + self.unit * new @ spectrum.weights(kappa), self.unit * scales

    def log_density(self, new: Array, y: Array) -> Array:
        parts = stats.t.logpdf(y[:, None], *self._predictive(new))
        return special.logsumexp(parts, axis=1) - np.log(_MIXTURE_PARTS)

    def summary(self, new: Array, level: float) -> pd.DataFrame:
        dof, locations, scales = self._predictive(new)

        def quantile(share: float) -> Array:
            def excess(value: Array, row: Array) -> Array:
                row = row.astype(int)
                scores = (value[:, None] - locations[row]) / scales[row]
                return special.stdtr(dof, scores).mean(axis=1) - share

            each = locations + scales * special.stdtrit(dof, share)
            margin = 0.01 * scales[:, 0]
            bracket = each.min(axis=1) - margin, each.max(axis=1) + margin
            return find_root(excess, bracket, args=(np.arange(len(new)),), tolerances={"fatol": 1e-9}).x

        lower, upper = map(quantile, tails(level))
        return pd.DataFrame({"mean": locations.mean(axis=1), "lower": lower, "upper": upper})
