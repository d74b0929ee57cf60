"""The checks on each likelihood."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.analytic.quadrature import orthogonal_features
from ppl_gibbs.comparison.judge import diagnostics_check, planted, within
from ppl_gibbs.errors import InputError
from ppl_gibbs.jobs.runner import seed_for
from ppl_gibbs.problem.likelihoods import BUILT_IN, resolve
from ppl_gibbs.problem.model_file import likelihoods_in
from ppl_gibbs.problem.pointwise import Pointwise
from ppl_gibbs.report.record import Check

from .. import limit
from ..jobs import joined
from ..settings import LikelihoodSettings
from ..suite import Suite
from . import jobs

# Data sets at each multiple of n. Below the least n, the expansion's next term would hide the rate.
_DRAWS_BY_MULTIPLE = {2: 50, 1: 80, 0.5: 120, 0.25: 160}
_LEAST_N = 80


class LikelihoodSuite(Suite):
    def __init__(self, settings: LikelihoodSettings):
        if settings.p < settings.n:
            raise InputError("The setting p must be at least n, as the exact answers need orthogonal rows.")
        self.likelihoods = [
            likelihood
            for item in settings.likelihoods or BUILT_IN
            for likelihood in (likelihoods_in(item) if str(item).endswith(".py") else [resolve(item)])
        ]
        names = [likelihood.name for likelihood in self.likelihoods]
        shown = settings.model_dump(exclude={"likelihoods"}) | {"likelihoods": names}
        super().__init__(
            "Non-Gaussian likelihoods against exact answers", shown, settings.seed, 16 * len(names)
        )

    def plan(self) -> None:
        n = self.settings["n"]
        p = self.settings["p"]
        problems = {}
        for likelihood in self.likelihoods:
            name = likelihood.name
            rng = np.random.default_rng(seed_for(self.seed, name))
            # Each class has its own latents, so a quarter of the rows makes a problem of similar size.
            rows = n // 4 if likelihood.per_class else n
            features = orthogonal_features(rows, p, jobs.LATENT_SD / jobs.PRIOR_SD, rng)
            for intercept in (False,) if likelihood.per_class else (False, True):
                problems[name], _ = jobs.simulated(likelihood, features, intercept, rng)
                self.add(
                    f"evidence, {name}" + ", shared latent" * intercept, jobs.sampled, problem=problems[name]
                )
            self.add(f"NUTS, {name}", jobs.nuts, problem=problems[name])
            for width in (max(n // 2, 1), p):
                features = jobs.correlated_features(rows, width, seed_for(self.seed, name, width))
                correlated, _ = jobs.simulated(likelihood, features, False, rng)
                self.add(f"correlated, {name}, p = {width}", jobs.beside_analytic, problem=correlated)
            for multiple, count in {} if likelihood.per_class else _DRAWS_BY_MULTIPLE.items():
                size = int(multiple * np.clip(n, _LEAST_N, 400))
                shape = {"n": size, "p": min(size * p // n, 4 * size), "count": count}
                self.add(
                    f"limit, {name}, n = {size}",
                    jobs.towards_the_limit,
                    pointwise=Pointwise(likelihood),
                    **shape,
                )
            if likelihood.distribution:
                small = {"pointwise": Pointwise(likelihood), "simulations": self.settings["simulations"]}
                self.add(f"calibration, {name}", jobs.calibration, **small)
                if not any(job.name == "planted, calibration" for job in self.jobs):
                    self.add("planted, calibration", jobs.calibration, **small, prior_factor=1 / 3)
        first = next(iter(problems.values()))
        for fault in jobs.FAULTS[: 2 + first.intercept]:
            self.add(f"planted, {fault}", jobs.sampled, problem=first, fault=fault)

    def evidence_beside_nuts(self, name: str) -> dict[str, Any]:
        return self.results.get(f"evidence, {name}, shared latent") or self.results[f"evidence, {name}"]

    def limits(self) -> dict[str, list[dict[str, Any]]]:
        """By likelihood, the runs at each n."""
        runs = {
            likelihood.name: list(self.runs(f"limit, {likelihood.name}, n = ").values())
            for likelihood in self.likelihoods
        }
        return {name: own for name, own in runs.items() if own and all("limit" in run for run in own)}

    def assess(self) -> Iterator[Check]:
        for name, run in self.runs("correlated, ").items():
            yield from self.judge.against_analytic(f"sampled against analytic, {name}", run, run["analytic"])
        for name, runs in self.limits().items():
            yield from limit.checks(self.judge, f"analytic against the limit, {name}", runs)
            title = f"the distance to the limit falls as 1/√n, {name}"
            yield self.judge.rate(title, limit_errors(runs), -0.5, limit.doubts(runs))
        for name, run in self.runs("evidence, ").items():
            yield from self.judge.against_exact(f"evidence, {name}", run)
        for name, run in self.runs("NUTS, ").items():
            yield from self._nuts_checks(name, run, self.evidence_beside_nuts(name))
        ranks = self.runs("calibration, ")
        faults = self.runs("planted, ")
        for name, own in ranks.items():
            yield self._uniformity(f"calibration, {name}", own)
        if len(ranks) > 1:
            yield self._uniformity(
                "calibration, all likelihoods pooled", np.concatenate(list(ranks.values()))
            )
        for fault in jobs.FAULTS:
            if fault in faults:
                yield planted(fault, [*self.judge.against_exact("evidence", faults[fault])])
        if ranks:
            yield planted(
                "a prior three times too narrow", [self._uniformity("calibration", faults["calibration"])]
            )

    def _nuts_checks(self, name: str, run: dict[str, Any], sampled: dict[str, Any]) -> Iterator[Check]:
        judge = self.judge
        doubts = run["reasons"]
        fit = run["fit"]
        yield diagnostics_check(f"NUTS, {name}: diagnostics", run)
        yield judge.worst(
            f"NUTS, {name}: latent means and variances", **joined(*run["moments"].values()), doubts=doubts
        )
        name = f"NUTS against the evidence, {name}: mean log likelihood"
        se = np.hypot(fit["se"], sampled["fit_se"])
        yield judge.near(
            name,
            fit["mean"],
            sampled["fit"],
            se,
            judge.sampled_threshold(sampled),
            fit["sd"] / 10,
            doubts + sampled["reasons"],
            slope=fit["sd"] ** 2,
        )

    def _uniformity(self, name: str, ranks: Any) -> Check:
        distance = max(stats.kstest(column, "uniform").statistic for column in np.transpose(ranks))
        allowed = float(stats.kstwo.isf(self.judge.level / len(ranks[0]), len(ranks)))
        detail = f"the largest Kolmogorov distance from uniform ranks, over {len(ranks)} data sets"
        return within(name, distance, 0.0, allowed, detail)


def limit_errors(runs: list[dict[str, Any]]) -> dict[int, Any]:
    """By n, each data set's BIC⁺ less the limit."""
    return {run["n"]: np.subtract(run["simulated"]["bic_plus"], run["limit"]["bic_plus"]) for run in runs}
