"""The Gibbs posterior of a Gaussian regression, in closed form, at any β."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ppl_gibbs.errors import whole
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.spectrum import Spectrum

from .free_energy import Sums, free_energy, leave_one_out_risk, log_loss, noise_posterior, psi


def spectral_sums(spectrum: Spectrum, kappa: Any, target: tuple[Array, Array] | None = None) -> Sums:
    """For one κ, or a column of them. `target` holds another y's projected and outside parts."""
    projected, outside = target or (spectrum.projected, spectrum.outside)
    h = spectrum.squares / (spectrum.squares + kappa)
    complement = spectrum.kept(kappa)
    return Sums(
        h.sum(axis=-1),
        psi(h, complement).sum(axis=-1),
        np.sum(outside**2, axis=-1) + np.sum((complement * projected) ** 2, axis=-1),
        np.sum(h * complement * projected**2, axis=-1),
    )


def sums_with_intercept(spectrum: Spectrum, kappa: Array, intercept_kappa: Array) -> Sums:
    """For each κ, with a column of ones that has a penalty of its own: a rank-one update of K = I + BBᵀ/κ."""
    ones = spectrum.left.sum(axis=0)
    ones_outside = (1 - spectrum.left @ ones) * (len(spectrum.y) > len(ones))
    complement = spectrum.kept(kappa[:, None])
    unfitted = ones_outside @ ones_outside
    information = unfitted + complement @ ones**2
    precision = intercept_kappa + information
    intercept = (ones_outside @ spectrum.outside + complement @ (ones * spectrum.projected)) / precision
    projected = spectrum.projected - np.outer(intercept, ones)
    outside = spectrum.outside - np.outer(intercept, ones_outside)
    sums = spectral_sums(spectrum, kappa[:, None], (projected, outside))
    dof = (unfitted + complement**2 @ ones**2) / precision
    spread = sums.spread + np.log1p(information / intercept_kappa) - dof
    return Sums(sums.dof + dof, spread, sums.misfit, sums.size + intercept_kappa * intercept**2)


