"""The conditional route's levels: each mends what the last one found wanting."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_gibbs.support.arrays import Array

from ..density import MOST_DENSE
from ..summits import Summits
from ..verdict import LIMITS, Findings, faults
from .density import ConditionalDensity, NoCurvature
from .direct import Direct
from .further_modes import with_further_modes
from .inner import Setting
from .marginal import Marginal
from .proposal import Proposal
from .regions import across_walls
from .route import ConditionalLevel
from .rugged import straightened, uneven_axes
from .sparsity import find_pattern
from .tuning import finer, tuned

_FEWEST_DRAWS, _MANY_DRAWS = 192, 4000
_MOST_FACTOR_NUMBERS = 4e7
_MOST_LEVELS = 7
_MOST_DOUBLINGS = 3
_SEARCH_SECONDS = 0.5
_USUAL_FITS = 600
_HOPELESS = 0.1


@dataclass
class Conditional:
    """A source of levels for each division of one density."""

    prior_draws: Array
    summits: Summits
    stepped: tuple[int, ...]
    has_walls: bool
    given: Array | None
    replicates: int
    rng: np.random.Generator
    _found: Array | None = None
    """Rough posterior values from a division that was given up, at which the next one starts."""

    def levels(self, density: ConditionalDensity, *, has_alternative: bool) -> Iterator[ConditionalLevel]:
        """There are none if x has several modes, no second derivative, or a Hessian that costs too much."""
        split = density.split
        density.effort.activity = f"searching over {', '.join(split.names(split.outer or split.inner))}"
        with suppress(NoCurvature):
            if marginal := _affordable(density, self.rng) if split.inner else Direct(density):
                yield from self._levels(marginal, 1 if has_alternative else math.inf)

    def _levels(self, marginal: Marginal, most_turns: float) -> Iterator[ConditionalLevel]:
        split, effort, rng = marginal.density.split, marginal.density.effort, self.rng
        theta, starts = split.parted(self.prior_draws)
        start = (
            Proposal.initial(theta)
            if self._found is None
            else Proposal.around(split.parted(self._found)[0], rng)
        )
        marginal.compile()
        half = effort.left / 2
        proposal, is_located = marginal.locate(start, lambda: effort.left > half, rng)
        tops = self.summits.beside(split.joined(marginal.memory.theta[:1], marginal.memory.means[:1])[0])
        if not marginal.is_usable(starts, tops, rng):
            return
        rugged, steps = uneven_axes(marginal, theta, self.stepped)
        if rugged or steps:
            effort.activity = "scanning lines with many peaks or steps"
            theta[:, [axis.index for axis in rugged + steps]] = rng.standard_normal(
                (len(theta), len(rugged + steps))
            )
            marginal, proposal, is_located = straightened(marginal, rugged, steps, theta, rng)
            if not is_located:  # Only a rough value, so that the call is declined with its reason.
                yield _filled(
                    ConditionalLevel(marginal, proposal, Setting(), False, self.replicates, rng),
                    _fewest(marginal),
                    may_refit=False,
                )
                return
        seconds = max((2 * half - effort.left) / 4, _SEARCH_SECONDS * (split.sizes[0] > 2))
        known = tops if self.given is None else np.vstack([tops, self.given[::8]])
        search = partial(
            with_further_modes, marginal, prior_draws=theta, known=known, seconds=seconds, rng=rng
        )
        is_complete = True
        if split.outer and self.has_walls:
            proposal, is_complete = across_walls(marginal, proposal, theta, rng)
        if split.outer and is_located and is_complete:
            proposal, is_complete = search(proposal)
        if not is_complete:
            return
        effort.activity = f"tuning the integral over {', '.join(split.names(split.inner))}"
        setting = (
            Setting() if split.is_gaussian else tuned(marginal, proposal, _fewest(marginal), most_turns, rng)
        )
        if setting.turns > most_turns and is_located:
            self._found = marginal.fitted_values(proposal, rng)
        yield from self._mended(marginal, proposal, is_located, setting, most_turns, search)

    def _mended(
        self,
        marginal: Marginal,
        proposal: Proposal,
        is_located: bool,
        setting: Setting,
        most_turns: float,
        search: Callable[[Proposal], tuple[Proposal, bool]],
    ) -> Iterator[ConditionalLevel]:
        """The `search` for further modes is made as soon as the proposal is located."""
        split, effort, rng = marginal.density.split, marginal.density.effort, self.rng
        count = fewest = _fewest(marginal)
        is_searched = is_located or not split.outer
        is_stale = (
            not is_located
            or len(proposal.modes) > 1
            or (bool(setting.turns) and not marginal.follows_laplace(proposal, setting, rng))
        )
        for index in range(_MOST_LEVELS):
            if setting.turns > most_turns:
                return
            if is_stale:
                proposal, is_located = marginal.locate(
                    proposal, lambda: effort.left > effort.limit / 4, rng, setting
                )
            if is_located and not is_searched:
                proposal, is_searched = search(proposal)
                if not is_searched:
                    return
            effort.activity = "sampling"
            level = ConditionalLevel(
                marginal, proposal, setting, is_located, self.replicates, rng.spawn(1)[0]
            )
            level = _filled(level, count, may_refit=not index)
            level.check(self.given)
            yield level
            found, proposal = level.findings, level.proposal
            is_coarse = _is_coarse(found) or found.unresolved > found.se / 2
            is_beyond_mending = (
                (split.is_gaussian or level.has_failed_fits) if is_coarse else not is_located
            ) or (most_turns < math.inf and _is_hopeless(found))
            if is_beyond_mending or 3 * level.seconds > effort.left:
                return
            if level.has_diverged and faults(found).keys() == {"missed"}:
                is_stale, setting = False, setting._replace(steps=2 * setting.steps)
            elif is_stale := is_coarse or not split.outer:
                setting, count = finer(marginal, level.hardest, setting, rng), fewest
            else:
                # Draws that were added only to dilute a heavy one do not count towards the next level.
                doubled = 2 * (count if index else level.size)
                proposal = level.refitted()
                count = round(min(doubled, level.size * effort.left / level.seconds / 6))


def _affordable(density: ConditionalDensity, rng: np.random.Generator) -> Marginal | None:
    split, pattern = density.split, find_pattern(density, rng)
    is_dear = _USUAL_FITS * pattern.seconds(density.each) > density.effort.left
    suits_joint = split.outer and not split.is_gaussian and density.size <= MOST_DENSE
    is_refused = pattern.numbers > _MOST_FACTOR_NUMBERS or (is_dear and suits_joint)
    return None if is_refused else Marginal(density, pattern)


def _fewest(marginal: Marginal) -> int:
    return max(_FEWEST_DRAWS, marginal.round_size)


def _filled(level: ConditionalLevel, count: int, *, may_refit: bool) -> ConditionalLevel:
    """With enough draws to be judged."""
    density = level.marginal.density
    level.add(count)
    # A search ends with few draws, which describe an odd shape poorly.
    for _ in range(_MOST_DOUBLINGS * (may_refit and bool(density.split.outer))):
        found = level.findings
        if found.relative_variance > 1 and not _is_coarse(found) and 20 * level.seconds < density.effort.left:
            level = replace(level, proposal=level.refitted())
            level.add(count := 2 * count)
    # Noise alone can make a few draws look unsound.
    for _ in range(_MOST_DOUBLINGS):
        found = level.findings
        can_dilute = found.heaviest < 2**_MOST_DOUBLINGS * LIMITS.heaviest or level.size < _MANY_DRAWS
        is_noisy = bool(faults(found).keys() & {"heaviest", "spread"})
        if not (is_noisy and can_dilute and 3 * level.seconds < density.effort.left):
            break
        level.extend(2)
    return level


def _is_coarse(found: Findings) -> bool:
    """Whether the fault lies in the integral over x."""
    return bool(faults(found).keys() & {"unresolved", "missed"})


def _is_hopeless(found: Findings) -> bool:
    """One lucky draw is no reason to give up, unless it is vast."""
    return found.dominated + found.missed - min(found.heaviest, _HOPELESS) > _HOPELESS
