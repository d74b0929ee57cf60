"""Each method's verdict on each problem."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl_gibbs.comparison.judge import MOST_EVIDENCE_SE, planted
from ppl_gibbs.errors import InputError, require_known
from ppl_gibbs.jobs.runner import seed_for
from ppl_gibbs.problem.model_file import MethodFile
from ppl_gibbs.report.record import Check

from ..settings import SamplerSettings
from ..suite import Suite
from . import jobs
from .methods import METHODS, PEERS

# A method that reports no error is held to this one: the default `target_se`.
ASSUMED_SE = 0.1
PLANTED_HEAT = 1.1
# A reported error usually rests on a few replicates.
_DOF_A_RUN = 7
_CHECKS_A_CELL = 5


class SamplerSuite(Suite):
    def __init__(self, settings: SamplerSettings):
        self.methods: dict[str, str | MethodFile] = {}
        for item in settings.methods or METHODS:
            method = (
                MethodFile(item) if callable(item) or str(item).lower().endswith(".py") else str(item).lower()
            )
            if isinstance(method, str):
                require_known("method", METHODS, method)
            if self.methods.setdefault(str(method), method) != method:
                raise InputError(f"Two methods are both named {method}.")
        self.widths = sorted(set(settings.widths))
        self.cells = [(model, p) for model in jobs.MODELS for p in self.widths]
        shown = settings.model_dump(exclude={"methods"}) | {"methods": list(self.methods)}
        count = _CHECKS_A_CELL * len(self.cells) * len(self.methods)
        super().__init__(
            "Inference methods against exact posteriors and evidences", shown, settings.seed, count
        )

    def plan(self) -> None:
        n, runs = self.settings["n"], self.settings["runs"]
        problems = {
            cell: jobs.problem_for(cell[0], n, cell[1], seed_for(self.seed, "data")) for cell in self.cells
        }
        for model, p in sorted(self.cells, key=lambda cell: -cell[1]):
            for name, method in self.methods.items():
                self.add(
                    f"{name}, {model}, p = {p}",
                    jobs.scored,
                    problem=problems[model, p],
                    method=method,
                    runs=runs,
                )
        widest = problems[jobs.MODELS[0], self.widths[-1]]
        self.add("planted", jobs.scored, problem=widest, method="nutpie", runs=1, heat=PLANTED_HEAT)

    def run_of(self, method: str, model: str, p: int) -> dict[str, Any]:
        return self.results[f"{method}, {model}, p = {p}"]

    def assess(self) -> Iterator[Check]:
        for name in self.methods:
            for model, p in self.cells * (name not in PEERS):
                yield from self.checks_of(f"{name}, {model}, p = {p}", self.run_of(name, model, p))
        fault = f"NUTS with β off by {PLANTED_HEAT - 1:.0%}"
        yield planted(fault, list(self.checks_of("NUTS", self.results["planted"])))

    def checks_of(self, name: str, run: dict[str, Any]) -> Iterator[Check]:
        """A large reported error makes a pass inconclusive, but never excuses a miss."""
        judge = self.judge
        if draws := run.get("draws"):
            for kind in ("mean", "variance"):
                yield judge.worst(f"{name}: posterior {kind}s", **draws[kind])
            for kind, title in [("spread", "overall spread"), ("fit", "mean log likelihood")]:
                row = draws[kind]
                yield judge.near(
                    f"{name}: {title}",
                    row["sampled"],
                    row["exact"],
                    row["se"],
                    judge.threshold(),
                    row["sd"] / 10,
                )
        if count := len(run["evidences"]):
            reported, root = reported_se(run), np.sqrt(count)
            se, threshold = (
                reported or ASSUMED_SE,
                judge.threshold(_DOF_A_RUN * count if reported else np.inf),
            )
            mean = float(np.mean(run["evidences"]))
            # The exact values are good to about 1e-6, so no smaller claim can be tested.
            yield judge.near(
                f"{name}: log evidence",
                mean,
                run["exact"],
                max(se, 1e-5) / root,
                threshold,
                MOST_EVIDENCE_SE / root,
            )


def reported_se(run: dict[str, Any]) -> float | None:
    """The root mean square over the runs."""
    return None if None in run["ses"] else float(np.sqrt(np.mean(np.square(run["ses"])))) + 1e-300
