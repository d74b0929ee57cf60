"""The default suite: the Gaussian checks on the paper's experiment, Theorem 1, and PyMC's own SMC."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from ppl_gibbs.checks import gaussian_jobs as work
from ppl_gibbs.checks.gaussian import GaussianSuite
from ppl_gibbs.checks.judge import MCSE_DOF
from ppl_gibbs.checks.settings import DefaultSettings
from ppl_gibbs.exact import limits
from ppl_gibbs.problem.experiment import Experiment
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.record import Figure, Panel, Section, Series, Table

_PEER_WIDTHS = (10, 100)
# The next term of the expansion bends the fitted slope by up to this much between n = 50 and 800.
_SLOPE_ALLOWANCE = 0.1


@dataclass
class DefaultSuite(GaussianSuite):
    ridge: float = 0.0
    peers: list[Regression] = field(default_factory=list)

    @classmethod
    def of(cls, settings: DefaultSettings) -> "DefaultSuite":
        experiment = Experiment(
            max(*settings.widths, *_PEER_WIDTHS),
            **settings.model_dump(include={"d", "activation", "standardise", "noise_variance", "seed"}),
        )
        widest = Regression(
            *experiment.sample(settings.n), ridge=settings.ridge, noise_sd=experiment.noise_sd
        )
        return cls(
            title="Sampled against exact: the Gibbs posterior of a random-feature regression",
            seed=settings.seed,
            settings=settings.model_dump(),
            problems=[widest.narrowed(p) for p in sorted(set(settings.widths))],
            beta=settings.n,
            ridge=settings.ridge,
            peers=[widest.narrowed(p) for p in _PEER_WIDTHS if settings.peers],
        )

    def plan(self) -> None:
        for problem in reversed(self.peers):
            self.add(f"pm.sample_smc, p = {problem.p}", work.beside_stock_smc, problem=problem)
        super().plan()
        for n in reversed(work.DRAWS_BY_SIZE):
            self.add(f"Theorem 1, n = {n}", work.covariance_errors, n=n, ridge=self.ridge)

    def assess(self) -> None:
        super().assess()
        self._theorem_1()
        if self.peers:
            self._peers()

    def _theorem_1(self) -> None:
        sizes = np.array(list(work.DRAWS_BY_SIZE))
        errors = [np.array(self.results[f"Theorem 1, n = {n}"]) for n in sizes]
        squares = [np.mean(draws**2, axis=1) for draws in errors]
        log_rms = np.log([square.mean() for square in squares]) / 2
        log_rms_se = np.array([stats.sem(square) / (2 * square.mean()) for square in squares])
        centred = np.log(sizes) - np.log(sizes).mean()
        slope, se = (
            centred @ log_rms / (centred @ centred),
            np.linalg.norm(centred * log_rms_se) / (centred @ centred),
        )
        threshold = self.judge.threshold(MCSE_DOF) + _SLOPE_ALLOWANCE / se
        self.checks.append(
            self.judge.near("Theorem 1: the error falls as 1/n", slope, -1.0, se, threshold, 0.05)
        )
        series = [
            Series(
                label=f"p/n = {r:g}",
                x=sizes,
                y=[np.sqrt(np.mean(draws[:, i] ** 2)) for draws in errors],
                style="points",
            )
            for i, r in enumerate(work.RATIOS)
        ]
        series.append(
            Series(label="1/n", x=sizes, y=np.exp(log_rms.mean() - centred), style="dashed", colour=-1)
        )
        limit = limits.theorem_1(work.RATIOS, self.ridge).covariance_term
        rows = [
            {"n": n, "draws": len(draws)}
            | {
                f"n × bias, p/n = {r:g}": n * bias
                for r, bias in zip(work.RATIOS, draws.mean(axis=0), strict=True)
            }
            for n, draws in zip(sizes, errors, strict=True)
        ]
        panel = Panel(xlabel="n", ylabel="root mean square error", xscale="log", yscale="log", series=series)
        self.sections.insert(
            -1,
            Section(
                title="Theorem 1",
                text="The covariance term of BIC⁺ approaches its Marchenko–Pastur limit "
                f"({', '.join(f'{value:.4g}' for value in limit)} at p/n = 0.5, 1, 2), with a fitted rate "
                f"of n^{slope:.2f}. The theorem needs E f′ = 0, so this check always uses f(z) = (z² − "
                f"1)/√2, with d = 2n. Its tolerance includes {_SLOPE_ALLOWANCE} for the next term of the "
                "expansion.",
                figures=[
                    Figure(name="theorem-1", caption="The finite-n term minus its limit.", panels=[panel])
                ],
                tables=[Table.from_rows(rows)],
            ),
        )

    def _peers(self) -> None:
        runs = self.extras["peers"] = [
            self.results[f"pm.sample_smc, p = {problem.p}"] for problem in self.peers
        ]
        names = [f"p = {run['p']}" for run in runs]
        series = [
            Series(x=names, y=[0] * len(runs), style="dashed", colour=-1),
            Series(
                label="pm.sample_smc, each chain",
                x=np.repeat(names, 2),
                y=np.ravel([run["sample_smc_errors"] for run in runs]),
                style="points",
            ),
            Series(label="ppl-gibbs", x=names, y=[run["our_error"] for run in runs], style="star", colour=0),
        ]
        columns = [
            "p",
            "exact log Z",
            "pm.sample_smc errors",
            "its seconds",
            "our error",
            "our se",
            "our seconds",
        ]
        self.sections.append(
            Section(
                title="Beside pm.sample_smc",
                text="PyMC's own SMC, at its defaults, on the same models. Its moves use no gradients, so "
                "they stop mixing as p "
                "grows, and its chains can agree on a wrong value. This is a comparison, not a check of "
                "the mathematics. Seconds include compilation.",
                figures=[
                    Figure(
                        name="peers",
                        caption="Errors in the log evidence.",
                        panels=[Panel(ylabel="sampled − exact (nats)", series=series)],
                    )
                ],
                tables=[Table(columns=columns, rows=[list(run.values()) for run in runs])],
            )
        )
