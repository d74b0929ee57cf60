"""Models that are to be compared: read once, and checked to be comparable."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import pymc as pm

from ppl_gibbs.errors import InputError, ModelError, require_known
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.sampling.api import ROUTES, require_options
from ppl_gibbs.sampling.from_pymc.flat_priors import CORRECTION, has_flat_prior, with_stand_ins
from ppl_gibbs.sampling.from_pymc.graph import require_model
from ppl_gibbs.sampling.prepared import PreparedModel
from ppl_gibbs.sampling.result import Evidence
from ppl_gibbs.support.formula_models import as_pymc

from .priors import differing


def require_models(models: Any, options: Mapping[str, Any]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise InputError('Give a dictionary of named models, such as {"a": model_a, "b": model_b}.')
    require_options(options)


def plain_model(model: Any) -> pm.Model:
    return require_model(model.model() if isinstance(model, Problem) else as_pymc(model))


def call_for(given: Any, roles: Mapping[str, str], options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `evidence`, with the roles of this model's own Potentials."""
    model = plain_model(given)
    own = {potential.name: roles[potential.name] for potential in model.potentials if potential.name in roles}
    if has_flat_prior(model):
        model, own = with_stand_ins(model, own), {}
    return {**options, "model": model, "potentials": own}


def prepared_for(call: Mapping[str, Any]) -> PreparedModel:
    require_known("route", ROUTES, call.get("route", "auto"))
    arguments = {key: value for key, value in call.items() if key not in ("route", "posterior", "path")}
    return PreparedModel(**{"progress": True, **arguments})


class Candidates:
    def __init__(
        self, models: Mapping[Any, Any], potentials: Mapping[str, str] | None, options: dict[str, Any]
    ):
        require_models(models, options)
        self.names = list(models)
        self.results = {name: model for name, model in models.items() if isinstance(model, Evidence)}
        self.models = {name: plain_model(model) for name, model in models.items() if name not in self.results}
        known = {potential.name for model in self.models.values() for potential in model.potentials}
        for name in (potentials or {}).keys() - known:
            raise ModelError(f"No model that is to be estimated has a Potential named {name!r}.")
        self.calls = {name: call_for(model, potentials or {}, options) for name, model in self.models.items()}
        for name, result in self.results.items():
            is_rescaled = options.get("prior_scale") not in (None, result.settings["prior_scale"])
            if is_rescaled or (options and not self.calls):
                raise InputError(
                    f"{name!r} is already estimated, so {', '.join(options)} cannot be applied to it."
                )
        self.prepared = {name: prepared_for(call) for name, call in self.calls.items()}
        self.n, self.doubts = _same_data(self.results | self.prepared)
        self.flat = self._shared_flat_priors()
        """The variables whose improper priors cancel."""

    def estimate(self, name: Any) -> Evidence:
        """In this process, without reading the model again."""
        prepared, call = self.prepared[name], self.calls[name]
        prepared.restart(call.get("seed", 0), prepared.target_se)
        return prepared.run(call.get("route", "auto"), call.get("posterior"), path=call.get("path", False))

    def _shared_flat_priors(self) -> list[str]:
        if not any(model.flat for model in self.prepared.values()):
            return []
        flat = {name: [model.known_as[x] for x in model.flat] for name, model in self.prepared.items()}
        holders = {variable: name for name, variables in flat.items() for variable in variables}
        for (variable, holder), name in itertools.product(holders.items(), self.names):
            if variable not in flat.get(name, ()):
                raise ModelError(
                    f"{variable!r} has an improper (flat) prior in {holder!r} but not in {name!r}, so it "
                    "does not cancel and the Bayes factor is undefined. Give it a proper prior, or the same "
                    "name and flat prior in every model."
                )
        if unlike := differing(self.prepared.values(), {*holders, CORRECTION}):
            names = ", ".join(repr(name) for name in holders if name in unlike or unlike == {CORRECTION})
            raise ModelError(
                f"The improper priors of {names} differ between the models, in shape, bounds or a prior "
                "Potential, so they do not cancel. Make them the same, or proper."
            )
        return list(holders)


def _same_data(candidates: dict[Any, Any]) -> tuple[int, dict[Any, str]]:
    """The number of observations, and by model any doubt that they are the same; an error if they are not."""
    doubts = {}
    for (first, one), (second, other) in itertools.combinations(candidates.items(), 2):
        if conflict := one.data_key.conflict(other.data_key):
            raise ModelError(
                f"The evidences of {first!r} and {second!r} cannot be compared: they {conflict}."
            )
        if not math.isclose(one.beta / one.n, other.beta / other.n):
            raise ModelError(
                f"{first!r} is at β = {one.beta:g} with n = {one.n}, and {second!r} at β = {other.beta:g} "
                f"with n = {other.n}; normalisers at different temperatures cannot be compared."
            )
        if one.data_key.may_be_another_outcome(other.data_key):
            doubts[second] = (
                f"It may not be comparable with {first!r}: its observations have the same counts in another "
                "order, and no covariate shows them to be the same rows. If they are, give both one order."
            )
    # One model may count as a single row what another counts value by value.
    return max(candidate.n for candidate in candidates.values()), doubts
