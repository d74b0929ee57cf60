"""Widen or narrow a model's priors, each effect once however the model is spelled."""

import math
from collections.abc import Collection, Iterable

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from ppl_gibbs.errors import require_known
from ppl_gibbs.support.draft import Draft
from ppl_gibbs.support.graphs import is_fixed, shape_of, value_of

from .effects import Effects, Product
from .graph import ModelGraph
from .scales import FAMILIES, Family, family, scale_of, untruncated, with_scale


def latents_named(model: pm.Model, names: Collection[str]) -> set[str]:
    """A Deterministic stands for the free variables that reach the data only through it."""
    draft = Draft(model)
    require_known("parameter", draft.named("free_RVs", "deterministics"), *names)
    return {latent for name in names for latent in draft.own_parents(name)}


def _family(draw: Variable) -> Family:
    return FAMILIES[family(untruncated(draw))]


def _has_own_scale(draw: Variable) -> bool:
    """Not a random one, nor the unit scale of z in tau * z."""
    return is_fixed(scale_of(draw)) and bool(np.any(value_of(scale_of(draw)) != 1))


class Widening:
    """The power of the factor by which each prior's scale is multiplied.

    A precision takes the power −2 and a variance 2, so that the standard deviation that they stand for
    takes 1. Of several scales that multiply each other, only one is changed.
    """

    def __init__(self, graph: ModelGraph, only: Collection[str] | None = None):
        """`only` names the latents whose priors may be changed."""
        self._graph, self._only = graph, graph.latents if only is None else only
        self._effects = effects = Effects(graph)
        self._spreads = [
            product
            for product, is_scale in effects.products.items()
            if is_scale or any(power == 1 and not _family(draw).is_positive for draw, power in product.draws)
        ]
        # Elsewhere a ratio, such as a gamma's mean over its sd, is of two effects.
        others = [
            product._replace(draws=frozenset(item for item in product.draws if item[1] * sign > 0))
            for product in effects.products.keys() - self._spreads
            for sign in (1, -1)
        ]
        elsewhere = {draw for product in others for draw, _ in product.draws}
        self._size = {draw: math.prod(shape_of(draw)) for draw in effects.draws}
        # Which of a product's draws is changed does not affect the evidence: prefer a plain, shared scale.
        order = list(graph.latents).index
        self._rank = {
            draw: (
                draw in elsewhere,
                not _family(draw).is_positive,
                not _has_own_scale(draw),
                self._size[draw],
                order(name),
            )
            for draw, name in effects.draws.items()
        }
        self._powers: dict[Variable, float] = {}
        for products, is_spread in [(self._spreads, True), (others, False)]:
            for product in sorted(
                products, key=lambda p: (len(p.draws), sorted(map(self._key, p.draws)), p.variety)
            ):
                self._widen(product, is_spread)
        reaching = {draw for product in effects.products for draw, _ in product.draws}
        self._powers |= {
            draw: 1.0
            for draw in filter(self._is_chosen, effects.draws)
            if draw not in reaching and is_fixed(scale_of(draw))
        }
        self.widened = self._names(draw for draw, power in self._powers.items() if power)

    def _is_chosen(self, draw: Variable) -> bool:
        return self._effects.draws[draw] in self._only

    def _key(self, item: tuple[Variable, float]) -> tuple[tuple[int, ...], float]:
        return self._rank[item[0]], item[1]

    def _widen(self, product: Product, is_spread: bool) -> None:
        free = [item for item in product.draws if item[0] not in self._powers and self._is_chosen(item[0])]
        if free and not any(self._powers.get(draw, 0) * power >= 1 for draw, power in product.draws):
            draw, power = min(free, key=self._key)
            # A non-linear factor with no more values than the draw, such as exp(log_sd), is the draw's scale.
            if product.variety > self._size[draw] or not self._may_widen_factor(product, draw):
                self._powers[draw] = 1 / power if is_spread else 1.0
        if is_spread and product.variety == math.inf:
            self._powers = {draw: 0.0 for draw, _ in free} | self._powers

    def _may_widen_factor(self, product: Product, draw: Variable) -> bool:
        is_all = len(self._only) == len(self._graph.latents)
        return is_all or any(map(self._is_chosen, self._effects.bent[product.variety] - {draw}))

    def _names(self, draws: Iterable[Variable]) -> list[str]:
        names = {self._effects.draws[draw] for draw in draws}
        return [name for name in self._graph.latents if name in names]

    def apply(self, factor: float) -> ModelGraph:
        widened = {}
        for draw, power in self._powers.items():
            if power:
                by = np.float64(factor) ** (power * _family(draw).power)
                widened[draw] = with_scale(draw, scale_of(draw) * by)
        return self._graph.substitute(widened)

    @property
    def notes(self) -> list[str]:
        """All that a reader might expect to be widened once, and that is not."""
        uneven = [
            draw
            for product in self._spreads
            if product.variety == math.inf
            and any(self._is_chosen(draw) for draw, _ in product.draws)
            and not math.isclose(sum(self._powers.get(draw, 0) * power for draw, power in product.draws), 1)
            for draw, _ in product.draws
        ]
        multiplied = [
            draw
            for draw in filter(self._is_chosen, self._effects.draws)
            if not self._powers.get(draw) and _has_own_scale(draw)
        ]
        potentials = [
            name
            for name, potential in self._graph.potentials.items()
            if not self._graph.parents([potential]).isdisjoint(self._only)
        ]
        remarks = {
            "It cannot tell the scale of {}; to set that, pass a function from a scale to a model.": list(
                dict.fromkeys(
                    name for name in self._effects.unread if name in self._only or name in potentials
                )
            ),
            "It leaves {} unchanged, as another factor of the same product is widened.": self._names(
                multiplied
            ),
            "What depends on {} is not widened by exactly that factor, as they also act in other ways.": (
                self._names(uneven)
            ),
        }
        lines = [remark.format(", ".join(map(repr, names))) for remark, names in remarks.items() if names]
        first = f"prior_scale widens {', '.join(map(repr, self.widened)) or 'nothing'}."
        return [" ".join([first, *lines])] if lines else []
