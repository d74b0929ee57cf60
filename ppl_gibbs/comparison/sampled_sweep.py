"""A regression's sampled evidence at several widths."""

from typing import Any

import numpy as np

from ppl_gibbs.jobs.runner import Job, Runner, seed_for
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.api import evidence

_WIDTHS = 12


def rows(
    problem: Problem, widths: list[int] | None, runner: Runner | None, seed: int, **options: Any
) -> list[Any]:
    grid = dict.fromkeys(widths or np.geomspace(1, problem.p, _WIDTHS).round().astype(int).tolist())
    jobs = [
        Job(f"p = {p}", _row, options | {"problem": problem.narrowed(p), "seed": seed_for(seed, p)})
        for p in grid
    ]
    return list((runner or Runner()).run(jobs).values())


def _row(problem: Problem, beta: float | None, **options: Any) -> dict[str, Any]:
    result = evidence(problem.model(beta), **options)
    names = ["log_partition", "se", "reliable", "kl", "kl_se", "bic_plus", "expected_risk"]
    return (
        {"p": problem.p}
        | {name: getattr(result, name) for name in names}
        | {"reasons": " ".join(result.reasons)}
    )
