"""The checks on any Gaussian problems, and the default suite, which runs them on the paper's experiment."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl_gibbs.analytic import limits
from ppl_gibbs.comparison.judge import MOST_EVIDENCE_SE, Judge, diagnostics_check, most_kl_se, planted
from ppl_gibbs.comparison.sweeps import exact_grid
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.report.record import Check

from ..jobs import NUDGE, covariance_terms
from ..settings import DefaultSettings
from ..suite import Suite
from . import jobs, sampler_faults

# Along the path: each quantity's title, its sampled and exact columns, and its error.
PATH_COLUMNS = [
    ("log Z", "log_partition", "log_partition", "se"),
    ("KL", "kl", "kl", "kl_se"),
    ("risk", "risk", "expected_risk", "risk_se"),
]
_MOMENTS = {"mean": "posterior means", "variance": "posterior variances", "untouched": "untouched directions"}
_PEER_WIDTHS = (10, 50)
RATIOS = (0.5, 1.0, 2.0)
_DRAWS_BY_SIZE = {50: 200, 100: 120, 200: 80, 400: 50, 800: 30}


class ClosedFormSuite(Suite):
    def __init__(self, title: str, settings: dict[str, Any], problems: list[Problem], beta: float):
        """The narrowest problem comes first."""
        super().__init__(title, settings, settings["seed"], 7 * len(problems) + 13)
        self.problems = problems
        self.beta = beta
        # The hardest routes are run at one size: the widest up to 2n.
        self.focus = ([p for p in problems if p.p <= 2 * p.n] or problems[:1])[-1]
        self.smc_runs = {f"SMC, p = {problem.p}": (problem, beta) for problem in problems}
        self.smc_runs |= dict.fromkeys(["SMC from a poor fit", "SMC from the prior"], (self.focus, beta))
        self.smc_runs |= {f"SMC, β = {other:g}": (self.focus, other) for other in (beta / 4, beta * 4)}

    def plan(self) -> None:
        self.add("SMC from the prior", jobs.smc, problem=self.focus, beta=self.beta, route="prior", path=True)
        for problem in reversed(self.problems):
            self.add(f"NUTS, p = {problem.p}", jobs.nuts, **self._for_nuts(problem))
        for name, (problem, beta) in self.smc_runs.items():
            poor = {"route": "poor fit", "target_se": 0.05} if "poor" in name else {}
            if name != "SMC from the prior":
                self.add(name, jobs.smc, problem=problem, beta=beta, **poor)
        for fault in jobs.FAULTS:
            self.add(
                f"planted, SMC: {fault}",
                jobs.smc,
                problem=self.problems[0],
                beta=self.beta,
                fault=fault,
                route="fitted",
            )
        stuck = {"draws": 300, "tune": 10, "maxdepth": 2, "step_size_adapt_method": "0.002"}
        narrowest = self._for_nuts(self.problems[0])
        self.add("planted, NUTS", jobs.nuts, **narrowest, fault=jobs.FAULTS[0])
        self.add("planted, unmixed", jobs.nuts, **narrowest, **stuck)

    def _for_nuts(self, problem: Problem) -> dict[str, Any]:
        """The narrowest model is sampled as written, unless it is too ill-conditioned for NUTS."""
        conjugate = problem.conjugate
        precisions = conjugate.spectrum.squares * self.beta / problem.n + conjugate.penalty
        smallest = conjugate.penalty if problem.p >= problem.n else precisions.min()
        is_plain = problem is self.problems[0] and precisions.max() < 1e4 * smallest and problem.p <= 400
        return {"problem": problem, "beta": self.beta, "whiten": not is_plain}

    def assess(self) -> Iterator[Check]:
        for name in self.smc_runs:
            yield from self.judge.against_exact(name, self.results[name])
        for problem in self.problems:
            yield from self._nuts_checks(f"NUTS, p = {problem.p}", self.results[f"NUTS, p = {problem.p}"])
        yield from self._path_checks()
        yield self._proposition_1()
        yield from map(self._fault, jobs.FAULTS)
        unmixed = diagnostics_check("NUTS: diagnostics", self.results["planted, unmixed"])
        yield planted("a chain that has not mixed", [unmixed], "inconclusive")

    def paths(self) -> tuple[dict[str, Any], Any]:
        """Along β: sampled and exact."""
        path = {name: np.array(values) for name, values in self.results["SMC from the prior"]["path"].items()}
        return path, exact_grid(self.focus, "beta", path["beta"], None)

    def _path_checks(self) -> Iterator[Check]:
        run = self.results["SMC from the prior"]
        path, exact = self.paths()
        nudged = exact_grid(self.focus, "beta", path["beta"] * (1 + NUDGE), None)
        caps = [MOST_EVIDENCE_SE, most_kl_se(run), most_kl_se(run) / path["beta"]]
        for (title, sampled, closed, se), most_se in zip(PATH_COLUMNS, caps, strict=True):
            yield self.judge.worst(
                f"along β: {title}",
                path[sampled],
                exact[closed].to_numpy(),
                path[se],
                run["reasons"],
                self.judge.sampled_threshold(run, len(exact)),
                most_se=most_se,
                slope=(nudged[closed].to_numpy() - exact[closed].to_numpy()) / NUDGE,
            )

    def three_runs(self) -> dict[str, tuple[float, float]]:
        """Each term of Proposition 1 and its error, from runs that share nothing, and no formula."""
        poor, prior = self.results["SMC from a poor fit"], self.results["SMC from the prior"]
        risk = self.results[f"NUTS, p = {self.focus.p}"]["fit"]
        return {
            "−log Z / β, by SMC from a poor fit": (
                -poor["log_partition"] / self.beta,
                poor["se"] / self.beta,
            ),
            "risk, by NUTS": (risk["mean"], risk["se"]),
            "KL / β, by SMC from the prior": (prior["kl"] / self.beta, prior["kl_se"] / self.beta),
        }

    def _nuts_checks(self, name: str, run: dict[str, Any]) -> Iterator[Check]:
        judge = self.judge
        doubts = run["reasons"]
        risk = run["fit"]
        yield diagnostics_check(f"{name}: diagnostics", run)
        for kind, estimates in run["moments"].items():
            yield judge.worst(f"{name}: {_MOMENTS[kind]}", **estimates, doubts=doubts)
        yield judge.near(
            f"{name}: expected risk",
            risk["mean"],
            run["exact_risk"],
            risk["se"],
            judge.threshold(),
            risk["sd"] / 15,
            doubts,
            slope=run["risk_slope"],
        )

    def _proposition_1(self) -> Check:
        runs = [
            self.results[name]
            for name in ("SMC from a poor fit", "SMC from the prior", f"NUTS, p = {self.focus.p}")
        ]
        (bic_plus, risk, penalty), errors = zip(*self.three_runs().values(), strict=True)
        most_se = runs[2]["fit"]["sd"] / 15 + most_kl_se(runs[1]) / self.beta
        doubts = [reason for run in runs for reason in run["reasons"]]
        se, threshold = float(np.linalg.norm(errors)), self.judge.sampled_threshold(runs[1])
        return self.judge.near(
            "Proposition 1, from three runs", risk + penalty, bic_plus, se, threshold, most_se, doubts
        )

    def _fault(self, fault: str) -> Check:
        checks = list(self.judge.against_exact("SMC", self.results[f"planted, SMC: {fault}"]))
        if fault == jobs.FAULTS[0]:
            checks += self._nuts_checks("NUTS", self.results["planted, NUTS"])
        return planted(fault, checks)


class DefaultSuite(ClosedFormSuite):
    def __init__(self, settings: DefaultSettings):
        shared = settings.model_dump(include={"d", "activation", "standardise", "noise_variance", "seed"})
        experiment = Experiment(max(*settings.widths, *_PEER_WIDTHS), **shared)
        widest = Problem(*experiment.sample(settings.n), ridge=settings.ridge, noise_sd=experiment.noise_sd)
        title = "Sampled against exact: the Gibbs posterior of a random-feature regression"
        problems = [widest.narrowed(p) for p in sorted(set(settings.widths))]
        super().__init__(title, settings.model_dump(), problems, settings.n)
        self.judge = Judge(self.judge.checks + 3)
        self.peers = [widest.narrowed(p) for p in _PEER_WIDTHS if settings.peers]
        self.limit = limits.theorem_1(RATIOS, settings.ridge).covariance_term

    def plan(self) -> None:
        for problem in reversed(self.peers):
            self.add(f"pm.sample_smc, p = {problem.p}", jobs.beside_stock_smc, problem=problem)
        super().plan()
        self.add("faults in the sampler", sampler_faults.runs)
        for n in reversed(_DRAWS_BY_SIZE):
            self.add(
                f"Theorem 1, n = {n}",
                covariance_terms,
                n=n,
                ridge=self.settings["ridge"],
                activation="quadratic",
                draws=_DRAWS_BY_SIZE[n],
            )

    def covariance_errors(self) -> dict[int, Any]:
        """By n, the covariance term minus its limit: a row for each draw and a column for each p/n."""
        return {n: self.results[f"Theorem 1, n = {n}"]["terms"] - self.limit for n in _DRAWS_BY_SIZE}

    def assess(self) -> Iterator[Check]:
        yield from super().assess()
        yield from self._coarse_plan_checks(sampler_faults.SOUND)
        for fault in sampler_faults.FAULTS:
            yield planted(fault, list(self._coarse_plan_checks(fault)))
        yield self.rate_check()

    def rate_check(self) -> Check:
        return self.judge.rate("Theorem 1: the error falls as 1/n", self.covariance_errors(), -1.0)

    def _coarse_plan_checks(self, fault: str) -> Iterator[Check]:
        exact = self.results["faults in the sampler"]
        run, judge = exact["runs"][fault], self.judge
        for title, key, se in [
            ("log Z", "log_z", "se"),
            ("mean log likelihood", "likelihood", "likelihood_se"),
        ]:
            name = f"{sampler_faults.SOUND}: {title}"
            yield judge.near(name, run[key], exact[key], run[se], judge.threshold(), MOST_EVIDENCE_SE)
