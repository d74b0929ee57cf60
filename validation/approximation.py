"""How good are the answers without sampling? Expectation propagation against sampling, and the limit."""

import argparse
import time

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import ppl_gibbs as pg
from ppl_gibbs.checks import limit
from ppl_gibbs.jobs.runner import Job
from ppl_gibbs.problem.likelihoods import resolve
from ppl_gibbs.problem.pointwise import Pointwise
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.laplace import laplace

HINGE = pg.Likelihood(
    "hinge",
    loss=lambda eta, y: pm.math.maximum(0, 1 - (2 * y - 1) * eta),
    simulate=lambda eta, rng: eta + rng.logistic(size=eta.shape) > 0,
)
# Each likelihood with the prior variance of η, and its parameters.
CASES = [
    ("normal", 2, {"noise_sd": 0.3}),
    ("bernoulli", 9, {}),
    ("bernoulli", 100, {}),
    ("bernoulli_probit", 9, {}),
    ("binomial", 4, {"trials": 8}),
    ("binomial_probit", 4, {"trials": 8}),
    ("poisson", 0.5, {"exposure": 1.0}),
    ("negative_binomial", 0.5, {"exposure": 1.0, "dispersion": 3.0}),
    ("laplace", 2, {"noise_sd": 0.5}),
    ("student_t", 2, {"noise_sd": 0.5, "nu": 4.0}),
    (HINGE, 9, {}),
    ("categorical", 9, {}),
]


