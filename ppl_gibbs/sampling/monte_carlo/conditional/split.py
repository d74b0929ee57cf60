"""Divide a target's latents into outer and inner ones, by probing its density."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_gibbs.support.arrays import Array

from ...target import Layout, Target
from ..programs import Pointwise
from ..scan import Profile

# Importance sampling needs about the square of this many draws to learn its proposal.
MOST_OUTER = 24
_FEW, _SMALL = 3, 8
# With no outer parameter and fewer latents than this, a search from thousands of starts is cheap.
FEWEST_ALONE = 50
_MANY_GROUPS = 2000
_MOST_IN_A_GROUP = 2


@dataclass(frozen=True)
class Groups:
    """Inner coordinates that are independent of each other's, given the outer ones."""

    members: Array
    """(group, member), as positions among the inner coordinates."""
    owners: Array
    """The group of each pointwise term; one more than the last for a term that belongs to none."""


@dataclass(frozen=True, eq=False)
class Split:
    layout: Layout
    inner: tuple[int, ...]
    is_gaussian: bool = False
    has_gaussian_prior: bool = False
    groups: Groups | None = None
    profiles: tuple[Profile, ...] = ()
    """Along their axes, θ holds normal scores instead of values."""

    @cached_property
    def outer(self) -> tuple[int, ...]:
        return tuple(latent for latent in range(len(self.layout.shapes)) if latent not in self.inner)

    @cached_property
    def sizes(self) -> tuple[int, int]:
        return len(self.layout.coordinates(self.outer)), len(self.layout.coordinates(self.inner))

    def outer_values(self, theta: Array) -> tuple[Array, Array]:
        """With the log Jacobian."""
        log_jacobian = np.zeros(theta.shape[:-1])
        for profile in self.profiles:
            theta, part = profile.unscored(theta)
            log_jacobian += part
        return theta, log_jacobian

    def parted(self, values: Array) -> tuple[Array, Array]:
        outer, inner = (values[..., self.layout.coordinates(part)] for part in (self.outer, self.inner))
        for profile in self.profiles:
            outer = profile.scored(outer)
        return outer, inner

    def joined(self, theta: Array, x: Array) -> Array:
        values = np.empty((*x.shape[:-1], self.layout.size))
        values[..., self.layout.coordinates(self.outer)] = self.outer_values(theta)[0]
        values[..., self.layout.coordinates(self.inner)] = x
        return values

    def names(self, latents: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.layout.names[latent] for latent in latents)


def find_splits(target: Target, weights: Array, rng: np.random.Generator) -> list[Split]:
    """The divisions that are worth trying, the most exact first."""
    layout = target.layout
    if not target.has_gradient or (len(layout.shapes) == 1 and layout.size < FEWEST_ALONE):
        return []
    probe = _Probe(target, weights, rng)
    if not probe.is_usable:
        return []
    grouped, annealed = probe.grouped(), probe.nearly_gaussian()
    # Newton's method finds regression coefficients far sooner than a search over θ does.
    is_late = grouped and annealed and grouped.sizes[0] > max(_FEW, annealed.sizes[0])
    splits = filter(None, [probe.gaussian(), *((annealed, grouped) if is_late else (grouped, annealed))])
    return [
        split
        for split in splits
        if split.sizes[0] <= MOST_OUTER and (split.outer or layout.size >= FEWEST_ALONE)
    ]


