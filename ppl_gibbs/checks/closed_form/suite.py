"""The checks on any Gaussian problems, and the default suite, which runs them on the paper's experiment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.analytic import limits
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.comparison.judge import diagnostics_check, planted
from ppl_gibbs.comparison.sweeps import exact_grid
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.report.record import Check

from ..jobs import covariance_terms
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
RATIOS = (0.5, 1.0, 2.0)
_DRAWS_BY_SIZE = {50: 200, 100: 120, 200: 80, 400: 50, 800: 30}


class ClosedFormSuite(Suite):
    def __init__(self, title: str, settings: dict[str, Any], problems: list[Problem], beta: float):
        """The narrowest problem comes first."""
        super().__init__(title, settings, settings["seed"], 7 * len(problems) + 12)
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
            name = f"NUTS, p = {problem.p}"
            yield from self._nuts_checks(name, self.results[name], problem)
        run = self.results["SMC from the prior"]
        path, exact = self.paths()
        for title, sampled, closed, se in PATH_COLUMNS:
            scores = (path[sampled] - exact[closed].to_numpy()) / path[se]
            threshold = self.judge.sampled_threshold(run, len(exact))
            yield self.judge.worst(f"along β: {title}", scores, run["reasons"], threshold)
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
        risk = self.results[f"NUTS, p = {problem.p}"]["fit"]
        penalty = smc["exact_kl"] / self.beta
        se = np.hypot(smc["se"] / self.beta, risk["se"])
        return -smc["log_partition"] / self.beta, risk["mean"], penalty, se

    def _nuts_checks(self, name: str, run: dict[str, Any], problem: Problem) -> Iterator[Check]:
        judge = self.judge
        doubts = run["reasons"]
        risk = run["fit"]
        yield diagnostics_check(f"{name}: diagnostics", run)
        for kind, scores in run["scores"].items():
            yield judge.worst(f"{name}: {_MOMENTS[kind]}", scores, doubts)
        expected = GibbsPosterior(problem, self.beta).expected_risk
        most_se = risk["sd"] / 15
        name = f"{name}: expected risk"
        yield judge.near(name, risk["mean"], expected, risk["se"], judge.threshold(), most_se, doubts)

    def _proposition_1(self, problem: Problem) -> Check:
        smc, nuts = (self.results[f"{sampler}, p = {problem.p}"] for sampler in ("SMC", "NUTS"))
        name = f"Proposition 1, p = {problem.p}"
        bic_plus, risk, penalty, se = self.three_routes(problem)
        most_se = nuts["fit"]["sd"] / 15 + 0.1 / self.beta
        doubts = smc["reasons"] + nuts["reasons"]
        return self.judge.near(name, risk + penalty, bic_plus, se, self.judge.threshold(), most_se, doubts)

    def _fault(self, fault: str) -> Check:
        checks = list(self.judge.against_exact("SMC", self.results[f"planted, SMC: {fault}"]))
        if fault == jobs.FAULTS[0]:
            checks += self._nuts_checks("NUTS", self.results["planted, NUTS"], self.problems[0])
        return planted(fault, checks)


class DefaultSuite(ClosedFormSuite):
    def __init__(self, settings: DefaultSettings):
        shared = settings.model_dump(include={"d", "activation", "standardise", "noise_variance", "seed"})
        experiment = Experiment(max(*settings.widths, *_PEER_WIDTHS), **shared)
        widest = Problem(*experiment.sample(settings.n), ridge=settings.ridge, noise_sd=experiment.noise_sd)
        title = "Sampled against exact: the Gibbs posterior of a random-feature regression"
        problems = [widest.narrowed(p) for p in sorted(set(settings.widths))]
        super().__init__(title, settings.model_dump(), problems, settings.n)
        self.peers = [widest.narrowed(p) for p in _PEER_WIDTHS if settings.peers]
        self.limit = limits.theorem_1(RATIOS, settings.ridge).covariance_term

    def plan(self) -> None:
        for problem in reversed(self.peers):
            self.add(f"pm.sample_smc, p = {problem.p}", jobs.beside_stock_smc, problem=problem)
        super().plan()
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
        squares = [np.mean(draws**2, axis=1) for draws in self.covariance_errors().values()]
        log_rms = np.log([square.mean() for square in squares]) / 2
        log_rms_se = np.array([stats.sem(square) / (2 * square.mean()) for square in squares])
        log_sizes = np.log(list(_DRAWS_BY_SIZE))
        centred = log_sizes - log_sizes.mean()
        weights = centred / (centred @ centred)
        slope = weights @ log_rms
        se = np.linalg.norm(weights * log_rms_se)
        threshold = self.judge.threshold() + SLOPE_ALLOWANCE / se
        yield self.judge.near("Theorem 1: the error falls as 1/n", slope, -1.0, se, threshold, 0.05)
