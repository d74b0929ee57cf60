"""Do the error bars hold? Run the estimator at its defaults, many times, on models with exact answers."""

import argparse
import math
import time
from functools import partial

import any_kind
import generated
import many_modes
import pandas as pd
import zoo
from generated_any_kind import ANY_KIND
from generated_any_kind_further import ANY_KIND_FURTHER

import ppl_gibbs as pg
from ppl_gibbs.jobs.runner import Job

FAMILIES = generated.FOR_WORK | generated.HELD_OUT | ANY_KIND | ANY_KIND_FURTHER | generated.ANY_KIND_HELD_OUT
EXAMPLES = {
    "one_planet": many_modes.one_planet,
    "period_search": many_modes.period_search,
    "transit": many_modes.transit,
    "six_clusters": partial(many_modes.separated_clusters, 6),
    "spike_and_slab": any_kind.spike_and_slab,
    "twenty_in_numpy": partial(any_kind.numpy_regression, inputs=19),
    "logistic_growth": any_kind.logistic_growth,
}
FIXED = zoo.ALL | EXAMPLES
SETS = {
    "examples": EXAMPLES,
    "zoo": zoo.ALL,
    "development": generated.FOR_WORK,
    "held-out": generated.HELD_OUT,
    "any-kind": ANY_KIND | ANY_KIND_FURTHER,
    "any-kind-held-out": generated.ANY_KIND_HELD_OUT,
}


def one_model(name, seeds):
    """A family gives a new model for each seed."""
    fixed, rows = FIXED[name]() if name in FIXED else None, []
    for seed in seeds:
        case = fixed or generated.generate(seed, {name: FAMILIES[name]})
        start = time.perf_counter()
        try:
            result = pg.evidence(case.model, seed=seed, **case.options)
            row = {
                "error": result.log_evidence - case.log_evidence,
                "se": result.se,
                "reliable": result.reliable,
            }
        except pg.ModelError as refusal:
            print(f"{name}, seed {seed}: {refusal}")
            row = {"error": math.nan, "se": math.nan, "reliable": False}
        rows.append({"model": name, "seed": seed, **row, "seconds": time.perf_counter() - start})
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["zoo"], help=f"models, families, or any of {list(SETS)}"
    )
    parser.add_argument("--runs", type=int, default=20, help="for each model")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    names = [name for given in options.models for name in SETS.get(given, [given])]
    jobs = [Job(name, one_model, {"name": name, "seeds": seeds}) for name in names]
    results = pg.Runner(workers=options.workers, progress=True).run(jobs)
    runs = pd.DataFrame([row for rows in results.values() for row in rows])
    miss = runs.error.abs()
    runs["covered"] = miss <= 2 * runs.se
    table = runs.groupby("model", sort=False).agg(
        bias=("error", "mean"),
        rmse=("error", lambda errors: (errors**2).mean() ** 0.5),
        se=("se", "mean"),
        covered=("covered", "mean"),
        reliable=("reliable", "mean"),
        seconds=("seconds", "mean"),
        longest=("seconds", "max"),
    )
    print(table.round(4).to_string())
    excess = ((miss - 0.02) / runs.se)[runs.reliable]
    print(f"{len(runs)} runs on {len(table)} models; two standard errors cover {runs.covered.mean():.1%}")
    print(
        f"reliable: {runs.reliable.mean():.1%}, of which they cover {runs.covered[runs.reliable].mean():.1%}"
    )
    print(
        f"reliable and off by more than 4 se + 0.02: {(excess > 4).sum()}; 5 se + 0.02: {(excess > 5).sum()}"
    )
    print(f"seconds: median {runs.seconds.median():.1f}, nine in ten under {runs.seconds.quantile(0.9):.1f}")
    print(runs[~runs.reliable | (miss > 3 * runs.se)].round(4).to_string())


if __name__ == "__main__":
    main()
