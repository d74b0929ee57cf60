"""Find an order of the inner coordinates in which the Hessian is a sparse core with a dense border."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import SuperLU, splu

from ppl_gibbs.support.arrays import Array

from .density import ConditionalDensity

_ALWAYS_DENSE = 48
_READ_WHOLE = 512
_NUDGE = 0.01
_WIDEST_BAND = 32
_COLOURS = 64
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Pattern:
    core: Array
    """The sparsely coupled coordinates, in the order in which they are eliminated."""
    border: Array
    rows: Array
    columns: Array
    """The places of the core's entries on and below its diagonal. A band's are (column, distance)."""
    colours: Array
    """Coordinates of one colour share no neighbour, so one probe serves them all."""
    fill: int
    """The entries of the core's factor."""
    sums: int = 0
    """Sums over a whole latent that were left out of the pattern. Each adds a term of rank two at most."""

    @classmethod
    def banded(cls, core: Array, border: Array, width: int, sums: int = 0) -> Pattern:
        columns = np.arange(len(core))[:, None]
        rows = columns + np.arange(width + 1)
        return cls(core, border, rows, columns, columns[:, 0] % (2 * width + 1), rows.size, sums)

    @classmethod
    def of(cls, core: Array, border: Array, links: scipy.sparse.csr_array, sums: int) -> Pattern:
        order = reverse_cuthill_mckee(links, symmetric_mode=True)
        rows, columns = np.argsort(order)[np.array(links.nonzero())]
        if (width := int(np.abs(rows - columns).max(initial=0))) <= _WIDEST_BAND:
            return cls.banded(core[order], border, width, sums)
        links = links + scipy.sparse.eye_array(len(core), dtype=bool)
        trial = symmetric_lu(links + len(core) * scipy.sparse.eye_array(len(core)), "MMD_AT_PLUS_A")
        order = np.argsort(trial.perm_c)
        links = links[order][:, order]
        columns, rows = scipy.sparse.triu(links, format="csr").nonzero()
        return cls(core[order], border, rows, columns, _coloured(links @ links), trial.L.nnz, sums)

    @property
    def size(self) -> int:
        return len(self.core) + len(self.border)

    @property
    def is_banded(self) -> bool:
        return self.rows.ndim == 2

    @cached_property
    def places(self) -> Array:
        """Of each coordinate, in the order of elimination."""
        return np.argsort(np.concatenate([self.core, self.border]))

    @cached_property
    def probes(self) -> Array:
        count = self.colours.max(initial=-1) + 1
        probes = np.zeros((count + len(self.border), self.size))
        probes[self.colours, self.core] = 1
        probes[count + np.arange(len(self.border)), self.border] = 1
        return probes

    @property
    def numbers(self) -> int:
        """In a factor."""
        return self.fill + self.size * len(self.border)

    @property
    def factoring_seconds(self) -> float:
        each = 1e-8 if self.is_banded else 1e-7
        return 3e-5 + each * self.fill + self.size * len(self.border) * (1e-8 + 2e-11 * len(self.border))

    @property
    def solving_seconds(self) -> float:
        return (
            1e-10 * self.numbers
            + 1e-9 * self.fill
            + len(self.core) * (1e-8 if self.fill > len(self.core) else 2e-9)
        )

    def seconds(self, each: float) -> float:
        """For one fit, given those for one gradient."""
        probes = self.colours.max(initial=-1) + 1 + len(self.border)
        return probes * each / 2 + self.factoring_seconds + 32 * self.solving_seconds


def symmetric_lu(matrix: Any, ordering: str = "NATURAL") -> SuperLU:
    """Without pivoting, so that U is the pivots times the transpose of L."""
    return splu(
        matrix.tocsc(), ordering, diag_pivot_thresh=0, options={"SymmetricMode": True, "Equil": False}
    )


def _coloured(conflicts: scipy.sparse.csr_array) -> Array:
    colours = np.full(conflicts.shape[0], -1)
    for node, neighbours in enumerate(np.split(conflicts.indices, conflicts.indptr[1:-1])):
        taken = set(colours[neighbours].tolist())
        colours[node] = next(colour for colour in itertools.count() if colour not in taken)
    return colours


