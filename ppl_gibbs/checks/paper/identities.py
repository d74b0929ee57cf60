"""Lemmas 1 and 2, and Proposition 2."""

from typing import Any

import numpy as np
import scipy.optimize
from scipy import stats
from scipy.special import rel_entr, softmax

from ppl_gibbs.arrays import Array
from ppl_gibbs.checks.paper.common import TEST_ROWS, Topics, band, experiment, mean_and_se, regression
from ppl_gibbs.checks.settings import PaperSettings
from ppl_gibbs.report.record import Figure, Panel, Section, Series, Table

_THRESHOLDS, _LABEL_NOISE, _BOUNDED_ROWS, _BOUNDED_SETS = 64, 0.2, 30, 4000
_BOUNDED_BETAS = np.geomspace(1, 1000, 10)
_SCALINGS = np.linspace(0.5, 1.5, 21)


def lemma_2_job(paper: PaperSettings, seed: int) -> dict[str, Any]:
    """Minimise E L_E + KL/β over all Gaussians numerically, with no use of the Gibbs formula."""
    p, n = 8, paper.n
    problem = regression(paper, experiment(paper, seed, width=p))
    features, y, variance, prior_sd = problem.features, problem.y, paper.noise_variance, problem.prior_sd

    def information_risk(mean: Array, factor: Array) -> float:
        squares = np.sum((y - features @ mean) ** 2) + np.sum((features @ factor) ** 2)
        kl = (
            (mean @ mean + np.sum(factor**2)) / (2 * prior_sd**2)
            - p / 2
            - np.linalg.slogdet(factor / prior_sd)[1]
        )
        return float((np.log(2 * np.pi * variance) + squares / (n * variance)) / 2 + kl / n)

    def unpacked(free: Array) -> tuple[Array, Array]:
        square = free[p:].reshape(p, p)
        return prior_sd * free[:p], prior_sd * (np.tril(square, -1) + np.eye(p)) * np.exp(np.diag(square))

    best = scipy.optimize.minimize(
        lambda free: information_risk(*unpacked(free)),
        np.zeros(p + p * p),
        jac="3-point",
        options={"gtol": 1e-8},
    )
    exact = problem.exact()
    factor = exact.colour(np.eye(p)).T * np.sqrt(variance)
    return {
        "minimum": best.fun,
        "bic_plus": exact.bic_plus,
        "mean": [information_risk(scale * exact.mean, factor) for scale in _SCALINGS],
        "spread": [information_risk(exact.mean, scale * factor) for scale in _SCALINGS],
    }


def lemma_1_job(seed: int) -> dict[str, Any]:
    """Thresholds on a line with noisy labels and 0–1 loss: few enough hypotheses to sum over them all."""
    rng, thresholds = np.random.default_rng(seed), np.linspace(0, 1, _THRESHOLDS)
    x = rng.random((_BOUNDED_SETS, _BOUNDED_ROWS, 1))
    labels = (x > 0.5) ^ (rng.random(x.shape) < _LABEL_NOISE)
    empirical = np.mean((x > thresholds) != labels, axis=1)
    true = _LABEL_NOISE + (1 - 2 * _LABEL_NOISE) * np.abs(thresholds - 0.5)
    posteriors = softmax(-_BOUNDED_BETAS[:, None, None] * empirical, axis=2)
    marginal = posteriors.mean(axis=1, keepdims=True)
    information = rel_entr(posteriors, marginal).sum(axis=2).mean(axis=1)
    # A hypothesis chosen without the data has no gap on average, so subtracting its gap removes only noise.
    gaps = np.sum((posteriors - marginal) * (true - empirical), axis=2).T
    return {"gap": mean_and_se(gaps), "bound": np.sqrt(information / (2 * _BOUNDED_ROWS))}


