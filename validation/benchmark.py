"""Time and peak memory of each public call and command, at a small size, the usual one and ten times that.

Each runs in a new process. A call's seconds include its imports and compilation, but not making its data.
Memory is the peak total over the process and its workers.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

MODELS = Path(__file__).parents[1] / "models"
MOST_SECONDS = 60
SIZES = {
    "small": (20, 40),
    "usual": (200, 400),
    "ten times the rows": (2000, 400),
    "ten times the width": (200, 4000),
}
SETUP = """
import time, numpy as np, pandas as pd, ppl_gibbs as pg
n, p = {n}, {p}
rng = np.random.default_rng(0)
B = rng.normal(size=(n, p))
eta = B @ rng.normal(0, 3 / np.sqrt(p), p)
y, labels = eta + 0.3 * rng.normal(size=n), rng.random(n) < 1 / (1 + np.exp(-eta))
x = rng.normal(size=(5 * n, p // 40 + 1))
frame = pd.DataFrame(x).assign(y=np.sin(x[:, 0]) + x[:, 1] + 0.3 * rng.normal(size=5 * n))
frame.to_csv("table.csv", index=False)
gaussian = lambda: pg.Regression(B, y, prior_sd=3 / np.sqrt(p), noise_sd=0.3)
logistic = lambda: pg.Regression(B, labels, "bernoulli", prior_sd=3 / np.sqrt(p))
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""
CALLS = {
    "exact": "gaussian().exact().variance",
    "sweep_widths": "gaussian().sweep_widths()",
    "sweep_ridge": "gaussian().sweep_ridge(np.geomspace(1e-4, 1, 100))",
    "model": "gaussian().model()",
    "evidence, Gaussian": "pg.evidence(gaussian().model())",
    "evidence, logistic": "pg.evidence(logistic().model())",
    "evidence, save and load": "pg.evidence(gaussian().model()).save('e.nc'); pg.load('e.nc')",
    "predict, logistic": "logistic().predict(B)",
    "criteria, logistic": "logistic().criteria()",
    "compare": "pg.compare({'a': gaussian(), 'b': gaussian().narrowed(p // 2)})",
    "prior_sensitivity": "pg.prior_sensitivity({'a': gaussian()}, [0.5, 2])",
    "Regression.validate": "gaussian().validate()",
    "select (5n rows)": "pg.select(frame, 'y')",
}
PAPER = "{models}/paper.py --set n={n} --set p={p}"
COMMANDS = {
    "ppl-gibbs --help": "--help",
    "ppl-gibbs evidence": f"evidence {PAPER}",
    "ppl-gibbs compare": f"compare ./paper.py {PAPER}",
    "ppl-gibbs select": "select table.csv --target y",
    "ppl-gibbs predict": "predict ppl-gibbs-report table.csv",
    "ppl-gibbs report": "report ppl-gibbs-report",
}


def measure(arguments, folder):
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=output, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(part.memory_info().rss for part in [process, *process.children(recursive=True)])
                )
            if time.perf_counter() - start > MOST_SECONDS:
                for part in [*process.children(recursive=True), process]:
                    part.kill()
                return f"over {MOST_SECONDS} s"
            time.sleep(0.02)
        output.seek(0)
        if process.returncode:
            return f"exit {process.returncode}"
        seconds = (
            float(output.read().splitlines()[-1]) if arguments[0] == "-c" else time.perf_counter() - start
        )
    return f"{seconds:.1f} s, {peak / 1e9:.1f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the start of a row's name; by default all")
    wanted = tuple(parser.parse_args().names) or ""
    print(
        "| | "
        + " | ".join(f"n = {n}, p = {p}" for n, p in SIZES.values())
        + " |\n"
        + "|---" * (len(SIZES) + 1)
        + "|"
    )
    with tempfile.TemporaryDirectory() as root:
        folders = {Path(root) / name: {"n": n, "p": p} for name, (n, p) in SIZES.items()}
        for folder, size in folders.items():
            folder.mkdir()
            (folder / "paper.py").write_text(
                (MODELS / "paper.py").read_text().replace("ridge=0.005", "ridge=0.05")
            )
            measure(["-c", SETUP.format(**size, call="")], folder)
        for name, task in (CALLS | COMMANDS).items():
            if name.startswith(wanted):
                cells = [
                    measure(
                        ["-c", SETUP.format(**size, call=task)]
                        if name in CALLS
                        else [
                            "-m",
                            "ppl_gibbs",
                            *(word.format(**size, models=MODELS) for word in task.split()),
                        ],
                        folder,
                    )
                    for folder, size in folders.items()
                ]
                print(f"| `{name}` | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
