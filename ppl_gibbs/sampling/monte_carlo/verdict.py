"""What a level of effort found, and the one function that turns it into reasons for doubt."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Limits:
    spread: float = 0.4
    """Of the replicates' log Z. Beyond it, the mean of Z rests on rare runs and its error is too small."""
    missed: float = 0.01
    """A share of the posterior, and so a bias in nats. It is also added to the error."""
    lead: float = 3.5
    """Of the best chain's log weight at one θ over the median. Beyond it, the other chains add nothing."""
    dominated: float = 0.08
    """The share of the posterior at such θ."""
    unresolved: float = 0.02
    """The share that such θ may lack. It is added to the error, and must also be under half the target."""
    heaviest: float = 0.04
    """One draw's share of the estimate. A draw this heavy stands for others that were never made."""
    tail: float = 0.4
    """The Pareto shape of the largest weights. Towards a half their variance becomes infinite."""
    relative_variance: float = 3.0
    """Of the weights. Below it they have no tail to speak of, and a fitted shape is only noise."""
    diverging: float = 0.005
    """Moves that diverge both ways lie in a neck that the steps cannot resolve. Steep tails stay below it."""
    diverging_again: float = 0.001
    """The same, once anything has hinted at a funnel."""
    shortfall: float = 3.0
    """Standard errors, on each side, by which a level may lie below an earlier one."""
    rise: float = 1.5
    """In standard errors, from one level to the next. Slower runs reach further into a funnel."""


LIMITS = Limits()


@dataclass(frozen=True)
class Findings:
    """A route leaves at zero what it cannot suffer from."""

    se: float
    spread: float
    missed: float = 0.0
    unresolved: float = 0.0
    dominated: float = 0.0
    heaviest: float = 0.0
    tail: float = 0.0
    relative_variance: float = 0.0
    diverging: float = 0.0
    rise: float = 0.0
    shortfall: float = 0.0
    """Below what an earlier level has shown to be there."""
    is_irregular: bool = False
    is_unlocated: bool = False
    is_unconfirmed: bool = False
    is_drifting: bool = False
    has_further_modes: bool = False
    passes_modes_by: bool = False
    culprits: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By finding, the latents at fault; under "", those for any other finding."""


_MORE = "or raise `budget` and `max_seconds`"
_FUNNEL = (
    "Give hierarchical latents their own distributions instead of Potentials, keep their scales' priors away "
    f"from zero, {_MORE}."
)
_MODES = f"Order exchangeable parameters, fix a sign, {_MORE}."
_VAGUE = f"Tighten their priors, {_MORE}."


def faults(found: Findings, target_se: float = math.inf) -> dict[str, str]:
    """What more replicates of the same kind would not mend, by finding."""
    tests = {
        "is_unlocated": (found.is_unlocated, f"The search did not settle on the posterior of {{}}. {_VAGUE}"),
        "is_unconfirmed": (
            found.is_unconfirmed,
            "Tempering from the prior did not reach the posterior of {}, so nothing confirms that the fit "
            "covers it. Tighten vague priors, or move them to where the likelihood is not zero.",
        ),
        "has_further_modes": (found.has_further_modes, f"{{}} has more modes than could be fitted. {_MODES}"),
        "passes_modes_by": (
            found.passes_modes_by,
            f"Tempering misses a mode of {{}} that the search found, so the estimate is too low. {_MODES}",
        ),
        "unresolved": (
            not found.unresolved <= min(LIMITS.unresolved, target_se / 2)
            or found.dominated > LIMITS.dominated,
            f"Over about {max(found.unresolved, found.dominated):.0%} of the posterior, {{}} is too far from "
            f"Gaussian for the budget. Give it and its scales lighter-tailed priors, {_MORE}.",
        ),
        "missed": (
            not found.missed <= LIMITS.missed,
            f"About {found.missed:.0%} of the posterior lies beyond the reach of its fit, in another mode, "
            f"a funnel or a heavy tail of {{}}. {_VAGUE}",
        ),
        "diverging": (
            found.diverging > (LIMITS.diverging_again if found.is_irregular else LIMITS.diverging),
            f"Moves diverge in a funnel of {{}}. {_FUNNEL}",
        ),
        "rise": (
            found.is_drifting or found.rise > LIMITS.rise,
            f"Slower runs have not been shown to agree, so a funnel of {{}} may hide mass. {_FUNNEL}",
        ),
        "shortfall": (
            found.shortfall > 0,
            f"Another route found at least {found.shortfall:.2g} nats more over {{}}. {_VAGUE}",
        ),
        "tail": (
            found.tail > LIMITS.tail and found.relative_variance > LIMITS.relative_variance,
            f"The posterior of {{}} is too far from any mixture that was fitted to it. {_VAGUE}",
        ),
        "heaviest": (
            not found.heaviest <= LIMITS.heaviest,
            f"One draw of {{}} carries {found.heaviest:.0%} of the estimate. {_VAGUE}",
        ),
        "spread": (
            not found.spread <= LIMITS.spread,
            f"Runs over {{}} differ by {found.spread:.2g} nats, too much for their mean or its error to be "
            f"trusted. {_VAGUE}",
        ),
    }
    return {name: text.replace("{}", _named(found, name)) for name, (fails, text) in tests.items() if fails}


def verdict(found: Findings, target_se: float) -> list[str]:
    """Why the estimate cannot be trusted, and what to change; nothing if it can."""
    reasons = list(faults(found, target_se).values())
    if not reasons and not found.se <= target_se:
        reasons.append(
            f"The budget ended with a standard error of {found.se:.2g}, above the target of {target_se:.2g}. "
            f"Raise `target_se`, {_MORE}."
        )
    return reasons


def _named(found: Findings, finding: str) -> str:
    names = found.culprits.get(finding) or found.culprits.get("", ())
    return ", ".join(map(repr, names[:4])) + " and others" * (len(names) > 4) or "the parameters"
