"""Turning estimates into pass, fail or inconclusive, at a stated rate of false alarms."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.report.record import Check, Status
from ppl_gibbs.support.arrays import widening

FALSE_ALARM_RATE = 1e-3
"""For a whole suite, shared equally between its statistical checks."""
MCSE_DOF = 50
"""ArviZ's Monte Carlo error is itself an estimate, about as noisy as one from this many values."""


@dataclass(frozen=True)
class Judge:
    checks: int
    """An upper bound on the suite's statistical checks."""

    @property
    def level(self) -> float:
        return FALSE_ALARM_RATE / self.checks

    def threshold(self, dof: float = MCSE_DOF, comparisons: int = 1) -> float:
        return float(stats.t.isf(self.level / (2 * comparisons), dof))

    def sampled_threshold(self, run: dict[str, Any], comparisons: int = 1) -> float:
        """For standard errors from replicates, which are already widened for their number."""
        replicates = len(run["diagnostics"]["replicates"])
        return self.threshold(replicates - 1, comparisons) / widening(replicates)

    def near(
        self,
        name: str,
        measured: Any,
        expected: float,
        se: float,
        threshold: float,
        most_se: float,
        doubts: Any = (),
    ) -> Check:
        """One number. A standard error above `most_se` is too vague to count as a pass."""
        if not se <= most_se:
            doubts = [*doubts, f"The standard error {se:.2g} is above {most_se:.2g}; add work."]
        distance = abs(measured - expected)
        detail = f"{distance / se:.1f} standard errors of {se:.2g}; {threshold:.1f} allowed" if se else ""
        return within(name, measured, expected, threshold * se, detail, doubts, 1e-12 * abs(expected))

    def worst(self, name: str, scores: Any, doubts: Any, threshold: float | None = None) -> Check:
        """Many numbers, each in units of its own standard error, which by default is ArviZ's."""
        threshold = threshold or self.threshold(comparisons=np.size(scores))
        detail = f"the largest of {np.size(scores)} deviations, in standard errors"
        return within(name, float(np.max(np.abs(scores))), 0.0, threshold, detail, doubts)

    def estimate(self, name: str, run: dict[str, Any], expected: float, expected_se: float = 0) -> Check:
        """log Z from an `Evidence.to_dict()`."""
        se = np.hypot(run["se"], expected_se)
        threshold = self.sampled_threshold(run)
        most_se = 0.11 + expected_se
        return self.near(name, run["log_partition"], expected, se, threshold, most_se, run["reasons"])

    def against_exact(self, name: str, run: dict[str, Any]) -> Iterator[Check]:
        """log Z and KL from a run that holds their exact values, and the error of those."""
        error = run["exact_error"]
        yield self.estimate(f"{name}: log Z", run, run["exact"], error)
        se = np.hypot(run["kl_se"], error)
        threshold = self.sampled_threshold(run)
        most_se = 0.2 + 0.02 * np.sqrt(run["diagnostics"]["dimensions"] + run["kl"]) + error
        yield self.near(f"{name}: KL", run["kl"], run["exact_kl"], se, threshold, most_se, run["reasons"])


def within(
    name: str,
    measured: float,
    expected: float,
    tolerance: float,
    detail: str,
    doubts: Any = (),
    rounding: float = 0,
) -> Check:
    agrees = abs(measured - expected) <= tolerance + rounding
    return Check(
        name=name,
        status="inconclusive" if doubts else "pass" if agrees else "fail",
        measured=measured,
        expected=expected,
        tolerance=tolerance,
        detail=" ".join(doubts) or detail,
    )


def diagnostics_check(name: str, run: dict[str, Any]) -> Check:
    worst = run["diagnostics"]
    detail = (
        f"largest R-hat; ESS {worst['ess_bulk']:.0f} bulk and {worst['ess_tail']:.0f} tail, "
        f"{worst['divergences']:.0f} divergences, BFMI {worst['bfmi']:.2f}"
    )
    return within(name, worst["rhat"], 1.0, 0.01, detail, run["reasons"])


def planted(fault: str, checks: list[Check], caught_as: Status = "fail") -> Check:
    """Passes if the ordinary checks, run on a faulty model, object to it."""
    catching = [check for check in checks if check.status == caught_as]
    shown = (catching or checks)[0]
    detail = f"caught by: {', '.join(check.name for check in catching)}" if catching else "no check objected"
    return shown.model_copy(
        update={"name": f"planted: {fault}", "status": "pass" if catching else "fail", "detail": detail}
    )


def verdict(checks: list[Check]) -> dict[str, Any]:
    counts = Counter(check.status for check in checks)
    if counts["pass"] == len(checks):
        faults = sum(check.name.startswith("planted") for check in checks)
        caught = f", and all {faults} planted faults were caught" if faults else ""
        return {"ok": True, "verdict": f"All {len(checks) - faults} checks passed{caught}."}

    troubles = f"{counts['fail']} failed and {counts['inconclusive']} were inconclusive"
    return {"ok": False, "verdict": f"Of {len(checks)} checks, {troubles}."}
