"""Does `select` choose well? Simulated tables with a known kind, and held-out loss on real ones."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import BayesianRidge

import ppl_gibbs as pg
from ppl_gibbs.tables.new_rows import NewRows
from ppl_gibbs.tables.reading import read_table

SIGNALS = {
    "intercept": lambda x: 0 * x[:, 0],
    "linear": lambda x: x @ [1.0, -0.5, 0.3, 0, 0],
    "random features": lambda x: np.sin(2 * x[:, 0]) + np.abs(x[:, 1]) + 0.5 * x[:, 2] * x[:, 3],
}
TABLES = {
    "winequality_red.csv": "quality",
    "concrete.csv": -1,
    "student_por.csv": "G3",
    "auto_mpg.csv": "mpg",
}
FOLDS = 4


def simulated(seeds):
    for kind, signal in SIGNALS.items():
        right = 0
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            x = rng.normal(size=(300, 5))
            frame = pd.DataFrame(x).assign(y=signal(x) + 0.5 * rng.normal(size=300))
            right += pg.select(frame, "y", seed=seed, workers=1).best.kind == kind
        print(f"truth {kind}: chosen in {right} of {seeds}")


def held_out(path, target):
    frame, folds = read_table(path), []
    target = frame.columns[target] if isinstance(target, int) else target
    for test in np.array_split(np.random.default_rng(0).permutation(frame.index), FOLDS):
        best = pg.select(frame.drop(test), target).best
        rows, intervals = NewRows(frame.loc[test], best.encoders), best.predict(frame.loc[test])
        y, inputs = best.target.read(rows.columns), np.nan_to_num(rows.inputs)
        fold = pd.DataFrame(
            {
                "ours": -best.log_density(frame.loc[test]),
                "covered": y.between(intervals["lower"], intervals["upper"]),
            }
        )
        complete = fold["ours"].notna().to_numpy()
        fold = fold[complete].copy()
        kernel = kernels.ConstantKernel() * kernels.RBF(np.sqrt(inputs.shape[1])) + kernels.WhiteKernel(0.3)
        for name, peer in {
            "BayesianRidge": BayesianRidge(),
            "Gaussian process": GaussianProcessRegressor(kernel, normalize_y=True),
        }.items():
            with warnings.catch_warnings(action="ignore"):
                mean, sd = peer.fit(best.arrays["inputs"], best.arrays["y"]).predict(
                    inputs[complete], return_std=True
                )
            fold[name] = -stats.norm.logpdf(y[complete], mean, sd)
        folds.append(fold)
    rows = pd.concat(folds)
    gain = rows["BayesianRidge"] - rows["ours"]
    return dict(rows.mean()) | {"gain over BayesianRidge": gain.mean(), "its se": gain.sem()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help=f"a folder with {', '.join(TABLES)}")
    parser.add_argument("--seeds", type=int, default=30)
    options = parser.parse_args()
    simulated(options.seeds)
    if options.data:
        print(
            pd.DataFrame({name: held_out(options.data / name, target) for name, target in TABLES.items()})
            .T.round(3)
            .to_string()
        )


if __name__ == "__main__":
    main()
