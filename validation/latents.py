"""Time, memory and agreement on models with many latents. Every run is a new process, at default settings."""

import argparse
import json
import resource
import subprocess
import sys
import time

import kinds
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

RNG = np.random.default_rng(0)


def normal_groups(count):
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=count)
        pm.Normal("y", effect, 1, observed=RNG.normal(1, 1.4, count))
    return model


def binomial_groups(count):
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 2), shape=count)
        pm.Binomial(
            "y", 3, logit_p=effect, observed=RNG.binomial(3, special.expit(RNG.normal(0, 1.5, count)))
        )
    return model


def volatility(count):
    with pm.Model() as model:
        walk = pm.GaussianRandomWalk(
            "walk", sigma=pm.HalfNormal("step"), init_dist=pm.Normal.dist(), shape=count
        )
        y = np.exp(RNG.normal(0, 0.05, count).cumsum()) * RNG.standard_t(8, count)
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), sigma=pm.math.exp(walk), observed=y)
    return model


SIZES = {
    normal_groups: [1000, 10_000, 100_000],
    binomial_groups: [500, 5000, 50_000],
    volatility: [300, 3000, 30_000],
}
GROWING = {f"{build.__name__} {size}": (build, size) for build, sizes in SIZES.items() for size in sizes}


def in_this_process(name, seed):
    model = kinds.KINDS[name]() if name in kinds.KINDS else GROWING[name][0](GROWING[name][1])
    start = time.perf_counter()
    import ppl_gibbs as pg

    result = pg.evidence(model, seed=seed)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        json.dumps([result.log_evidence, result.se, result.reliable, time.perf_counter() - start, gigabytes])
    )


def summary(name, seeds):
    commands = ([sys.executable, __file__, "--child", json.dumps([name, seed])] for seed in range(seeds))
    runs = [json.loads(subprocess.check_output(command, text=True).splitlines()[-1]) for command in commands]
    values, errors, reliable, seconds, gigabytes = np.transpose(runs)
    reference, reference_se, _ = kinds.REFERENCES.get(name, (np.nan, np.nan, ""))
    return {
        "mean": values.mean(),
        "reference": reference,
        "its se": reference_se,
        "our se": errors.mean(),
        "sd over seeds": values.std(ddof=1) if seeds > 1 else np.nan,
        "reliable": reliable.mean(),
        "most seconds": seconds.max(),
        "GB": gigabytes.max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the start of a model's name; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return in_this_process(*json.loads(options.child))
    names = [name for name in [*kinds.KINDS, *GROWING] if name.startswith(tuple(options.names) or "")]
    print(pd.DataFrame({name: summary(name, options.seeds) for name in names}).T.round(3).to_string())


if __name__ == "__main__":
    main()