def find_pattern(density: ConditionalDensity, rng: np.random.Generator) -> Pattern:
    """Latents join the core, the largest first, while that makes a fit clearly cheaper."""
    split, everything = density.split, np.arange(density.size)
    if split.groups:
        return Pattern.banded(split.groups.members.ravel(), everything[:0], split.groups.members.shape[1] - 1)
    best = Pattern.banded(everything[:0], everything, 0)
    if density.size <= _ALWAYS_DENSE:
        return best
    layout = split.layout.only(split.inner)
    theta, x = (rng.uniform(-0.5, 0.5, (1, size)) for size in split.sizes)
    is_read_whole = density.size <= _READ_WHOLE and not density.target.sums
    whole = _coupled(density, theta, x) if is_read_whole else None
    for latent in sorted(range(len(layout.shapes)), key=lambda latent: -math.prod(layout.shapes[latent])):
        core = np.concatenate([best.core, layout.coordinates((latent,))])
        if math.prod(layout.shapes[latent]) < 8:
            continue
        if whole is None:
            links = _links(density, theta, x, core, rng)
        else:
            links = scipy.sparse.csr_array((whole | whole.T)[core][:, core])
        if links is None or links.nnz > len(core) ** 2 / 2:
            continue
        pattern = Pattern.of(core, np.setdiff1d(everything, core), links, density.target.sums)
        if pattern.seconds(density.each) < 0.8 * best.seconds(density.each):
            best = pattern
    return best


def _coupled(density: ConditionalDensity, theta: Array, x: Array) -> Array:
    """Which gradients answer to a nudge of each coordinate. This needs no program of its own."""
    shape, count = (density.batch, density.chains, density.size), density.batch * density.chains
    thetas, nudges = np.repeat(theta, density.batch, axis=0), _NUDGE * np.eye(density.size)
    nudges = np.resize(nudges, (-(-density.size // count), *shape))
    before, *after = (density.gradients(thetas, x + nudge)[2] for nudge in [np.zeros(shape), *nudges])
    changes = (np.array(after) - before).reshape(-1, density.size)[: density.size]
    return _beyond_rounding(density, np.nan_to_num(changes, posinf=0, neginf=0))


def _beyond_rounding(density: ConditionalDensity, products: Array) -> Array:
    return np.abs(products) > density.target.rounding * np.abs(products).max(axis=0)


def _links(
    density: ConditionalDensity, theta: Array, x: Array, chosen: Array, rng: np.random.Generator
) -> scipy.sparse.csr_array | None:
    """Which of the chosen coordinates are coupled; None if most are.

    Each gets a random colour. A colour is probed twice, the second time weighted by position, so that a row
    with one neighbour of that colour answers in the ratio of that neighbour's position.
    """
    count = len(chosen)
    links, positions = scipy.sparse.csr_array((count, count), dtype=bool), np.arange(count)
    for _ in range(_MOST_ROUNDS):
        colours, signs = rng.permutation(count) % _COLOURS, rng.uniform(1, 2, count)
        answers = []
        for weights in (signs, signs * (1 + positions)):
            probes = np.zeros((_COLOURS, density.size))
            probes[colours, chosen] = weights
            answers.append(
                density.products(theta, x, probes, is_local=bool(density.target.sums))[0][:, chosen]
            )
        colour, row = np.nonzero(_beyond_rounding(density, answers[0]))
        if len(row) > 0.6 * count * min(count, _COLOURS):
            return None
        ratio = answers[1][colour, row] / answers[0][colour, row] - 1
        column = np.clip(np.round(ratio), 0, count - 1).astype(int)
        is_single = (np.abs(ratio - column) < 1e-6) & (colours[column] == colour)
        found = scipy.sparse.csr_array(
            (is_single[is_single], (row[is_single], column[is_single])), links.shape
        )
        known, links = links.nnz, links + found + found.T
        if links.nnz == known or len(row) == count:
            break
    return links
