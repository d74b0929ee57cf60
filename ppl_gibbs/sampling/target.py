"""Where the two halves of sampling meet: all that Monte Carlo knows of a model."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ppl_gibbs.support.arrays import Array

# Some fifty floats. A target need not tell apart values closer than this, relative to their size.
FINEST_RELATIVE_STEP = 1e-14


@dataclass(frozen=True)
class Layout:
    """How a flat vector of unconstrained values divides into latents."""

    shapes: tuple[tuple[int, ...], ...]
    names: tuple[str, ...] = field(compare=False)
    blocks: tuple[int, ...] = ()
    """The latents whose spread depends on others, parents first."""
    shared: tuple[int, ...] = ()
    """Small latents, such as intercepts, that shift where the data pull the blocks."""

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def slices(self) -> list[slice]:
        ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        return list(map(slice, ends[:-1], ends[1:], strict=True))

    def split(self, flat: Any) -> list[Any]:
        parts = zip(self.slices, self.shapes, strict=True)
        return [flat[..., part].reshape(flat.shape[:-1] + shape) for part, shape in parts]

    def only(self, latents: tuple[int, ...]) -> Layout:
        return Layout(tuple(self.shapes[i] for i in latents), tuple(self.names[i] for i in latents))

    def coordinates(self, latents: tuple[int, ...]) -> Array:
        parts = [np.arange(part.start, part.stop) for part in map(self.slices.__getitem__, latents)]
        return np.concatenate([np.arange(0), *parts])


@dataclass(frozen=True)
class WideRegression:
    """A density in which the `local` latents reach the data only as `features @ weights`.

    Each weight depends on its own element of each local latent, and on the `scales` among the `shared` ones.
    """

    features: Array
    local: tuple[int, ...]
    shared: tuple[int, ...]
    scales: tuple[int, ...]
    site: Callable[..., Sequence[Any]]
    """From the shared latents, one element of each local one, its index and the first data, to those
    elements' log prior, the weight, and each element's location and scale."""
    rest: Callable[..., Sequence[Any]]
    """From the shared latents, the product and the second data, to their log prior, the log likelihood and
    the log prior of the scales alone."""
    data: tuple[Sequence[Array], Sequence[Array]]
    draw_given: Callable[[Array, np.random.Generator], Array]
    """From rows of the scales' values, to flat values with the rest drawn from the prior."""
    structure: Hashable
    """Of `site` and `rest`. See `Target.structure`."""


@dataclass(frozen=True)
class Guides:
    """Functions whose peaks may be narrow peaks of the density, but can be climbed from afar."""

    height: Callable[[Any, Any], Any]
    """From flat values and the index of one."""
    count: int
    latents: tuple[int, ...]
    """Those that they locate."""


class Target(Protocol):
    """A density to integrate. A subclass needs only `layout`, `log_terms` and `draw_prior`."""

    layout: Layout
    has_gradient: bool = True
    """Whether JAX can trace and differentiate `log_terms`. If not, it may be any function of arrays."""
    seconds_a_value: float = 1e-5
    """The nominal cost of a target without gradients."""
    draws_follow_prior: bool = True
    stepped: tuple[int, ...] = ()
    """The latents that act only through steps, which gradients do not see."""
    walled: tuple[int, ...] = ()
    """The latents on which it depends whether the density is zero. Gradients do not see that either."""
    is_in_order: bool = False
    """Its exchangeable components are sorted. That suits them only if they are well apart."""
    is_constrained: bool = False
    is_run_often: bool = False
    """Its data change between many runs, which share what is compiled."""
    sums: int = 0
    """How many sums over a whole large latent it takes, as in a sum-to-zero constraint."""
    rounding: float = 0.0
    """Entries of the Hessian this small beside their row's largest are left by terms that cancel."""
    data: Sequence[Array] = ()
    structure: Hashable | None = None
    """Targets that differ only in their data may share this, and then share their compiled programs."""

    @property
    def log_terms(self) -> Callable[..., Sequence[Any]]:
        """From one value of each latent, then the data, to the log prior, constraint and likelihood.

        Each is an array of terms to be summed, or a list of such arrays; the prior's list has one for each
        latent. They are followed by the location, scale, gain and noise of each of the layout's blocks.
        """
        raise TypeError("This target gives only `totals`.")

    @property
    def local_terms(self) -> Callable[..., Sequence[Any]]:
        """`log_terms`, with no derivative through its `sums`."""
        return self.log_terms

    def totals(self, values: Array) -> Array:
        """Without gradients: the log prior, constraint and likelihood, for each row of values."""
        return np.array([self.log_terms(*self.layout.split(row), *self.data) for row in values]).reshape(
            -1, 3
        )

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Flat values, a row each, before any constraint; NaN if they cannot be drawn."""

    def as_wide_regression(self) -> WideRegression | None:
        return None

    def guides(self) -> Iterable[Guides]:
        return ()

    def terms_at_fault(self, values: Array, is_faulty: Callable[[Array], Array]) -> list[str]:
        """For messages: the parts of the density that are faulty at all of these values."""
        return []

    def overflowing(self, values: Array) -> list[list[str]]:
        """At each of these values, the latents that take some float to the end of its range."""
        return [[] for _ in values]
