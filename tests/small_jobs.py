"""Quick jobs for testing the runner. As a script, it runs 200 of them on two workers into a folder."""

import json
import sys

import numpy as np

from ppl_gibbs.jobs.runner import Job, Runner
from ppl_gibbs.selection.candidates import Candidate
from ppl_gibbs.selection.conjugate import exact_job


def small_jobs(count, rows=40):
    rng = np.random.default_rng(0)
    data = {"inputs": rng.normal(size=(rows, 3)), "y": rng.normal(size=rows), "copies": 0}
    return [
        Job(
            f"job {i}",
            exact_job,
            data | {"candidates": [Candidate("random features", "relu", rows // 2)], "seed": i},
        )
        for i in range(count)
    ]


if __name__ == "__main__":
    print(json.dumps(Runner(sys.argv[1], workers=2).run(small_jobs(200, 300))))
