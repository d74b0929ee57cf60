"""A mixture of Student-t distributions for θ, and its adaptation from the prior to the posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, softmax

from ppl_gibbs.support.arrays import Array

from ..charts import Diagonal
from ..smc import systematic

_DOF = 6.0
_WIDE_DOF = 3.0
_WIDE_SHARE = 0.05
_TAIL_SHARE, _OUTERMOST, _WIDER = 0.25, 0.03, 1.3
_MOST_COMPONENTS = 24
_SHARE_STEPS = 5
_MOST_ROUNDS = 60
_PATIENCE = 8
_PROBES_A_COMPONENT = 8
_DRAWS_IN_CACHE = 512
_MOST_FITTED_DRAWS = 12_000
_POWERS = np.geomspace(1, 1e-15, 151)


@dataclass(frozen=True)
class Proposal:
    """For each mode: components for its body, two for the tails of each coordinate, and a wide one."""

    shares: Array
    means: Array
    factors: Array
    dofs: Array

    @classmethod
    def initial(cls, prior_draws: Array) -> Proposal:
        """The prior, and beside it values near zero, which a vague prior would all but never try."""
        rough, size = Diagonal.around(prior_draws), prior_draws.shape[1]
        means = np.stack([np.where(rough.sd > 2, 0, rough.mean), rough.mean])
        factors = np.stack([np.diag(np.minimum(rough.sd, 2)), np.diag(rough.sd)])
        return cls(np.array([0.3, 0.7]), means, factors.reshape(2, size, size), np.full(2, _DOF))

    @classmethod
    def around(cls, draws: Array, rng: np.random.Generator) -> Proposal:
        return cls.initial(draws).refitted(draws, np.ones(len(draws)), rng)

    @classmethod
    def at(cls, means: Array, factor: Array) -> Proposal:
        count = len(means)
        return cls(np.full(count, 1 / count), means, np.stack([factor] * count), np.full(count, _DOF))

    @classmethod
    def joined(cls, modes: list[Proposal], masses: Array) -> Proposal:
        shares = [mode.shares * mass / masses.sum() for mode, mass in zip(modes, masses, strict=True)]
        parts = zip(*((mode.means, mode.factors, mode.dofs) for mode in modes), strict=True)
        return cls(np.concatenate(shares), *map(np.concatenate, parts))

    @property
    def modes(self) -> list[Proposal]:
        ends = np.flatnonzero(self.dofs[:-1] == _WIDE_DOF) + 1
        parts = zip(
            *(np.split(array, ends) for array in (self.shares, self.means, self.factors, self.dofs)),
            strict=True,
        )
        return [Proposal(shares / shares.sum(), *rest) for shares, *rest in parts]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        chosen = rng.permutation(systematic(self.shares, count, rng))
        z = rng.standard_normal((count, self.means.shape[1]))
        z *= np.sqrt(self.dofs[chosen] / rng.chisquare(self.dofs[chosen]))[:, None]
        return self.means[chosen] + np.matvec(self.factors[chosen], z)

    def evened(self) -> Proposal:
        """With as many draws for each tail as for the body."""
        return replace(self, shares=np.full(len(self.shares), 1 / len(self.shares)))

    def typical(self, count: int, rng: np.random.Generator) -> Array:
        """Draws without the farthest fifth, which is there only for safety."""
        theta = self.draw(5 * count, rng)
        return rng.permutation(theta[np.argsort(self.log_density(theta))[count:]])[:count]

    def log_parts(self, theta: Array) -> Array:
        """(component, draw)"""
        size, dofs, centre = theta.shape[1], self.dofs[:, None], self.means[-1]
        z = self._inverses @ (theta - centre).T
        z -= self._inverses @ (self.means - centre)[..., None]
        return self._log_peaks[:, None] - (dofs + size) / 2 * np.log1p(np.einsum("cid,cid->cd", z, z) / dofs)

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.inv(self.factors)

    @cached_property
    def _log_peaks(self) -> Array:
        size, dofs = self.means.shape[1], self.dofs
        constants = gammaln((dofs + size) / 2) - gammaln(dofs / 2) - size * np.log(dofs * np.pi) / 2
        return np.log(self.shares) - np.linalg.slogdet(self.factors)[1] + constants

    def log_density(self, theta: Array) -> Array:
        chunks = np.split(theta, range(_DRAWS_IN_CACHE, len(theta), _DRAWS_IN_CACHE))
        return np.concatenate([_log_sum(self.log_parts(chunk)) for chunk in chunks])

    def whiten(self, theta: Array) -> Array:
        return (theta - self.means[-1]) @ self._inverses[-1].T

    def refitted(self, theta: Array, weights: Array, rng: np.random.Generator) -> Proposal:
        """Each mode is fitted to its own share of the draws, if that is enough."""
        if not theta.size:
            return self
        if len(modes := self.modes) == 1:
            return self._by_em(theta, weights, rng)
        owned = softmax([mode.log_density(theta) for mode in modes], axis=0) * weights
        modes = [
            mode._by_em(theta, own, rng) if effective_size(own) > 3 * theta.shape[1] + 6 else mode
            for mode, own in zip(modes, owned, strict=True)
        ]
        return Proposal.joined(modes, owned.sum(axis=1) + 0.02 * weights.sum())

    def _by_em(self, theta: Array, weights: Array, rng: np.random.Generator) -> Proposal:
        """By weighted EM, with as many components as the effective number of draws can pay for."""
        size, effective = theta.shape[1], effective_size(weights)
        theta, weights = (array[weights > 1e-3 * weights.mean()] for array in (theta, weights))
        weights = weights / weights.sum()
        if len(theta) > _MOST_FITTED_DRAWS:
            chosen, counts = np.unique(systematic(weights, _MOST_FITTED_DRAWS, rng), return_counts=True)
            theta, weights = theta[chosen], counts / _MOST_FITTED_DRAWS
        mean, factor = _moments(theta, weights, effective, self.factors[-1])
        count = int(
            np.clip(effective // (2 * (size + 1) * (size + 2)), 1, min(2 + 2 * size, _MOST_COMPONENTS))
        )
        means, factors, shares = mean[None], factor[None], np.ones(1)
        if count > 1:
            means = theta[rng.choice(len(theta), count, replace=False, p=weights)]
            factors, shares = np.stack([factor / 2] * count), np.ones(count) / count
            for _ in range(12):
                parts = Proposal(shares, means, factors, np.full(count, 100.0)).log_parts(theta)
                owned = softmax(parts, axis=0) * weights + 1e-300
                shares = owned.sum(axis=1)
                fits = [
                    _moments(theta, own / share, effective * share, factor)
                    for own, share in zip(owned, shares, strict=True)
                ]
                means, factors = map(np.stack, zip(*fits, strict=True))
        centres, tails = _tails(theta, weights, effective, factor)
        wide = (1 + 2 / np.sqrt(size)) * factor[None]
        safe = np.append(np.full(len(tails), _TAIL_SHARE / 2 / max(size, 4)), _WIDE_SHARE)
        fitted = Proposal(
            np.append(shares / shares.sum() * (1 - safe.sum()), safe),
            np.vstack([means, centres, mean]),
            np.concatenate([factors, tails, wide]),
            np.append(np.full(count + len(tails), _DOF + size), _WIDE_DOF),
        )
        # A tail that holds more of the posterior than its usual share gets more of the draws.
        parts, gains = softmax(fitted.log_parts(theta), axis=0), np.ones(len(fitted.shares))
        for _ in range(_SHARE_STEPS):
            gains *= parts @ (weights / (gains @ parts)) / fitted.shares
        shares = np.maximum(gains * fitted.shares, np.append(1e-3 * fitted.shares[:count], safe))
        return replace(fitted, shares=shares / shares.sum())


def _log_sum(parts: Array) -> Array:
    """Over the first axis; several times as quick as SciPy's or `np.logaddexp`."""
    top = parts.max(axis=0)
    return top + np.log(np.exp(parts - top).sum(axis=0))


