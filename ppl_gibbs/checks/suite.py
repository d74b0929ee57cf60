"""What every suite does: plan independent jobs, and judge their results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from ppl_gibbs.comparison.judge import FALSE_ALARM_RATE, Judge, verdict
from ppl_gibbs.jobs.runner import Job, Runner, seed_for
from ppl_gibbs.report.record import Check, Finding, Report

from .figures import margins_section


class Suite(ABC):
    def __init__(self, title: str, settings: dict[str, Any], seed: int, most_checks: int):
        self.title = title
        self.settings = settings
        self.seed = seed
        self.judge = Judge(most_checks)
        self.jobs: list[Job] = []
        self.results: dict[str, Any] = {}

    @abstractmethod
    def plan(self) -> None:
        """Add the jobs, longest first so that the workers end together."""

    @abstractmethod
    def assess(self) -> Iterator[Check | Finding]:
        """Judge `results`."""

    def add(self, name: str, function: Callable[..., Any], **arguments: Any) -> None:
        self.jobs.append(Job(name, function, {"seed": seed_for(self.seed, name)} | arguments))

    def runs(self, prefix: str) -> dict[str, Any]:
        return {
            name.removeprefix(prefix): run for name, run in self.results.items() if name.startswith(prefix)
        }

    def run(self, runner: Runner, show: Callable[[Any, Report], None]) -> Report:
        """`show` adds the sections to the report of the verdicts."""
        self.plan()
        with runner.held():
            self.results = runner.run(self.jobs)
            verdicts = list(self.assess())
            checks = [item for item in verdicts if isinstance(item, Check)]
            report = Report(
                title=self.title,
                **verdict(checks),
                checks=checks,
                findings=[item for item in verdicts if isinstance(item, Finding)],
                settings=self.settings,
                seeds={job.name: job.arguments["seed"] for job in self.jobs},
                timings={job.name: runner.seconds[job.name] for job in self.jobs},
            )
            show(self, report)
            report.sections.append(margins_section(report))
            odds = f"{1 / FALSE_ALARM_RATE:,.0f}"
            report.summary.append(f"Thresholds are set so that correct code fails about one run in {odds}.")
            runner.publish(report)
        return report
