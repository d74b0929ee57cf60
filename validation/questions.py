"""Bayes factors, formula models and averages against published and independent values.

python validation/questions.py published DATA_FOLDER [--seeds 5]    each call in a new process
python validation/questions.py hypotheses | formulas [--seeds 5]
python validation/questions.py subsets
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import question_models as models
from scipy import special, stats

import ppl_gibbs as pg


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def show(name, rows):
    """Each row is an error, a standard error, a verdict and seconds."""
    errors, ses, verdicts, seconds = map(np.array, zip(*rows, strict=True))
    print(
        f"{name:34} largest error {np.abs(errors).max():.4f}, {np.abs(errors / ses).max():.1f} se; "
        f"se {ses.mean():.4f}; reliable {verdicts.sum()} of {len(rows)}; "
        f"{seconds.min():.1f} to {seconds.max():.1f} s",
        flush=True,
    )


def _published(folder, name, seed):
    table = pd.read_csv(folder / f"{name}.csv")
    if name == "sleep":
        model, parameter = models.t_test(table["drug_2"] - table["drug_1"]), "d"
    else:
        model, parameter = models.anova(table["length"], table["dose"]), "effect"
    test, seconds = timed(lambda: pg.bayes_factor(model, parameter, seed=seed))
    return (
        test.log_bayes_factor - {"sleep": 2.848, "toothgrowth": 29.237}[name],
        test.se,
        test.reliable,
        seconds,
    )


def published(options):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in ("sleep", "toothgrowth"):
            show(
                name,
                [
                    pool.submit(_published, options.folder, name, seed).result()
                    for seed in range(options.seeds)
                ],
            )


def _rows(model, truth, error, seeds):
    for seed in range(seeds):
        result, seconds = timed(pg.evidence, model, seed=seed)
        yield result.log_evidence - truth, np.hypot(result.se, error), result.reliable, seconds


def hypotheses(options):
    """Three means, each seen with an error of 0.1, that fall by so many errors where they should rise."""
    for errors in (-1, 5, 50):
        y = np.array([1, 0, -1]) * errors * 0.1
        with pm.Model() as model:
            pm.Normal("y", pm.math.stack([pm.Normal(name) for name in "abc"]), 0.1, observed=y)
        parts, posterior = stats.norm.logpdf(y, 0, 1.01**0.5), stats.norm(y / 1.01, 0.1 / 1.01**0.5)
        b = np.linspace(-6, 6, 600_001)[:, None]
        in_order = posterior.logcdf(b)[:, 0] + posterior.logpdf(b)[:, 1] + posterior.logsf(b)[:, 2]
        gains = {
            "a = 0": stats.norm.logpdf(y[0], 0, 0.1) - parts[0],
            "a < 0": posterior.logcdf(0)[0] + np.log(2),
            "a < b < c": special.logsumexp(in_order) + np.log(6 * 2e-5),
        }
        for text, gain in gains.items():
            show(
                f"{text}, {errors} se against",
                list(_rows(pg.restrict(model, text), parts.sum() + gain, 0, options.seeds)),
            )


def formulas(options):
    for name, build in models.FORMULAS.items():
        model, (truth, error) = build()
        show(name, list(_rows(model, truth, error, options.seeds)))


def subsets(_):
    table, terms = models.regression_table(seed=7), [f"x{i}" for i in range(8)]
    for response, family in [("y", "gaussian"), ("event", "bernoulli")]:
        model = bmb.Model(f"{response} ~ {' + '.join(terms)}", table, family=family)
        result, seconds = timed(lambda model=model: pg.average(model))
        print(
            f"{family}: {len(result.models)} subsets in {seconds:.1f} s; reliable: {result.reliable}",
            flush=True,
        )
        if family == "gaussian":
            errors = result.inclusion["probability"] - models.exact_inclusion(model, terms)
            print(f"  largest error of an inclusion probability {errors.abs().max():.4f}")
            print(f"  averaged draws in {timed(lambda result=result: result.posterior)[1]:.1f} s")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (published, hypotheses, formulas, subsets)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    studies[given.study](given)
