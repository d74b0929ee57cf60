"""The Gibbs posterior of a regression with any likelihood, by expectation propagation."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special, stats

from ppl_gibbs.errors import ModelError, whole
from ppl_gibbs.problem.prediction import Predictive, Predictor
from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.problem.unknowns import Unknowns
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import one_blas_thread
from ppl_gibbs.support.spectrum import quick_svd
from ppl_gibbs.support.status_line import status_line

from .propagation import Gaussian, Propagated, propagate
from .scale_integral import integrate
from .tilted import rule_for

MOST_ERROR = 0.5
MOST_UNKNOWNS = 12
MOST_DIRECTIONS = 10_000
_CHAINS, _DRAWS = 4, 1000


class _Node(NamedTuple):
    """One value of the parameters that have priors, and the approximation given it."""

    point: Array
    parameters: dict[str, Any]
    scales: Array
    """The prior sd of any intercept, and then of each direction of the weights."""
    result: Propagated


class Approximation:
    """P ∝ π exp(−β L_E), under the names that `exact()` uses. Any intercept is the first coefficient.

    `error` is the size, in nats, of the last correction made to `log_partition`, plus the quadratures'
    errors. It is a guide to what remains, not a standard error. `reasons` says why it is not `reliable`.
    """

    @one_blas_thread()
    @np.errstate(all="ignore")
    def __init__(self, problem: Problem, beta: float | None = None, near: Approximation | None = None):
        """`near` has the same rows, likelihood and unknowns, and only shortens the iteration."""
        self._problem = problem
        self.n, self.p = problem.n, problem.p + problem.intercept
        self.beta = problem.checked_beta(beta)
        self._latents = max(len(problem.classes), 1)
        if (directions := min(self.n, self.p) * self._latents) > MOST_DIRECTIONS:
            raise ModelError(
                f"approximate() takes at most {MOST_DIRECTIONS:,} for min(n, p) times the number of classes, "
                f"but this is {directions:,}."
            )
        # In these directions the Hessian differs from a well-conditioned one only by its scaling.
        self._left, self._singular, self._known_right = quick_svd(problem.features)
        self._design = problem.design(self._left * self._singular)
        self._unknowns: Unknowns = near._unknowns if near else _unknowns_of(problem)
        self._nodes: list[_Node] = []
        self._first_sites = near._heaviest.result.sites if near else None
        with status_line(lambda: f"expectation propagation, {len(self._nodes)} values of the scales done"):
            self._integrate(near._heaviest.point if near else self._unknowns.start)

    def _log_joint(self, point: Array) -> float:
        problem = self._problem
        log_prior, parameters = self._unknowns(point)
        prior_sd = parameters.get("prior_sd", problem.prior_sd)
        must_be_positive = [parameters[name] for name in problem.likelihood.positive if name in parameters]
        if not (np.isfinite(log_prior) and all(np.all(value > 0) for value in [prior_sd, *must_be_positive])):
            return np.nan
        unit = parameters["noise_sd"] if problem.scales_with_noise else 1.0
        scales = unit * np.array(
            [problem.intercept_sd] * problem.intercept + [prior_sd] * len(self._singular)
        )
        nearest = min(self._nodes, key=lambda node: np.sum((node.point - point) ** 2), default=None)
        rule = rule_for(problem, parameters, self.beta / self.n, problem.responses)
        start = nearest.result.sites if nearest else self._first_sites
        result = propagate(self._design * scales, rule, self._latents, start)
        if result is None or not abs(result.log_partition) < 1e200:
            return np.nan
        self._nodes.append(_Node(point, parameters, scales, result))
        return log_prior + result.log_partition

    def _integrate(self, start: Array) -> None:
        unknowns = self._unknowns
        integral = integrate(self._log_joint, start)
        done = {node.point.tobytes(): node for node in self._nodes}
        kept = [index for index, point in enumerate(integral.points) if point.tobytes() in done]
        if not kept:
            raise ModelError(
                "Expectation propagation found no finite answer: a response is impossible, or the likelihood "
                "is not finite, wherever the prior has mass."
            )
        self._nodes = [done[integral.points[index].tobytes()] for index in kept]
        self._weights = weights = special.softmax(integral.log_terms[kept])
        self._heaviest = self._nodes[int(np.argmax(weights))]
        self.log_partition = float(special.logsumexp(integral.log_terms[kept]))
        error = integral.error
        if not unknowns.is_normalised:
            mass = integrate(lambda point: unknowns(point)[0], unknowns.start)
            self.log_partition -= float(special.logsumexp(mass.log_terms))
            error += mass.error
        results = [node.result for node in self._nodes]

        def each(name: str) -> Array:
            return np.array([getattr(result, name) for result in results])

        self.expected_risk = float(-weights @ each("fit") / self.n)
        self.bic_plus = -self.log_partition / self.beta
        self.kl = -self.beta * self.expected_risk - self.log_partition
        self.l2_term = float(weights @ each("squared_mean") / (2 * self.beta))
        given_scales = float(-weights @ each("log_partition") / self.beta)
        self.covariance_term = given_scales - self.expected_risk - self.l2_term
        self.dof = float(weights @ each("dof"))
        # Leaving a row out also moves the posterior of the scales.
        without = special.softmax(integral.log_terms[kept, None] - each("log_masses"), axis=0)
        self.aic_plus = float(-np.sum(without * each("held_out_fits"), where=without > 0) / self.n)
        self.error = float(weights @ each("error") + error)
        self.converged = bool(weights @ ~each("converged") < 1e-3)
        self.reasons = ["The iteration did not converge."] * (not self.converged)
        for doubt in dict.fromkeys(doubt for result in results for doubt in result.doubts):
            self.reasons += [doubt] * bool(weights @ [doubt in result.doubts for result in results] > 0.05)
        if not error <= MOST_ERROR / 4:
            self.reasons.append(f"The integral over {', '.join(self._heaviest.parameters)} did not settle.")
        elif not self.error <= MOST_ERROR:
            self.reasons.append(
                f"The posterior is far from Gaussian: the correction is {self.error:.2g} nats."
            )

    @property
    def reliable(self) -> bool:
        return not self.reasons

    @cached_property
    def log_evidence(self) -> float:
        """The log marginal likelihood: log Z at β = n, whatever this posterior's β is."""
        return (self if self.beta == self.n else Approximation(self._problem, near=self)).log_partition

    @cached_property
    def _right(self) -> Array:
        """Maps the directions of `_design` to the coefficients."""
        problem, right = self._problem, self._known_right
        if right is None:
            right = problem.features.T @ (self._left / self._singular)
        padded = np.zeros((self.p, self._design.shape[1]))
        padded[0, 0] = 1
        padded[int(problem.intercept) :, int(problem.intercept) :] = right
        return padded

    def _gaussian(self, node: _Node) -> Gaussian:
        return Gaussian(self._design * node.scales, node.result.sites)

    def _marginals(self, design: Array | None) -> Iterator[tuple[float, _Node, Array, Array]]:
        """For each node: its weight, and the mean and covariance of each row's η, or of each coefficient."""
        seen = self._right if design is None else design @ self._right
        norms = 1.0 if design is None else np.sum(design**2, axis=1)
        unseen = np.maximum(norms - np.sum(seen**2, axis=1), 0) * (self.p > seen.shape[1])
        for weight, node in zip(self._weights, self._nodes, strict=True):
            if weight > 1e-12:
                mean, covariance = self._gaussian(node).marginals(seen * node.scales)
                of_prior = np.multiply.outer(unseen * node.scales[-1] ** 2, np.eye(self._latents))
                yield weight, node, mean, covariance + of_prior

    def _moments(self, design: Array | None) -> tuple[Array, Array]:
        weights, _, means, covariances = zip(*self._marginals(design), strict=True)
        mean = np.average(means, 0, weights)
        variance = np.average(np.linalg.diagonal(covariances) + (means - mean) ** 2, 0, weights)
        return (mean, variance) if self._problem.classes else (mean[:, 0], variance[:, 0])

    @cached_property
    def _coefficient_moments(self) -> tuple[Array, Array]:
        return self._moments(None)

    @property
    def mean(self) -> Array:
        """Of each coefficient; with classes, a column for each."""
        return self._coefficient_moments[0]

    @property
    def variance(self) -> Array:
        return self._coefficient_moments[1]

    def draw(self, count: int, seed: Any = 0) -> Array:
        """Independent draws of the coefficients, one a row."""
        return self._draws(whole("count", count), seed)[0]

    @one_blas_thread()
    def _draws(self, count: int, seed: Any) -> tuple[Array, dict[str, Array]]:
        rng, right = np.random.default_rng(seed), self._right
        chosen = rng.choice(len(self._nodes), count, p=self._weights)
        draws = np.empty((count, self._latents, self.p))
        for index in np.unique(chosen):
            node = self._nodes[index]
            gaussian = self._gaussian(node)
            normals = rng.standard_normal((np.sum(chosen == index), self._latents, self.p))
            seen = normals @ right
            unseen = (normals - seen @ right.T) * node.scales[-1] if self.p > right.shape[1] else 0
            deviations = np.tensordot(seen.reshape(len(seen), -1), gaussian.root, 1)
            draws[chosen == index] = (gaussian.weights + deviations) * node.scales @ right.T + unseen
        parameters = {
            name: np.array([node.parameters[name] for node in self._nodes])[chosen]
            for name in self._heaviest.parameters
        }
        return draws.mT if self._problem.classes else draws[:, 0], parameters

    @cached_property
    def posterior(self) -> xr.DataTree:
        """Draws under the model's names, for ArviZ and `Regression.predict`. Scales lie on the nodes."""
        problem = self._problem
        coefficients, draws = self._draws(_CHAINS * _DRAWS, 0)
        per_class = ["class"] * bool(problem.classes)
        dims = {name: [f"{name}_dim_{axis}" for axis in range(draws[name].ndim - 1)] for name in draws}
        if problem.intercept:
            draws["intercept"], dims["intercept"] = coefficients[:, 0], per_class
        if problem.p:
            draws["w"], dims["w"] = coefficients[:, -problem.p :], ["feature", *per_class]
        variables = {
            name: (["chain", "draw", *dims[name]], values.reshape(_CHAINS, _DRAWS, *values.shape[1:]))
            for name, values in draws.items()
        }
        coords = {"chain": range(_CHAINS), "draw": range(_DRAWS)} | dict.fromkeys(per_class, problem.classes)
        return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})

    def predict(self, features: ArrayLike, *, noise: bool = True, **by_row: Any) -> Any:
        """The distribution of each new row's response or, without `noise`, the normal that matches its η.

        `by_row` gives the new rows' own parameters, such as `exposure`.
        """
        problem = self._problem
        design = problem.design(problem.checked_features(features))
        fixed = problem.parameters_of_new_rows(by_row, len(design)) if noise else {}
        if not noise or (problem.is_gaussian and not self._heaviest.parameters):
            mean, variance = self._moments(design)
            return stats.norm(mean, np.sqrt(variance + fixed.get("noise_sd", 0) ** 2))
        predictor = Predictor.of(problem, self.posterior["posterior"])
        return Predictive(predictor, design, fixed, problem.classes)

    @np.errstate(all="ignore")
    def test_losses(self, features: Array, responses: Array) -> dict[str, float]:
        """On checked held-out rows: the mean loss at the posterior mean of η, and that of a Gibbs draw."""
        weights, nodes, means, covariances = zip(
            *self._marginals(self._problem.design(features)), strict=True
        )
        centre = np.average(means, 0, weights)[None]
        losses = []
        for node, mean, covariance in zip(nodes, means, covariances, strict=True):
            rule = rule_for(self._problem, node.parameters, 1e-9, responses)
            losses.append([-rule.log_likelihood(centre).mean(), -rule(mean, covariance).cavity_fit.mean()])
        return dict(zip(["test_loss", "test_risk"], np.average(losses, 0, weights).tolist(), strict=True))

    def __repr__(self) -> str:
        verdict = "reliable" if self.reliable else f"NOT reliable: {' '.join(self.reasons)}"
        return (
            f"Approximation(n={self.n}, p={self.p}, beta={self.beta:g}, "
            f"log_partition={self.log_partition:.6g}, error={self.error:.2g}, kl={self.kl:.6g}, "
            f"bic_plus={self.bic_plus:.6g}, {verdict})"
        )


def _unknowns_of(problem: Problem) -> Unknowns:
    parameters = problem.parameters | ({"prior_sd": problem.prior_sd} if problem.p else {})
    unknowns = Unknowns({name: value for name, value in parameters.items() if is_prior(value)})
    if len(unknowns.start) > MOST_UNKNOWNS:
        raise ModelError(
            f"approximate() integrates over at most {MOST_UNKNOWNS} numbers with priors beside the weights, "
            f"but there are {len(unknowns.start)}. Use evidence()."
        )
    return unknowns
