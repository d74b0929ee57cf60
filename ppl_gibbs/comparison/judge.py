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
MOST_EVIDENCE_SE = 0.11
MOST_MOMENT_SE = 0.15
"""Of a mean in posterior standard deviations, or of a variance's logarithm."""
ANALYTIC_ALLOWANCE = 0.1
"""In nats, for the approximation's own error in log Z. Its KL is not corrected, and gets three times this."""
RATE_ALLOWANCE = 0.1
"""The next term of an expansion bends a fitted slope by up to this much."""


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
        *,
        allowance: float = 0,
        slope: float = 0,
    ) -> Check:
        """One number. A standard error above `most_se` is too vague to count as a pass.

        `allowance` is for a stated bias, and `slope` is that of the expected value against log β.
        """
        tolerance = threshold * se + allowance
        distance = abs(measured - expected)
        beyond = f", plus {allowance:.2g}" * bool(allowance)
        detail = (
            f"{distance / se:.1f} standard errors of {se:.2g}; {threshold:.1f} allowed{beyond}" if se else ""
        )
        check = within(name, measured, expected, tolerance, detail, doubts, 1e-12 * abs(expected))
        return _capped(check, se, most_se, tolerance, slope)

    def worst(
        self,
        name: str,
        sampled: Any,
        exact: Any,
        se: Any,
        doubts: Any = (),
        threshold: float | None = None,
        *,
        most_se: Any = MOST_MOMENT_SE,
        allowance: Any = 0,
        slope: Any = 0,
    ) -> Check:
        """Many numbers, each in units of its own standard error, which by default is ArviZ's."""
        se = np.asarray(se, float)
        threshold = threshold or self.threshold(comparisons=se.size)
        with np.errstate(all="ignore"):
            scores = np.abs(np.subtract(sampled, exact)) / (se + allowance / threshold)
        detail = f"the largest of {se.size} deviations, in standard errors"
        detail += ", each with its share of the allowance" * bool(np.any(allowance))
        check = within(name, float(np.max(scores)), 0.0, threshold, detail, doubts)
        return _capped(check, se, most_se, threshold * se + allowance, slope)

    def rate(self, name: str, errors: dict[int, Any], power: float, doubts: Any = ()) -> Check:
        """The power of n at which the root mean square error falls. `errors` has a row a draw, by n."""
        squares = [np.mean(np.reshape(draws, (len(draws), -1)) ** 2, axis=1) for draws in errors.values()]
        log_rms = np.log([square.mean() for square in squares]) / 2
        log_rms_se = np.array([stats.sem(square) / (2 * square.mean()) for square in squares])
        centred = np.log(list(errors)) - np.log(list(errors)).mean()
        weights = centred / (centred @ centred)
        se = float(np.linalg.norm(weights * log_rms_se))
        return self.near(
            name, weights @ log_rms, power, se, self.threshold(), 0.1, doubts, allowance=RATE_ALLOWANCE
        )

    def estimate(
        self, name: str, run: dict[str, Any], expected: float, expected_se: float = 0, allowance: float = 0
    ) -> Check:
        """log Z from an `Evidence.to_dict()`."""
        return self.near(
            name,
            run["log_partition"],
            expected,
            np.hypot(run["se"], expected_se),
            self.sampled_threshold(run),
            MOST_EVIDENCE_SE + expected_se,
            run["reasons"],
            allowance=allowance,
            slope=run["fit"],
        )

    def kl(
        self, name: str, run: dict[str, Any], expected: float, error: float = 0, **options: float
    ) -> Check:
        se, threshold = np.hypot(run["kl_se"], error), self.sampled_threshold(run)
        return self.near(
            name, run["kl"], expected, se, threshold, most_kl_se(run) + error, run["reasons"], **options
        )

    def against_exact(self, name: str, run: dict[str, Any]) -> Iterator[Check]:
        """log Z and KL from a run that holds their exact values, and the error of those."""
        error = run["exact_error"]
        yield self.estimate(f"{name}: log Z", run, run["exact"], error)
        yield self.kl(f"{name}: KL", run, run["exact_kl"], error, slope=run["kl_slope"])

    def against_analytic(self, name: str, run: dict[str, Any], analytic: dict[str, Any]) -> Iterator[Check]:
        """An approximation is held to the allowance, or to its own error where that is larger."""
        run = run | {"reasons": run["reasons"] + analytic["reasons"]}
        allowance = max(ANALYTIC_ALLOWANCE, analytic["error"])
        yield self.estimate(f"{name}: log Z", run, analytic["log_partition"], allowance=allowance)
        yield self.kl(f"{name}: KL", run, analytic["kl"], allowance=3 * allowance)


def most_kl_se(run: dict[str, Any]) -> float:
    return float(0.2 + 0.02 * np.sqrt(run["diagnostics"]["dimensions"] + abs(run["kl"])))


def _capped(check: Check, se: Any, most_se: Any, tolerance: Any, slope: Any) -> Check:
    """A vague agreement is no pass. Also notes the smallest error in β that would exceed the tolerance."""
    if np.any(slope):
        with np.errstate(all="ignore"):
            check.smallest_beta_error = float(np.nanmin(tolerance / np.abs(slope)))
    se, most_se = (np.ravel(values) for values in np.broadcast_arrays(se, most_se))
    if check.status == "pass" and not np.all(se <= most_se):
        vaguest = np.argmax(se - most_se)
        check.status = "inconclusive"
        check.detail = f"The standard error {se[vaguest]:.2g} is above {most_se[vaguest]:.2g}; add work."
    return check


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
    shown = max(catching or checks, key=lambda check: check.share_of_tolerance)
    detail = f"caught by: {', '.join(check.name for check in catching)}" if catching else "no check objected"
    changes = {"name": f"planted: {fault}", "status": "pass" if catching else "fail", "detail": detail}
    return shown.model_copy(update=changes | {"smallest_beta_error": None})


def verdict(checks: list[Check]) -> dict[str, Any]:
    counts = Counter(check.status for check in checks)
    if counts["pass"] == len(checks):
        faults = sum(check.is_planted for check in checks)
        caught = ["", ", and the planted fault was caught", f", and all {faults} planted faults were caught"]
        return {"ok": True, "verdict": f"All {len(checks) - faults} checks passed{caught[min(faults, 2)]}."}

    troubles = f"{counts['fail']} failed and {counts['inconclusive']} were inconclusive"
    return {"ok": False, "verdict": f"Of {len(checks)} checks, {troubles}."}