def _tails(theta: Array, weights: Array, effective: float, factor: Array) -> tuple[Array, Array]:
    """Means and factors that carry the outermost draws onward, at both ends of each coordinate.

    Where a scale ceases to matter, the posterior runs on along that axis alone, however it bent before.
    """
    size, means, factors = theta.shape[1], [], []
    share = min(max(_OUTERMOST, 2 * (size + 2) / effective), 0.5)
    for axis, sd in enumerate(np.linalg.norm(factor, axis=1)):
        onward = np.eye(size)[axis] * np.clip(1.0, 2 * sd, 8 * sd)
        for side in (-1, 1):
            order = np.argsort(-side * theta[:, axis])
            order = order[: np.searchsorted(np.cumsum(weights[order]), share) + 1]
            mean, local = _moments(
                theta[order], weights[order] / weights[order].sum(), share * effective, factor
            )
            means.append(mean + side * onward / 2)
            factors.append(np.linalg.qr(np.vstack([_WIDER * local.T, onward]), "r").T)
    return np.array(means), np.array(factors)


def _moments(theta: Array, weights: Array, effective: float, guide: Array) -> tuple[Array, Array]:
    """The mean and a factor of the covariance, shrunk towards the shape of `guide` when draws are few."""
    mean, size = weights @ theta, theta.shape[1]
    z = (theta - mean) @ np.linalg.inv(guide).T
    covariance = z.T @ (weights[:, None] * z)
    level = np.exp(
        np.mean(np.log(np.linalg.eigvalsh(covariance).clip(0) + 1e-6 + 0.1 / (1 + effective) ** 2))
    )
    covariance = (effective * covariance + (size + 1) * level * np.eye(size)) / (effective + size)
    return mean, guide @ np.linalg.cholesky(covariance)


