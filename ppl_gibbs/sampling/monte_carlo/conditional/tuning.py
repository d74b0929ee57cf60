"""Choose how finely x is integrated, by trials whose draws are then thrown away."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_gibbs.support.arrays import Array

from .inner import Setting, scatter
from .marginal import Marginal
from .proposal import Proposal

# With eight chains, this scatter of log weights adds about as much variance as a good proposal for θ does.
_WANTED_SCATTER = 0.8
# Below this, three times the turns cost more than the variance that they could remove.
_TOLERABLE_SCATTER = 1.1
_TRIAL_DRAWS = 8
_CORRECTION_FITS = 120
_CLEAR_GAIN = 0.85


class _Trial(NamedTuple):
    setting: Setting
    scatter: float
    seconds: float


def tuned(
    marginal: Marginal, proposal: Proposal, draws: int, most_turns: float, rng: np.random.Generator
) -> Setting:
    """Improve a setting until it is good enough, or a finer one could not be afforded for so many draws."""
    theta, effort = proposal.typical(marginal.whole_batches(_TRIAL_DRAWS), rng), marginal.density.effort
    # A grid's error falls so quickly that it is worth making small.
    wanted = _WANTED_SCATTER / (4 if marginal.density.split.groups else 1)
    trial, stalls = _trial(marginal, theta, Setting(), rng), 0
    while trial.scatter > wanted and stalls < 2 and 6 * draws * trial.seconds / len(theta) < effort.left:
        if trial.setting.turns > most_turns:
            break
        earlier, trial = trial, _improved(marginal, theta, trial, rng, _TOLERABLE_SCATTER)
        stalls = (stalls + 1) * (trial.scatter > _CLEAR_GAIN * earlier.scatter)
        if stalls and trial.setting.turns and trial.scatter < _TOLERABLE_SCATTER:
            break
    return trial.setting


def finer(
    marginal: Marginal, hardest: Callable[[int], Array], setting: Setting, rng: np.random.Generator
) -> Setting:
    theta = hardest(marginal.whole_batches(_TRIAL_DRAWS))
    return _improved(marginal, theta, _trial(marginal, theta, setting, rng), rng).setting


def _improved(
    marginal: Marginal, theta: Array, trial: _Trial, rng: np.random.Generator, tolerable: float = 0.0
) -> _Trial:
    turns, steps, _ = trial.setting
    if marginal.density.split.groups:
        return _trial(marginal, theta, Setting(steps=2 * steps), rng)
    if not turns:
        trial = _trial(marginal, theta, Setting(turns=1), rng)
        return _corrected(marginal, theta, trial, rng) if trial.scatter > _WANTED_SCATTER / 2 else trial
    # Shorter steps mend a steep wall, and only further turns a long tail.
    shorter = _trial(marginal, theta, Setting(turns, 3 * steps // 2), rng)
    if shorter.scatter < max(_CLEAR_GAIN * trial.scatter, tolerable):
        return shorter
    return _trial(marginal, theta, Setting(3 * turns, 4 * steps // 3), rng)


def _corrected(marginal: Marginal, theta: Array, trial: _Trial, rng: np.random.Generator) -> _Trial:
    plain = marginal.memory
    if _CORRECTION_FITS * marginal.fit_seconds > marginal.density.effort.left / 4:
        return trial
    marginal.correct(rng)
    if (corrected := _trial(marginal, theta, trial.setting, rng)).scatter < trial.scatter:
        return corrected
    marginal.memory = plain
    return trial


def _trial(marginal: Marginal, theta: Array, setting: Setting, rng: np.random.Generator) -> _Trial:
    effort = marginal.density.effort
    batches = marginal.integrals(theta, setting, lambda _, inner, __: inner.log_weights, rng)
    before = effort.spent
    log_weights = np.concatenate(list(batches))
    alive = log_weights[np.isfinite(log_weights).any(axis=1)]
    return _Trial(setting, float(scatter(alive).mean()) if len(alive) else np.inf, effort.spent - before)
