"""What the paper suite computes."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
from scipy import stats
from scipy.special import expit, rel_entr, softmax

from ppl_gibbs.analytic import limits
from ppl_gibbs.analytic.classical import classical_fit
from ppl_gibbs.analytic.free_energy import log_loss
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.comparison.sweeps import over_widths
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.prediction import Predictor, linear_predictor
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
_ENTROPY_RUNS = 16
_LIMIT_WIDTHS = 24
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
    marked = [p for p in setups.marked_widths(paper) if p <= changes.get("width", paper.widest)]
    tables, drawn, expected, bic_minus = [], [], [], []
    for offset in range(paper.seeds):
        source = _experiment(paper, seed + offset, **changes)
        problem = _problem(paper, source, ridge)
        features, y = source.sample(_TEST_ROWS)
        table = over_widths(
            problem,
            extra=["aic_plus", "classical"],
            test=(features, y),
            feature_map=source.features,
        )
        # Figures 4 and 5 show it for anisotropic inputs too, where it is not a limit.
        table["bic_plus_asymptotic"] = table.eval("bic_plus - covariance_term + covariance_limit")
        # From p = n on the fit is perfect, which still defines both criteria.
        perfect = log_loss(0, paper.noise_variance) + np.outer(table["p"], [1, np.log(paper.n) / 2]) / paper.n
        table[["aic", "bic"]] = np.where(table[["aic", "bic"]].isna(), perfect, table[["aic", "bic"]])
        table = table.drop(columns="limit_applies")
        table["train_loss"] = table["expected_risk"] - table["dof"] / (2 * paper.n)
        table["gap"] = table["test_risk"] - table["expected_risk"]
        table["penalty"] = table["kl"] / paper.n
        tables.append(table)
        posteriors = [GibbsPosterior(problem.narrowed(p)) for p in marked]
        bic_minus.append([posterior.bic_minus for posterior in posteriors])
        draws = [posterior.draw(1, [seed, offset, posterior.p])[0] for posterior in posteriors]
        squares = [(y - features[:, : len(w)] @ w) ** 2 for w in draws]
        drawn.append(log_loss(np.mean(squares, axis=1), paper.noise_variance))
        expected.append(table["test_risk"].loc[marked])
    return {
        "curves": mean_curves(tables),
        "choices": {name: [table[name].idxmin() for table in tables] for name in setups.CRITERIA},
        # By seed and marked width.
        "drawn": drawn,
        "test_risk": expected,
        "bic_minus": bic_minus,
        "bic_plus": [table["bic_plus"].loc[marked] for table in tables],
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
        runs.append(run | {"laplace": laplace(snapshot(model)).log_partition})
    return runs


def entropies(seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    problem = Problem(rng.standard_normal((40, 60)), 3 * rng.standard_normal(40), prior_sd=0.5, noise_sd=1)
    means = []
    # Draws share ancestors, so the error comes from separate runs.
    for offset in range(_ENTROPY_RUNS):
        result = evidence(problem.model(), seed=seed + offset, route="fitted")
        log_prior = stats.norm.logpdf(result.posterior["posterior"]["w"].values, 0, 0.5).sum(axis=2).mean()
        log_ratio = pointwise(result).sum(axis=2).mean() - result.log_evidence
        means.append([-log_prior - log_ratio, -log_prior, log_ratio])
    exact = GibbsPosterior(problem)
    values = {"entropy": exact.entropy, "cross-entropy": exact.cross_entropy, "KL": exact.kl}
    return {
        name: {"exact": value, "sampled": sampled}
        for (name, value), sampled in zip(values.items(), np.transpose(means), strict=True)
    }


def _other_likelihood(paper: PaperSettings, model: str, data_seed: int, count: int) -> Any:
    """The experiment, the student's prior sd, and its first data sets, each with held-out rows."""
    likelihood, latent_sd = setups.OTHER_LIKELIHOODS[model]
    prior_sd = latent_sd / np.sqrt(paper.teacher_width)
    source = _experiment(
        paper, data_seed, standardise=True, teacher="features", teacher_sd=prior_sd, likelihood=likelihood
    )
    drawn = [(source.sample(paper.n), source.sample(_TEST_ROWS)) for _ in range(count)]
    like = Problem(*drawn[0][0], likelihood, prior_sd=prior_sd)
    return source, prior_sd, [(like.redrawn(*own), test) for own, test in drawn]


def _with_penalty_and_gap(table: Any, n: int) -> Any:
    return dict(table) | {"penalty": table["kl"] / n, "gap": table["test_risk"] - table["expected_risk"]}


def analytic(paper: PaperSettings, model: str, data_seed: int, seed: int) -> dict[str, Any]:
    count = max(paper.seeds // 2, paper.classification_seeds, 15)
    source, prior_sd, sets = _other_likelihood(paper, model, data_seed, count)
    widths = setups.analytic_widths(paper)
    fine = np.geomspace(widths[0], widths[-1], min(_LIMIT_WIDTHS, paper.widest // 20)).round().astype(int)
    limit = limits.bic_plus(source, paper.n, np.union1d(widths, fine).tolist(), prior_sd=prior_sd)
    tables = [over_widths(problem, widths, approximate=True, test=test) for problem, test in sets]
    return {
        "limit": _with_penalty_and_gap(limit, paper.n),
        "analytic": [_with_penalty_and_gap(table, paper.n) for table in tables],
        "classical": [classical_fit(sets[0][0].narrowed(p)).bic for p in widths],
    }


def sampled_widths(paper: PaperSettings, model: str, data_seed: int, index: int, seed: int) -> list[Any]:
    problem, (features, y) = _other_likelihood(paper, model, data_seed, index + 1)[2][index]
    rows = []
    for p in setups.sampled_widths(paper):
        narrowed = problem.narrowed(p)
        result = evidence(narrowed.model(), seed=seed + p)
        eta = linear_predictor(
            features[:, :p], Predictor.of(narrowed, result.posterior["posterior"]).coefficients
        )
        at_mean, of_draws = (
            -problem.log_likelihood(latents[..., None], y, {}).mean()
            for latents in (eta.mean(axis=0)[None], eta)
        )
        risks = {"expected_risk": result.expected_risk, "test_loss": at_mean, "test_risk": of_draws}
        rows.append(_with_penalty_and_gap(as_record(result) | risks | {"bic_plus": result.bic_plus}, paper.n))
    return rows


def width_and_ridge(paper: PaperSettings, seed: int) -> dict[str, Any]:
    values = []
    for offset in range(paper.seeds // 3):
        source = _experiment(paper, seed + offset)
        test = source.sample(_TEST_ROWS)
        tables = [over_widths(_problem(paper, source, ridge), test=test) for ridge in setups.RIDGES]
        values.append([table[["bic_plus", "test_loss"]] for table in tables])
    means = np.mean(values, axis=0)
    return {"bic_plus": means[..., 0], "test_loss": means[..., 1]}