def capped(weights: Array) -> Array:
    """With the few largest cut down, so that no fit rests on them."""
    return np.minimum(weights, np.sort(weights)[-int(np.sqrt(len(weights)) / 4)])


def effective_size(weights: Array) -> float:
    return float(np.nan_to_num(weights.sum() ** 2 / (weights @ weights)))


def adapt(
    log_density: Callable[[Array, Proposal], Array],
    start: Proposal,
    count: int,
    has_budget: Callable[[], bool],
    rng: np.random.Generator,
) -> tuple[Proposal, bool]:
    """Temper from `start` until enough draws describe the density itself, and say if that was reached.

    Every round's draws are kept, and weighted as draws from the mixture of all rounds' proposals. The last
    rounds probe the tails, since draws that have never been in one can seem to describe the density well.
    """
    size = start.means.shape[1]
    needed, enough = max(3 * size + 6, count / 6), max(8 * size + 16, count / 2)
    proposals, theta, heights, log_mixture = [start], np.empty((0, size)), np.empty(0), np.empty(0)
    progress: list[tuple[float, float]] = []
    fitted, is_located, probes = start, False, 0
    while len(proposals) <= _MOST_ROUNDS and (has_budget() or len(proposals) == 1):
        fresh = proposals[-1].draw(count, rng)
        log_mixture = np.concatenate(
            [
                np.logaddexp(log_mixture, proposals[-1].log_density(theta)),
                np.logaddexp.reduce([proposal.log_density(fresh) for proposal in proposals], axis=0),
            ]
        )
        theta, heights = np.vstack([theta, fresh]), np.append(heights, log_density(fresh, proposals[-1]))
        if not np.isfinite(heights).any():
            break
        base = start.log_density(theta)
        for power in _POWERS:
            weights = softmax(power * (heights - heights.max()) + (1 - power) * base - log_mixture)
            if effective_size(weights) >= needed:
                break
        fitted = fitted.refitted(theta, weights, rng)
        probes += count * is_located
        if is_located := bool(power == 1 and effective_size(weights) >= enough):
            if probes >= _PROBES_A_COMPONENT * (2 * size + 2):
                break
            proposals.append(fitted.evened())
            continue
        proposals.append(fitted)
        progress.append((power, heights.max()))
        if len(progress) > _PATIENCE and np.all(np.subtract(progress[-1], progress[-_PATIENCE]) <= (0, 1)):
            break
    return fitted, is_located
