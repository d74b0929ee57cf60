"""Every distribution that PyMC exports, as a prior and as a likelihood, against PyMC's own density.

Each is written with one positive parameter s. As a likelihood, s has a log-normal prior. As a prior, s is
known and one value is read with normal noise. The truth is by quadrature, or by draws for a vector's prior.
"""

import argparse
import time

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import ppl_gibbs as pg
from ppl_gibbs.support.numpy_mode import interpreted

EYE, PAIR, LINKS = np.eye(2), np.array([[1, 0.4], [0.4, 1]]), np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
START = {"init_dist": pm.Normal.dist(), "steps": 2}
STARTS = {"init_dist": pm.MvNormal.dist(np.zeros(2), EYE), "steps": 1}


def chance(s):
    return s / (1 + s)


def shares(s):
    return pt.stack([s, 1.0, 2.0]) / (s + 3)


SCALAR = {
    "AsymmetricLaplace": lambda s: {"kappa": s, "mu": 0, "b": 1},
    "Bernoulli": lambda s: {"p": chance(s)},
    "Beta": lambda s: {"alpha": s, "beta": 2},
    "BetaBinomial": lambda s: {"n": 6, "alpha": s, "beta": 2},
    "Binomial": lambda s: {"n": 6, "p": chance(s)},
    "Categorical": lambda s: {"p": shares(s)},
    "Cauchy": lambda s: {"alpha": 0, "beta": s},
    "ChiSquared": lambda s: {"nu": 2 * s},
    "DiscreteUniform": lambda s: {"lower": 0, "upper": 5},
    "DiscreteWeibull": lambda s: {"q": 0.7, "beta": s},
    "ExGaussian": lambda s: {"mu": 0, "sigma": 1, "nu": s},
    "Exponential": lambda s: {"lam": s},
    "Gamma": lambda s: {"alpha": s, "beta": 1},
    "Geometric": lambda s: {"p": chance(s / 3)},
    "Gumbel": lambda s: {"mu": 0, "beta": s},
    "HalfCauchy": lambda s: {"beta": s},
    "HalfNormal": lambda s: {"sigma": s},
    "HalfStudentT": lambda s: {"nu": 2 * s, "sigma": 1},
    "HurdleGamma": lambda s: {"psi": 0.7, "alpha": s, "beta": 1},
    "HurdleLogNormal": lambda s: {"psi": 0.7, "mu": 0, "sigma": s},
    "HurdleNegativeBinomial": lambda s: {"psi": 0.7, "mu": 2, "alpha": s},
    "HurdlePoisson": lambda s: {"psi": 0.7, "mu": s},
    "HyperGeometric": lambda s: {"N": 12, "k": 6, "n": 5},
    "Interpolated": lambda s: {"x_points": np.array([-1.0, 0, 3]), "pdf_points": np.array([0.0, 2, 0])},
    "InverseGamma": lambda s: {"alpha": s, "beta": 1},
    "Kumaraswamy": lambda s: {"a": s, "b": 2},
    "Laplace": lambda s: {"mu": 0, "b": s},
    "LogNormal": lambda s: {"mu": 0, "sigma": s},
    "Logistic": lambda s: {"mu": 0, "s": s},
    "LogitNormal": lambda s: {"mu": 0, "sigma": s},
    "Mixture": lambda s: {"w": [0.4, 0.6], "comp_dists": [pm.Normal.dist(0, s), pm.Laplace.dist(1, 1)]},
    "Moyal": lambda s: {"mu": 0, "sigma": s},
    "NegativeBinomial": lambda s: {"mu": 2, "alpha": s},
    "Normal": lambda s: {"mu": 0, "sigma": s},
    "NormalMixture": lambda s: {"w": shares(s), "mu": [-2.0, 0, 2], "sigma": 1},
    "OrderedLogistic": lambda s: {"eta": s, "cutpoints": [0.0, 1, 2]},
    "OrderedProbit": lambda s: {"eta": s, "cutpoints": [0.0, 1, 2]},
    "Pareto": lambda s: {"alpha": s, "m": 0.5},
    "Poisson": lambda s: {"mu": 2 * s},
    "Rice": lambda s: {"nu": s, "sigma": 1},
    "SkewNormal": lambda s: {"mu": 0, "sigma": 1, "alpha": s},
    "SkewStudentT": lambda s: {"a": s, "b": 2, "mu": 0, "sigma": 1},
    "StudentT": lambda s: {"nu": 2 * s},
    "Triangular": lambda s: {"lower": 0, "c": chance(s), "upper": 1},
    "TruncatedNormal": lambda s: {"mu": 0, "sigma": s, "lower": -1, "upper": 2},
    "Uniform": lambda s: {"lower": -1, "upper": 1 + s},
    "VonMises": lambda s: {"mu": 0, "kappa": s},
    "Wald": lambda s: {"mu": 1, "lam": s},
    "Weibull": lambda s: {"alpha": s, "beta": 1},
    "ZeroInflatedBinomial": lambda s: {"psi": 0.7, "n": 6, "p": chance(s)},
    "ZeroInflatedNegativeBinomial": lambda s: {"psi": 0.7, "mu": 2, "alpha": s},
    "ZeroInflatedPoisson": lambda s: {"psi": 0.7, "mu": 2 * s},
}
VECTOR = {
    "AR": lambda s: {"rho": [0.5], "sigma": s, **START},
    "CAR": lambda s: {"mu": np.zeros(3), "W": LINKS, "alpha": 0.5, "tau": s},
    "Dirichlet": lambda s: {"a": 4 * shares(s)},
    "DirichletMultinomial": lambda s: {"n": 5, "a": 4 * shares(s)},
    "EulerMaruyama": lambda s: {"dt": 0.5, "sde_fn": lambda x, s: (-x, s), "sde_pars": (s,), **START},
    "GARCH11": lambda s: {"omega": s, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1.0, "steps": 2},
    "GaussianRandomWalk": lambda s: {"sigma": s, **START},
    "KroneckerNormal": lambda s: {"mu": np.zeros(4), "covs": [s * PAIR, PAIR]},
    "LKJCorr": lambda s: {"n": 3, "eta": s},
    "MatrixNormal": lambda s: {"mu": 0 * EYE, "rowcov": s * PAIR, "colcov": PAIR},
    "Multinomial": lambda s: {"n": 5, "p": shares(s)},
    "MvGaussianRandomWalk": lambda s: {"mu": np.zeros(2), "cov": s * PAIR, **STARTS},
    "MvNormal": lambda s: {"mu": np.zeros(2), "cov": s * PAIR},
    "MvStudentT": lambda s: {"nu": 2 * s, "mu": np.zeros(2), "scale": PAIR},
    "MvStudentTRandomWalk": lambda s: {"nu": 2 * s, "mu": np.zeros(2), "scale": PAIR, **STARTS},
    "OrderedMultinomial": lambda s: {"eta": s, "cutpoints": [0.0, 1], "n": 5},
    "RandomWalk": lambda s: {"innovation_dist": pm.Laplace.dist(0, s), **START},
    "StickBreakingWeights": lambda s: {"alpha": s, "K": 2},
    "Wishart": lambda s: {"nu": 4, "V": s * PAIR},
    "ZeroSumNormal": lambda s: {"sigma": s, "shape": 3},
}
OTHERS = {
    *("Censored", "Truncated"),  # As roles.
    *("Continuous", "Discrete", "Distribution", "SymbolicRandomVariable", "Lognormal", "DensityDist"),
    *("CustomDist", "ICAR", "LKJCholeskyCov"),  # Normalised numerically, with tests of their own.
    *("Flat", "HalfFlat", "DiracDelta", "Simulator"),  # No density.
    *("PolyaGamma", "WishartBartlett"),  # One needs a further package, and one is built of others.
}
KNOWN = pt.constant(np.float64(1.5))
ROLES = ("prior", "likelihood", "censored", "truncated")


