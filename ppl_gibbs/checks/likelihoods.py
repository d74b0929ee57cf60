"""The suite for other likelihoods: SMC and NUTS against quadrature, and simulation-based calibration."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.arrays import Array
from ppl_gibbs.checks.judge import MCSE_DOF, Judge, diagnostics_check, nuts_doubts, planted
from ppl_gibbs.checks.runs import as_record, estimate, mean_with_error, moment_scores, nuts_record
from ppl_gibbs.checks.settings import LikelihoodSettings
from ppl_gibbs.checks.suite import Suite
from ppl_gibbs.errors import InputError
from ppl_gibbs.exact.quadrature import orthogonal_features, quadrature
from ppl_gibbs.jobs.runner import seed_for
from ppl_gibbs.problem.likelihoods import BUILT_IN, Likelihood, resolve
from ppl_gibbs.problem.model_file import likelihoods_in
from ppl_gibbs.problem.priors import is_prior
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.panels import errors_panel, scores_panel
from ppl_gibbs.report.record import Chains, Check, Figure, Panel, Section, Series, Table

_PRIOR_SD, _LATENT_SD, _INTERCEPT_SD, _CLASSES = 0.3, 1.5, 1.0, 3
_TYPICAL = {"noise_sd": 0.5, "trials": 8, "dispersion": 3.0}
_CALIBRATION_SHAPE = (12, 3)
_FAULTS = ("β off by a tenth", "the prior counted twice", "a dropped intercept")


def simulated(
    likelihood: Likelihood, features: Array, intercept: bool, rng: np.random.Generator
) -> tuple[Regression, Array]:
    """A problem drawn from its own prior and likelihood, and the weights that made it."""
    parameters: dict[str, Any] = {
        name: _TYPICAL.get(name, 1.0) if value is None or is_prior(value) else value
        for name, value in likelihood.parameters.items()
    }
    per_class = (_CLASSES,) if likelihood.per_class else ()
    weights = rng.normal(0, _PRIOR_SD, (features.shape[1], *per_class))
    eta = features @ weights + intercept * rng.normal(0, _INTERCEPT_SD)
    options: dict[str, Any] = {"classes": range(_CLASSES)} if per_class else {}
    options |= {"prior_sd": _PRIOR_SD, "intercept": intercept, "intercept_sd": _INTERCEPT_SD}
    return Regression(
        features, likelihood.draw(eta, rng, **parameters), likelihood, **options, **parameters
    ), weights


def smc_job(problem: Regression, seed: int, fault: str | None = None) -> dict[str, Any]:
    exact = quadrature(problem)
    faulty = copy.copy(problem)
    faulty.prior_sd /= np.sqrt(2) if fault == _FAULTS[1] else 1
    faulty.intercept &= fault != _FAULTS[2]
    model = faulty.model(1.1 * problem.n if fault == _FAULTS[0] else None)
    return as_record(estimate(model, seed)) | {
        "exact": exact.log_partition,
        "exact_kl": exact.kl,
        "grid_error": exact.error,
    }


def nuts_job(problem: Regression, seed: int) -> dict[str, Any]:
    from ppl_gibbs.sampling.nuts import run_nuts

    exact = quadrature(problem)

    def quantities(posterior: Any) -> Array:
        eta = np.moveaxis(np.tensordot(problem.features, posterior["w"].values, (1, 2)), 0, 2)
        eta = eta + posterior["intercept"].values[..., None] if problem.intercept else eta
        y = np.broadcast_to(problem.responses, eta.shape[:3])
        fit = problem.likelihood.evaluate(eta, y, **problem.parameters).sum(axis=2)
        return np.dstack([eta.reshape(*eta.shape[:2], -1), fit])

    run = run_nuts(problem.model(), seed, quantities)
    eta, fit = run.quantities[..., :-1], run.quantities[..., -1]
    scores = moment_scores(eta, exact.mean.ravel(), exact.variance.ravel())
    return nuts_record(run, {"η[0]": eta[..., 0], "log likelihood": fit}) | {
        "scores": scores,
        "fit": mean_with_error(fit),
    }


def calibration_job(
    likelihood: Likelihood, simulations: int, seed: int, prior_factor: float = 1
) -> dict[str, Any]:
    """Where the true weights fall among the posterior's draws: uniformly, if model and sampler are right."""
    ranks, rng = [], np.random.default_rng(seed)
    features = rng.normal(0, 2, _CALIBRATION_SHAPE)
    for index in range(simulations):
        problem, truth = simulated(likelihood, features, False, rng)
        problem.prior_sd *= prior_factor
        result = problem.evidence(seed=seed + index, route="fitted")
        draws = np.concatenate([truth[None], problem.predictor(result).coefficients[::8]])
        eta = np.moveaxis(np.tensordot(problem.features, draws, (1, 1)), 0, 1)
        fit = problem.likelihood.evaluate(
            eta, np.broadcast_to(problem.responses, eta.shape[:2]), **problem.parameters
        )
        flat = draws.reshape(len(draws), -1)
        statistics = np.column_stack([flat[:, 0], np.sum(flat**2, axis=1), fit.sum(axis=1)])
        ranks.append((np.sum(statistics[1:] < statistics[0], axis=0) + rng.random(3)) / len(draws))
    return {"ranks": ranks}


