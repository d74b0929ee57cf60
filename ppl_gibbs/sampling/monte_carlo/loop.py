"""The one loop that spends effort: try levels in turn until one is sound, then add to it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppl_gibbs.support.arrays import Array

from .effort import Effort, OutOfTime
from .verdict import LIMITS, Findings, faults, verdict

# Once the target is met, for each share of it: the most work that it is worth to bring the error down to
# that, as a multiple of the preparation's and in seconds.
_POLISHING = {1 / 8: (1.0, 2.0), 1 / 16: (0.25, 1.0)}


class NoEstimate(OutOfTime):
    """No level was finished, or none was offered."""


class Level(Protocol):
    """Independent, unbiased runs of one frozen plan."""

    @property
    def summary(self) -> dict[str, float]:
        """`log_z` with its `se`, and the mean log `likelihood` with its `likelihood_se`."""

    @property
    def findings(self) -> Findings: ...

    @property
    def diagnostics(self) -> dict[str, Any]: ...

    @property
    def seconds(self) -> float:
        """The nominal cost of its runs so far."""

    def extend(self, factor: float) -> None:
        """Multiply the number of runs by about this much."""

    def draws(self, count: int, rng: np.random.Generator, *, rough: bool = False) -> Array:
        """Posterior values, (chain, draw, coordinate). Rough ones may repeat, and cost little."""


class Outcome(NamedTuple):
    level: Level
    findings: Findings
    reasons: list[str]


def settle(levels: Iterable[Level], target_se: float, cheap: float, effort: Effort) -> Outcome:
    """The first sound level. If there is none, the highest: each can only have missed mass.

    `cheap` is the work that is worth adding once the target is met; more, if the preparation took long.
    """
    tried: list[Level] = []
    with suppress(OutOfTime):
        for level in levels:
            tried.append(level)
            worth = cheap + 2 * (effort.spent - level.seconds)
            while (factor := _growth(level, found := _judged(level, tried), target_se, worth, effort)) > 1:
                effort.activity = (
                    f"{level.summary['log_z']:.2f} with an error of {found.se:.2g}, aiming for {target_se:g}"
                )
                level.extend(factor)
            if not faults(found, target_se):
                return Outcome(level, found, verdict(found, target_se))
    if not tried:
        raise NoEstimate
    judged = {index: _judged(level, tried) for index, level in enumerate(tried)}
    heights = np.nan_to_num([level.summary["log_z"] for level in tried], nan=-np.inf)
    best = max(judged, key=lambda index: (not faults(judged[index], target_se), heights[index]))
    return Outcome(tried[best], judged[best], verdict(judged[best], target_se))


def _growth(level: Level, found: Findings, target_se: float, worth: float, effort: Effort) -> float:
    """The factor by which to multiply the level's runs; one to leave it."""
    affordable = min(1 + effort.left / level.seconds, 8)
    if wrong := faults(found, target_se):
        # One lucky draw is diluted, since to throw the level away for it would bias the answer.
        dilution = 1.5 * found.heaviest / LIMITS.heaviest
        return dilution if wrong.keys() == {"heaviest"} and dilution < affordable / 2 else 1
    needed = (found.se / target_se) ** 2
    worthwhile = max(
        min((level.summary["se"] / (share * target_se)) ** 2, min(multiple * worth, most) / level.seconds)
        for share, (multiple, most) in _POLISHING.items()
    )
    factor = min(max(1.2 * needed * (needed > 1), worthwhile), affordable)
    return factor if factor > (1.05 if needed > 1 else 1.3) else 1


def _judged(level: Level, tried: list[Level]) -> Findings:
    """A level that is unsound still shows that at least some mass is there."""
    summaries = [other.summary for other in tried]
    floors = [
        s["log_z"] + np.log1p(-LIMITS.shortfall * s["se"])
        for s in summaries
        if LIMITS.shortfall * s["se"] < 1
    ]
    found = level.findings
    return replace(
        found, shortfall=max(floors, default=-np.inf) - level.summary["log_z"] - LIMITS.shortfall * found.se
    )
