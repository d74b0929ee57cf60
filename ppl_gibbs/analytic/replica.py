"""The limit of BIC⁺ for any likelihood, from the replica-symmetric free energy.

It assumes that the features act as Gaussian ones with the same first two moments.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from ppl_gibbs.errors import InputError, positive, whole
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.likelihoods import Likelihood
from ppl_gibbs.problem.population import Axes, Dense, Departures, Population
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.problem.teacher import Responses
from ppl_gibbs.support.arrays import Array, finite_array, spread_widths
from ppl_gibbs.support.fixed_point import Step, fixed_point
from ppl_gibbs.support.process import one_blas_thread
from ppl_gibbs.support.status_line import status_line

from .channel import Channel, GaussianChannel, Overlaps

_WIDTHS = 40
_CONVERGED = 1e-3
# The share of the features' variance that their limit for large d may misplace.
_MOST_MISPLACED = 0.01
_MOST_DENSE = 4000
# Rows of uneven length move the losses by a share that is up to their relative variance times dof/n.
_MOST_UNEVEN = 0.05
# Only Gaussian noise is blind to the signal's shape.
_MOST_SHAPE = 0.5


def bic_plus(
    experiment: Experiment,
    n: int,
    widths: Sequence[int] | None = None,
    *,
    likelihood: str | Likelihood | None = None,
    **student: Any,
) -> pd.DataFrame:
    """BIC⁺, its terms and the test losses that n rows from the experiment will give, a row for each width.

    The student has the experiment's likelihood and parameters, unless another `likelihood` is named. Further
    arguments are `beta`, and those of `Regression`: `prior_sd` or `ridge`, `intercept`, and parameters.
    """
    grid = spread_widths(experiment.width, _WIDTHS) if widths is None else [whole("width", p) for p in widths]
    if max(grid, default=np.inf) > experiment.width:
        raise InputError(f"widths must hold numbers from 1 to the experiment's width, {experiment.width}.")
    d = experiment.features.d
    needs_exact = 1 / d + min(whole("n", n), experiment.width) / d**2 > _MOST_MISPLACED
    is_exact = needs_exact and experiment.features.width <= _MOST_DENSE
    population = experiment.population() if is_exact else experiment.limiting_population()
    limit = Replica(population, experiment.responses, n, likelihood, **student)
    rows: list[dict[str, Any]] = []
    with status_line(lambda: f"the limit at width {len(rows) + 1} of {len(grid)}"):
        rows.extend({"p": p} | limit.at(population.narrowed(p)) for p in grid)
    table = pd.DataFrame(rows, index=grid)
    departures = experiment.departures() if is_exact else Departures()
    acts_as_gaussian = departures.lengths * table["dof"] / n < _MOST_UNEVEN
    if not limit.is_gaussian:
        acts_as_gaussian &= max(abs(departures.skewness), abs(departures.kurtosis)) < _MOST_SHAPE
    return table.assign(reliable=table["reliable"] & acts_as_gaussian & (is_exact or not needs_exact))


def from_moments(
    covariance: ArrayLike,
    cross: ArrayLike,
    signal_variance: float,
    n: int,
    likelihood: str | Likelihood,
    *,
    prior_sd: float,
    beta: float | None = None,
    **parameters: Any,
) -> pd.Series:
    """One row of `bic_plus`, for centred features with this covariance, and `cross` with the signal.

    Teacher and student share the likelihood.
    """
    covariance, cross = finite_array("covariance", covariance, 2), finite_array("cross", cross, 1)
    if covariance.shape != (len(cross),) * 2:
        raise InputError(f"covariance has shape {covariance.shape}, but cross has {len(cross)} values.")
    joint = np.block([[covariance, cross[:, None]], [cross, positive("signal_variance", signal_variance)]])
    values = np.linalg.eigvalsh(joint)
    if not np.allclose(joint, joint.T) or values[0] < -1e-9 * values[-1]:
        raise InputError("covariance, cross and signal_variance must together make a covariance matrix.")
    population = Population(Dense(covariance), 0 * cross, cross, 0, signal_variance)
    limit = Replica(population, Responses(likelihood, **parameters), n, None, prior_sd=prior_sd, beta=beta)
    return pd.Series(limit.at(population))


class Replica:
    """For one teacher and one student. Each solution starts the next."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        population: Population,
        teacher: Responses,
        n: int,
        likelihood: str | Likelihood | None,
        beta: float | None = None,
        **options: Any,
    ):
        self._n = whole("n", n)
        self._beta = float(n) if beta is None else positive("beta", beta)
        if not teacher.likelihood.distribution:
            raise InputError(
                f"The loss {teacher.likelihood.name!r} gives no distribution of responses. Give the "
                "experiment one, such as 'bernoulli', and name the loss here with likelihood=."
            )
        options = teacher.parameters | options if likelihood is None else options

        def student(y: Array) -> Problem:
            problem = Problem(np.ones((len(y), 1)), y, likelihood or teacher.likelihood, **options)
            if (
                problem.classes
                or problem.unknowns
                or problem.by_row
                or not isinstance(problem.prior_sd, float)
            ):
                raise InputError(
                    "The limit needs one latent a row, and a number for each parameter and scale."
                )
            # λ is defined by the number of rows.
            self._prior_sd = problem.prior_sd * (np.sqrt(len(y) / n) if problem.ridge else 1)
            self._constant = problem.intercept * problem.intercept_sd / self._prior_sd
            return problem

        signal, power = (population.signal_mean, population.signal_variance), self._beta / n
        self._channel: Any
        self.is_gaussian = teacher.is_gaussian and likelihood in (None, "normal")
        if self.is_gaussian:
            noise_sd = student(np.zeros(1)).parameters["noise_sd"]
            self._channel = GaussianChannel(teacher.parameters["noise_sd"], noise_sd, power, signal)
            self._tolerance = 1e-9
        else:
            self._channel, self._tolerance = Channel(teacher, student, power, signal), 1e-5
        self._last: Array | None = None

    @one_blas_thread()
    @np.errstate(all="ignore")
    def at(self, population: Population) -> dict[str, Any]:
        n, beta, prior_variance = self._n, self._beta, self._prior_sd**2
        rho = population.signal_variance
        axes = (population.with_constant(self._constant) if self._constant else population).axes()

        def overlaps_at(point: Array) -> Overlaps:
            return Overlaps(np.exp(point[0]), np.exp(point[1]) + point[2] ** 2 / rho, point[2], point[3])

        def given(v_hat: float, q_hat: float, m_hat: float, b_hat: float) -> tuple[Array, Array, Array]:
            """Along each axis the weights' variance and mean; and the overlaps, on scales without bounds."""
            variances = 1 / (1 / prior_variance + v_hat * axes.values)
            means = (m_hat * axes.cross + b_hat * axes.mean) * variances
            m, b, reach = axes.cross @ means, axes.mean @ means, axes.values * variances
            unexplained = (
                np.maximum(axes.values @ means**2 - b * b - m * m / rho, 0) + q_hat * axes.counts @ reach**2
            )
            return variances, means, np.array([np.log(axes.counts @ reach), np.log(unexplained), m, b])

        def update(point: Array) -> Step | None:
            v, q, _, b = overlaps = overlaps_at(point)
            row = self._channel(overlaps)
            hats = n * np.array([row.bend, row.f_squared, row.f_with_teacher, row.f + row.bend * b])
            # Near p = n plain steps barely move V and q, so they go where Gaussian noise would put them.
            hats *= _settled(axes, prior_variance, n, v, row.bend) ** np.array([1, 2, 1, 1])
            variances, means, target = given(*hats)
            feedback = hats[0] ** 2 / n * axes.counts @ (axes.values * variances) ** 2
            old, new = np.exp([point[1], target[1]])
            target[1] = np.log(max(old + (new - old) / max(1 - feedback, 1e-9), new / 100))
            units = [1, 1, np.sqrt(rho * q), np.sqrt(q + v)]
            step = Step(target, (target - point) / units, (overlaps, row, hats, variances, means))
            return step if np.all(variances > 0) else None

        cold = given(n / 4, n / 4, 0, 0)[2]
        for start in [cold] if self._last is None else [self._last, cold]:
            step = fixed_point(update, start, self._tolerance, 100)
            if step and step.distance < _CONVERGED:
                self._last = step.target
                break
        if step is None:
            raise InputError(
                "The limit is not finite: the student's loss is infinite on the teacher's responses."
            )
        (v, q, m, b), row, (v_hat, q_hat, m_hat, b_hat), variances, means = step.state
        of_weights = axes.counts @ (np.log(variances / prior_variance) + q_hat * axes.values * variances)
        coupling = (v + q + b * b) * v_hat - v * q_hat - 2 * (m * m_hat + b * b_hat)
        log_z = n * row.log_mass + (of_weights + means**2 @ (1 / variances) + coupling) / 2
        kl = -beta * row.expected_risk - log_z
        squared_mean = means @ means + q_hat * axes.counts @ (axes.values * variances**2)
        l2_term = squared_mean / (2 * prior_variance * beta)
        # De Almeida and Thouless's condition, beyond which the posterior breaks into many modes.
        is_stable = n * row.bend_squared * axes.counts @ (axes.values * variances) ** 2 < 1
        return {
            "log_partition": log_z,
            "kl": kl,
            "bic_plus": -log_z / beta,
            "expected_risk": row.expected_risk,
            "l2_term": l2_term,
            "covariance_term": kl / beta - l2_term,
            "dof": v * v_hat,
            "test_loss": row.test_loss,
            "test_risk": row.test_risk,
            "V": v,
            "q": q,
            "m": m,
            "reliable": bool(step.distance < _CONVERGED and is_stable),
        }


def _settled(axes: Axes, prior_variance: float, n: int, v: float, bend: float) -> float:
    """The factor on `bend` at which V is consistent, if the likelihood acted as Gaussian noise."""
    if not 0 < bend * v < 1:
        return 1.0
    noise = 1 / bend - v

    def excess(log_v: float) -> float:
        precisions = 1 / prior_variance + n * axes.values / (np.exp(log_v) + noise)
        return np.log(axes.counts @ (axes.values / precisions)) - log_v

    highest = np.log(prior_variance * axes.counts @ axes.values) + 1
    return 1 / (bend * (np.exp(brentq(excess, highest - 200, highest, xtol=1e-14)) + noise))
