"""Do the error bars hold? Run the estimator at its defaults, many times, on models with exact answers."""

import argparse
import time

import pandas as pd
import zoo

import ppl_gibbs as pg
from ppl_gibbs.jobs.runner import Job


def one_model(name, seeds):
    case, rows = zoo.ALL[name](), []
    for seed in seeds:
        start = time.perf_counter()
        result = pg.evidence(case.model, seed=seed, **case.options)
        error, seconds = result.log_evidence - case.log_evidence, time.perf_counter() - start
        rows.append(
            {"model": name, "error": error, "se": result.se, "reliable": result.reliable, "seconds": seconds}
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(zoo.ALL))
    parser.add_argument("--runs", type=int, default=20, help="for each model")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    jobs = [Job(name, one_model, {"name": name, "seeds": seeds}) for name in options.models]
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
    )
    print(table.round(4).to_string())
    excess = ((miss - 0.02) / runs.se)[runs.reliable]
    print(f"{len(runs)} runs on {len(table)} models; two standard errors cover {runs.covered.mean():.1%}")
    print(
        f"reliable: {runs.reliable.mean():.1%} of all, "
        f"{runs.reliable[runs.model.isin(zoo.ORDINARY)].mean():.1%} of ordinary"
    )
    print(
        f"reliable and off by more than 4 se + 0.02: {(excess > 4).sum()}; by more than 6 se + 0.02: "
        f"{(excess > 6).sum()}"
    )


if __name__ == "__main__":
    main()
