"""What every suite does: plan independent jobs, run them, and assess their results."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ppl_gibbs.checks.judge import FALSE_ALARM_RATE, verdict
from ppl_gibbs.jobs.fingerprint import versions
from ppl_gibbs.jobs.runner import Job, Runner, seed_for
from ppl_gibbs.report.record import Check, Finding, Report, Section, Table


@dataclass
class Suite(ABC):
    title: str
    seed: int
    settings: dict[str, Any]
    jobs: list[Job] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def plan(self) -> None:
        """Add the jobs, longest first so that the workers end together."""

    @abstractmethod
    def assess(self) -> None:
        """Turn `results` into checks, findings and sections."""

    def add(self, name: str, function: Callable[..., Any], **arguments: Any) -> None:
        self.jobs.append(Job(name, function, {"seed": seed_for(self.seed, name)} | arguments))

    def add_faults(self, faults: list[Check], where: str) -> None:
        self.checks += faults
        rows = [
            {
                "fault": c.name.removeprefix("planted: "),
                "measured": c.measured,
                "expected": c.expected,
                "tolerance": c.tolerance,
                "outcome": c.detail,
            }
            for c in faults
        ]
        text = (
            f"A check that cannot fail proves nothing. {where}, and the ordinary checks were run unchanged."
        )
        self.sections.append(Section(title="Planted faults", text=text, tables=[Table.from_rows(rows)]))

    def run(self, runner: Runner) -> Report:
        self.plan()
        with runner.held():
            self.results = runner.run(self.jobs)
            self.assess()
            runner.publish(report := self._report(runner))
        return report

    def _report(self, runner: Runner) -> Report:
        return Report(
            title=self.title,
            **verdict(self.checks),
            summary=[
                *self.summary,
                "Thresholds are set so that correct code fails about one run in "
                f"{1 / FALSE_ALARM_RATE:,.0f}.",
            ],
            checks=self.checks,
            findings=self.findings,
            sections=self.sections,
            settings=self.settings,
            seeds={job.name: job.arguments["seed"] for job in self.jobs},
            versions=versions(),
            timings={job.name: runner.seconds[job.name] for job in self.jobs},
            **self.extras,
        )