def cases():
    return [(name, role) for name in SCALAR for role in ROLES] + [(n, r) for n in VECTOR for r in ROLES[:2]]


def _distribution(name, s):
    return getattr(pm, name).dist(**(SCALAR | VECTOR)[name](s))


def _draws(name, count):
    draw = interpreted([], _distribution(name, KNOWN), np.random.default_rng(0))
    return np.array([draw() for _ in range(count)])


def _as_likelihood(name, role):
    seen = _draws(name, 200 if name in SCALAR else 1)
    lower, upper = np.quantile(seen, [0.2, 0.8], method="lower")
    kept = {"censored": np.clip(seen, lower, upper), "truncated": seen[(seen >= lower) & (seen <= upper)]}
    y = kept.get(role, seen)[:8] if name in SCALAR else seen[0]
    with pm.Model() as model:
        s = pm.LogNormal("s", 0, 0.5)
        if role == "likelihood":
            getattr(pm, name)("y", **(SCALAR | VECTOR)[name](s), observed=y)
        else:
            getattr(pm, role.title())("y", _distribution(name, s), lower=lower, upper=upper, observed=y)
    density = interpreted(model.value_vars, model.logp())
    logs, step = np.linspace(-3, 3, 1201 if name == "Uniform" else 151, retstep=True)
    return model, special.logsumexp([density(u) for u in logs]) + np.log(step), 0.003 * (name == "Uniform")


def _as_prior(name):
    with pm.Model() as model:
        x = getattr(pm, name)("x", **(SCALAR | VECTOR)[name](KNOWN))
        pm.Normal("y", x.ravel()[-1 if name != "LKJCorr" else 3], 1, observed=0.7)
    if name in VECTOR:
        draws = _draws(name, 6000).reshape(6000, -1)[:, -1 if name != "LKJCorr" else 3]
        likelihoods = np.exp(-((draws - 0.7) ** 2) / 2) / np.sqrt(2 * np.pi)
        return model, np.log(likelihoods.mean()), likelihoods.std() / likelihoods.mean() / np.sqrt(len(draws))
    is_whole = x.dtype.startswith("int")
    grid = np.arange(0, 12) if is_whole else np.arange(-7, 8, 0.001) + 0.0005
    heights = interpreted([], pm.logp(_distribution(name, KNOWN), grid))() - (grid - 0.7) ** 2 / 2
    return model, special.logsumexp(heights) + np.log((1 if is_whole else 0.001) / np.sqrt(2 * np.pi)), 0.001


def outcome(name, role):
    """The error in combined standard errors, or why there is none."""
    try:
        model, truth, own_se = _as_prior(name) if role == "prior" else _as_likelihood(name, role)
    except Exception as error:
        return {"status": "not in PyMC", "why": f"{type(error).__name__}: {error}"[:60]}
    start = time.perf_counter()
    try:
        result = pg.evidence(model, progress=False)
    except pg.ModelError as error:
        return {"status": "refused", "why": str(error)[:60]}
    error, se = result.log_evidence - truth, np.hypot(result.se, own_se + 1e-6)
    status = (
        "declined" if not result.reliable else "right" if abs(error) < 4.5 * se and se < 0.03 else "WRONG"
    )
    return {"status": status, "error": error, "se": se, "seconds": time.perf_counter() - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="distributions or roles; by default all")
    names, rows = set(parser.parse_args().names), {}
    for case in cases():
        if not names or names & set(case):
            rows[case] = outcome(*case)
            print(*case, rows[case], flush=True)
    print(pd.DataFrame(rows).T.status.value_counts().to_string())


if __name__ == "__main__":
    main()
