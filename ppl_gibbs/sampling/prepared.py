"""A model on its way through `evidence`: read and checked, simplified, sampled, and reported."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from ppl_gibbs.errors import ModelError, positive, whole
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.batches import Batched
from ppl_gibbs.support.formula_models import as_pymc
from ppl_gibbs.support.process import one_blas_thread, own_warning_filters
from ppl_gibbs.support.status_line import status_line

from .data_key import exact_digest
from .from_pymc.clusters import Clusters
from .from_pymc.draws import Labels, named_draws, numbers_per_draw
from .from_pymc.flat_priors import CORRECTION, stand_ins
from .from_pymc.graph import ModelGraph, snapshot
from .from_pymc.graph_target import GraphTarget
from .from_pymc.model_target import ModelTarget, with_a_target
from .from_pymc.observed import count_observations, data_key, observations
from .from_pymc.prior import as_drawn, unnormalised_part
from .from_pymc.prior_scale import Widening, latents_named
from .from_pymc.propriety import Propriety, require_cancelling_mass
from .from_pymc.reduction import reduced
from .from_pymc.stepped import with_steps
from .from_pymc.symmetry import in_any_order, in_one_order
from .from_pymc.vague_priors import tamed
from .from_pymc.walks import with_positions
from .from_pymc.walls import counted_mass
from .monte_carlo.density import LIKELIHOOD
from .monte_carlo.effort import Effort, OutOfTime
from .monte_carlo.loop import NoEstimate
from .monte_carlo.sampler import Answer, Sampler
from .monte_carlo.survey import WHOLE_PRIOR
from .result import Evidence
from .reuse import coverage_note, reuse

_DEFAULT_SECONDS = 60
_USUAL_SE = 0.1
# Nominal seconds of work that two cores finish in a second.
_WORK_A_SECOND = 2
_MOST_POSTERIOR_NUMBERS = 25_000_000


class PreparedModel:
    """A model read, checked and frozen for one call of `evidence`."""

    def __init__(
        self,
        model: pm.Model,
        seed: int = 0,
        target_se: float = 0.1,
        potentials: Mapping[str, str] | None = None,
        budget: int | None = None,
        beta: float | None = None,
        prior_scale: float = 1.0,
        max_seconds: float | None = None,
        progress: bool = False,
        priors: Sequence[str] | None = None,
    ):
        self.budget = None if budget is None else positive("budget", budget)
        self._seconds = _DEFAULT_SECONDS if max_seconds is None else positive("max_seconds", max_seconds)
        self._is_timed = budget is None or max_seconds is not None
        self._progress, self._prior_scale = progress, positive("prior_scale", prior_scale)
        self.restart(seed, target_se)
        self.draws_a_chain = 1000
        model = as_pymc(model)
        self.graph = snapshot(model, potentials)
        self.flat = stand_ins(model)
        """The latents whose flat priors `with_stand_ins` has replaced."""
        self.known_as = {rv.name: getattr(rv.tag, "known_as", rv.name) for rv in model.free_RVs}
        """A latent that stands behind a Deterministic, such as a centred intercept, takes that one's name."""
        self.notes = _about_default_priors(model)
        names = [priors] if isinstance(priors, str) else priors
        self._named_priors = {} if names is None else {"priors": list(names)}
        widened = set(self.graph.latents) if names is None else latents_named(model, names)
        if prior_scale != 1:
            self._widen(prior_scale, widened - {*self.flat})
        # Before anything else reads the density, since this explains what is wrong with a discrete latent.
        self._can_be_summed = not self.graph.discrete or Clusters(self.graph).can_be_summed
        self.labels = Labels.of(model)
        self.data_key = data_key(self.graph)
        self.n = count_observations(self.graph)
        # A model from `Regression` declares its temperature on the Potential that sets it.
        tempering = {p.name: p.tag.beta for p in model.potentials if hasattr(p.tag, "beta")}
        own_beta = float(next(iter(tempering.values()), self.n))
        self.beta = own_beta if beta is None else positive("beta", beta)
        self.weights = np.array([1, 1, self.beta / own_beta, 0])
        if self.flat and not math.isclose(self.beta, own_beta):
            raise ModelError(f"{self.flat[0]!r} has a flat prior, which cancels only at the model's own β.")
        exact = [*tempering, CORRECTION]
        self.is_loss = any(name not in exact for name in self.graph.potentials_in("likelihood")) or any(
            getattr(rv.tag, "is_loss", False) for rv in model.observed_RVs
        )

    def restart(self, seed: int, target_se: float) -> None:
        """Make ready for a run. What is derived from the graph is kept, and follows its switches."""
        self.target_se = positive("target_se", target_se)
        care = min(_USUAL_SE / self.target_se, 1) ** 2
        self.effort = Effort(
            _WORK_A_SECOND * self._seconds, self._seconds if self._is_timed else math.inf, care
        )
        self.rng = np.random.default_rng(whole("seed", seed, 0))
        self.settings = {"seed": int(seed), "target_se": self.target_se, "prior_scale": self._prior_scale}
        self.settings["budget"] = int(self.budget or 0)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.graph.shapes.values()))

    @cached_property
    def _simplified(self) -> ModelGraph:
        return with_steps(with_positions(tamed(reduced(self.graph))))

    @cached_property
    def _target(self) -> ModelTarget:
        return ModelTarget(self._simplified)

    @cached_property
    def _propriety(self) -> Propriety:
        require_cancelling_mass(self.graph, self.flat, partial(self._prior_mass, None))
        return Propriety(self.graph, self.flat)

    def _widen(self, factor: float, latents: set[str]) -> None:
        widening = Widening(self.graph, latents)
        if latents and not widening.widened:
            raise ModelError(" ".join(widening.notes) or "No prior of this model has a scale.")
        self.graph = widening.apply(factor)
        self.notes += widening.notes

    def run(self, route: str = "auto", posterior: xr.DataTree | None = None, **options: Any) -> Evidence:
        """Validation may also take the routes "joint" and "poor fit", and ask for more `replicates`."""
        if not self.graph.continuous and self._can_be_summed:
            return self._without_parameters(options.get("path", False))
        effort = self.effort
        try:
            with (
                status_line(lambda: effort.activity, is_wanted=self._progress),
                one_blas_thread(),
                own_warning_filters(),
                np.errstate(all="ignore"),
            ):
                if self.flat:
                    self._propriety.check_model()
                graph = self._simplified
                sampled = partial(self._sampled, graph, route=route, posterior=posterior, options=options)
                if route == "auto" and (ordered := in_one_order(graph)) is not graph:
                    with suppress(NoEstimate):
                        if (
                            result := with_a_target(ModelTarget(ordered), sampled)
                        ).reliable or effort.ran_out_of_time:
                            return result
                return with_a_target(self._target, sampled)
        except OutOfTime:
            return self._evidence(self._unfinished(), xr.DataTree)

    def _sampled(
        self,
        graph: ModelGraph,
        target: GraphTarget,
        route: str,
        posterior: xr.DataTree | None,
        options: dict[str, Any],
    ) -> Evidence:
        effort, rng = self.effort, self.rng
        sampler = Sampler(target, rng, effort, route)
        effort.limit = self.budget * sampler.routes.cost.gradient if self.budget else effort.limit
        self.settings["budget"] = int(effort.limit / sampler.routes.cost.gradient)
        given = None
        if posterior is not None:
            given = reuse(self.graph, target.graph, sampler.routes.density, posterior, self.weights, rng)
        is_valid = sampler.has_valid_parameters()
        if part := unnormalised_part(graph, is_valid):
            sampler.prior_mass = self._prior_mass(sampler if part is graph else None, part, is_valid)
        answer, draw = sampler.integrate(self.weights, self.target_se, witnesses=given, **options)
        if self.flat:
            columns = target.layout.coordinates(tuple(map(target.layout.names.index, self.flat)))
            self._propriety.check_posterior(answer.some_draws[:, columns])
        notes = []
        if effort.ran_out_of_time:
            notes.append(f"The clock ended the run after {effort.max_seconds:g} s, so a rerun may differ.")
        notes += [] if given is None else coverage_note(given, answer.some_draws)
        if graph.discrete:
            names = ", ".join(map(repr, graph.discrete))
            notes.append(f"KL, fit and β refer to the likelihood with {names} summed out.")
        labels, rng = self.labels, rng.spawn(1)[0]

        def draws() -> xr.DataTree:
            count = min(
                max(_MOST_POSTERIOR_NUMBERS // (4 * numbers_per_draw(graph)), 100), self.draws_a_chain
            )
            with effort.off_the_clock(), one_blas_thread(), np.errstate(all="ignore"):
                values = draw(count, rng)
                if target.graph is graph:
                    return named_draws(target, labels, values, rng)
                relabelled = in_any_order(target, graph, np.concatenate(values), rng)
                return named_draws(GraphTarget(graph), labels, relabelled.reshape(values.shape), rng)

        return self._evidence(answer, draws, notes)

    def _prior_mass(
        self, sampler: Sampler | None, part: ModelGraph, has_valid_parameters: bool = True
    ) -> Answer:
        """Of a part of the prior, by the model's `sampler` if that part is the whole."""
        if not part.continuous:
            return Answer(float(GraphTarget(part).totals(np.empty((1, 0)))[0, :2].sum()), 0.0, 0.0, 0.0, {})
        if has_valid_parameters and (counted := counted_mass(part, self.target_se / 8, self.rng)):
            return Answer(*counted, 0.0, 0.0, {})
        if sampler:
            return sampler.mass_of_prior(self.target_se)
        return with_a_target(
            ModelTarget(part),
            lambda target: Sampler(target, self.rng, self.effort).mass_of_prior(self.target_se),
        )

    def prior_draws(self, pick: Callable[[Variable], Variable], name: str, count: int) -> Array:
        """Of a part of one variable. Where the prior cannot be drawn directly, fewer, from the sampler."""
        graph = replace(self.graph, outputs={name: pick(self.graph.outputs[name])})
        if not unnormalised_part(graph, has_valid_parameters=True):
            return Batched(as_drawn(graph, graph.outputs.values()), optimise=False)(count, self.rng)[0]

        def sampled(target: GraphTarget) -> Array:
            values = Sampler(target, self.rng).integrate(WHOLE_PRIOR)[1](self.draws_a_chain, self.rng)
            return np.ravel(named_draws(target, Labels({}, {}), values, self.rng)["posterior"].dataset[name])

        with one_blas_thread(), np.errstate(all="ignore"):
            return with_a_target(ModelTarget(graph), sampled)

    def _unfinished(self) -> Answer:
        effort, size = self.effort, self.size
        reason = f"After {effort.max_seconds:g} s there was no estimate yet, while {effort.activity}."
        diagnostics = {"route": "none", "dimensions": size, "replicates": [], "log_prior_mass": math.nan}
        return Answer(
            math.nan, math.inf, math.nan, math.inf, diagnostics, reasons=[f"{reason} Raise `max_seconds`."]
        )

    def _evidence(
        self, answer: Answer, draws: Callable[[], xr.DataTree], notes: Sequence[str] = ()
    ) -> Evidence:
        return Evidence(
            log_partition=answer.log_z,
            se=answer.se,
            kl=answer.fit - answer.log_z,
            kl_se=math.hypot(answer.se, answer.fit_se),
            fit=answer.fit,
            fit_se=answer.fit_se,
            n=self.n,
            beta=self.beta,
            reasons=answer.reasons,
            notes=[*self.notes, *notes],
            observations=exact_digest(list(observations(self.graph).values())),
            data_key=self.data_key,
            is_loss=self.is_loss,
            diagnostics=answer.diagnostics,
            settings=self.settings | {"potentials": self.graph.roles} | self._named_priors,
            path=None if answer.path is None else _along_beta(answer.path, self.beta),
            _draws=draws,
        )

    def _without_parameters(self, path: bool) -> Evidence:
        """A point hypothesis, or a finite set of them: the evidence is a sum."""
        target, nothing = GraphTarget(self.graph), np.empty((1, 0))
        terms = target.totals(nothing)[0]
        if not np.isfinite(terms).all():
            name = next(iter(target.terms_at_fault(nothing, lambda total: ~np.isfinite(total))), "the model")
            raise ModelError(f"The log density of {name!r} is not finite at the data.")
        log_z = float(self.weights[LIKELIHOOD] * terms[LIKELIHOOD])
        values = np.empty((4, 1000, 0) if self.graph.discrete else (1, 1, 0))
        shares = np.geomspace(0.01, 1, 9)
        table = pd.DataFrame(
            {"log_z": shares * log_z, "se": 0.0, "likelihood": log_z, "likelihood_se": 0.0}, shares
        )
        diagnostics = {"route": "exact", "dimensions": 0, "replicates": [log_z]}
        return self._evidence(
            Answer(log_z, 0.0, log_z, 0.0, diagnostics, table if path else None),
            lambda: named_draws(target, self.labels, values, self.rng),
        )


def _about_default_priors(model: pm.Model) -> list[str]:
    defaults = [rv for rv in model.free_RVs if hasattr(rv.tag, "default_prior")]
    names = ", ".join(dict.fromkeys(repr(rv.tag.default_prior) for rv in defaults))
    note = (
        f"Bambi's default priors for {names} depend on the data, so this is not strictly a marginal "
        "likelihood. They are wide, which favours the smaller model; set your own with priors=."
    )
    return [note] if names else []


def _along_beta(by_power: pd.DataFrame, beta: float) -> pd.DataFrame:
    powers = by_power.index.to_numpy()
    log_z, se, likelihood, likelihood_se = by_power.to_numpy().T
    betas = powers / powers[-1] * beta
    fit = powers * likelihood
    fit_se = powers * likelihood_se
    columns = {
        "beta": betas,
        "log_partition": log_z,
        "se": se,
        "kl": fit - log_z,
        "kl_se": np.hypot(fit_se, se),
    }
    return pd.DataFrame(columns | {"risk": -fit / betas, "risk_se": fit_se / betas})
