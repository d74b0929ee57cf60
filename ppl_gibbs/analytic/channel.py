"""Averages over one new row, where the student's η is a Gaussian cavity and y comes from the teacher."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from ppl_gibbs.errors import InputError
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.problem.teacher import Responses
from ppl_gibbs.support.arrays import Array

from .free_energy import log_loss
from .tilted import Panels

_ROWS = 1000
# Looser than for an evidence, whose rows add up.
_TOLERANCE = 1e-3
_LOCATING_DRAWS = 2000
_SCORES = np.linspace(-6, 6, 31)
_GOLDEN = (np.sqrt(5) - 1) / 2


class Overlaps(NamedTuple):
    """The cavity is N(ω, V). Over rows, ω has mean b, variance q, and covariance m with the signal."""

    V: float
    q: float
    m: float
    b: float


class Averages(NamedTuple):
    """With Z the cavity's mean of the tempered likelihood, and f = ∂ log Z/∂ω."""

    log_mass: float
    f: float
    f_squared: float
    f_with_teacher: float
    """The mean of f times the teacher's own f."""
    bend: float
    """The mean of −∂f/∂ω."""
    bend_squared: float
    expected_risk: float
    test_loss: float
    test_risk: float


class GaussianChannel:
    def __init__(self, teacher_sd: float, student_sd: float, power: float, signal: tuple[float, float]):
        self._noise, self._variance, self._power = teacher_sd**2, student_sd**2, power
        self._signal = signal

    def __call__(self, overlaps: Overlaps) -> Averages:
        (mean, variance), (v, q, m, b) = self._signal, overlaps
        error = variance - 2 * m + q + (mean - b) ** 2 + self._noise
        bend = 1 / (v + self._variance / self._power)
        kept = bend * self._variance / self._power
        return Averages(
            -self._power * log_loss(0, self._variance) + (np.log(kept) - error * bend) / 2,
            (mean - b) * bend,
            error * bend**2,
            bend,
            bend,
            bend**2,
            *log_loss(np.array([error * kept**2 + v * kept, error, error + v]), self._variance),
        )


class Channel:
    """By quadrature over y, then ω given y, then the cavity, on nodes that follow each distribution."""

    def __init__(self, teacher: Responses, student: Any, power: float, signal: tuple[float, float]):
        """`student` makes a `Problem` of some responses."""
        self._signal = signal
        y, log_likelihood = _possible_responses(teacher, *signal)
        every = Panels(partial(log_likelihood, y=y, parameters={}), 1, y)(*_cavities(*signal, len(y)))
        chosen, self._shares = _compressed(np.exp(every.log_mass) * np.gradient(y), teacher.likelihood.name)
        self._given_y = every.mean[chosen], every.covariance[chosen, 0]
        count = _ROWS // max(len(chosen), 5)
        # Each y has its own offset, so that errors at a kink cancel.
        even = (np.arange(count) + np.arange(len(chosen))[:, None] * _GOLDEN % 1) / count * 3.8 - 1.9
        self._scores, self._log_widths = 3 * np.sinh(even), np.log(np.cosh(even))
        rows = np.repeat(y[chosen], count)
        problem: Problem = student(y[chosen])
        self._loss = partial(problem.log_likelihood, y=np.repeat(problem.responses, count), parameters={})
        self._teacher = Panels(partial(log_likelihood, y=rows, parameters={}), 1, rows, _TOLERANCE)
        self._student = Panels(self._loss, power, rows, _TOLERANCE)

    def __call__(self, overlaps: Overlaps) -> Averages:
        (mean, variance), (v, q, m, b) = self._signal, overlaps
        slope = m / variance
        spread = np.sqrt(q - slope * m + slope**2 * self._given_y[1])
        omega = (b + slope * (self._given_y[0] - mean) + spread * self._scores).ravel()
        centres, rest = mean + m / q * (omega - b), max(variance - m * m / q, 1e-12 * variance)
        teacher = self._teacher(*_cavities(centres, rest, len(omega)))
        student = self._student(*_cavities(omega, v, len(omega)))
        logs = (teacher.log_mass - (omega - b) ** 2 / (2 * q)).reshape(self._scores.shape) + self._log_widths
        weights = (self._shares[:, None] * special.softmax(logs, axis=1)).ravel()
        f, bend = (student.mean[:, 0] - omega) / v, (1 - student.covariance[:, 0, 0] / v) / v
        values = [
            student.log_mass,
            f,
            f * f,
            f * (teacher.mean[:, 0] - centres) / rest,
            bend,
            bend * bend,
            -student.fit,
            -self._loss(omega[None, :, None])[0],
            -student.cavity_fit,
        ]
        return Averages(*np.sum(weights * values, axis=1, where=np.abs(weights) > 1e-15))


def _cavities(mean: Any, variance: float, rows: int) -> tuple[Array, Array]:
    return np.broadcast_to(mean, rows)[:, None], np.full((rows, 1, 1), variance)


def _possible_responses(teacher: Responses, mean: float, variance: float) -> tuple[Array, Any]:
    """A fine grid of y, and the teacher's log likelihood. Draws show where to put the grid, and no more."""
    signal = mean + np.sqrt(variance) * np.linspace(-6, 6, _LOCATING_DRAWS)
    drawn = teacher.draw(signal, np.random.default_rng(0))
    problem = Problem(np.ones((len(drawn), 1)), drawn, teacher.likelihood, prior_sd=1, **teacher.parameters)
    low, high = np.min(drawn), np.max(drawn)
    beyond = (high - low + 1e-300) * np.geomspace(1e-3, 1e3, 100)
    parts = [drawn, low - beyond, high + beyond]
    if problem.responses.dtype != float:
        parts = [np.round(np.clip(part, -1e15, 1e15)) for part in [*parts, low + np.arange(-1, 200)]]
    return np.unique(np.concatenate(parts)).astype(problem.responses.dtype), problem.log_likelihood


def _compressed(masses: Array, name: str) -> tuple[Array, Array]:
    """A few of the grid's points, with weights that integrate a spline in the normal score of y."""
    if not abs(masses.sum() - 1) < 5e-3:
        raise InputError(
            f"The limit needs a teacher whose responses are discrete or have a density, but the {name} "
            f"likelihood's integrates to {masses.sum():.3g}."
        )
    (kept,) = np.nonzero(masses > 1e-11)
    masses = masses[kept] / masses[kept].sum()
    if len(kept) <= len(_SCORES):
        return kept, masses
    scores = special.ndtri(np.cumsum(masses) - masses / 2)
    chosen = np.unique(np.abs(scores - _SCORES[:, None]).argmin(axis=1))
    return kept[chosen], masses @ CubicSpline(scores[chosen], np.eye(len(chosen)))(scores)