class GibbsPosterior:
    """P ∝ π exp(−β L_E), where L_E is the mean log loss. Any intercept is the first coefficient.

    Quantities in nats: `log_partition`, `log_evidence`, `kl`, `reverse_kl`, `entropy`, `cross_entropy`.
    Per observation, smaller being better: the risks, `bic_plus`, `bic_minus`, `aic_plus` and their terms.
    """

    def __init__(self, problem: Problem, beta: float | None = None):
        self._problem = problem
        self._conjugate = conjugate = problem.conjugate
        self._spectrum = conjugate.spectrum
        self.n = problem.n
        self.p = len(conjugate.stretch)
        self.beta = problem.checked_beta(beta)
        self._kappa = conjugate.penalty * self.n / self.beta
        self._squares = self._spectrum.squares
        self._complement = self._spectrum.kept(self._kappa)
        self._sums = spectral_sums(self._spectrum, self._kappa)
        self._noise = noise_posterior(self._sums, self.n, self.beta, conjugate.noise)
        terms = free_energy(self._sums, self.n, self.beta, conjugate.noise)
        self.log_partition = float(terms["log_partition"])
        self.kl = float(terms["kl"])
        self.bic_plus = float(terms["bic_plus"])
        self.expected_risk = float(terms["expected_risk"])
        self.l2_term = float(terms["l2_term"])
        self.covariance_term = float(terms["covariance_term"])
        self.dof = float(terms["dof"])

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood: log Z at β = n, whatever this posterior's β is."""
        return self.log_partition if self.beta == self.n else GibbsPosterior(self._problem).log_partition

    @cached_property
    def mean(self) -> Array:
        return self._conjugate.stretch * self._spectrum.weights(self._kappa)

    @cached_property
    def variance(self) -> Array:
        """The diagonal of the covariance."""
        shape = self._noise.shape
        noise_variance = 1 / self._noise.mean_precision / (1 - 1 / shape) if shape > 1 else np.inf
        prior_variance = noise_variance / self._conjugate.penalty
        return self._conjugate.stretch**2 * prior_variance * self._spectrum.shrunk_norms(self._kappa)

    def colour(self, normals: Array) -> Array:
        """Map rows of standard normals to deviations from the mean, given unit noise."""
        right = self._spectrum.right
        seen = normals @ right
        unseen = normals - seen @ right.T if self.p > self.n else 0
        deviations = (seen * np.sqrt(self._complement)) @ right.T + unseen
        return deviations * self._conjugate.stretch / np.sqrt(self._conjugate.penalty)

    def draw(self, count: int, seed: Any = 0) -> Array:
        """Independent draws of the coefficients, one a row."""
        rng = np.random.default_rng(seed)
        deviations = self.colour(rng.standard_normal((whole("count", count), self.p)))
        shape = self._noise.shape
        precision = self._noise.mean_precision * (
            rng.gamma(shape, 1 / shape, (count, 1)) if shape < np.inf else 1
        )
        return self.mean + deviations / np.sqrt(precision)

    def predict(self, features: ArrayLike, *, noise: bool = True) -> Any:
        """The predictive distribution of each new row's response, or of its mean, as a SciPy distribution."""
        design = self._problem.design(self._problem.checked_features(features))
        relative = self._spectrum.shrunk_norms(self._kappa, design * self._conjugate.stretch)
        variance = (relative / self._conjugate.penalty + noise) / self._noise.mean_precision
        # A row of zeros has a certain mean, for which SciPy would give NaN.
        scale = np.maximum(np.sqrt(variance), 1e-150)
        centre = design @ self.mean
        shape = self._noise.shape
        return stats.t(2 * shape, centre, scale) if shape < np.inf else stats.norm(centre, scale)

    @property
    def aic_plus(self) -> float:
        """The exact Gibbs leave-one-out risk, which is unbiased for the test risk with n − 1 rows."""
        residual, complement = self._spectrum.residuals(self._kappa)
        return float(leave_one_out_risk(residual, complement, self._sums, self.beta, self._conjugate.noise))

    def risk(self, coefficients: Array) -> Array:
        """L_E at each row of coefficients."""
        problem = self._problem
        residuals = problem.y - coefficients @ problem.design(problem.features).T
        return log_loss(np.mean(residuals**2, axis=-1), self._conjugate.known_variance)

    @property
    def prior_risk(self) -> float:
        """E_π L_E."""
        return float(
            self.risk(np.zeros(self.p)) + self._squares.sum() / (2 * self._conjugate.penalty * self.n)
        )

    @property
    def risk_variance(self) -> float:
        """Var_P L_E."""
        h = self._squares / (self._squares + self._kappa)
        linear = np.sum(h * (self._complement * self._spectrum.projected) ** 2)
        quadratic = np.sum(h**2) / (2 * self.beta**2)
        return float(linear / (self.beta * self.n * self._conjugate.known_variance) + quadratic)

    @property
    def reverse_kl(self) -> float:
        """D(π‖P)."""
        ratio = self._squares / self._kappa
        h = ratio * self._complement
        # x − log(1 + x) = x h − ψ(h), which does not cancel for small x.
        spread = np.sum(ratio * h - psi(h, self._complement))
        mean_term = self.beta / self.n * (h @ self._spectrum.projected**2) / self._conjugate.known_variance
        return float(spread + mean_term) / 2

    @property
    def bic_minus(self) -> float:
        """E_π L_E − D(π‖P)/β: the same number as `bic_plus`, as a difference of two large ones."""
        return self.prior_risk - self.reverse_kl / self.beta

    @property
    def _prior_variances(self) -> Array:
        return self._conjugate.known_variance / self._conjugate.penalty * self._conjugate.stretch**2

    @property
    def entropy(self) -> float:
        of_prior = np.log(2 * np.pi * self._prior_variances).sum() + self.p
        return float(of_prior + np.log(self._complement).sum()) / 2

    @property
    def cross_entropy(self) -> float:
        """−E_P log π."""
        return float(log_loss(self.mean**2 + self.variance, self._prior_variances).sum())

    def kl_to(self, other: GibbsPosterior) -> float:
        """D(self‖other), for two posteriors with the same prior, noise and β/n but different data."""
        scaled = other._spectrum.right * other._spectrum.singular / np.sqrt(self._kappa)
        shift = (self.mean - other.mean) / self._conjugate.stretch
        squares = shift @ shift + np.sum((shift @ scaled) ** 2)
        distance = squares * self._conjugate.penalty / self._conjugate.known_variance
        trace = self._spectrum.shrunk_norms(self._kappa, scaled.T).sum() - self.dof
        log_ratio = np.log(other._complement).sum() - np.log(self._complement).sum()
        return float(trace + distance + log_ratio) / 2

    def __repr__(self) -> str:
        return (
            f"GibbsPosterior(n={self.n}, p={self.p}, beta={self.beta:g}, "
            f"log_partition={self.log_partition:.6g}, kl={self.kl:.6g}, bic_plus={self.bic_plus:.6g})"
        )
