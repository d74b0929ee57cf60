"""The report's sections on the closed form."""

import numpy as np
from scipy import stats

from ppl_gibbs.comparison.judge import RATE_ALLOWANCE
from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table

from ..figures import chains_figure, errors_panel, errors_row, scores, scores_panel
from .suite import PATH_COLUMNS, RATIOS, ClosedFormSuite, DefaultSuite


def show(suite: ClosedFormSuite, report: Report) -> None:
    report.summary.append(
        f"A Gaussian regression with n = {suite.focus.n} and p = "
        f"{', '.join(str(p.p) for p in suite.problems)} has its posterior, KL penalty and evidence in closed "
        "form. NUTS and sequential Monte Carlo, given only the PyMC model, are tested against them."
    )
    report.sections = [_path(suite), _evidence(suite), _posterior(suite), _proposition_1(suite)]
    if isinstance(suite, DefaultSuite):
        report.sections.append(_theorem_1(suite, suite.rate_check().measured))
        if runs := [suite.results[f"pm.sample_smc, p = {problem.p}"] for problem in suite.peers]:
            report.peers = runs  # type: ignore[attr-defined]
            report.sections.append(_peers(runs))


def _evidence(suite: ClosedFormSuite) -> Section:
    rows = []
    for name, (problem, beta) in suite.smc_runs.items():
        run = suite.results[name]
        rows.append(
            {
                "run": name.removeprefix("SMC").lstrip(", "),
                "p": problem.p,
                "β": f"{beta:g}",
                **errors_row(run),
                "resamplings": run["diagnostics"]["resamplings"],
            }
        )
    table = Table.from_rows(rows)
    log_z = errors_panel("log Z", *table.select("run", "error", "se"))
    kl = errors_panel("KL penalty", *table.select("run", "KL error", "KL se"))
    return Section.of(
        "Evidence and KL penalty",
        "SMC sees only the PyMC model, and is compared with the closed-form log Z and KL. A Gaussian fit to "
        "this posterior is exact, which tests the model against the formula but leaves the sampler nothing "
        "to do. The runs from a deliberately poor fit and from the prior test its moves and resampling.",
        Figure.of("evidence", "Errors, with two standard errors.", log_z, kl),
        table,
    )


def _posterior(suite: ClosedFormSuite) -> Section:
    runs = {problem.p: suite.results[f"NUTS, p = {problem.p}"] for problem in suite.problems}
    rows = []
    kinds = {"mean": "Means", "variance": "Variances", "untouched": "Directions the data never touch"}
    panels = [
        scores_panel(
            title,
            {
                f"p = {p}": scores(run["moments"][kind]) if kind in run["moments"] else []
                for p, run in runs.items()
            },
        )
        for kind, title in kinds.items()
        if any(kind in run["moments"] for run in runs.values())
    ]
    for p, run in runs.items():
        worst = run["diagnostics"]
        rows.append(
            {
                "p": p,
                "model": "whitened" if run["whitened"] else "plain",
                "draws": worst["draws"],
                "R-hat": worst["rhat"],
                "bulk ESS": round(worst["ess_bulk"]),
                "tail ESS": round(worst["ess_tail"]),
                "divergences": worst["divergences"],
                "BFMI": worst["bfmi"],
                "steps a draw": worst["steps_per_draw"],
            }
        )
    return Section.of(
        "The posterior",
        "NUTS draws are compared with the exact mean and variance of each weight, in units of ArviZ's Monte "
        "Carlo error. Where p > n, directions that no observation touches must keep their prior. A whitened "
        "model is the same density after a fixed linear change of variables, which only saves time.",
        Figure.of("posterior", "Correct draws follow the diagonal.", *panels),
        chains_figure(runs[suite.focus.p], f" at p = {suite.focus.p}, for the first 500 draws of each chain"),
        Table.from_rows(rows, "The worst value of each diagnostic"),
    )


