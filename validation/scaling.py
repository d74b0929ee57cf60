"""The largest sizes that the docs promise. Run one case at a time: peak memory is the whole process's."""

import argparse
import resource
import time

import numpy as np
import scipy.linalg

import ppl_gibbs as pg
from ppl_gibbs.analytic.quadrature import orthogonal_features, quadrature
from ppl_gibbs.checks.likelihoods.jobs import simulated
from ppl_gibbs.problem.likelihoods import BUILT_IN

RNG = np.random.default_rng(0)


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def _logistic(n, p):
    features = RNG.normal(size=(n, p))
    y = RNG.logistic(size=n) < features @ RNG.normal(0, 3 / np.sqrt(p), p)
    return timed(lambda: pg.Regression(features, y, "bernoulli", prior_sd=3 / np.sqrt(p)).evidence())


def wide():
    _logistic(200, 400)  # Compile first, so that neither timed run pays for it.
    for p in (400, 20_000):
        result, seconds = _logistic(200, p)
        print(f"logistic, n = 200, p = {p}: {seconds:.1f} s, se {result.se:.3f}")
    for p in (400, 400, 20_000):
        features, y = RNG.normal(size=(200, p)), RNG.normal(size=200)
        _, seconds = timed(
            lambda f=features, y=y, p=p: pg.Regression(f, y, prior_sd=3 / np.sqrt(p), noise_sd=0.3).evidence()
        )
        print(f"Gaussian, n = 200, p = {p}: {seconds:.2f} s")


def tall():
    result, seconds = _logistic(20_000, 100)
    print(f"logistic, n = 20,000, p = 100: {seconds:.1f} s, se {result.se:.3f}, reliable {result.reliable}")


def likelihoods():
    for name, likelihood in BUILT_IN.items():
        features = orthogonal_features(200, 400, 5.0, RNG)
        problem, _ = simulated(likelihood, features, not likelihood.per_class, RNG)
        result, seconds = timed(lambda problem=problem: pg.evidence(problem.model()))
        error = result.log_evidence - quadrature(problem).log_partition
        print(f"{name}: error {error:.3f}, se {result.se:.3f}, reliable {result.reliable}, {seconds:.1f} s")


def sweep():
    features, y = pg.Experiment(1500).sample(300)
    problem, kernel = pg.Regression(features, y, ridge=0.005, noise_sd=0.3), 0.09 * np.eye(300)

    def by_cholesky(column):
        kernel[:] += problem.prior_sd**2 * np.outer(column, column)
        factor = scipy.linalg.cholesky(kernel, lower=True, check_finite=False)
        whitened = scipy.linalg.solve_triangular(factor, y, lower=True, check_finite=False)
        return -np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum() - whitened @ whitened / 2

    (table, ours), (values, theirs) = (
        timed(problem.sweep_widths),
        timed(lambda: list(map(by_cholesky, features.T))),
    )
    print(
        f"n = 300, P = 1,500: {ours:.3f} s, {theirs / ours:.1f} times a Cholesky each; they differ by "
        f"{np.abs(table['log_evidence'] - values).max():.0e}"
    )
    problem = pg.Regression(RNG.normal(size=(2000, 20_000)), RNG.normal(size=2000), ridge=0.005, noise_sd=0.3)
    print(f"n = 2,000, P = 20,000: {timed(problem.sweep_widths)[1]:.1f} s")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (wide, tall, likelihoods, sweep)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    cases[parser.parse_args().case]()
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
