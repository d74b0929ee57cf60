"""The experiments of the paper suite."""

from typing import Any

import numpy as np

from ..settings import PaperSettings

CRITERIA = {
    "bic_plus": "BIC⁺",
    "bic_plus_asymptotic": "asymptotic BIC⁺",
    "aic_plus": "AIC⁺",
    "bic": "BIC",
    "aic": "AIC",
}
LINEAR = "linear teacher"
UNIT = "unit-norm feature teacher"
PRIOR = "prior-drawn feature teacher"
MATCHED = f"{UNIT}, matched λ"
QUADRATIC = f"{LINEAR}, quadratic features"
NARROW = f"{PRIOR}, narrower than n"
ANISOTROPIC = ", anisotropic"
# The spectrum.
FIGURE_ACTIVATIONS = ("quadratic", "relu", "sigmoid")
LARGE_ACTIVATIONS = ("relu", "tanh", "sigmoid")
RIDGE_FACTORS = (0.2, 1, 10)
RATIOS = np.array([0.5, 1, 2])
LARGE_DRAWS = 8
LARGE_FACTOR = 8
# The lemmas.
BOUNDED_BETAS = np.geomspace(1, 1000, 10)
SCALINGS = np.linspace(0.5, 1.5, 21)
# The classical limit.
RANK, COPIES = 5, 3
SIZES = np.array([30, 100, 300, 1000, 3000, 10_000, 30_000])
LOGISTIC_SIZES = np.array([10, 40, 160, 640, 2560])
# Other likelihoods, each with the prior's standard deviation of η at the true width.
OTHER_LIKELIHOODS = {"logistic": ("bernoulli", 6.0), "Poisson": ("poisson", 0.7)}
# The map of the evidence against the test loss.
RIDGES = np.geomspace(1e-4, 100, 13)


def teachers(paper: PaperSettings) -> dict[str, dict[str, Any]]:
    prior = {
        "teacher": "features",
        "teacher_sd": float(np.sqrt(paper.noise_variance / (paper.ridge * paper.n))),
    }
    return {
        LINEAR: {},
        UNIT: {"teacher": "features"},
        PRIOR: prior,
        NARROW: prior | {"teacher_width": paper.n // 2, "width": 2 * paper.n},
        MATCHED: {"teacher": "features", "ridge": paper.teacher_width * paper.noise_variance / paper.n},
        QUADRATIC: {"activation": "quadratic"},
        LINEAR + ANISOTROPIC: {"anisotropic": True},
        PRIOR + ANISOTROPIC: prior | {"anisotropic": True},
    }


def marked_widths(paper: PaperSettings, shares: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 6)) -> list[int]:
    return sorted({min(max(int(share * paper.n), 1), paper.widest) for share in shares})


def sampled_widths(paper: PaperSettings) -> list[int]:
    return marked_widths(paper, (0.125, 0.5, 2, 6))


def analytic_widths(paper: PaperSettings) -> list[int]:
    return marked_widths(paper, (0.05, 0.125, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6))


def proposition_2_cases(paper: PaperSettings) -> dict[str, tuple[int, float]]:
    n = paper.n
    cases: list[tuple[int, float]] = [(n // 10, n), (n, n), (2 * n, n), (n, n / 4), (n, 4 * n)]
    return {f"Proposition 2, p = {p}, β = {beta:g}": (p, beta) for p, beta in cases}
