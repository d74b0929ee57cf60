"""A Gaussian candidate: the noise is integrated in closed form, and the prior's scale by quadrature.

σ² ~ InverseGamma, intercept ~ N(0, (10σ)²) and w ~ N(0, (sσ)²), for a standardised target; log s is normal.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root

from ppl_gibbs.arrays import Array
from ppl_gibbs.exact.classical import ClassicalFit
from ppl_gibbs.exact.free_energy import Sums, free_energy, noise_posterior, psi
from ppl_gibbs.exact.gibbs import spectral_sums
from ppl_gibbs.problem.prediction import tails
from ppl_gibbs.problem.priors import VariancePrior
from ppl_gibbs.selection.candidates import INTERCEPT_SD, LOG_SCALE_MEAN, LOG_SCALE_SD, principal_axes

NOISE = VariancePrior(0.1, 1e-10)
_LOWEST, _HIGHEST = LOG_SCALE_MEAN - 6 * LOG_SCALE_SD, LOG_SCALE_MEAN + 8 * LOG_SCALE_SD
_MIXTURE_PARTS = 8
# Rows that are copies of each other look like proof of zero noise to a model that can interpolate. Such a
# model's signal is then held to at most ten times its noise.
_HIGHEST_WITH_COPIES = float(np.log(10))


def copied_rows(inputs: Array, y: Array) -> int:
    """How many rows repeat another, if they are many and equal inputs nearly always have equal targets."""
    keys = pd.DataFrame(
        {"x": pd.util.hash_pandas_object(pd.DataFrame(inputs), index=False) if inputs.size else 0, "y": y}
    )
    copies, repeats = int(keys.duplicated().sum()), int(keys["x"].duplicated().sum())
    return copies if copies >= max(0.9 * repeats, 0.02 * len(y)) else 0


class GaussianFit:
    def __init__(self, features: Array, y: Array, copies: int):
        self.features, self.y, self.n = features, y, len(y)
        self.centre, self.unit = float(y.mean()), float(y.std())
        standardised = (y - self.centre) / self.unit
        self._squares, self._left = principal_axes(features)
        self._projected = standardised @ self._left
        self._outside = standardised - self._left @ self._projected
        can_interpolate = copies and len(self._squares) > (self.n - copies) / 2
        self.highest = _HIGHEST_WITH_COPIES if can_interpolate else _HIGHEST

        coarse, self._grid = np.linspace(_LOWEST, self.highest, 160), np.linspace(_LOWEST, self.highest, 8001)
        terms = free_energy(self._sums(coarse), self.n, self.n, NOISE)
        log_z, risk = (
            CubicSpline(coarse, terms[name])(self._grid) for name in ("log_partition", "expected_risk")
        )
        log_prior = special.log_softmax(-(((self._grid - LOG_SCALE_MEAN) / LOG_SCALE_SD) ** 2) / 2)
        self._weights = special.softmax(log_z + log_prior)
        self.log_evidence = float(special.logsumexp(log_z + log_prior) - self.n * np.log(self.unit))
        self.fit = float(-self.n * (self._weights @ risk + np.log(self.unit)))

    @property
    def _intercept_leverage(self) -> float:
        return INTERCEPT_SD**2 / (1 + self.n * INTERCEPT_SD**2)

    def _sums(self, log_scales: Array) -> Sums:
        """Centred features leave the intercept a direction of its own, along which the target is zero."""
        sums = spectral_sums(self._squares, self._projected, self._outside, np.exp(-2 * log_scales)[:, None])
        h = self.n * self._intercept_leverage
        return sums._replace(dof=sums.dof + h, spread=sums.spread + psi(h, 1 - h))

    def _log_scales(self, count: int) -> Array:
        """Equally likely values under the posterior."""
        return np.interp((np.arange(count) + 0.5) / count, np.cumsum(self._weights), self._grid)

    def leave_one_out(self) -> tuple[Array, Array, float]:
        """Each row's predictive t without that row (location, scale, dof), at the median prior scale."""
        log_scale = self._log_scales(1)
        h, sums = self._squares / (self._squares + np.exp(-2 * log_scale)), self._sums(log_scale)
        residual = self._outside + self._left @ ((1 - h) * self._projected)
        complement = np.maximum(
            1 - np.einsum("ij,ij,j->i", self._left, self._left, h) - self._intercept_leverage, 1e-14
        )
        misfit = np.maximum(sums.misfit - residual**2 / complement, -sums.size)
        noise = noise_posterior(sums._replace(misfit=misfit), self.n - 1, self.n - 1, NOISE)
        return (
            self.y - self.unit * residual / complement,
            self.unit / np.sqrt(noise.mean_precision * complement),
            2 * noise.shape,
        )

    def scores(self) -> dict[str, float]:
        rank, rss = len(self._squares) + 1, self.unit**2 * self._outside @ self._outside
        is_saturated = rank >= self.n or rss < 1e-10 * self.n * self.unit**2
        best = np.nan if is_saturated else -self.n * (np.log(2 * np.pi * rss / self.n) + 1) / 2
        classical = ClassicalFit(self.n, rank + 1, best)
        loo = -_log_t(self.y, *self.leave_one_out()).mean()
        return {
            "log_evidence": self.log_evidence,
            "fit": self.fit,
            "loo": loo,
            "bic": classical.bic,
            "aic": classical.aic,
        }

    def _predictive(self, new: Array) -> tuple[Array, Array, float]:
        """A mixture of t's with a column for each prior scale: (locations, scales, dof)."""
        log_scales = self._log_scales(_MIXTURE_PARTS)
        kappa, squares = np.exp(-2 * log_scales), self._squares[:, None]
        seen = new @ (self.features.T @ self._left / np.sqrt(self._squares))
        unseen = np.maximum(np.sum(new**2, axis=1) - np.sum(seen**2, axis=1), 0)
        leverage = seen**2 @ (1 / (squares + kappa)) + unseen[:, None] / kappa + self._intercept_leverage
        noise = noise_posterior(self._sums(log_scales), self.n, self.n, NOISE)
        means = seen @ (np.sqrt(squares) * self._projected[:, None] / (squares + kappa))
        return (
            self.centre + self.unit * means,
            self.unit * np.sqrt((1 + leverage) / noise.mean_precision),
            2 * noise.shape,
        )

    def log_density(self, new: Array, y: Array) -> Array:
        return special.logsumexp(_log_t(y[:, None], *self._predictive(new)), axis=1) - np.log(_MIXTURE_PARTS)

    def summary(self, new: Array, level: float) -> pd.DataFrame:
        locations, scales, dof = self._predictive(new)

        def quantile(share: float) -> Array:
            def excess(value: Array, row: Array) -> Array:
                return (
                    special.stdtr(dof, (value[:, None] - locations[row]) / scales[row]).mean(axis=1) - share
                )

            each = locations + scales * special.stdtrit(dof, share)
            bracket = each.min(axis=1) - 0.01 * scales[:, 0], each.max(axis=1) + 0.01 * scales[:, 0]
            return find_root(
                lambda x, row: excess(x, row.astype(int)),
                bracket,
                args=(np.arange(len(new)),),
                tolerances={"fatol": 1e-9},
            ).x

        lower, upper = map(quantile, tails(level))
        return pd.DataFrame({"mean": locations.mean(axis=1), "lower": lower, "upper": upper})

    def model(self) -> Any:
        import pymc as pm

        with pm.Model(
            coords={"observation": np.arange(self.n), "feature": np.arange(self.features.shape[1])}
        ) as model:
            noise = NOISE("relative_noise_sd")
            eta = pm.Normal("intercept", 0, INTERCEPT_SD * noise)
            if self.features.shape[1]:
                upper = self.highest if self.highest < _HIGHEST else None
                log_scale = (
                    pm.Truncated("log_scale", pm.Normal.dist(LOG_SCALE_MEAN, LOG_SCALE_SD), upper=upper)
                    if upper
                    else pm.Normal("log_scale", LOG_SCALE_MEAN, LOG_SCALE_SD)
                )
                eta = eta + pm.math.dot(
                    self.features, pm.Normal("w", 0, noise * pm.math.exp(log_scale), dims="feature")
                )
            pm.Normal(
                "y", self.centre + self.unit * eta, self.unit * noise, observed=self.y, dims="observation"
            )
        return model


def _log_t(y: Array, location: Array, scale: Array, dof: float) -> Array:
    squares = ((y - location) / scale) ** 2
    return (
        -(dof + 1) / 2 * np.log1p(squares / dof) - np.log(scale * np.sqrt(dof)) - special.betaln(dof / 2, 0.5)
    )
