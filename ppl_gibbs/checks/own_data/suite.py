"""The checks on a user's regression."""

from collections.abc import Iterator
from typing import Any

from ppl_gibbs.comparison.judge import Judge
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.report.record import Check, Finding

from .. import limit
from ..suite import Suite
from . import jobs

ANALYTIC, LIMIT = "expectation propagation", "the limit, on look-alike data"


class OwnDataSuite(Suite):
    def __init__(self, samplers: Suite, sampled_job: str, problem: Problem, beta: float):
        """`sampled_job` names the job of `samplers` that gives the evidence."""
        super().__init__(samplers.title, samplers.settings, samplers.seed, samplers.judge.checks + 5)
        samplers.judge = Judge(self.judge.checks)
        self.samplers, self.problem, self.beta = samplers, problem, beta
        self._sampled_job = sampled_job

    def plan(self) -> None:
        self.samplers.plan()
        self.jobs = list(self.samplers.jobs)
        if not jobs.why_no_limit(self.problem):
            self.add(LIMIT, jobs.look_alikes, problem=self.problem, beta=self.beta)
        self.add(ANALYTIC, jobs.analytic, problem=self.problem, beta=self.beta)

    @property
    def sampled(self) -> dict[str, Any]:
        return self.results[self._sampled_job]

    def assess(self) -> Iterator[Check | Finding]:
        self.samplers.results = {job.name: self.results[job.name] for job in self.samplers.jobs}
        yield from self.samplers.assess()
        # An approximation that declines has made no claim to test.
        if not (analytic := self.results[ANALYTIC])["reasons"]:
            yield from self.judge.against_analytic(ANALYTIC, self.sampled, analytic)
        if "limit" in (run := self.results.get(LIMIT, {})) and not limit.doubts([run]):
            yield from limit.checks(self.judge, LIMIT, [run])
