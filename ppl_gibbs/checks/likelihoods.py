"""The suite for other likelihoods: SMC and NUTS against quadrature, and simulation-based calibration."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.checks.judge import MCSE_DOF, Judge, diagnostics_check, nuts_doubts, planted
from ppl_gibbs.checks.likelihood_jobs import (
    CALIBRATION_SHAPE,
    FAULTS,
    LATENT_SD,
    PRIOR_SD,
    calibration_job,
    nuts_job,
    simulated,
    smc_job,
)
from ppl_gibbs.checks.settings import LikelihoodSettings
from ppl_gibbs.checks.suite import Suite
from ppl_gibbs.errors import InputError
from ppl_gibbs.exact.quadrature import orthogonal_features
from ppl_gibbs.jobs.runner import seed_for
from ppl_gibbs.problem.likelihoods import BUILT_IN, Likelihood, resolve
from ppl_gibbs.problem.model_file import likelihoods_in
from ppl_gibbs.report.panels import errors_panel, scores_panel
from ppl_gibbs.report.record import Chains, Check, Figure, Panel, Section, Series, Table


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
            features = orthogonal_features(rows, p, LATENT_SD / PRIOR_SD, rng)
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
        self.faults = FAULTS[: 2 + first.intercept]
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
                text="When the rows of the features are orthogonal, the latents are independent under the "
                "prior, and the evidence "
                "is a product of one-dimensional integrals. An intercept, shared by all rows, adds real "
                "correlation and one outer "
                "integral. The sampler knows neither fact. The categorical model has three classes and a "
                "quarter of the rows.",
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
                text="NUTS samples each model as it is written. Each latent's mean and variance are "
                "compared with quadrature, and the mean log likelihood with SMC's.",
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
                text="Weights are drawn from the prior and data from the likelihood, at (n, p) = "
                f"{CALIBRATION_SHAPE}. The true values must then rank uniformly among SMC's posterior "
                "draws. A loss defines no such data, so it is left out.",
                figures=[
                    Figure(name="calibration", caption="Uniform ranks follow the diagonal.", panels=panels)
                ],
            )
        )
