"""Accuracy per second against other estimators. Every run is a new process, compilation included.

The clock starts once PyMC is imported and the model is built. Disk caches stay warm, which helps the peers.
"""

import argparse
import importlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_gibbs.support.packing import pack, unpack

# BlackJAX has no defaults: it gets the best of these settings, judged in trial runs that are not timed.
BLACKJAX_SETTINGS = [
    {"particles": 500, "step": 0.15, "steps": 10, "moves": 1, "ess": 0.9},
    {"particles": 1000, "step": 0.15, "steps": 10, "moves": 2, "ess": 0.8},
    {"particles": 1000, "step": 0.08, "steps": 15, "moves": 1, "ess": 0.9},
    {"particles": 1000, "step": 0.2, "steps": 7, "moves": 1, "ess": 0.95},
]
NARROW_SETTINGS = [setting | {"step": 0.01, "steps": 30} for setting in BLACKJAX_SETTINGS[:2]]
USUAL = ["sample_smc", "bridge"]
HAMILTONIAN = [*USUAL, "blackjax_smc"]
# Each race: the model in the zoo, its arguments, the peers, and the settings to try for `blackjax_smc`.
RACES = {
    "logistic, p = 400": ("logistic_p400", [], [*HAMILTONIAN, "blackjax_by_hand"], BLACKJAX_SETTINGS),
    "correlated logistic, p = 400": (
        "correlated_logistic_p400",
        [],
        [*HAMILTONIAN, "blackjax_by_hand"],
        BLACKJAX_SETTINGS,
    ),
    "Gaussian, p = 400": ("gaussian_p400", [], HAMILTONIAN, NARROW_SETTINGS),
    "normal mean, 1 parameter": ("normal_mean", [], [*USUAL, "nested"], []),
    "mixture, 3 parameters": ("three_component_mixture", [], USUAL, []),
    "simplex, 4 parameters": ("dirichlet_counts", [], USUAL, []),
    "eight schools, 10 parameters": ("centred_eight_schools", [], USUAL, []),
    "rotated scales, 10 parameters": ("rotated_scales", [10], [*HAMILTONIAN, "nested"], NARROW_SETTINGS),
}
NESTED = ["dynesty_by_hand", "nautilus_by_hand"]
UNKNOWN_NOISE = {"is_noise_known": False}
# Each race: the module, the model in it and its arguments.
NESTED_RACES = {
    "period search": ("many_modes", "period_search", {"cycles": 300, **UNKNOWN_NOISE}),
    "transit": ("many_modes", "transit", UNKNOWN_NOISE),
    "four clusters": ("many_modes", "separated_clusters", {}),
    "NumPy likelihood": ("any_kind", "numpy_regression", {}),
}
# These models come from the file given by --cases.
LATENT_RACES = {
    "Nile, autoregressive level": ("nile", [], ["bridge"], []),
    "latent GP": ("latent_gp", [], ["bridge"], []),
    "stochastic volatility": ("volatility", [], ["bridge"], []),
}


def build(race, cases):
    import zoo

    if race in LATENT_RACES:
        return zoo.Case(*runpy.run_path(cases)[LATENT_RACES[race][0]]())
    if race in NESTED_RACES:
        module, name, arguments = NESTED_RACES[race]
        return getattr(importlib.import_module(module), name)(**arguments)
    return getattr(zoo, RACES[race][0])(*RACES[race][1])


def in_this_process(case_file, estimator, seed, settings):
    import peers

    case = unpack(Path(case_file).read_bytes())
    subject, start = case.on_the_cube if estimator in peers.ON_THE_CUBE else case.model, time.perf_counter()
    estimate, calls = np.append(getattr(peers, estimator)(subject, seed, **settings), np.nan)[:2]
    print(json.dumps([estimate - case.log_evidence, time.perf_counter() - start, calls]))


def score(case_file, estimator, seeds, settings, limit=None):
    # Parallel chains are several times slower if each also starts BLAS threads.
    is_parallel = estimator in [*USUAL, *NESTED]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} if is_parallel else None

    def run(seed):
        command = [sys.executable, __file__, "--child", json.dumps([case_file, estimator, seed, settings])]
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(command, capture_output=True, check=True, env=environment, timeout=limit)
            return json.loads(done.stdout.splitlines()[-1])

    # A nested sampler's run keeps one core busy.
    with ThreadPoolExecutor(2 if estimator in NESTED else 1) as pool:
        runs = list(filter(None, pool.map(run, seeds)))
    if not runs:
        return {"runs": 0}
    errors, seconds, calls = np.transpose(runs)
    return {
        "runs": len(runs),
        "rmse": np.sqrt(np.mean(errors**2)),
        "median error": np.median(np.abs(errors)),
        "seconds": np.median(seconds),
        "slowest": seconds.max(),
        "calls": np.median(calls),
        "mse × s": np.mean(errors**2) * np.median(seconds),
    }


def standings(case_file, entrants, runs, blackjax_settings, limit):
    rows = {}
    for name in entrants:
        settings = {}
        if name == "blackjax_smc":
            settings = min(
                blackjax_settings,
                key=lambda s: score(case_file, "blackjax_smc", range(900, 903), s)["mse × s"],
            )
            print(f"{name} uses {settings}")
        rows[name] = score(case_file, name, range(runs), settings, limit)
    table = pd.DataFrame(rows).T
    if "ours" in rows:
        table["times ours"] = table["mse × s"] / table.at["ours", "mse × s"]
    return table


def main():
    races = RACES | LATENT_RACES | {race: (None, None, NESTED, []) for race in NESTED_RACES}
    everyone = ["ours", *sorted({peer for _, _, peers, _ in races.values() for peer in peers})]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help="the start of a race's name; by default all")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--limit", type=float, default=400, help="seconds after which a run is left out")
    parser.add_argument("--entrants", nargs="+", choices=everyone, default=everyone)
    parser.add_argument(
        "--cases",
        metavar="PATH",
        help="a Python file whose nile(), latent_gp() and volatility() each return (model, log evidence)",
    )
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return in_this_process(*json.loads(options.child))
    for race, (_, _, peers, blackjax_settings) in races.items():
        entrants = [name for name in ["ours", *peers] if name in options.entrants]
        if not entrants or not race.startswith(tuple(options.races) or ""):
            continue
        print(f"\n{race}", flush=True)
        if race in LATENT_RACES and not options.cases:
            print("skipped: it needs --cases")
            continue
        # Some truths take longer than a run, so the runs load the model and its truth from a file.
        with tempfile.TemporaryDirectory() as folder:
            case_file = Path(folder, "case.pickle")
            case_file.write_bytes(pack(build(race, options.cases)))
            table = standings(str(case_file), entrants, options.runs, blackjax_settings, options.limit)
        print(table.to_string(float_format="{:.3g}".format), flush=True)


if __name__ == "__main__":
    main()