@dataclass
class LikelihoodSuite(Suite):
    likelihoods: list[Likelihood] = field(default_factory=list)

    @classmethod
    def of(cls, settings: LikelihoodSettings) -> "LikelihoodSuite":
        if settings.p < settings.n:
            raise InputError("The setting p must be at least n, as the exact answers need orthogonal rows.")
        likelihoods = [
            likelihood
            for item in settings.likelihoods or BUILT_IN
            for likelihood in (likelihoods_in(item) if str(item).endswith(".py") else [resolve(item)])
        ]
        shown = settings.model_dump(exclude={"likelihoods"}) | {
            "likelihoods": [item.name for item in likelihoods]
        }
        return cls(
            "Non-Gaussian likelihoods against exact answers", settings.seed, shown, likelihoods=likelihoods
        )

    def plan(self) -> None:
        n, p = self.settings["n"], self.settings["p"]
        self.judge, problems = Judge(8 * len(self.likelihoods)), {}
        for likelihood in self.likelihoods:
            name, rng = likelihood.name, np.random.default_rng(seed_for(self.seed, likelihood.name))
            # Each class has its own latents, so a quarter of the rows makes a problem of similar size.
            rows = n // 4 if likelihood.per_class else n
            features = orthogonal_features(rows, p, _LATENT_SD / _PRIOR_SD, rng)
            for intercept in (False,) if likelihood.per_class else (False, True):
                problems[name], _ = simulated(likelihood, features, intercept, rng)
                self.add(f"SMC, {name}" + ", shared latent" * intercept, smc_job, problem=problems[name])
            self.add(f"NUTS, {name}", nuts_job, problem=problems[name])
            if likelihood.distribution:
                small = {"likelihood": likelihood, "simulations": self.settings["simulations"]}
                self.add(f"calibration, {name}", calibration_job, **small)
                if not any(job.name == "planted, calibration" for job in self.jobs):
                    self.add("planted, calibration", calibration_job, **small, prior_factor=1 / 3)
        first = next(iter(problems.values()))
        self.faults = _FAULTS[: 2 + first.intercept]
        for fault in self.faults:
            self.add(f"planted, {fault}", smc_job, problem=first, fault=fault)

    def assess(self) -> None:
        self._evidence()
        self._moments()
        faults = [
            planted(fault, self._smc_checks("SMC", self.results[f"planted, {fault}"]))
            for fault in self.faults
        ]
        if "planted, calibration" in self.results:
            self._calibration()
            faults.append(
                planted(
                    "a prior three times too narrow",
                    [self._uniformity("calibration", self.results["planted, calibration"])],
                )
            )
        self.add_faults(
            faults, "Each mistake was put into the model of the first likelihood that it applies to"
        )

    def _runs(self, prefix: str) -> dict[str, Any]:
        return {
            name.removeprefix(prefix): run for name, run in self.results.items() if name.startswith(prefix)
        }

    def _smc_checks(self, name: str, run: dict[str, Any]) -> list[Check]:
        return [
            self.judge.estimate(f"{name}: log Z", run, "log_partition", run["exact"], run["grid_error"]),
            self.judge.estimate(f"{name}: KL", run, "kl", run["exact_kl"], run["grid_error"]),
        ]

    def _evidence(self) -> None:
        rows = []
        for name, run in self._runs("SMC, ").items():
            self.checks += self._smc_checks(f"SMC, {name}", run)
            rows.append(
                {
                    "likelihood": name,
                    "exact log Z": run["exact"],
                    "error": run["log_partition"] - run["exact"],
                    "se": run["se"],
                }
                | {
                    "exact KL": run["exact_kl"],
                    "KL error": run["kl"] - run["exact_kl"],
                    "KL se": run["kl_se"],
                    "stages": run["diagnostics"]["stages"],
                }
            )
        panels = [
            errors_panel(
                title,
                [row["likelihood"].split(",")[0] for row in part],
                [row["error"] for row in part],
                [row["se"] for row in part],
            )
            for title, shared in [("Independent latents", False), ("With a shared latent", True)]
            if (part := [row for row in rows if ("shared" in row["likelihood"]) == shared])
        ]
        self.sections.append(
            Section(
                title="The evidence",
                text="When the rows of the features are orthogonal, the latents are independent under the prior, and the evidence "
                "is a product of one-dimensional integrals. An intercept, shared by all rows, adds real correlation and one outer "
                "integral. The sampler knows neither fact. The categorical model has three classes and a quarter of the rows.",
                figures=[Figure(name="evidence", caption="SMC minus quadrature.", panels=panels)],
                tables=[Table.from_rows(rows)],
            )
        )

    def _moments(self) -> None:
        runs, rows = self._runs("NUTS, "), []
        for name, run in runs.items():
            smc = self.results.get(f"SMC, {name}, shared latent") or self.results[f"SMC, {name}"]
            doubts, fit, scores = nuts_doubts(run), run["fit"], np.concatenate(list(run["scores"].values()))
            threshold, se = (
                self.judge.sampled_threshold(len(smc["diagnostics"]["replicates"])),
                np.hypot(fit["se"], smc["fit_se"]),
            )
            self.checks += [
                diagnostics_check(f"NUTS, {name}: diagnostics", run),
                self.judge.worst(
                    f"NUTS, {name}: latent means and variances",
                    scores,
                    self.judge.threshold(MCSE_DOF, len(scores)),
                    doubts,
                ),
                self.judge.near(
                    f"NUTS against SMC, {name}: mean log likelihood",
                    fit["mean"],
                    smc["fit"],
                    se,
                    threshold,
                    fit["sd"] / 10,
                    doubts + smc["reasons"],
                ),
            ]
            rows.append(
                {
                    "likelihood": name,
                    "quadrature": smc["exact"] + smc["exact_kl"],
                    "NUTS": fit["mean"],
                    "NUTS se": fit["se"],
                    "SMC": smc["fit"],
                    "SMC se": smc["fit_se"],
                }
            )
        panels = [
            scores_panel(
                title, {"all likelihoods": np.concatenate([run["scores"][kind] for run in runs.values()])}
            )
            for kind, title in [("mean", "Means"), ("variance", "Variances")]
        ]
        last = list(runs)[-1]
        self.sections.append(
            Section(
                title="The posterior",
                text="NUTS samples each model as it is written. Each latent's mean and variance are compared with quadrature, "
                "and the mean log likelihood with SMC's.",
                figures=[
                    Figure(name="moments", caption="Correct draws follow the diagonal.", panels=panels),
                    Figure(
                        name="chains",
                        caption=f"ArviZ's trace, rank and energy plots for {last}.",
                        chains=Chains(**runs[last]["chains"]),
                    ),
                ],
                tables=[Table.from_rows(rows, "The mean log likelihood")],
            )
        )

    def _uniformity(self, name: str, run: dict[str, Any]) -> Check:
        ranks = np.array(run["ranks"])
        distance = max(stats.kstest(column, "uniform").statistic for column in ranks.T)
        allowed = float(stats.kstwo.isf(self.judge.level / ranks.shape[1], len(ranks)))
        detail = f"the largest Kolmogorov distance from uniform ranks, over {len(ranks)} data sets"
        return Check(
            name=name,
            status="pass" if distance <= allowed else "fail",
            measured=distance,
            expected=0.0,
            tolerance=allowed,
            detail=detail,
        )

    def _calibration(self) -> None:
        runs = self._runs("calibration, ")
        self.checks += [self._uniformity(f"calibration, {name}", run) for name, run in runs.items()]
        pooled = {"ranks": np.concatenate([run["ranks"] for run in runs.values()])}
        if len(runs) > 1:
            self.checks.append(self._uniformity("calibration, all likelihoods pooled", pooled))
        panels = []
        for column, title in enumerate(["One weight", "The weights' norm", "The log likelihood"]):
            series = [Series(x=[0, 1], y=[0, 1], style="dashed", colour=-1)]
            for colour, (label, run) in enumerate(
                {"all likelihoods": pooled, "planted fault": self.results["planted, calibration"]}.items()
            ):
                ranks = np.sort(np.array(run["ranks"])[:, column])
                series.append(
                    Series(label=label, x=ranks, y=np.arange(1, len(ranks) + 1) / len(ranks), colour=colour)
                )
            panels.append(
                Panel(
                    title=title, xlabel="rank of the true value", ylabel="share of data sets", series=series
                )
            )
        self.sections.append(
            Section(
                title="Simulation-based calibration",
                text="Weights are drawn from the prior and data from the likelihood, at n = {} and p = {}. The true values must "
                "then rank uniformly among SMC's posterior draws. A loss defines no such data, so it is left out.".format(
                    *_CALIBRATION_SHAPE
                ),
                figures=[
                    Figure(name="calibration", caption="Uniform ranks follow the diagonal.", panels=panels)
                ],
            )
        )