class _Probe:
    def __init__(self, target: Target, weights: Array, rng: np.random.Generator):
        self._layout, self._weights = target.layout, weights
        self._pointwise = Pointwise(target)
        self._sizes = [math.prod(shape) for shape in self._layout.shapes]
        # The draws of θ can straddle a wall, which no fit of x could.
        self._walled = target.walled if self._size(target.walled) <= MOST_OUTER else ()
        smooth = [latent for latent in range(len(self._sizes)) if latent not in target.stepped + self._walled]
        self._largest_first = sorted(smooth, key=lambda latent: -self._sizes[latent])
        self._large = [
            latent
            for latent in self._largest_first
            if self._sizes[latent] > _SMALL or latent == self._largest_first[0]
        ]
        self._point, self._direction = rng.uniform(-0.5, 0.5, (2, self._layout.size))
        self.is_usable = bool(smooth and np.isfinite(self._totals(self._point)).all())

    def _totals(self, values: Array) -> Array:
        """The log prior, with any constraint, and the log likelihood."""
        prior, constraint, likelihood = (
            terms.sum(where=~(np.isneginf(terms) & bool(self._walled))) for terms in self._pointwise(values)
        )
        return np.array([prior + constraint, likelihood if self._weights[2] else 0.0])

    def _moved(self, start: Array, latents: Iterable[int], length: float = 1.0) -> Array:
        values, chosen = start.copy(), self._layout.coordinates(tuple(latents))
        values[chosen] += length * self._direction[chosen]
        return values

    def _is_quadratic(self, latents: list[int]) -> Array:
        """Of the prior, the likelihood and the whole density: whether a third difference is only rounding."""
        line = np.array([self._totals(self._moved(self._point, latents, t)) for t in (-3, -1, 1, 3)])
        thirds, rounding = [1, -3, 3, -1] @ line, 1e-11 * (1 + np.abs(line).sum(axis=0))
        each, weights = np.abs(thirds) < rounding, np.array([1, self._weights[2]])
        # A Potential may divide the prior out, which shows only where rounding is far below the prior's part.
        cancels = abs(thirds @ weights) < rounding @ weights / 100 < 1e-2 * abs(thirds[0])
        return np.append(each, each.all() or cancels)

    def _size(self, latents: Iterable[int]) -> int:
        return sum(self._sizes[latent] for latent in latents)

    def gaussian(self) -> Split | None:
        """The latents in which the whole log density is quadratic."""
        inner: list[int] = []
        for latent in self._largest_first:
            inner += [latent] * bool(self._is_quadratic([*inner, latent])[2])
        others = [self._sizes[latent] for latent in self._largest_first if latent not in inner]
        if self._size(inner) < max(others, default=1) or (others and self._is_idle(inner)):
            return None
        return Split(self._layout, tuple(sorted(inner)), is_gaussian=True)

    def _is_idle(self, latents: list[int]) -> bool:
        """Whether they change only their own priors, as terms do that are switched off."""
        before, after = (
            self._pointwise(values) for values in (self._point, self._moved(self._point, latents))
        )
        changed = [np.sum(old != new) for old, new in zip(before, after, strict=True)]
        return bool(self._weights[2] and changed[0] <= self._size(latents) and not any(changed[1:]))

    @cached_property
    def _is_worthwhile(self) -> bool:
        """A small model in which nothing scales or places the largest latent is quicker to treat whole."""
        largest, *others = self._largest_first
        is_hierarchical = self._sizes[largest] > 2 and any(
            self._governs(other, [largest]) for other in others
        )
        return is_hierarchical or bool(self._layout.blocks) or self._layout.size >= FEWEST_ALONE / 2

    def grouped(self) -> Split | None:
        if self._layout.size == 2:
            # Two scalars may form a curved ridge, whose every cross-section is easy.
            inner = max(self._largest_first, key=lambda latent: tuple(self._is_quadratic([latent])[1::-1]))
            return self._with_groups([inner], np.zeros(1, int))
        if not self._is_worthwhile:
            return None
        shapes = [self._layout.shapes[latent] or (1,) for latent in sorted(self._large)]
        count = max(map(max, shapes))
        if self._layout.size - self._size(self._large) > (MOST_OUTER if count >= _MANY_GROUPS else _SMALL):
            return None
        split = self._with_groups(self._large, np.arange(self._size(self._large)))
        if split or self._size(self._large) != _MOST_IN_A_GROUP * count:
            return split
        labels = [np.indices(shape)[np.argmax(shape)].ravel() for shape in shapes]
        is_aligned = all(max(shape) == count for shape in shapes)
        return self._with_groups(self._large, np.concatenate(labels)) if is_aligned else None

    def _with_groups(self, inner: list[int], labels: Array) -> Split | None:
        """Move the groups with each binary digit set, then the others. No term may answer to both."""
        coordinates, count = self._layout.coordinates(tuple(sorted(inner))), int(labels.max()) + 1
        before = np.concatenate(self._pointwise(self._point))
        owners, is_owned = np.zeros(len(before), int), np.zeros(len(before), bool)
        for digit in range(count.bit_length()):
            changed = []
            for bit in (0, 1):
                values, chosen = self._point.copy(), coordinates[(labels >> digit) & 1 == bit]
                values[chosen] += self._direction[chosen]
                changed.append(np.concatenate(self._pointwise(values)) != before)
            if np.any(changed[0] & changed[1]):
                return None
            owners += changed[1] << digit
            is_owned |= changed[0] | changed[1]
        members = np.argsort(labels, kind="stable").reshape(count, -1)
        return Split(
            self._layout, tuple(sorted(inner)), groups=Groups(members, np.where(is_owned, owners, count))
        )

    def nearly_gaussian(self) -> Split | None:
        """The large latents, and the small Gaussian ones that only shift them, such as intercepts."""
        if not self._is_worthwhile or any(map(self._is_local_scale, self._large)):
            return None
        inner = list(self._large)
        for latent in self._largest_first[len(inner) :]:
            gaussian = [other for other in inner if self._is_quadratic([other])[0]]
            if self._is_quadratic([*gaussian, latent])[0] and not self._is_multiplier(latent, inner):
                inner.append(latent)
        outer = [latent for latent in self._largest_first if latent not in inner]
        while outer and self._size([*outer, *self._walled]) > MOST_OUTER:
            inner.append(outer.pop(0))
        return Split(
            self._layout, tuple(sorted(inner)), has_gaussian_prior=bool(self._is_quadratic(inner)[0])
        )

    def _is_local_scale(self, latent: int) -> bool:
        """As in a horseshoe, where each weight and its own scale make a funnel that no Gaussian fits."""
        peers = [
            other for other in self._large if other != latent and self._sizes[other] == self._sizes[latent]
        ]
        return bool(peers) and not self._is_quadratic([latent])[0] and self._governs(latent, peers)

    def _governs(self, latent: int, others: list[int]) -> bool:
        """Whether the latent enters the others' prior, or multiplies them."""
        moves: tuple[list[int], ...] = ([], [latent], others, [latent, *others])
        neither, one, other, both = (self._totals(self._moved(self._point, moved))[0] for moved in moves)
        return not np.isclose(neither + both, one + other, rtol=1e-10) or self._is_multiplier(latent, others)

    def _is_multiplier(self, latent: int, inner: list[int]) -> bool:
        """Whether the likelihood depends on the latent, except where the inner ones are zero."""
        at_zero = self._point.copy()
        at_zero[self._layout.coordinates(tuple(inner))] = 0
        changes = [
            self._totals(self._moved(start, [latent]))[1] != self._totals(start)[1]
            for start in (self._point, at_zero)
        ]
        return changes == [True, False]
