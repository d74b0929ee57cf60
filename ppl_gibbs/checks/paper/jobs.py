"""What the paper suite computes."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.optimize
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, rel_entr, softmax

from ppl_gibbs.analytic.classical import classical_fit
from ppl_gibbs.analytic.free_energy import log_loss
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.comparison.sweeps import over_widths
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.prediction import Predictor
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.api import evidence
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.laplace import laplace
from ppl_gibbs.sampling.predictive_fit import pointwise
from ppl_gibbs.support.arrays import Array

from ..jobs import as_record, estimate
from ..settings import PaperSettings
from . import setups
from .setups import COPIES, LOGISTIC_SIZES, RANK, SIZES

_TEST_ROWS = 400
_DATA_SETS = 30
_LATENT_SD = 6.0
_THRESHOLDS = 64
_LABEL_NOISE = 0.2
_BOUNDED_ROWS = 30
_BOUNDED_SETS = 4000


def _experiment(paper: PaperSettings, seed: int, **changes: Any) -> Experiment:
    shared = paper.model_dump(include={"d", "activation", "noise_variance", "teacher_width"})
    return Experiment(**{"width": paper.widest, "seed": seed, **shared, **changes})


def _problem(paper: PaperSettings, source: Experiment, ridge: float | None = None) -> Problem:
    return Problem(*source.sample(paper.n), ridge=ridge or paper.ridge, noise_sd=source.noise_sd)


def mean_and_se(values: Any) -> dict[str, Any]:
    """Over seeds, which are rows."""
    return {"mean": np.mean(values, axis=0), "se": stats.sem(values)}


def mean_curves(tables: list[Any]) -> dict[str, Any]:
    """For each column, over a table for each seed."""
    return {name: mean_and_se([table[name] for table in tables]) for name in tables[0]}


def sweep(paper: PaperSettings, seed: int, ridge: float | None = None, **changes: Any) -> dict[str, Any]:
    marked = setups.marked_widths(paper)
    tables, drawn, ratios = [], [], []
    for offset in range(paper.seeds):
        source = _experiment(paper, seed + offset, **changes)
        problem = _problem(paper, source, ridge)
        features, y = source.sample(_TEST_ROWS)
        table = over_widths(
            problem,
            extra=["aic_plus", "classical", "bic_minus"],
            test=(features, y),
            feature_map=source.features,
        )
        # Figures 4 and 5 show it for anisotropic inputs too, where it is not a limit.
        table["bic_plus_asymptotic"] = table.eval("bic_plus - covariance_term + covariance_limit")
        table = table.drop(columns="limit_applies")
        table["train_loss"] = table["expected_risk"] - table["dof"] / (2 * paper.n)
        table["gap"] = table["test_risk"] - table["expected_risk"]
        table["penalty"] = table["kl"] / paper.n
        tables.append(table)
        draws = [GibbsPosterior(problem.narrowed(p)).draw(1, [seed, offset, p])[0] for p in marked]
        squares = [(y - features[:, : len(w)] @ w) ** 2 for w in draws]
        drawn.append(log_loss(np.mean(squares, axis=1), paper.noise_variance))
        ratios.append(np.mean(drawn[-1] / table["test_risk"].loc[marked]))
    return {
        "curves": mean_curves(tables),
        "choices": {name: [table[name].idxmin() for table in tables] for name in setups.CRITERIA},
        "drawn": mean_and_se(drawn),
        "drawn_ratio": ratios,
        "bic_minus_gap": max(np.abs(table["bic_minus"] - table["bic_plus"]).max() for table in tables),
    }


def sampled(paper: PaperSettings, seed: int) -> dict[str, Any]:
    problem = _problem(paper, _experiment(paper, seed))
    runs = [as_record(estimate(problem.narrowed(p).model(), seed + p)) for p in setups.marked_widths(paper)]
    return {"exact": over_widths(problem)["log_evidence"].to_numpy(), "runs": runs}


def covariance(paper: PaperSettings, activation: str, seed: int) -> list[dict[str, Any]]:
    sources = [_experiment(paper, seed + offset, activation=activation) for offset in range(paper.seeds // 3)]
    return [
        mean_and_se([over_widths(_problem(paper, source, ridge))["covariance_term"] for source in sources])
        for ridge in paper.ridge * np.array(setups.RIDGE_FACTORS)
    ]


def lemma_2(paper: PaperSettings, seed: int) -> dict[str, Any]:
    """Minimise E L_E + KL/β over all Gaussians numerically, with no use of the Gibbs formula."""
    p = 8
    n = paper.n
    problem = _problem(paper, _experiment(paper, seed, width=p))
    features = problem.features
    prior_sd = problem.prior_sd

    def information_risk(mean: Array, factor: Array) -> float:
        squares = np.sum((problem.y - features @ mean) ** 2) + np.sum((features @ factor) ** 2)
        second_moment = (mean @ mean + np.sum(factor**2)) / (2 * prior_sd**2)
        kl = second_moment - p / 2 - np.linalg.slogdet(factor / prior_sd)[1]
        return float(log_loss(squares / n, paper.noise_variance) + kl / n)

    def unpacked(free: Array) -> tuple[Array, Array]:
        square = free[p:].reshape(p, p)
        factor = prior_sd * (np.tril(square, -1) + np.eye(p)) * np.exp(np.diag(square))
        return prior_sd * free[:p], factor

    best = scipy.optimize.minimize(
        lambda free: information_risk(*unpacked(free)),
        np.zeros(p + p * p),
        jac="3-point",
        options={"gtol": 1e-8},
    )
    exact = GibbsPosterior(problem)
    factor = exact.colour(np.eye(p)).T * np.sqrt(paper.noise_variance)
    return {
        "minimum": best.fun,
        "bic_plus": exact.bic_plus,
        "mean": [information_risk(scale * exact.mean, factor) for scale in setups.SCALINGS],
        "spread": [information_risk(exact.mean, scale * factor) for scale in setups.SCALINGS],
    }


def lemma_1(seed: int) -> dict[str, Any]:
    """Thresholds on a line with noisy labels and 0–1 loss: few enough hypotheses to sum over them all."""
    rng = np.random.default_rng(seed)
    thresholds = np.linspace(0, 1, _THRESHOLDS)
    x = rng.random((_BOUNDED_SETS, _BOUNDED_ROWS, 1))
    labels = (x > 0.5) ^ (rng.random(x.shape) < _LABEL_NOISE)
    empirical = np.mean((x > thresholds) != labels, axis=1)
    true = _LABEL_NOISE + (1 - 2 * _LABEL_NOISE) * np.abs(thresholds - 0.5)
    posteriors = softmax(-setups.BOUNDED_BETAS[:, None, None] * empirical, axis=2)
    marginal = posteriors.mean(axis=1, keepdims=True)
    information = rel_entr(posteriors, marginal).sum(axis=2).mean(axis=1)
    # A hypothesis chosen without the data has no gap on average, so subtracting its gap removes only noise.
    gaps = np.sum((posteriors - marginal) * (true - empirical), axis=2).T
    return {"gap": mean_and_se(gaps), "bound": np.sqrt(information / (2 * _BOUNDED_ROWS))}


def proposition_2(paper: PaperSettings, p: int, beta: float, seed: int) -> dict[str, Any]:
    """The two sides use separate data sets: shared ones would agree algebraically, and test nothing."""
    source = _experiment(paper, seed, width=p)
    count = 5 * paper.seeds
    information, gaps, loo = [], [], []
    for _ in range(count):
        one, other, third = (GibbsPosterior(_problem(paper, source), beta) for _ in range(3))
        information.append((one.kl_to(other) + other.kl_to(one)) / (2 * beta))
        features, y = source.sample(_TEST_ROWS)
        predictive = third.predict(features, noise=False)
        squares = np.mean((y - predictive.mean()) ** 2 + predictive.var())
        gaps.append(log_loss(squares, paper.noise_variance) - third.expected_risk)
        loo.append(third.aic_plus - third.expected_risk)
    se = np.hypot(stats.sem(information), stats.sem(gaps))
    return {
        "information": np.mean(information),
        "gap": np.mean(gaps),
        "loo": np.mean(loo),
        "se": se,
        "count": count,
    }


def growth(seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    terms = defaultdict(list)
    for _ in range(_DATA_SETS):
        features = rng.standard_normal((SIZES[-1], RANK))
        y = features @ rng.standard_normal(RANK) + rng.standard_normal(len(features))
        repeated = np.column_stack([features, features[:, :COPIES]])
        for n in SIZES:
            problem = partial(Problem, y=y[:n], noise_sd=1)
            exact = GibbsPosterior(problem(features[:n], prior_sd=1))
            terms["independent"].append(exact.kl)
            terms["gap"].append(n * (exact.aic_plus - exact.expected_risk))
            terms["dependent"].append(GibbsPosterior(problem(repeated[:n], prior_sd=1)).kl)
            terms["fixed λ"].append(GibbsPosterior(problem(features[:n], ridge=0.005)).kl)
    return {name: np.reshape(values, (_DATA_SETS, -1)) for name, values in terms.items()}


def laplace_errors(seed: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    runs = []
    features = rng.standard_normal((LOGISTIC_SIZES[-1], 4))
    y = rng.binomial(1, expit(features @ [1.5, -1, 0.5, 0]))
    for n in LOGISTIC_SIZES:
        model = Problem(features[:n], y[:n], "bernoulli", prior_sd=3).model()
        run = as_record(estimate(model, seed + n, target_se=0.004))
        runs.append(run | {"laplace_error": laplace(snapshot(model)).log_partition - run["log_partition"]})
    return runs


def entropies(seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    problem = Problem(rng.standard_normal((40, 60)), 3 * rng.standard_normal(40), prior_sd=0.5, noise_sd=1)
    result = estimate(problem.model(), seed)
    exact = GibbsPosterior(problem)
    log_prior = stats.norm.logpdf(result.posterior["posterior"]["w"].values, 0, 0.5).sum(axis=2).ravel()
    log_ratio = pointwise(result).sum(axis=2).ravel() - result.log_evidence
    quantities = [
        ("entropy", exact.entropy, -log_prior - log_ratio),
        ("cross-entropy", exact.cross_entropy, -log_prior),
        ("KL", exact.kl, log_ratio),
    ]
    # Resampling repeats some particles, so the draws count as half their number.
    return {
        name: {"exact": value, "sampled": draws.mean(), "se": np.sqrt(2) * stats.sem(draws)}
        for name, value, draws in quantities
    }


def classification(paper: PaperSettings, seed: int) -> Any:
    prior_sd = _LATENT_SD / np.sqrt(paper.teacher_width)
    rng = np.random.default_rng(seed)
    source = _experiment(paper, seed, standardise=True, teacher="features", teacher_sd=prior_sd)
    features, eta = source.noiseless(paper.n)
    test_features, test_eta = source.noiseless(_TEST_ROWS)
    y = rng.binomial(1, expit(eta))
    signs = 2 * rng.binomial(1, expit(test_eta)) - 1
    rows = []
    for p in setups.classification_widths(paper):
        problem = Problem(features[:, :p], y, "bernoulli", prior_sd=prior_sd)
        result = evidence(problem.model(), seed=seed + p, target_se=0.5)
        weights = Predictor.of(problem, result.posterior["posterior"]).coefficients
        scores = log_expit(signs * (weights @ test_features[:, :p].T))
        train, test = result.expected_risk, -scores.mean()
        rows.append(
            {
                "bic_plus": result.bic_plus,
                "penalty": result.kl / paper.n,
                "train": train,
                "test": test,
                "predictive": np.log(len(scores)) - logsumexp(scores, axis=0).mean(),
                "gap": test - train,
                "bic": classical_fit(problem).bic,
                "unreliable": float(not result.reliable),
            }
        )
    return pd.DataFrame(rows).to_dict("list")


def width_and_ridge(paper: PaperSettings, seed: int) -> dict[str, Any]:
    values = []
    for offset in range(paper.seeds // 3):
        source = _experiment(paper, seed + offset)
        test = source.sample(_TEST_ROWS)
        tables = [over_widths(_problem(paper, source, ridge), test=test) for ridge in setups.RIDGES]
        values.append([table[["bic_plus", "test_loss"]] for table in tables])
    means = np.mean(values, axis=0)
    return {"bic_plus": means[..., 0], "test_loss": means[..., 1]}
