"""Accuracy per second against other estimators. Every run is a new process, compilation included.

The clock starts once PyMC is imported and the model is built. Disk caches stay warm, which helps the peers.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd

# BlackJAX has no defaults: it gets the best of these settings, judged in trial runs that are not timed.
BLACKJAX_SETTINGS = [
    {"particles": 500, "step": 0.15, "steps": 10, "moves": 1, "ess": 0.9},
    {"particles": 1000, "step": 0.15, "steps": 10, "moves": 2, "ess": 0.8},
    {"particles": 1000, "step": 0.08, "steps": 15, "moves": 1, "ess": 0.9},
    {"particles": 1000, "step": 0.2, "steps": 7, "moves": 1, "ess": 0.95},
]
NARROW_SETTINGS = [setting | {"step": 0.01, "steps": 30} for setting in BLACKJAX_SETTINGS[:2]]
# Each race: the model, its arguments, the peers beside pm.sample_smc and bridge sampling, BlackJAX's
# settings.
RACES = {
    "logistic, p = 400": ("logistic_p400", [], [], BLACKJAX_SETTINGS),
    "Gaussian, p = 400": ("gaussian_p400", [], [], NARROW_SETTINGS),
    "normal mean, 1 parameter": ("normal_mean", [], ["nested"], []),
    "mixture, 3 parameters": ("three_component_mixture", [], [], []),
    "simplex, 4 parameters": ("dirichlet_counts", [], [], []),
    "eight schools, 10 parameters": ("centred_eight_schools", [], [], []),
    "rotated scales, 10 parameters": ("rotated_scales", [10], ["nested"], NARROW_SETTINGS),
}


def in_this_process(race, estimator, seed, settings):
    import peers
    import zoo

    case = zoo.ALL[RACES[race][0]](*RACES[race][1])
    start = time.perf_counter()
    estimate = getattr(peers, estimator)(case.model, seed, **settings)
    print(json.dumps([float(estimate - case.log_evidence), time.perf_counter() - start]))


def score(race, estimator, seeds, settings):
    # Parallel chains are several times slower if each also starts BLAS threads.
    environment = (
        os.environ | {"OPENBLAS_NUM_THREADS": "1"} if estimator in ("sample_smc", "bridge") else None
    )
    runs = []
    for seed in seeds:
        command = [sys.executable, __file__, "--child", json.dumps([race, estimator, seed, settings])]
        output = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
        runs.append(json.loads(output.splitlines()[-1]))
    errors, seconds = np.transpose(runs)
    return {
        "runs": len(runs),
        "rmse": np.sqrt(np.mean(errors**2)),
        "seconds": np.median(seconds),
        "mse × s": np.mean(errors**2) * np.median(seconds),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help="the start of a race's name; by default all")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return in_this_process(*json.loads(options.child))
    for race, (_, _, others, blackjax) in RACES.items():
        if race.startswith(tuple(options.races) or ""):
            entrants = {name: {} for name in ["ours", "sample_smc", "bridge", *others]}
            if blackjax:
                entrants["blackjax_smc"] = min(
                    blackjax, key=lambda s: score(race, "blackjax_smc", range(900, 903), s)["mse × s"]
                )
            table = pd.DataFrame(
                {
                    name: score(race, name, range(options.runs), settings)
                    for name, settings in entrants.items()
                }
            ).T
            table["times ours"] = table["mse × s"] / table.at["ours", "mse × s"]
            print(
                f"\n{race} "
                f"{entrants.get('blackjax_smc', '')}\n{table.to_string(float_format='{:.3g}'.format)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