def drawn(likelihood, variance, parameters, n, p, seed, **student):
    rng, sd = np.random.default_rng(seed), np.sqrt(variance / p)
    features = pg.Experiment(p, d=max(n // 2, 2), standardise=True, seed=seed).noiseless(n)[0]
    eta = features @ rng.normal(0, sd, (p, 3) if likelihood == "categorical" else p)
    y = Pointwise(resolve(likelihood)).draw(eta, rng, **parameters)
    classes = {"classes": range(3)} if likelihood == "categorical" else {}
    return pg.Regression(features, y, likelihood, **{"prior_sd": sd} | parameters | classes | student)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def table(_):
    """The sampler is timed at its defaults, with its libraries already loaded."""
    drawn("bernoulli", 1, {}, 20, 30, 0).evidence()
    rows = []
    for case in CASES:
        for p in (100, 400):
            problem = drawn(*case, 200, p, 0)
            approximate, seconds = timed(problem.approximate)
            sampled, its_seconds = timed(problem.evidence)
            row = {"likelihood": problem.likelihood.name, "variance": case[1], "p": p}
            row |= {"miss": approximate.log_evidence - sampled.log_evidence, "se": sampled.se}
            row |= {
                "error": approximate.error,
                "KL miss": approximate.kl - sampled.kl,
                "KL se": sampled.kl_se,
            }
            row |= {"ms": 1000 * seconds, "times as quick": its_seconds / seconds}
            if problem.classes:
                row["Laplace's miss"] = (
                    laplace(snapshot(problem.model())).log_partition - sampled.log_evidence
                )
            rows.append(row | {"reliable": approximate.reliable and sampled.reliable})
    print(pd.DataFrame(rows).round(3).to_string())


def sweeps(_):
    for case in CASES[:-1]:
        problem = drawn(*case, 200, 1200, 0)
        result, seconds = timed(problem.sweep_widths, approximate=True)
        print(
            f"{problem.likelihood.name}: {len(result)} widths, {result.reliable.sum()} reliable, "
            f"{seconds:.1f} s"
        )


def hard_case(seed):
    """Few rows, wide or unknown scales, outliers and other temperatures."""
    rng = np.random.default_rng(seed)
    likelihood, variance, parameters = CASES[rng.integers(len(CASES))]
    n, p = rng.choice([8, 20, 50, 120]), rng.choice([1, 3, 10, 40])
    student = {
        "intercept": bool(rng.random() < 0.5),
        "prior_sd": np.sqrt(variance / p) * rng.choice([1, 3, 10]),
    }
    if rng.random() < 0.25:
        student["prior_sd"] = pm.HalfNormal.dist(student["prior_sd"])
    for name in parameters.keys() & {"noise_sd", "dispersion"}:
        student[name] = [parameters[name], parameters[name] / 4, pm.LogNormal.dist(0, 1)][rng.integers(3)]
    problem = drawn(likelihood, variance, parameters, int(n), int(p), seed, **student)
    if "noise_sd" in parameters and rng.random() < 0.5:
        y = problem.y + 8 * (rng.random(n) < rng.choice([0.1, 0.4]))
        problem = pg.Regression(problem.features, y, likelihood, **parameters | student)
    beta = n * rng.choice([0.25, 1, 1, 4])
    approximate, seconds = timed(problem.approximate, beta)
    sampled = problem.evidence(beta, seed=seed, max_seconds=15)
    return {
        "problem": f"{problem}, β/n = {beta / n}",
        "miss": approximate.log_partition - sampled.log_partition,
        "se": sampled.se if sampled.reliable else np.nan,
        "error": approximate.error,
        "KL miss": approximate.kl - sampled.kl,
        "seconds": seconds,
        "reasons": " ".join(approximate.reasons)[:40],
    }


def hard(options):
    seeds = range(options.first_seed, options.first_seed + options.runs)
    runs = pd.DataFrame(pg.Runner().run([Job(str(seed), hard_case, {"seed": seed}) for seed in seeds])).T
    runs = runs.infer_objects().dropna(subset="se")
    miss = (runs.miss.abs() - 3 * runs.se).clip(0)
    trusted = runs.reasons == ""
    print(runs[~trusted | (miss > runs.error) | (miss > 0.1) | (runs.seconds > 3)].round(3).to_string())
    print(
        f"{trusted.sum()} of {len(runs)} are reliable. Beyond three standard errors of the sampler, they miss"
    )
    print(
        f"by at most 0.1 in {(miss[trusted] <= 0.1).sum()}, by at most `error` in "
        f"{(miss <= runs.error)[trusted].sum()},"
    )
    print(
        f"and by {miss[trusted].max():.2f} at the most. Their median miss is "
        f"{runs.miss[trusted].abs().median():.3f}."
    )


def limit_case(name, n, ratio):
    teacher = {"normal": 1, "bernoulli": 9, "poisson": 0.5}
    likelihood = name if name in teacher else "bernoulli"
    variance, p = teacher[likelihood], int(ratio * n)
    shape = {"d": n // 2, "teacher": "features", "teacher_width": n, "teacher_sd": np.sqrt(variance / n)}
    source = pg.Experiment(p, **shape, standardise=True, likelihood=likelihood, seed=n)
    student = {"likelihood": HINGE if name == "hinge" else name, "prior_sd": np.sqrt(variance / p)}
    student |= source.responses.parameters
    predicted, seconds = timed(pg.limits.bic_plus, source, n, [p], **student)
    like, tables = pg.Regression(*source.sample(n), **student), []
    for _ in range(24_000 // n):
        problem = like.redrawn(*source.sample(n))
        tables.append(problem.sweep_widths([p], approximate=name != "normal", test=source.sample(400)))
    simulated, row = (
        pd.concat(tables),
        {"seconds": seconds, "allowance": limit.allowance(predicted.bic_plus[p], n)},
    )
    for key, unit in {"bic_plus": 1, "expected_risk": 1, "kl": n, "test_loss": 1, "test_risk": 1}.items():
        miss, se = (simulated[key].mean() - predicted[key][p]) / unit, stats.sem(simulated[key]) / unit
        row[key] = f"{miss:+.4f} ± {se:.4f}" + "!" * bool(abs(miss) > 3 * se + row["allowance"])
    return row


def limits(_):
    """A mark follows any miss beyond three standard errors plus the allowance."""
    jobs = [
        Job(f"{name}, n = {n}, p/n = {ratio}", limit_case, {"name": name, "n": n, "ratio": ratio})
        for n in (800, 200)
        for name in ("normal", "bernoulli", "poisson", "hinge")
        for ratio in (0.5, 2)
    ]
    print(pd.DataFrame(pg.Runner().run(jobs)).T.infer_objects().round(3).to_string())


if __name__ == "__main__":
    studies = {study.__name__: study for study in (table, sweeps, hard, limits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    studies[options.study](options)