def _proposition_2_cases(paper: PaperSettings) -> list[tuple[int, float]]:
    n = paper.n
    return [(n // 10, n), (n, n), (2 * n, n), (n, n / 4), (n, 4 * n)]


def proposition_2_job(paper: PaperSettings, p: int, beta: float, seed: int) -> dict[str, Any]:
    """The two sides use separate data sets: shared ones would agree algebraically, and test nothing."""
    source, count = experiment(paper, seed, width=p), 5 * paper.seeds
    information, gaps, loo = [], [], []
    for _ in range(count):
        one, other, third = (regression(paper, source).exact(beta) for _ in range(3))
        information.append((one.kl_to(other) + other.kl_to(one)) / (2 * beta))
        features, y = source.sample(TEST_ROWS)
        predictive = third.predict(features, noise=False)
        squares = np.mean((y - predictive.mean()) ** 2 + predictive.var())
        gaps.append(
            (np.log(2 * np.pi * paper.noise_variance) + squares / paper.noise_variance) / 2
            - third.expected_risk
        )
        loo.append(third.aic_plus - third.expected_risk)
    return {"information": information, "gap": gaps, "loo": loo}


def plan(suite: Topics) -> None:
    for p, beta in _proposition_2_cases(suite.paper):
        suite.add(
            f"Proposition 2, p = {p}, β = {beta:g}", proposition_2_job, paper=suite.paper, p=p, beta=beta
        )
    suite.add("Lemma 2", lemma_2_job, paper=suite.paper)
    suite.add("Lemma 1", lemma_1_job)


def assess(suite: Topics) -> None:
    minimised, bounded = suite.results["Lemma 2"], suite.results["Lemma 1"]
    check = suite.within(
        "Lemma 2: the numerical minimum of the information risk",
        minimised["minimum"],
        minimised["bic_plus"],
        1e-7,
        "the optimiser's accuracy",
    )
    suite.find(
        "Lemma 2: the Gibbs posterior minimises E L_E + KL/β",
        [check.status == "pass"],
        "Minimising numerically over all Gaussians at p = 8, from the prior, ends "
        f"{abs(minimised['minimum'] - minimised['bic_plus']):.0e} from −(log Z)/β.",
    )
    ratio = float(np.max(np.abs(bounded["gap"]["mean"]) / bounded["bound"]))
    check = suite.within(
        "Lemma 1: the largest gap over its bound",
        ratio,
        0.0,
        1.0,
        "0–1 loss; a bound, so only 1 may not be passed",
    )
    suite.find(
        "Lemma 1: the generalisation gap is at most √(I(W; S)/2n) for a loss in [0, 1]",
        [check.status == "pass"],
        f"For threshold classifiers with 0–1 loss, the gap is at most {ratio:.2f} of the bound over β from "
        "1 to 1,000. The log loss of the paper's experiments is unbounded, so the lemma does not cover "
        "them.",
    )
    rows, agreed = [], []
    for p, beta in _proposition_2_cases(suite.paper):
        name = f"Proposition 2, p = {p}, β = {beta:g}"
        run = suite.results[name]
        information, gap = np.mean(run["information"]), np.mean(run["gap"])
        se = float(np.hypot(stats.sem(run["information"]), stats.sem(run["gap"])))
        suite.checks.append(
            suite.judge.near(
                name, gap, information, se, suite.judge.threshold(len(run["gap"]) - 1), 0.15 * information
            )
        )
        agreed.append(suite.checks[-1].status == "pass")
        rows.append(
            {
                "p": p,
                "β": f"{beta:g}",
                "I_SKL / β": information,
                "direct gap": gap,
                "se of the difference": se,
                "AIC⁺ penalty": np.mean(run["loo"]),
                "p / n": p / suite.paper.n,
            }
        )
    suite.find(
        "Proposition 2: the generalisation gap equals I_SKL/β",
        agreed,
        "Direct gap against I_SKL/β: "
        + "; ".join(f"{row['direct gap']:.3g} and {row['I_SKL / β']:.3g}" for row in rows)
        + ".",
    )
    risk = [
        Series(label=f"{key} scaled", x=_SCALINGS, y=np.array(minimised[key]) - minimised["bic_plus"])
        for key in ("mean", "spread")
    ]
    bound = [
        band("gap", _BOUNDED_BETAS, bounded["gap"]),
        Series(label="bound", x=_BOUNDED_BETAS, y=bounded["bound"], style="dashed"),
    ]
    sides = [
        Series(
            x=[0, (top := 1.05 * max(row["direct gap"] for row in rows))],
            y=[0, top],
            style="dashed",
            colour=-1,
        ),
        Series.around(
            "",
            *(
                np.array([row[key] for row in rows]) * k
                for key, k in [("I_SKL / β", 1), ("direct gap", 1), ("se of the difference", 2)]
            ),
            style="points",
            colour=0,
        ),
    ]
    panels = [
        Panel(
            title="Lemma 2",
            xlabel="factor on the Gibbs posterior",
            ylabel="information risk above −(log Z)/β",
            series=risk,
        ),
        Panel(title="Lemma 1", xlabel="β", xscale="log", ylabel="0–1 loss", series=bound),
        Panel(title="Proposition 2", xlabel="I_SKL / β", ylabel="direct generalisation gap", series=sides),
    ]
    suite.sections.append(
        Section(
            title="Lemmas 1 and 2, and Proposition 2",
            text="I_SKL is the mean KL divergence between the posteriors of two independent data sets, and "
            "the direct gap comes from "
            "other data sets again. AIC⁺ estimates the same gap from one data set by exact leave-one-out, "
            "where p/n fails.",
            figures=[
                Figure(name="identities", caption="Bands and bars are two standard errors.", panels=panels)
            ],
            tables=[Table.from_rows(rows)],
        )
    )
