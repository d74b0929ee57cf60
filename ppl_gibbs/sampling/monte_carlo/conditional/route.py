"""Importance sampling of θ, with an unbiased estimate of the integral over x at each draw."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logsumexp, softmax

from ppl_gibbs.support.arrays import Array

from ..replicates import CHAINS, log_mean, out_of_reach
from ..smc import systematic
from ..verdict import LIMITS, Findings
from ..weighted import Weighted
from .fit import Fit
from .inner import Inner, Setting, retrace
from .marginal import Marginal
from .proposal import Proposal, capped, effective_size

_MOST_KEPT_NUMBERS = 4e6
_DRAWING_SECONDS = 8.0
_DRAWS_TO_REFIT = 60
_TAINTED_NEIGHBOURS, _MOST_NEIGHBOURS = 16, 64
_WITNESSES = 32
_WITNESS_MOVES = 9
_DIVERGENT = 1000.0  # Nats, as in NUTS.


class Draws(NamedTuple):
    """By draw of θ."""

    theta: Array
    log_weights: Array
    likelihoods: Array
    leads: Array
    """How far the best chain's log weight lies above the median; NaN if no chain found any density."""
    has_lost_chains: Array
    is_faithful: Array


@dataclass
class ConditionalLevel:
    marginal: Marginal
    proposal: Proposal
    setting: Setting
    is_located: bool
    replicates: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._parts: list[Draws] = []
        self._kept: list[Array] = []
        self._reach = np.full(1, -np.inf)
        self.seconds = 0.0

    def _run(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Draws, Array]]:
        """Batches of weighted draws, each with one x for each θ."""
        marginal, proposal = self.marginal, self.proposal

        def pooled(theta: Array, inner: Inner, rng: np.random.Generator) -> tuple[Draws, Array]:
            shares = np.nan_to_num(softmax(inner.log_weights, axis=1))
            likelihoods = np.sum(np.where(shares > 0, shares * inner.likelihoods, 0), axis=1)
            log_weights = log_mean(inner.log_weights) - proposal.log_density(theta)
            chosen = np.argmax(inner.log_weights + rng.gumbel(size=shares.shape), axis=1)
            leads = inner.log_weights.max(axis=1) - np.median(inner.log_weights, axis=1)
            draws = Draws(
                theta,
                log_weights,
                likelihoods,
                leads,
                np.isinf(inner.log_weights).any(axis=1),
                inner.is_faithful[:, 0],
            )
            return draws, inner.x[np.arange(len(theta)), chosen]

        return marginal.integrals(
            proposal.draw(marginal.whole_batches(count), rng), self.setting, pooled, rng
        )

    def add(self, count: int) -> None:
        effort = self.marginal.density.effort
        before = effort.spent
        for draws, x in self._run(count, self.rng):
            self._parts.append(draws)
            if len(self._kept) * x.size < _MOST_KEPT_NUMBERS:
                self._kept.append(x)
        self.seconds += effort.spent - before

    def extend(self, factor: float) -> None:
        """Every draw keeps the weight of the proposal that made it, so a refit in between adds no bias."""
        size = self.marginal.density.split.sizes[0]
        if size and effective_size(softmax(self.all.log_weights)) > _DRAWS_TO_REFIT * (size + 1):
            self.proposal = self.refitted()
        self.add(int(self.size * (factor - 1)) + 1)

    @property
    def size(self) -> int:
        return sum(len(part.theta) for part in self._parts)

    def refitted(self) -> Proposal:
        return self.proposal.refitted(self.all.theta, capped(softmax(self.all.log_weights)), self.rng)

    @property
    def all(self) -> Draws:
        return Draws(*map(np.concatenate, zip(*self._parts, strict=True)))

    @property
    def _weighted(self) -> Weighted:
        draws = self.all
        return Weighted(draws.log_weights, draws.likelihoods, self._chains, self.replicates)

    @property
    def summary(self) -> dict[str, float]:
        return self._weighted.summary

    @property
    def _chains(self) -> int:
        return self.size * self.marginal.chains

    def _doubted(self, draws: Draws) -> tuple[Array, Array]:
        """Two shares of the posterior for each draw whose fit failed, or where one chain outweighs the rest.

        One is their own. The other is what they would add if they weighed as much as the sound draws nearby.
        """
        is_dead = np.isnan(draws.leads)
        # Without θ the chains are simply draws. Where x meets walls, a fit may have started behind one.
        is_doubted = ((draws.leads > LIMITS.lead) & bool(draws.theta.size)) | (
            is_dead & draws.has_lost_chains[~is_dead].any()
        )
        is_doubted |= ~draws.is_faithful
        hoped, is_resolved = draws.log_weights.copy(), ~is_doubted & ~is_dead
        if is_doubted.any() and is_resolved.any() and draws.theta.size:
            hoped[is_doubted] = self._carried(draws, is_doubted, is_resolved)
        total = np.logaddexp.reduce(hoped)
        own = np.exp(draws.log_weights - total) * is_doubted
        return own, np.exp(hoped - total) * is_doubted - own

    def _carried(self, draws: Draws, is_doubted: Array, is_resolved: Array) -> Array:
        """Log weights for the doubted draws, by the weight or likelihood nearby, whichever adds less."""
        nearest = _sound_neighbours(self.proposal.whiten(draws.theta), is_doubted, is_resolved)
        priors = self.marginal.density.outer_prior(draws.theta, self.marginal.memory.means[0])
        ratios, log_weights = priors - self.proposal.log_density(draws.theta), draws.log_weights[nearest]
        with np.errstate(invalid="ignore"):
            guesses = log_mean(log_weights), log_mean(log_weights - ratios[nearest]) + ratios[is_doubted]
        return min((np.maximum(guess, draws.log_weights[is_doubted]) for guess in guesses), key=logsumexp)

    @property
    def has_failed_fits(self) -> bool:
        """Whether they make up most of what is doubted or missed. No annealing mends that."""
        shares = np.add(*self._doubted(self.all))
        return bool(shares @ ~self.all.is_faithful > (shares.sum() + self.findings.missed) / 2)

    @property
    def has_diverged(self) -> bool:
        """Whether a posterior value lies where the steps are unstable. Further turns only add to that."""
        return bool(self.setting.turns and self._reach.max() > _DIVERGENT)

    def hardest(self, count: int) -> Array:
        """Posterior θ, drawn mostly from those at which the integral over x is least resolved."""
        draws = self.all
        shares = np.add(*self._doubted(draws)) + 0.002 * softmax(draws.log_weights)
        return draws.theta[systematic(np.nan_to_num(shares, nan=1), count, self.rng)]

    @property
    def findings(self) -> Findings:
        draws, split = self.all, self.marginal.density.split
        missed = float(out_of_reach(self._reach, self._chains).mean())
        own, lacking = self._doubted(draws)
        # A failed fit's own weight is no estimate at all.
        unresolved = float(lacking.sum() + own @ ~draws.is_faithful)
        inner, outer = split.names(split.inner), split.names(split.outer)
        return Findings(
            se=math.hypot(self.summary["se"], missed + unresolved),
            missed=missed,
            unresolved=unresolved,
            dominated=float(own.sum()),
            is_unlocated=not self.is_located,
            culprits={"": outer or inner, "unresolved": inner, "missed": inner},
            **self._weighted.facts,
        )

    @property
    def diagnostics(self) -> dict[str, Any]:
        split = self.marginal.density.split
        inner = "Gaussian" if split.is_gaussian else "groups" if split.groups else "annealed"
        return {
            "route": f"conditional, {inner}" if split.inner else "direct",
            "outer": ", ".join(split.names(split.outer)),
            "modes": len(self.proposal.modes),
            "stages": self.setting.turns,
        } | self._weighted.diagnostics

    def check(self, given: Array | None) -> None:
        """Find the weight of a run that would end at posterior values: our own, moved on, and any given."""
        marginal, split = self.marginal, self.marginal.density.split
        log_z, reaches = self.summary["log_z"], []
        if not np.isfinite(log_z):
            return
        witnesses = [] if given is None else [(given[::8], 0)]
        if not split.groups and not split.is_gaussian:
            witnesses.append((self.draws(_WITNESSES, self.rng, rough=True)[0], _WITNESS_MOVES))
        for values, moves in witnesses:
            theta, x = split.parted(np.resize(values, (marginal.whole_batches(len(values)), values.shape[1])))
            weigh = self._retracing(theta, x, moves)
            reaches += list(marginal.fits(theta, weigh, self.rng))
        if reaches:
            self._reach = np.concatenate(reaches) - log_z

    def _retracing(
        self, theta: Array, x: Array, moves: int
    ) -> Callable[[slice, Fit, np.random.Generator], Array]:
        marginal, chains = self.marginal, self.marginal.density.chains

        def weigh(rows: slice, fit: Fit, rng: np.random.Generator) -> Array:
            at = theta[rows][: len(fit.mean)]
            if marginal.density.split.groups:
                log_weights = marginal.inner(at, fit, self.setting, rng).log_weights
            else:
                starts = np.repeat(x[rows], chains * len(at) // len(x[rows]), axis=0).reshape(
                    len(at), chains, -1
                )
                log_weights = retrace(marginal.fitter, at, fit, starts, self.setting, moves, rng)
            return np.ravel(log_weights - self.proposal.log_density(at)[:, None])

        return weigh

    def draws(self, count: int, rng: np.random.Generator, *, rough: bool = False) -> Array:
        split = self.marginal.density.split
        if rough:
            x = np.concatenate(self._kept)
            chosen = systematic(softmax(self.all.log_weights[: len(x)]), count, rng)
            return split.joined(self.all.theta[chosen], x[chosen])[None]
        return np.stack([self._chain(count, child) for child in rng.spawn(CHAINS)])

    def _chain(self, count: int, rng: np.random.Generator) -> Array:
        """Fresh weighted draws, in batches that each take over their share of the places."""
        marginal, split = self.marginal, self.marginal.density.split
        affordable = self.size * max(_DRAWING_SECONDS / self.seconds, 1) / CHAINS
        # Chains at one θ are separate draws of x, though not of θ.
        useful = effective_size(softmax(self.all.log_weights)) * (1 if split.outer else marginal.chains)
        theta = self.proposal.draw(
            marginal.whole_batches(min(3 * count * self.size / useful, affordable)), rng
        )
        values, log_total = np.empty((count, split.layout.size)), -np.inf
        for at, inner in marginal.integrals(
            theta, self.setting, lambda at, inner, _: (at, inner), rng.spawn(1)[0]
        ):
            log_weights = inner.log_weights - self.proposal.log_density(at)[:, None]
            log_total = np.logaddexp(log_total, log_mass := logsumexp(log_weights))
            if len(places := np.flatnonzero(rng.random(count) < np.exp(log_mass - log_total))):
                chosen = rng.permutation(systematic(softmax(log_weights).ravel(), len(places), rng))
                rows, chains = np.unravel_index(chosen, log_weights.shape)
                values[places] = split.joined(at[rows], inner.x[rows, chains])
        return values


def _sound_neighbours(places: Array, is_doubted: Array, is_resolved: Array) -> Array:
    """For each doubted draw, a sample from as many of the nearest sound ones as there are doubted ones."""
    doubted, is_clear = places[is_doubted], is_resolved.copy()
    # Where the integral starts to fail, a draw looks sound only if all its chains fall short.
    is_clear[KDTree(places).query(doubted, _TAINTED_NEIGHBOURS, eps=1)[1]] = False
    sound = np.flatnonzero(is_clear if is_clear.any() else is_resolved)
    count = min(len(doubted), len(sound))
    stride = -(-count // _MOST_NEIGHBOURS)
    sound = sound[::stride]
    return sound[KDTree(places[sound]).query(doubted, range(1, count // stride + 1), eps=1)[1]]
