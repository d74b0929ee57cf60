"""The report's sections on one model."""

from ppl_gibbs.report.record import Figure, Panel, Report, Section, Series, Table

from ..figures import chains_figure, scores, scores_panel
from .suite import ModelSuite


def show(suite: ModelSuite, report: Report) -> None:
    runs = {name: run for name, run in suite.results.items() if name != "NUTS"}
    default, tempered = runs.values()
    rows = [
        [name, run["log_partition"], run["se"], run["kl"], run["kl_se"], not run["reasons"]]
        for name, run in runs.items()
    ]
    rows += [["known answer", *suite.known, None, None, None]] if suite.known else []
    table = Table(columns=["route", "log Z", "se", "KL", "KL se", "reliable"], rows=rows)
    path = tempered["path"]
    routes, values, errors = table.select("route", "log Z", "se")
    by_route = Panel.of("log Z ± 2 se", "", "nats", Series.around("", routes, values, errors, style="points"))
    curves = [
        Series(label=label, x=path["beta"], y=path[key])
        for label, key in [("log Z", "log_partition"), ("KL", "kl")]
    ]
    evidence = Section.of(
        "The evidence",
        f"The default run (which took the {default['diagnostics']['route']} route) and an independent run "
        f"from the prior must agree with each other{', and with the known answer' if suite.known else ''}.",
        Figure.of(
            "evidence",
            "The normaliser by each route.",
            by_route,
            Panel.of("From the prior", "β", "nats", *curves, xscale="log"),
        ),
        table,
    )
    posterior = Section.of(
        "The posterior",
        "NUTS samples the model as it is written. The share of its draws below each route's 20%, 50% and 80% "
        "quantiles of each parameter must match. The errors assume NUTS's worst effective sample size, so "
        "correct points lie on the diagonal or flatter.",
        Figure.of(
            "posterior",
            "Each route against NUTS.",
            scores_panel("", {name: scores(suite.quantile_shares(name)[0]) for name in runs}),
        ),
        chains_figure(suite.results["NUTS"]),
    )
    report.sections = [evidence, posterior]
