"""The suite for any PyMC model: NUTS, both SMC routes and any known answer, held against each other."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl_gibbs.arrays import Array
from ppl_gibbs.checks.judge import MCSE_DOF, Judge, diagnostics_check, nuts_doubts
from ppl_gibbs.checks.runs import as_record, estimate, mean_with_error, nuts_record
from ppl_gibbs.checks.suite import Suite
from ppl_gibbs.errors import ModelError
from ppl_gibbs.report.panels import scores_panel
from ppl_gibbs.report.record import Chains, Figure, Panel, Section, Series, Table
from ppl_gibbs.sampling.translate.draws import total_at
from ppl_gibbs.sampling.translate.graph import snapshot

_MOST_COORDINATES = 200
# Resampling makes SMC's draws share ancestors; this many of them count as one independent draw.
_SMC_REDUNDANCY = 8


def _coordinates(posterior: Any, names: list[str]) -> tuple[list[str], Array]:
    """Labels and (chain, draw, coordinate), thinned evenly where there are very many."""
    labels = [
        name + (str(list(index)) if index else "")
        for name in names
        for index in np.ndindex(posterior[name].shape[2:])
    ]
    draws = np.dstack([posterior[name].values.reshape(*posterior[name].shape[:2], -1) for name in names])
    step = -(-len(labels) // _MOST_COORDINATES)
    return labels[::step], draws[..., ::step]


def smc_with_quantiles(model: Any, seed: int, route: str, potentials: dict[str, str]) -> dict[str, Any]:
    result = estimate(model, seed, route, route == "prior", potentials=potentials)
    labels, draws = _coordinates(result.posterior["posterior"], list(snapshot(model, potentials).latents))
    quantiles = np.quantile(np.concatenate(draws), [0.2, 0.5, 0.8], axis=0)
    return as_record(result) | {"labels": labels, "quantiles": quantiles, "draws": draws[..., 0].size}


def nuts_with_distribution(model: Any, seed: int, potentials: dict[str, str]) -> dict[str, Any]:
    from ppl_gibbs.sampling.nuts import run_nuts

    graph = snapshot(model, potentials)

    def quantities(posterior: Any) -> Array:
        _, coordinates = _coordinates(posterior, list(graph.latents))
        draws = {name: np.concatenate(posterior[name].values) for name in graph.latents}
        return np.dstack(
            [coordinates, total_at(graph, draws, graph.likelihood_terms).reshape(coordinates.shape[:2])]
        )

    run = run_nuts(model, seed, quantities)
    labels, draws = _coordinates(run.tree["posterior"], list(graph.latents))
    traces = {labels[0]: draws[..., 0], "log likelihood": run.quantities[..., -1]}
    percentiles = np.quantile(np.concatenate(draws), np.linspace(0, 1, 201), axis=0)
    return nuts_record(run, traces) | {
        "percentiles": percentiles,
        "fit": mean_with_error(run.quantities[..., -1]),
    }


@dataclass
class ModelSuite(Suite):
    model: Any = None
    potentials: dict[str, str] = field(default_factory=dict)
    known: tuple[float, float] | None = None

    def plan(self) -> None:
        if not snapshot(self.model, self.potentials).latents:
            raise ModelError("The model has no free parameters, so there is no sampler to validate.")
        shared = {"model": self.model, "potentials": self.potentials}
        self.add("NUTS", nuts_with_distribution, **shared)
        self.add("SMC, default route", smc_with_quantiles, route="auto", **shared)
        self.add("SMC from the prior", smc_with_quantiles, route="prior", **shared)

    def assess(self) -> None:
        judge = Judge(7)
        nuts, *runs = self.results.values()
        names, (default, tempered) = list(self.results)[1:], runs
        self.checks.append(diagnostics_check("NUTS: diagnostics", nuts))
        both = default | {"reasons": default["reasons"] + tempered["reasons"]}
        self.checks.append(
            judge.estimate(
                "the two SMC routes agree: log Z",
                both,
                "log_partition",
                tempered["log_partition"],
                tempered["se"],
            )
        )
        rows, scored = [], {}
        for name, run in zip(names, runs, strict=True):
            if self.known:
                self.checks.append(
                    judge.estimate(f"{name} against the known answer", run, "log_partition", *self.known)
                )
            doubts, fit = [*run["reasons"], *nuts_doubts(nuts)], nuts["fit"]
            threshold = judge.sampled_threshold(len(run["diagnostics"]["replicates"]))
            se = np.hypot(run["fit_se"], fit["se"])
            self.checks.append(
                judge.near(
                    f"{name} against NUTS: mean log likelihood",
                    run["fit"],
                    fit["mean"],
                    se,
                    threshold,
                    fit["sd"] / 8 + 1e-9,
                    doubts,
                )
            )
            scores = _quantile_scores(run, nuts)
            self.checks.append(
                judge.worst(
                    f"{name} against NUTS: posterior quantiles",
                    scores,
                    judge.threshold(MCSE_DOF, scores.size),
                    doubts,
                )
            )
            rows.append(
                {
                    "route": name,
                    "log Z": run["log_partition"],
                    "se": run["se"],
                    "KL": run["kl"],
                    "KL se": run["kl_se"],
                    "reliable": not run["reasons"],
                }
            )
            scored[name] = scores
        if self.known:
            rows.append({"route": "known answer", "log Z": self.known[0], "se": self.known[1]})
        routes, values, errors = ([row[key] for row in rows] for key in ("route", "log Z", "se"))
        path = tempered["path"]
        along = [
            Series(label=label, x=path["beta"], y=path[key])
            for label, key in [("log Z", "log_partition"), ("KL", "kl")]
        ]
        evidence_panels = [
            Panel(
                title="log Z ± 2 se",
                ylabel="nats",
                series=[Series.around("", routes, values, 2 * np.array(errors), style="points")],
            ),
            Panel(title="From the prior", xlabel="β", xscale="log", ylabel="nats", series=along),
        ]
        self.sections += [
            Section(
                title="The evidence",
                text=f"The default run (which took the {default['diagnostics']['route']} route) and an "
                "independent run from the prior must agree with each other"
                + (", and with the known answer." if self.known else "."),
                figures=[
                    Figure(name="evidence", caption="The normaliser by each route.", panels=evidence_panels)
                ],
                tables=[Table.from_rows(rows)],
            ),
            Section(
                title="The posterior",
                text="NUTS samples the model as it is written. The share of its draws below SMC's 20%, 50% "
                "and 80% quantiles of "
                "each parameter must match. The errors assume the worst effective sample sizes, so correct "
                "points lie on the diagonal or flatter.",
                figures=[
                    Figure(name="posterior", caption="SMC against NUTS.", panels=[scores_panel("", scored)]),
                    Figure(
                        name="chains",
                        caption="ArviZ's trace, rank and energy plots.",
                        chains=Chains(**nuts["chains"]),
                    ),
                ],
            ),
        ]


def _quantile_scores(smc: dict[str, Any], nuts: dict[str, Any]) -> Array:
    """Quantiles, unlike means, have a Monte Carlo error under any tails."""
    levels = np.array([[0.2], [0.5], [0.8]])
    columns = [
        np.interp(quantiles, percentiles, np.linspace(0, 1, len(percentiles)))
        if percentiles[-1] - percentiles[0] > 1e-12 * abs(percentiles[0])
        else levels[:, 0]
        for quantiles, percentiles in zip(
            np.transpose(smc["quantiles"]), np.transpose(nuts["percentiles"]), strict=True
        )
    ]
    effective = min(nuts["diagnostics"]["ess_bulk"], nuts["diagnostics"]["ess_tail"])
    return (np.transpose(columns) - levels) / np.sqrt(
        levels * (1 - levels) * (1 / effective + _SMC_REDUNDANCY / smc["draws"])
    )
