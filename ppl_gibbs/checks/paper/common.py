"""What the paper's topics share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.checks.judge import Judge
from ppl_gibbs.checks.settings import PaperSettings
from ppl_gibbs.checks.suite import Suite
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.record import Check, Finding, Series

TEST_ROWS = 400


@dataclass
class Topics(Suite):
    paper: PaperSettings = field(default_factory=PaperSettings)
    judge: Judge = field(default_factory=lambda: Judge(40))

    def find(self, claim: str, holds: list[Any], evidence: str) -> None:
        """`holds` has a truth value for each setting in which the claim was examined."""
        verdict = "holds" if all(holds) else "holds in part" if any(holds) else "fails"
        self.findings.append(
            Finding.model_validate({"claim": claim, "verdict": verdict, "evidence": evidence})
        )

    def mean_is(self, name: str, values: Any, expected: float, most_se: float, allowance: float = 0) -> Check:
        """`allowance` is for a known finite-size bias."""
        se = float(stats.sem(values))
        threshold = self.judge.threshold(len(values) - 1) + allowance / se
        self.checks.append(self.judge.near(name, float(np.mean(values)), expected, se, threshold, most_se))
        return self.checks[-1]

    def within(self, name: str, measured: float, expected: float, tolerance: float, detail: str) -> Check:
        status: Any = "pass" if abs(measured - expected) <= tolerance else "fail"
        self.checks.append(
            Check(
                name=name,
                status=status,
                measured=measured,
                expected=expected,
                tolerance=tolerance,
                detail=detail,
            )
        )
        return self.checks[-1]


def experiment(paper: PaperSettings, seed: int, **changes: Any) -> Experiment:
    options: dict[str, Any] = paper.model_dump(
        include={"d", "activation", "noise_variance", "teacher_width"}
    ) | {"width": paper.widest}
    return Experiment(seed=seed, **options | changes)


def regression(paper: PaperSettings, source: Experiment, ridge: float | None = None) -> Regression:
    return Regression(*source.sample(paper.n), ridge=ridge or paper.ridge, noise_sd=source.noise_sd)


def mean_and_se(values: Any) -> dict[str, Any]:
    """Over seeds, which are rows."""
    return {"mean": np.mean(values, axis=0), "se": np.std(values, axis=0, ddof=1) / np.sqrt(len(values))}


def band(label: str, x: Any, summary: dict[str, Any], at: Any = slice(None), **options: Any) -> Series:
    return Series.around(
        label, np.array(x)[at], np.array(summary["mean"])[at], 2 * np.array(summary["se"])[at], **options
    )
