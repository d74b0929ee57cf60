"""The checks on any Gaussian problems, and the default suite, which runs them on the paper's experiment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.comparison.judge import MCSE_DOF, diagnostics_check, nuts_doubts, planted
from ppl_gibbs.comparison.sweeps import exact_grid
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.report.record import Check

from ..jobs import smc_job
from ..settings import DefaultSettings
from ..suite import Suite
from . import jobs

# Along the path: each quantity's title, its sampled and exact columns, and its error.
PATH_COLUMNS = [
    ("log Z", "log_partition", "log_partition", "se"),
    ("KL", "kl", "kl", "kl_se"),
    ("risk", "risk", "expected_risk", "risk_se"),
]
# The next term of the expansion bends the fitted slope by up to this much between n = 50 and 800.
SLOPE_ALLOWANCE = 0.1
_MOMENTS = {"mean": "posterior means", "variance": "posterior variances", "untouched": "untouched directions"}
_PEER_WIDTHS = (10, 100)


class ClosedFormSuite(Suite):
    def __init__(self, title: str, settings: dict[str, Any], problems: list[Problem], beta: float):
        """The narrowest problem comes first."""
        super().__init__(title, settings, settings["seed"], 7 * len(problems) + 12)
        self.problems, self.beta = problems, beta
        # The hardest routes are run at one size: the widest up to 2n.
        self.focus = ([p for p in problems if p.p <= 2 * p.n] or problems[:1])[-1]
        self.smc_runs = {f"SMC, p = {problem.p}": (problem, beta) for problem in problems}
        self.smc_runs |= dict.fromkeys(["SMC from a poor fit", "SMC from the prior"], (self.focus, beta))
        self.smc_runs |= {f"SMC, β = {other:g}": (self.focus, other) for other in (beta / 4, beta * 4)}

    def plan(self) -> None:
        self.add("SMC from the prior", smc_job, problem=self.focus, beta=self.beta, route="prior", path=True)
        for problem in reversed(self.problems):
            self.add(f"NUTS, p = {problem.p}", jobs.nuts, **self._for_nuts(problem))
        for name, (problem, beta) in self.smc_runs.items():
            poor = {"route": "poor fit", "target_se": 0.05} if "poor" in name else {}
            if name != "SMC from the prior":
                self.add(name, smc_job, problem=problem, beta=beta, **poor)
        for fault in jobs.FAULTS:
            self.add(
                f"planted, SMC: {fault}",
                jobs.planted_smc,
                problem=self.problems[0],
                beta=self.beta,
                fault=fault,
            )
        stuck = {"draws": 300, "tune": 10, "maxdepth": 2, "step_size_adapt_method": "0.002"}
        self.add("planted, NUTS", jobs.nuts, **self._for_nuts(self.problems[0]), fault=jobs.FAULTS[0])
        self.add("planted, unmixed", jobs.nuts, **self._for_nuts(self.problems[0]), **stuck)

    def _for_nuts(self, problem: Problem) -> dict[str, Any]:
        """The narrowest model is sampled as written, unless it is too ill-conditioned for NUTS."""
        precisions = problem.conjugate.spectrum.squares * self.beta / problem.n + problem.conjugate.penalty
        smallest = problem.conjugate.penalty if problem.p >= problem.n else precisions.min()
        is_plain = problem is self.problems[0] and precisions.max() < 1e4 * smallest and problem.p <= 400
        return {"problem": problem, "beta": self.beta, "whiten": not is_plain}

    def assess(self) -> Iterator[Check]:
        for name, (problem, beta) in self.smc_runs.items():
            yield from self._smc_checks(name, self.results[name], GibbsPosterior(problem, beta))
        for problem in self.problems:
            yield from self._nuts_checks(
                f"NUTS, p = {problem.p}", self.results[f"NUTS, p = {problem.p}"], problem
            )
        run = self.results["SMC from the prior"]
        path, exact = self.paths()
        for title, sampled, closed, se in PATH_COLUMNS:
            scores = (path[sampled] - exact[closed].to_numpy()) / path[se]
            threshold = self.judge.sampled_threshold(run, len(exact))
            yield self.judge.worst(f"along β: {title}", scores, threshold, run["reasons"])
        yield from map(self._proposition_1, self.problems)
        yield from map(self._fault, jobs.FAULTS)
        unmixed = diagnostics_check("NUTS: diagnostics", self.results["planted, unmixed"])
        yield planted("a chain that has not mixed", [unmixed], "inconclusive")

    def paths(self) -> tuple[dict[str, Any], Any]:
        """Along β: sampled and exact."""
        path = {name: np.array(values) for name, values in self.results["SMC from the prior"]["path"].items()}
        return path, exact_grid(self.focus, "beta", path["beta"], None)

    def three_routes(self, problem: Problem) -> tuple[float, float, float, float]:
        """−(log Z)/β from SMC, the risk from NUTS, the exact KL/β, and the error of their balance."""
        smc = self.results[f"SMC, p = {problem.p}"]
        risk = self.results[f"NUTS, p = {problem.p}"]["risk"]
        penalty = GibbsPosterior(problem, self.beta).kl / self.beta
        se = np.hypot(smc["se"] / self.beta, risk["se"])
        return -smc["log_partition"] / self.beta, risk["mean"], penalty, se

    def _smc_checks(self, name: str, run: dict[str, Any], exact: GibbsPosterior) -> Iterator[Check]:
        yield self.judge.estimate(f"{name}: log Z", run, "log_partition", exact.log_partition)
        yield self.judge.estimate(f"{name}: KL", run, "kl", exact.kl)

    def _nuts_checks(self, name: str, run: dict[str, Any], problem: Problem) -> Iterator[Check]:
        judge = self.judge
        doubts = nuts_doubts(run)
        risk = run["risk"]
        yield diagnostics_check(f"{name}: diagnostics", run)
        for kind, scores in run["scores"].items():
            yield judge.worst(
                f"{name}: {_MOMENTS[kind]}", scores, judge.threshold(MCSE_DOF, len(scores)), doubts
            )
        expected = GibbsPosterior(problem, self.beta).expected_risk
        threshold = judge.threshold(MCSE_DOF)
        yield judge.near(
            f"{name}: expected risk", risk["mean"], expected, risk["se"], threshold, risk["sd"] / 15, doubts
        )

    def _proposition_1(self, problem: Problem) -> Check:
        smc, nuts = (self.results[f"{sampler}, p = {problem.p}"] for sampler in ("SMC", "NUTS"))
        name = f"Proposition 1, p = {problem.p}"
        bic_plus, risk, penalty, se = self.three_routes(problem)
        most_se = nuts["risk"]["sd"] / 15 + 0.1 / self.beta
        doubts = [*smc["reasons"], *nuts_doubts(nuts)]
        return self.judge.near(
            name, risk + penalty, bic_plus, se, self.judge.threshold(MCSE_DOF), most_se, doubts
        )

    def _fault(self, fault: str) -> Check:
        exact = GibbsPosterior(self.problems[0], self.beta)
        checks = list(self._smc_checks("SMC", self.results[f"planted, SMC: {fault}"], exact))
        if fault == jobs.FAULTS[0]:
            checks += self._nuts_checks("NUTS", self.results["planted, NUTS"], self.problems[0])
        return planted(fault, checks)


class DefaultSuite(ClosedFormSuite):
    def __init__(self, settings: DefaultSettings):
        shared = settings.model_dump(include={"d", "activation", "standardise", "noise_variance", "seed"})
        experiment = Experiment(max(*settings.widths, *_PEER_WIDTHS), **shared)
        widest = Problem(*experiment.sample(settings.n), ridge=settings.ridge, noise_sd=experiment.noise_sd)
        title = "Sampled against exact: the Gibbs posterior of a random-feature regression"
        super().__init__(
            title, settings.model_dump(), [*map(widest.narrowed, sorted(set(settings.widths)))], settings.n
        )
        self.peers = [widest.narrowed(p) for p in _PEER_WIDTHS if settings.peers]

    def plan(self) -> None:
        for problem in reversed(self.peers):
            self.add(f"pm.sample_smc, p = {problem.p}", jobs.beside_stock_smc, problem=problem)
        super().plan()
        for n in reversed(jobs.DRAWS_BY_SIZE):
            self.add(f"Theorem 1, n = {n}", jobs.covariance_errors, n=n, ridge=self.settings["ridge"])

    def covariance_errors(self) -> dict[int, Any]:
        return {n: np.array(self.results[f"Theorem 1, n = {n}"]) for n in jobs.DRAWS_BY_SIZE}

    def assess(self) -> Iterator[Check]:
        yield from super().assess()
        squares = [np.mean(draws**2, axis=1) for draws in self.covariance_errors().values()]
        log_rms = np.log([square.mean() for square in squares]) / 2
        log_rms_se = np.array([stats.sem(square) / (2 * square.mean()) for square in squares])
        centred = (log_sizes := np.log(list(jobs.DRAWS_BY_SIZE))) - log_sizes.mean()
        slope, se = np.array([centred @ log_rms, np.linalg.norm(centred * log_rms_se)]) / (centred @ centred)
        threshold = self.judge.threshold(MCSE_DOF) + SLOPE_ALLOWANCE / se
        yield self.judge.near("Theorem 1: the error falls as 1/n", slope, -1.0, se, threshold, 0.05)
