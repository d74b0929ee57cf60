"""NUTS and SMC on the PyMC model against the closed-form Gibbs posterior."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl_gibbs.checks import gaussian_jobs as work
from ppl_gibbs.checks.judge import MCSE_DOF, Judge, diagnostics_check, nuts_doubts, planted
from ppl_gibbs.checks.runs import smc_job
from ppl_gibbs.checks.suite import Suite
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.panels import errors_panel, scores_panel
from ppl_gibbs.report.record import Chains, Check, Figure, Panel, Section, Series, Table

_UNMIXED = "a chain that has not mixed"


@dataclass
class GaussianSuite(Suite):
    problems: list[Regression] = field(default_factory=list)
    """Narrowest first."""
    beta: float = 0.0

    def __post_init__(self) -> None:
        self.judge = Judge(7 * len(self.problems) + 12)
        # The hardest routes are run at one size: the widest up to 2n.
        self.focus = ([p for p in self.problems if p.p <= 2 * p.n] or self.problems[:1])[-1]

    def plan(self) -> None:
        narrowest, focus = self.problems[0], {"problem": self.focus, "beta": self.beta}
        self.add("SMC from the prior", smc_job, **focus, route="prior", path=True)
        for problem in reversed(self.problems):
            self.add(
                f"NUTS, p = {problem.p}",
                work.nuts,
                problem=problem,
                beta=self.beta,
                whiten=not self._is_plain(problem),
            )
        for problem in self.problems:
            self.add(f"SMC, p = {problem.p}", smc_job, problem=problem, beta=self.beta)
        self.add("SMC from a poor fit", smc_job, **focus, route="poor fit", target_se=0.05)
        for beta in self._other_betas:
            self.add(f"SMC, β = {beta:g}", smc_job, problem=self.focus, beta=beta)
        small = {"problem": narrowest, "beta": self.beta}
        for fault in work.FAULTS:
            self.add(f"planted, SMC: {fault}", work.planted_smc, **small, fault=fault)
        self.add(
            "planted, NUTS", work.nuts, **small, whiten=not self._is_plain(narrowest), fault=work.FAULTS[0]
        )
        stuck = {"draws": 300, "tune": 10, "maxdepth": 2, "step_size_adapt_method": "0.002"}
        self.add("planted, unmixed", work.nuts, **small, whiten=not self._is_plain(narrowest), **stuck)

    def _is_plain(self, problem: Regression) -> bool:
        """The narrowest model is sampled as written, unless it is too ill-conditioned for NUTS."""
        conjugate = problem.conjugate
        precisions = conjugate.spectrum.singular**2 * self.beta / problem.n + conjugate.penalty
        smallest = conjugate.penalty if problem.p >= problem.n else precisions.min()
        return problem is self.problems[0] and precisions.max() < 1e4 * smallest and problem.p <= 400

    @property
    def _other_betas(self) -> list[float]:
        return [self.beta / 4, self.beta * 4]

    def assess(self) -> None:
        self.summary.append(
            f"A Gaussian regression with n = {self.focus.n} and p = "
            f"{', '.join(str(p.p) for p in self.problems)} has its "
            "posterior, KL penalty and evidence in closed form. NUTS and sequential Monte Carlo, given "
            "only the PyMC model, are tested against them."
        )
        self._evidence()
        self._posterior()
        self._path()
        self._proposition_1()
        self._faults()

    def _smc_checks(self, name: str, run: dict[str, Any], problem: Regression, beta: float) -> list[Check]:
        exact = problem.exact(beta)
        return [
            self.judge.estimate(f"{name}: log Z", run, "log_partition", exact.log_partition),
            self.judge.estimate(f"{name}: KL", run, "kl", exact.kl),
        ]

    def _nuts_checks(self, name: str, run: dict[str, Any], problem: Regression) -> list[Check]:
        doubts, risk = nuts_doubts(run), run["risk"]
        labels = {
            "mean": "posterior means",
            "variance": "posterior variances",
            "untouched": "untouched directions",
        }
        expected = problem.exact(self.beta).expected_risk
        return [
            diagnostics_check(f"{name}: diagnostics", run),
            *(
                self.judge.worst(
                    f"{name}: {labels[kind]}", scores, self.judge.threshold(MCSE_DOF, len(scores)), doubts
                )
                for kind, scores in run["scores"].items()
            ),
            self.judge.near(
                f"{name}: expected risk",
                risk["mean"],
                expected,
                risk["se"],
                self.judge.threshold(MCSE_DOF),
                risk["sd"] / 15,
                doubts,
            ),
        ]

    def _evidence(self) -> None:
        runs = [(f"SMC, p = {problem.p}", problem, self.beta) for problem in self.problems]
        runs += [(name, self.focus, self.beta) for name in ("SMC from a poor fit", "SMC from the prior")]
        runs += [(f"SMC, β = {beta:g}", self.focus, beta) for beta in self._other_betas]
        rows = []
        for name, problem, beta in runs:
            run, exact = self.results[name], problem.exact(beta)
            self.checks += self._smc_checks(name, run, problem, beta)
            rows.append(
                {
                    "run": name.removeprefix("SMC").lstrip(", "),
                    "p": problem.p,
                    "β": f"{beta:g}",
                    "exact log Z": exact.log_partition,
                }
                | {"error": run["log_partition"] - exact.log_partition, "se": run["se"], "exact KL": exact.kl}
                | {"KL error": run["kl"] - exact.kl, "KL se": run["kl_se"]}
                | {key: run["diagnostics"][key] for key in ("stages", "resamplings")}
            )

        names, error, se, kl_error, kl_se = (
            [row[key] for row in rows] for key in ("run", "error", "se", "KL error", "KL se")
        )
        panels = [errors_panel("log Z", names, error, se), errors_panel("KL penalty", names, kl_error, kl_se)]
        self.sections.append(
            Section(
                title="Evidence and KL penalty",
                text="SMC sees only the PyMC model, and is compared with the closed-form log Z and KL. A "
                "Gaussian "
                "fit to this posterior is exact, which tests the model against the formula but leaves the "
                "sampler "
                "nothing to do. The runs from a deliberately poor fit and from the prior test its moves "
                "and resampling.",
                figures=[Figure(name="evidence", caption="Errors, with two standard errors.", panels=panels)],
                tables=[Table.from_rows(rows)],
            )
        )

    def _posterior(self) -> None:
        runs = {problem.p: self.results[f"NUTS, p = {problem.p}"] for problem in self.problems}
        for problem in self.problems:
            self.checks += self._nuts_checks(f"NUTS, p = {problem.p}", runs[problem.p], problem)

        kinds = {"mean": "Means", "variance": "Variances", "untouched": "Directions the data never touch"}
        panels = [
            scores_panel(title, {f"p = {p}": run["scores"].get(kind, []) for p, run in runs.items()})
            for kind, title in kinds.items()
            if any(kind in run["scores"] for run in runs.values())
        ]
        rows = [
            {
                "p": p,
                "model": "whitened" if run["whitened"] else "plain",
                "draws": run["diagnostics"]["draws"],
            }
            | {"R-hat": run["diagnostics"]["rhat"], "bulk ESS": round(run["diagnostics"]["ess_bulk"])}
            | {
                "tail ESS": round(run["diagnostics"]["ess_tail"]),
                "divergences": run["diagnostics"]["divergences"],
            }
            | {"BFMI": run["diagnostics"]["bfmi"], "steps a draw": run["diagnostics"]["steps_per_draw"]}
            for p, run in runs.items()
        ]
        self.sections.append(
            Section(
                title="The posterior",
                text="NUTS draws are compared with the exact mean and variance of each weight, in units of "
                "ArviZ's "
                "Monte Carlo error. Where p > n, directions that no observation touches must keep their "
                "prior. A "
                "whitened model is the same density after a fixed linear change of variables, which only "
                "saves time.",
                figures=[
                    Figure(name="posterior", caption="Correct draws follow the diagonal.", panels=panels),
                    Figure(
                        name="chains",
                        caption=f"ArviZ's trace, rank and energy plots at p = {self.focus.p}, for the first "
                        "500 draws of each chain.",
                        chains=Chains(**runs[self.focus.p]["chains"]),
                    ),
                ],
                tables=[Table.from_rows(rows, "The worst value of each diagnostic")],
            )
        )

    def _path(self) -> None:
        run = self.results["SMC from the prior"]
        path = {name: np.array(values) for name, values in run["path"].items()}
        exact, panels = self.focus.sweep_beta(path["beta"]), []
        threshold = self.judge.sampled_threshold(len(run["diagnostics"]["replicates"]), len(exact))
        quantities = [
            ("log Z", "log_partition", "log_partition", "se"),
            ("KL", "kl", "kl", "kl_se"),
            ("risk", "risk", "expected_risk", "risk_se"),
        ]
        for title, sampled, closed, se in quantities:
            scores = (path[sampled] - exact[closed].to_numpy()) / path[se]
            self.checks.append(self.judge.worst(f"along β: {title}", scores, threshold, run["reasons"]))
            series = [
                Series(label="exact", x=path["beta"], y=exact[closed]),
                Series.around("SMC", path["beta"], path[sampled], 2 * path[se], style="points"),
            ]
            scale = "log" if sampled == "risk" and exact[closed].min() > 0 else "linear"
            unit = "nats per observation" if sampled == "risk" else "nats"
            panels.append(
                Panel(title=title, xlabel="β", xscale="log", ylabel=unit, yscale=scale, series=series)
            )
        table = {
            "β": path["beta"],
            "exact log Z": exact["log_partition"],
            "log Z": path["log_partition"],
            "se": path["se"],
        }
        table |= {
            "exact KL": exact["kl"],
            "KL": path["kl"],
            "exact risk": exact["expected_risk"],
            "risk": path["risk"],
        }
        self.sections.append(
            Section(
                title="From the prior to the posterior",
                text=f"Raising β from 0 to {self.beta:g} at p = {self.focus.p} passes through every Gibbs "
                "posterior on the way, so one run gives log Z, the KL penalty and the expected risk at "
                "each temperature.",
                figures=[
                    Figure(
                        name="path",
                        caption="Error bars of two standard errors are mostly smaller than the points.",
                        panels=panels,
                    )
                ],
                tables=[Table(columns=list(table), rows=np.column_stack(list(table.values()))[::-4][::-1])],
            )
        )

    def _proposition_1(self) -> None:
        rows = []
        for problem in self.problems:
            smc, nuts = (self.results[f"{sampler}, p = {problem.p}"] for sampler in ("SMC", "NUTS"))
            penalty, left = problem.exact(self.beta).kl / self.beta, -smc["log_partition"] / self.beta
            se = np.hypot(smc["se"] / self.beta, nuts["risk"]["se"])
            threshold, doubts = self.judge.threshold(MCSE_DOF), [*smc["reasons"], *nuts_doubts(nuts)]
            right, most_se = nuts["risk"]["mean"] + penalty, nuts["risk"]["sd"] / 15 + 0.1 / self.beta
            self.checks.append(
                self.judge.near(
                    f"Proposition 1, p = {problem.p}", right, left, se, threshold, most_se, doubts
                )
            )
            rows.append(
                {
                    "p": problem.p,
                    "−log Z / β (SMC)": left,
                    "risk (NUTS)": nuts["risk"]["mean"],
                    "KL / β (formula)": penalty,
                }
                | {"difference": right - left, "se": se}
            )
        widths, bic_plus, risks, penalties, differences, errors = np.transpose(
            [list(row.values()) for row in rows]
        )
        names = [f"p = {p:.0f}" for p in widths]
        terms = [
            Series(label="risk + KL / β", x=names, y=risks + penalties, style="bars"),
            Series(label="risk alone", x=names, y=risks, style="bars"),
            Series(label="−log Z / β", x=names, y=bic_plus, style="points", colour=6),
        ]
        panels = [
            Panel(title="BIC⁺ two ways", ylabel="nats per observation", series=terms),
            errors_panel("Their difference", names, differences, errors, "nats per observation"),
        ]
        self.sections.append(
            Section(
                title="Proposition 1",
                text="BIC⁺ = E L_E + KL/β equals −(log Z)/β. A sampler's own KL satisfies this by "
                "construction, so each "
                "term here comes from a different route: log Z from SMC, the risk from NUTS, and the KL "
                "from the Gaussian formula.",
                figures=[Figure(name="proposition-1", caption="Three independent routes.", panels=panels)],
                tables=[Table.from_rows(rows)],
            )
        )

    def _faults(self) -> None:
        problem, faults = self.problems[0], []
        for fault in work.FAULTS:
            checks = self._smc_checks("SMC", self.results[f"planted, SMC: {fault}"], problem, self.beta)
            if fault == work.FAULTS[0]:
                checks += self._nuts_checks("NUTS", self.results["planted, NUTS"], problem)
            faults.append(planted(fault, checks))
        faults.append(
            planted(
                _UNMIXED,
                [diagnostics_check("NUTS: diagnostics", self.results["planted, unmixed"])],
                "inconclusive",
            )
        )
        self.add_faults(
            faults, f"Each mistake was put into the model at p = {problem.p}, or into the sampler's settings"
        )