def _path(suite: ClosedFormSuite) -> Section:
    path, exact = suite.paths()
    panels = []
    table = {"β": path["beta"]}
    for title, sampled, closed, se in PATH_COLUMNS:
        curve = Series(label="exact", x=path["beta"], y=exact[closed])
        points = Series.around("SMC", path["beta"], path[sampled], path[se], style="points")
        scale = "log" if sampled == "risk" and exact[closed].min() > 0 else "linear"
        unit = "nats per observation" if sampled == "risk" else "nats"
        panels.append(Panel.of(title, "β", unit, curve, points, xscale="log", yscale=scale))
        table |= {f"exact {title}": exact[closed], title: path[sampled], "se": path["se"]}
    return Section.of(
        "From the prior to the posterior",
        f"Raising β from 0 to {suite.beta:g} at p = {suite.focus.p} passes through every Gibbs posterior on "
        "the way, so one run gives log Z, the KL penalty and the expected risk at each temperature.",
        Figure.of(
            "path",
            f"Sampled and exact, from the prior to the posterior at p = {suite.focus.p}, with two standard "
            "errors.",
            *panels,
        ),
        Table(columns=list(table), rows=np.column_stack(list(table.values()))[::-4][::-1]),
    )


def _proposition_1(suite: ClosedFormSuite) -> Section:
    terms = suite.three_runs()
    (bic_plus, risk, penalty), errors = zip(*terms.values(), strict=True)
    rows = [[name, *term] for name, term in terms.items()]
    rows.append(["risk + KL / β + log Z / β", risk + penalty - bic_plus, np.linalg.norm(errors)])
    return Section.of(
        "Proposition 1",
        "It says that E L_E + KL/β equals −(log Z)/β. A sampler's own KL satisfies this by construction, so "
        f"each term here comes from a different run, at p = {suite.focus.p}.",
        Table(columns=["term", "nats per observation", "se"], rows=rows),
    )


def _theorem_1(suite: DefaultSuite, slope: float) -> Section:
    errors = suite.covariance_errors()
    sizes = np.array(list(errors))
    squares = np.array([np.mean(draws**2, axis=0) for draws in errors.values()])
    series = [
        Series(label=f"p/n = {r:g}", x=sizes, y=np.sqrt(squares[:, i]), style="points")
        for i, r in enumerate(RATIOS)
    ]
    height = stats.gmean(sizes * np.sqrt(squares.mean(axis=1)))
    series.append(Series.guide(sizes, height / sizes, "1/n"))
    panel = Panel.of("", "n", "root mean square error", *series, xscale="log", yscale="log")
    values = ", ".join(f"{value:.4g}" for value in suite.limit)
    rows = [[n, len(draws), *(n * draws.mean(axis=0))] for n, draws in errors.items()]
    return Section.of(
        "Theorem 1",
        f"The covariance term's distance from its Marchenko–Pastur limit ({values} at p/n = 0.5, 1, 2) "
        f"goes as n^{slope:.2f}. The theorem needs E f′ = 0, so this check always uses f(z) = "
        f"(z² − 1)/√2, with d = 2n. Its tolerance includes {RATE_ALLOWANCE} for the next term of the "
        "expansion.",
        Figure.of("theorem-1", "The finite-n term minus its limit.", panel),
        Table(columns=["n", "draws", *(f"n × bias, p/n = {r:g}" for r in RATIOS)], rows=rows),
    )


def _peers(runs: list[dict[str, float]]) -> Section:
    names = [f"p = {run['p']}" for run in runs]
    theirs = np.ravel([run["sample_smc_errors"] for run in runs])
    series = [
        Series.guide(names, 0),
        Series(label="pm.sample_smc, each chain", x=np.repeat(names, 2), y=theirs, style="points"),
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
    return Section.of(
        "Beside pm.sample_smc",
        f"PyMC's own SMC, at its defaults, is off by up to {np.abs(theirs).max():.2g} nats on these models. "
        "This is a comparison, not a check; `ppl-gibbs validate samplers` takes it to larger p. Seconds "
        "include compilation.",
        Figure.of(
            "peers", "Errors in the log evidence.", Panel.of("", "", "sampled − exact (nats)", *series)
        ),
        Table(columns=columns, rows=[list(run.values()) for run in runs]),
    )
