"""The order in which routes are tried on a target, and what they share."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array

from ..target import Target
from .conditional.density import ConditionalDensity
from .conditional.direct import WholeDensity
from .conditional.levels import Conditional
from .conditional.route import ConditionalLevel
from .conditional.rugged import MOST_SCANNED
from .conditional.split import MOST_OUTER, Split, find_splits
from .cost import Cost
from .density import LIKELIHOOD, MOST_DENSE, Density, combine
from .effort import Effort
from .joint import Joint
from .loop import Level
from .programs import Pointwise
from .scan import Axis, rugged_axes
from .survey import WHOLE_PRIOR, Prior, Survey, blind_route, prior_route, take_survey
from .wide.levels import wide_levels
from .wide.sweeps import Sweeps

MOST_JOINT = 20_000
MOST_DENSE_ON_REQUEST = 6000
# A small model's many scales are better sampled with gradients, as the joint routes do.
_SMALL_MODEL, _MANY_SCALES = 100, 16
_MOST_IN_A_MILD_FUNNEL = 24


class Routes:
    def __init__(self, target: Target, rng: np.random.Generator, effort: Effort, route: str = "auto"):
        """The `route` "joint" passes over the conditional one; the others are those of `Joint.levels`."""
        self.target, self.effort, self.route, self._rng = target, effort, route, rng
        self.size = target.layout.size
        self._is_blind = bool(target.stepped) or not target.has_gradient
        self.is_dense = self.size <= (MOST_DENSE if route == "auto" else MOST_DENSE_ON_REQUEST)
        self.cost = Cost(target)
        self.cheap_seconds = float(np.clip(self.size / 100, 0.02, 2))
        """Start-up and adaptation take about this long, so as much again in sampling is cheap accuracy."""

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.target, self.cost.gradient, self._rng)

    @cached_property
    def density(self) -> Density:
        density = Density(self.target, self.cost, self.effort, is_dense=self.is_dense)
        with density.compiling():
            _ = self.prior
        return density

    def terms(self, values: Array) -> Array:
        """The log prior, constraint and likelihood, from whichever program is compiled already."""
        if not self.target.has_gradient:
            self.effort.charge(len(values) * self.cost.gradient)
            return self.target.totals(values)
        if "density" in vars(self) or (self.target.walled and self.size <= MOST_OUTER):
            return self.density.terms(values)
        return Pointwise(self.target).totals(values)

    def survey(self, weights: Array, hints: Array | None = None) -> Survey:
        self.effort.activity = "searching for modes"
        return take_survey(self.density, self.prior, weights, self._rng, hints)

    @cached_property
    def _prior_survey(self) -> Survey:
        return self.survey(WHOLE_PRIOR)

    @cached_property
    def _sweeps(self) -> Sweeps | None:
        wide = self.target.as_wide_regression()
        if not wide or len(self.target.layout.coordinates(wide.shared)) > MOST_OUTER or not self.prior.exact:
            return None
        return Sweeps(self.target, wide, self.effort)

    def levels(self, weights: Array, route: str, given: Array | None, replicates: int) -> Iterator[Level]:
        """The sparse route, the conditional one for each division of the latents, and then the joint ones."""
        if self.target.is_in_order and route == "auto":
            # An order cuts components that overlap into many modes with steep edges.
            survey = self._surveyed(weights, given)
            if survey and survey.modes.complete:
                yield next(self._joint_from(survey, weights, route, given, replicates))
            return
        if route == "auto" and weights[LIKELIHOOD] and (sweeps := self._sweeps):
            draws = self.prior.rough_draws
            yield from wide_levels(sweeps, draws, weights[LIKELIHOOD], given, replicates, self._rng)
            if self.effort.left < self.effort.limit / 2:
                return
        splits = find_splits(self.target, weights, self._rng) if route == "auto" else []
        by_theta = Conditional(
            self.prior.rough_draws,
            self.prior.summits,
            self.target.stepped,
            bool(self.target.walled),
            given,
            replicates,
            self._rng,
        )
        conditional = partial(self._conditional, by_theta, weights, splits)
        joint = partial(self._joint, weights, route, given, replicates)
        is_direct = route == "auto" and self.size <= MOST_OUTER
        late = [split for split in splits if split.sizes[0] > _MANY_SCALES and self.size <= _SMALL_MODEL]
        sources: list[Callable[[], Iterator[Level]]] = [
            *(partial(conditional, split) for split in splits if split not in late),
            *[partial(self._direct, by_theta, weights)] * is_direct,
            *[joint] * (self.size <= MOST_JOINT),
            *(partial(conditional, split) for split in late),
        ]
        has_tried = False
        for source in sources:
            if has_tried and self.effort.left < self.effort.limit / 4:
                return
            level = None
            for level in source():
                has_tried = True
                yield level
            if _is_the_last_resort(level):
                return
        if not has_tried:
            raise ModelError(
                f"The model has {self.size:,} free parameters. The limit is {MOST_JOINT:,}, except on the "
                "default route where all but a few are sparsely coupled and have one mode given those few."
            )

    def _conditional(
        self, source: Conditional, weights: Array, splits: list[Split], split: Split
    ) -> Iterator[Level]:
        density = ConditionalDensity(self.target, split, weights, self.cost, self.effort)
        has_groups = any(later.groups for later in splits[splits.index(split) + 1 :])
        # Resampling suits long annealing better, unless a Gaussian prior with a random scale makes a funnel.
        has_funnel = split.outer and split.has_gaussian_prior and self.size > _MOST_IN_A_MILD_FUNNEL
        suits_joint = self.is_dense and not has_funnel
        return source.levels(density, has_alternative=has_groups or suits_joint)

    def _direct(self, source: Conditional, weights: Array) -> Iterator[Level]:
        if self._is_blind or self.target.walled or self._is_rugged(weights):
            whole = WholeDensity(self.target.layout, self.terms, weights, self.cost.gradient, self.effort)
            yield from source.levels(whole, has_alternative=True)

    def _is_rugged(self, weights: Array) -> bool:
        if self.size > MOST_SCANNED:
            return False
        density, draws = self.density, self.prior.rough_draws

        def heights(values: Array) -> Array:
            return combine(density.terms(values), weights[:3])

        return bool(rugged_axes(heights, draws[np.argmax(heights(draws[: density.batch]))], Axis.each(draws)))

    def _surveyed(self, weights: Array, given: Array | None) -> Survey | None:
        if not self.is_dense:
            return None
        return self.survey(weights, given) if weights[LIKELIHOOD] else self._prior_survey

    def _joint(self, weights: Array, route: str, given: Array | None, replicates: int) -> Iterator[Level]:
        return self._joint_from(self._surveyed(weights, given), weights, route, given, replicates)

    def _joint_from(
        self, survey: Survey | None, weights: Array, route: str, given: Array | None, replicates: int
    ) -> Iterator[Level]:
        tempering = partial(blind_route, self.density, self.prior, weights)
        if survey:
            tempering = partial(
                prior_route, survey, None if self.prior.exact else self._prior_survey, self._rng
            )
        joint = Joint(self.density, tempering, survey, replicates, self.cheap_seconds, self._rng)
        return joint.levels(route, None if given is None else given[::4])


def _is_the_last_resort(level: Level | None) -> bool:
    """Where annealing given θ or a scan falls short, the joint routes fall shorter, and may not show it."""
    return isinstance(level, ConditionalLevel) and (
        level.setting.turns > 1 or (bool(level.marginal.density.split.profiles) and not level.is_located)
    )
