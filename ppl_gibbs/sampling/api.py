"""`evidence`: from a PyMC model to its marginal likelihood."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_gibbs.arrays import Array
from ppl_gibbs.batches import Batched
from ppl_gibbs.cores import one_blas_thread, own_warning_filters
from ppl_gibbs.errors import ModelError, positive, unknown, whole
from ppl_gibbs.sampling.data_key import exact_digest
from ppl_gibbs.sampling.engine.diagnose import lost_to_overflow
from ppl_gibbs.sampling.engine.estimator import Estimate, Estimator
from ppl_gibbs.sampling.engine.replicates import summarise
from ppl_gibbs.sampling.engine.survey import WHOLE_PRIOR, Survey, survey
from ppl_gibbs.sampling.result import Evidence
from ppl_gibbs.sampling.reuse import coverage_note, reuse
from ppl_gibbs.sampling.translate.density import LIKELIHOOD, PRIOR, Density
from ppl_gibbs.sampling.translate.draws import Labels, named_draws, numbers_per_draw
from ppl_gibbs.sampling.translate.graph import snapshot
from ppl_gibbs.sampling.translate.observed import count_observations, data_key, observations
from ppl_gibbs.sampling.translate.prior import Prior
from ppl_gibbs.sampling.translate.prior_scale import Widening
from ppl_gibbs.sampling.translate.reduction import reduced
from ppl_gibbs.sampling.translate.vague_priors import tamed

ROUTES = ("auto", "fitted", "prior")
_DEFAULT_SECONDS = 60
_FEWEST_EVALUATIONS = 2_000_000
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
) -> Evidence:
    """Estimate the log marginal likelihood of a continuous PyMC model, with an error and a verdict.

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
        The number of gradient evaluations after which no more work is started. The default is about a
        minute's worth, judged from the model's size, and at least two million.
    route
        "fitted" or "prior" runs that route alone, without the check of one against the other.
    beta
        The inverse temperature; the likelihood is raised to β/n. The default is the model's own.
    prior_scale
        A factor on the scale of every prior that has a fixed one.
    """
    if route not in ROUTES:
        raise unknown("route", route, ROUTES)
    job = Estimation(model, seed, target_se, potentials, budget, beta, prior_scale)
    return job.run(route, posterior, path)


def require_options(options: Mapping[str, Any]) -> None:
    """For callers that hand their options on to `evidence`."""
    known = list(inspect.signature(evidence).parameters)[1:]
    for name in options.keys() - known:
        raise unknown("option", name, known)


class Estimation:
    """One call of `evidence`."""

    def __init__(
        self,
        model: pm.Model,
        seed: int = 0,
        target_se: float = 0.1,
        potentials: Mapping[str, str] | None = None,
        budget: int | None = None,
        beta: float | None = None,
        prior_scale: float = 1.0,
    ):
        self.target_se = positive("target_se", target_se)
        self.budget = None if budget is None else positive("budget", budget)
        self.rng = np.random.default_rng(whole("seed", seed, 0))
        self.settings = {"seed": int(seed), "target_se": self.target_se, "prior_scale": float(prior_scale)}
        self.graph = snapshot(model, potentials)
        self.notes: list[str] = []
        if positive("prior_scale", prior_scale) != 1:
            self._widen(prior_scale)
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
        self.graph, self.notes = widening.apply(factor), widening.notes

    def run(
        self,
        route: str = "auto",
        posterior: xr.DataTree | None = None,
        path: bool = False,
        replicates: int = 8,
    ) -> Evidence:
        """Validation may also take the route "poor fit", and ask for more `replicates` than are needed."""
        with one_blas_thread(), own_warning_filters(), np.errstate(all="ignore"):
            return self._run(route, posterior, path, replicates)

    def _run(self, route: str, posterior: xr.DataTree | None, path: bool, replicates: int) -> Evidence:
        if not self.graph.latents:
            return self._without_parameters(path)
        density = Density(tamed(reduced(self.graph)))
        self.budget = self.budget or max(_DEFAULT_SECONDS / density.seconds, _FEWEST_EVALUATIONS)
        with density.compiling():
            prior = Prior(density.graph, density.size, self.rng)
        given = None if posterior is None else reuse(self.graph, density, posterior, self.weights, self.rng)

        normaliser, found_prior = self._normaliser(density, prior, self.budget / 2)
        prior_se = min(normaliser.sampling_se, self.target_se / 2) if normaliser else 0
        target_se = math.sqrt(self.target_se**2 - prior_se**2)
        if not prior.exact and not found_prior:
            found_prior = survey(density, prior, WHOLE_PRIOR, self.rng, None)

        found = survey(density, prior, self.weights, self.rng, given)
        estimator = Estimator(
            found,
            found_prior,
            target_se,
            self.budget,
            self.rng,
            replicates,
            bool(normaliser and normaliser.has_funnel),
        )
        if route == "auto":
            estimate = estimator.automatic(None if given is None else given[::4])
            found = estimator.found
        else:
            alone = {
                "fitted": estimator.from_fits,
                "prior": estimator.from_prior,
                "poor fit": estimator.from_poor_fit,
            }
            estimate = alone[route]()
        if not np.isfinite(estimate.log_z):
            raise ModelError("No particle reached a point of positive density; " + " ".join(estimate.reasons))

        reasons, notes, table = list(estimate.reasons), [], None
        if normaliser:
            reasons += [f"In normalising the prior: {reason}" for reason in normaliser.reasons]
        if path:
            estimator.budget += self.budget
            tempered = estimate if estimate.route == "prior" else estimator.from_prior()
            table = self._path(tempered)
            if tempered is not estimate:
                reasons += [f"Along the path: {reason}" for reason in tempered.reasons]
                if abs(tempered.log_z - estimate.log_z) > 4 * math.hypot(tempered.se, estimate.se) + 0.02:
                    reasons.append(
                        "The path from the prior ends at another value than the route from the fit."
                    )
        ours = np.concatenate(estimate.replicates.draws(128, self.rng, moves=0))
        reasons += lost_to_overflow(density, ours, found.sites, self.weights)
        if given is not None:
            notes += coverage_note(given, density.values(ours, found.sites, found.power))
        return self._result(found, estimate, normaliser, reasons, notes, table)

    def _normaliser(
        self, density: Density, prior: Prior, budget: float
    ) -> tuple[Estimate | None, Survey | None]:
        """The prior's mass, unless that is one by construction; and its survey, if that is of all of it."""
        is_valid = prior.can_be_drawn or bool(
            np.isfinite(density.evaluate(density.plain(WHOLE_PRIOR), prior.rough_draws).terms[:, PRIOR]).all()
        )
        part = prior.unnormalised_part(is_valid)
        if part is None:
            return None, None
        if not (is_whole := part is density.graph):
            density = Density(part)
            prior = Prior(part, density.size, self.rng)
        found = survey(density, prior, WHOLE_PRIOR, self.rng, None)
        mass = Estimator(found, None, self.target_se / 2, budget, self.rng).automatic()
        points = np.concatenate(mass.replicates.draws(128, self.rng, moves=0))
        mass.reasons += lost_to_overflow(density, points, found.sites, WHOLE_PRIOR)
        return mass, found if is_whole else None

    def _result(
        self,
        found: Survey,
        estimate: Estimate,
        normaliser: Estimate | None,
        reasons: list[str],
        notes: list[str],
        table: pd.DataFrame | None,
    ) -> Evidence:
        density, replicates = found.density, estimate.replicates
        log_prior_mass, prior_se = (normaliser.log_z, normaliser.sampling_se) if normaliser else (0.0, 0.0)
        log_z, se = estimate.log_z - log_prior_mass, math.hypot(estimate.se, prior_se)
        fit, fit_se = (found.power * replicates.summary[name] for name in ("likelihood", "likelihood_se"))
        rng, labels = self.rng.spawn(1)[0], self.labels

        def draws() -> xr.DataTree:
            count = int(np.clip(_MOST_POSTERIOR_NUMBERS // (4 * numbers_per_draw(density.graph)), 100, 1000))
            with one_blas_thread(), np.errstate(all="ignore"):
                points = replicates.draws(count, rng)
                values = density.values(np.concatenate(points), found.sites, found.power).reshape(
                    points.shape
                )
                return named_draws(density.graph, density.layout, labels, values, rng)

        diagnostics = {
            "route": estimate.route,
            "dimensions": density.size,
            "modes": len(found.modes.fits),
            "stages": max(len(plan.stages) for plan in replicates.plans) - 1,
            "resamplings": float(np.mean([trace[:, 2].sum() for trace in replicates.traces])),
            "particles": replicates.particles,
            "replicates": (replicates.log_zs - log_prior_mass).tolist(),
            "missed_mass": estimate.missed_mass,
            "log_prior_mass": log_prior_mass,
            "evaluations": density.evaluations,
        }
        return self._evidence(log_z, se, fit, fit_se, reasons, notes, diagnostics, table, draws)

    def _evidence(
        self,
        log_z: float,
        se: float,
        fit: float,
        fit_se: float,
        reasons: list[str],
        notes: list[str],
        diagnostics: dict[str, Any],
        table: pd.DataFrame | None,
        draws: Callable[[], xr.DataTree],
    ) -> Evidence:
        return Evidence(
            log_partition=log_z,
            se=se,
            kl=fit - log_z,
            kl_se=math.hypot(se, fit_se),
            fit=fit,
            fit_se=fit_se,
            n=self.n,
            beta=self.beta,
            reasons=reasons,
            notes=[*self.notes, *notes],
            observations=exact_digest(list(observations(self.graph).values())),
            data_key=self.data_key,
            is_loss=self.is_loss,
            diagnostics=diagnostics,
            settings=self.settings | {"budget": int(self.budget or 0), "potentials": self.graph.roles},
            path=table,
            _draws=draws,
        )

    def _without_parameters(self, path: bool) -> Evidence:
        """A point hypothesis: the evidence is the likelihood."""
        graph = self.graph
        names = graph.likelihood_terms
        terms = dict(zip(names, Batched([graph.log_terms[name] for name in names])(1, self.rng), strict=True))
        for name, term in terms.items():
            if not np.isfinite(term).all():
                raise ModelError(f"The log density of {name!r} is not finite at the data.")
        log_z = float(self.weights[LIKELIHOOD] * sum(term.sum() for term in terms.values()))
        pointwise = self.labels.dataset({name: term[None] for name, term in terms.items()}, ["chain", "draw"])
        data = self.labels.dataset(observations(graph), [])
        tree = xr.DataTree.from_dict({"observed_data": data, "log_likelihood": pointwise})
        diagnostics = {"route": "exact", "dimensions": 0, "replicates": [log_z]}
        shares = np.geomspace(0.01, 1, 9)
        exact = {"log_z": shares * log_z, "se": 0 * shares, "likelihood": log_z, "likelihood_se": 0.0}
        table = _path_table(exact, shares, shares * self.beta) if path else None
        return self._evidence(log_z, 0.0, log_z, 0.0, [], [], diagnostics, table, lambda: tree)

    def _path(self, tempered: Estimate) -> pd.DataFrame:
        powers = np.array([stage.weights[LIKELIHOOD] for stage in tempered.replicates.plans[0].stages])
        first = np.count_nonzero(powers == 0)
        traces = np.array(tempered.replicates.traces)
        pooled = summarise(traces[:, first:, 0], traces[:, first:, 1], traces[:, [first - 1], 0])
        return _path_table(pooled, powers[first:], powers[first:] / powers[-1] * self.beta)


def _path_table(pooled: dict[str, Any], powers: Array, betas: Array) -> pd.DataFrame:
    fit, fit_se = powers * pooled["likelihood"], powers * pooled["likelihood_se"]
    return pd.DataFrame(
        {
            "beta": betas,
            "log_partition": pooled["log_z"],
            "se": pooled["se"],
            "kl": fit - pooled["log_z"],
            "kl_se": np.hypot(fit_se, pooled["se"]),
            "risk": -fit / betas,
            "risk_se": fit_se / betas,
        }
    )
