"""`evidence`: from a PyMC model to its marginal likelihood."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_gibbs.errors import ModelError, positive, unknown, whole
from ppl_gibbs.support.process import one_blas_thread, own_warning_filters
from ppl_gibbs.support.status_line import status_line

from .data_key import exact_digest
from .from_pymc.clusters import Clusters
from .from_pymc.draws import Labels, named_draws, numbers_per_draw
from .from_pymc.graph import ModelGraph, snapshot
from .from_pymc.graph_target import GraphTarget
from .from_pymc.model_target import with_a_target
from .from_pymc.observed import count_observations, data_key, observations
from .from_pymc.prior import unnormalised_part
from .from_pymc.prior_scale import Widening
from .from_pymc.reduction import reduced
from .from_pymc.stepped import with_steps
from .from_pymc.symmetry import in_any_order, in_one_order
from .from_pymc.vague_priors import tamed
from .from_pymc.walks import with_positions
from .monte_carlo.density import LIKELIHOOD
from .monte_carlo.effort import Effort, OutOfTime
from .monte_carlo.loop import NoEstimate
from .monte_carlo.sampler import Answer, Sampler
from .result import Evidence
from .reuse import coverage_note, reuse

ROUTES = ("auto", "fitted", "prior")
_DEFAULT_SECONDS = 60
# Nominal seconds of work that two cores finish in a second.
_WORK_A_SECOND = 2
_MOST_POSTERIOR_NUMBERS = 25_000_000


def evidence(
    model: pm.Model,
    *,
    seed: int = 0,
    target_se: float = 0.1,
    potentials: Mapping[str, str] | None = None,
    posterior: xr.DataTree | None = None,
    path: bool = False,
    budget: int | None = None,
    route: Literal["auto", "fitted", "prior"] = "auto",
    beta: float | None = None,
    prior_scale: float = 1.0,
    max_seconds: float | None = None,
    progress: bool = True,
) -> Evidence:
    """Estimate the log marginal likelihood of a PyMC model, with an error and a verdict.

    Parameters
    ----------
    target_se
        Work is added until the standard error, in nats, is no more than this.
    potentials
        Each Potential's role: "prior" (the prior is then normalised again) or "likelihood".
    posterior
        A `pm.sample` result for this model, used to start the search and as a further check.
    path
        Also temper from the prior, to give log Z, KL and risk along β as `result.path`.
    budget
        The number of gradient evaluations after which no more work is started. The default is what
        fits into `max_seconds`, judged from the model's size.
    route
        "fitted" or "prior" runs that route alone, without the check of one against the other.
    beta
        The inverse temperature; the likelihood is raised to β/n. The default is the model's own.
    prior_scale
        Widen the priors by this factor, each effect once however the model is spelled.
    max_seconds
        Stop after this long, with the best estimate so far. The default is 60, or no limit beside a `budget`.
    progress
        Show a line of progress in a terminal or a notebook, once the call has lasted a few seconds.
    """
    if route not in ROUTES:
        raise unknown("route", route, ROUTES)
    prepared = PreparedModel(
        model, seed, target_se, potentials, budget, beta, prior_scale, max_seconds, progress
    )
    return prepared.run(route, posterior, path=path)


def require_options(options: Mapping[str, Any]) -> None:
    """For callers that hand their options on to `evidence`."""
    known = list(inspect.signature(evidence).parameters)[1:]
    for name in options.keys() - known:
        raise unknown("option", name, known)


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
    ):
        self.target_se = positive("target_se", target_se)
        self.budget = None if budget is None else positive("budget", budget)
        seconds = _DEFAULT_SECONDS if max_seconds is None else positive("max_seconds", max_seconds)
        is_timed = budget is None or max_seconds is not None
        self.effort = Effort(_WORK_A_SECOND * seconds, seconds if is_timed else math.inf)
        self._progress = progress
        self.rng = np.random.default_rng(whole("seed", seed, 0))
        self.settings = {"seed": int(seed), "target_se": self.target_se, "prior_scale": float(prior_scale)}
        self.settings["budget"] = int(self.budget or 0)
        self.graph = snapshot(model, potentials)
        self.notes: list[str] = []
        if positive("prior_scale", prior_scale) != 1:
            self._widen(prior_scale)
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
        self.is_loss = any(name not in tempering for name in self.graph.potentials_in("likelihood")) or any(
            getattr(rv.tag, "is_loss", False) for rv in model.observed_RVs
        )

    def _widen(self, factor: float) -> None:
        widening = Widening(self.graph)
        if self.graph.latents and not widening.widened:
            raise ModelError(" ".join(widening.notes) or "No prior of this model has a scale.")
        self.graph = widening.apply(factor)
        self.notes = widening.notes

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
                graph = with_steps(with_positions(tamed(reduced(self.graph))))
                sampled = partial(self._sampled, graph, route=route, posterior=posterior, options=options)
                if route == "auto" and (ordered := in_one_order(graph)) is not graph:
                    with suppress(NoEstimate):
                        if (result := with_a_target(ordered, sampled)).reliable or effort.ran_out_of_time:
                            return result
                return with_a_target(graph, sampled)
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
        if part := unnormalised_part(graph, sampler.has_valid_parameters()):
            sampler.prior_mass = self._prior_mass(sampler if part is graph else None, part)
        answer, draw = sampler.integrate(self.weights, self.target_se, witnesses=given, **options)
        notes = []
        if effort.ran_out_of_time:
            notes.append(f"The clock ended the run after {effort.max_seconds:g} s, so a rerun may differ.")
        notes += [] if given is None else coverage_note(given, answer.some_draws)
        if graph.discrete:
            names = ", ".join(map(repr, graph.discrete))
            notes.append(f"KL, fit and β refer to the likelihood with {names} summed out.")
        labels, rng = self.labels, rng.spawn(1)[0]

        def draws() -> xr.DataTree:
            count = int(np.clip(_MOST_POSTERIOR_NUMBERS // (4 * numbers_per_draw(graph)), 100, 1000))
            with effort.off_the_clock(), one_blas_thread(), np.errstate(all="ignore"):
                values = draw(count, rng)
                if target.graph is graph:
                    return named_draws(target, labels, values, rng)
                relabelled = in_any_order(target, graph, np.concatenate(values), rng)
                return named_draws(GraphTarget(graph), labels, relabelled.reshape(values.shape), rng)

        return self._evidence(answer, draws, notes)

    def _prior_mass(self, sampler: Sampler | None, part: ModelGraph) -> Answer:
        """Of a part of the prior, by the model's `sampler` if that part is the whole."""
        if not part.continuous:
            return Answer(float(GraphTarget(part).totals(np.empty((1, 0)))[0, :2].sum()), 0.0, 0.0, 0.0, {})
        if sampler:
            return sampler.mass_of_prior(self.target_se)
        return with_a_target(
            part, lambda target: Sampler(target, self.rng, self.effort).mass_of_prior(self.target_se)
        )

    def _unfinished(self) -> Answer:
        effort, size = self.effort, sum(map(math.prod, self.graph.shapes.values()))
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
            settings=self.settings | {"potentials": self.graph.roles},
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
