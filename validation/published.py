"""Our evidences beside the reference and published values of the models in models/benchmarks."""

import argparse
import runpy
import time
from pathlib import Path

import pandas as pd

import ppl_gibbs as pg

MODELS = Path(__file__).parents[1] / "models" / "benchmarks"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data files named in the models")
    parser.add_argument("models", nargs="*", default=sorted(path.stem for path in MODELS.glob("*.py")))
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), {}
    for name in options.models:
        defined = runpy.run_path(str(MODELS / f"{name}.py"))
        model, start = defined["build"](options.data / defined["DATA_FILE"]), time.perf_counter()
        result = pg.evidence(model, seed=options.seed, potentials=defined.get("POTENTIALS"))
        rows[name] = {
            "ours": result.log_evidence,
            "se": result.se,
            "reference": defined["LOG_EVIDENCE"],
            "published": defined.get("PUBLISHED"),
            "error": result.log_evidence - defined["LOG_EVIDENCE"],
            "reliable": result.reliable,
            "seconds": time.perf_counter() - start,
        }
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


if __name__ == "__main__":
    main()
