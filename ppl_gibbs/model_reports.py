"""The reports of the `evidence` and `compare` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ppl_gibbs.comparison import compare, prior_sensitivity
from ppl_gibbs.errors import InputError, unknown
from ppl_gibbs.jobs.fingerprint import versions
from ppl_gibbs.jobs.runner import Runner
from ppl_gibbs.problem.model_file import ModelFile, recorded
from ppl_gibbs.report.panels import comparison_panel, path_panel, replicates_panel, sensitivity_panel
from ppl_gibbs.report.record import Figure, Report, Section, Table, strict
from ppl_gibbs.sampling.result import Evidence, with_error

_MOST_SUMMARY_ROWS = 40


def evidence_report(result: Evidence, file: ModelFile, settings: dict[str, Any]) -> Report:
    name = "log_evidence" if result.is_bayesian else "log_partition"
    rows = [
        [name.replace("_", " "), result.log_partition, result.se],
        ["fit (mean log likelihood)", result.fit, result.fit_se],
        ["KL penalty", result.kl, result.kl_se],
        ["BIC⁺ (per observation)", result.bic_plus, result.se / result.beta],
    ]
    if known := file.known_answer(settings):
        rows.append(["the file's known answer", *known])
    panels = [replicates_panel(result), *([] if result.path is None else [path_panel(result)])]
    diagnostics = {key: value for key, value in result.diagnostics.items() if key != "replicates"}
    sections = [
        Section(
            title="How it was estimated",
            text="Independent runs of sequential Monte Carlo give the estimate and its error. Their "
            "agreement alone cannot reveal "
            "a missed mode, so the verdict also rests on a search from many starts and on particles "
            "tempered from the prior.",
            figures=[
                Figure(name="runs", caption="Z is averaged over the replicates, not log Z.", panels=panels)
            ],
            tables=[Table.from_rows([diagnostics])],
        )
    ]
    if "posterior" in result.posterior.children:
        sections.append(
            Section(
                title="The posterior",
                text=f"Up to {_MOST_SUMMARY_ROWS} quantities, from SMC's draws.",
                tables=[_summary(result)],
            )
        )
    verdict = f"{name.replace('_', ' ')} {with_error(result.log_partition, result.se)}: " + (
        "reliable." if result.reliable else "NOT RELIABLE."
    )
    extras = strict(
        result.to_dict()
        | {name: result.log_partition, "reliable": result.reliable, "bic_plus": result.bic_plus}
    )
    extras["settings"] = recorded(settings, {"model": file.path.name} | result.settings)
    return Report(
        title=f"Evidence of {file.path.name}",
        ok=result.reliable,
        verdict=verdict,
        summary=[*result.reasons, *result.notes],
        headline=[
            Table(
                columns=["quantity" if result.reliable else "quantity (NOT RELIABLE)", "nats", "se"],
                rows=rows,
            )
        ],
        sections=sections,
        seeds={"evidence": result.settings["seed"]},
        versions=versions(),
        **extras,
    )


def _summary(result: Evidence) -> Table:
    rows: list[list[Any]] = []
    for name, draws in result.posterior["posterior"].data_vars.items():
        for index in list(np.ndindex(draws.shape[2:]))[: _MOST_SUMMARY_ROWS - len(rows)]:
            values = draws.values[(..., *index)].astype(float)
            rows.append(
                [
                    f"{name}{list(index) or ''}",
                    values.mean(),
                    values.std(),
                    *np.quantile(values, [0.05, 0.95]),
                ]
            )
    return Table(columns=["parameter", "mean", "sd", "5%", "95%"], rows=rows)


def comparison_report(
    paths: Sequence[Path],
    settings: dict[str, Any],
    scales: Sequence[float],
    options: dict[str, Any],
    runner: Runner,
) -> Report:
    files = [ModelFile(path) for path in paths]
    for key in settings:
        if not any(file.accepts(key) for file in files):
            raise unknown("setting", key, {name for file in files for name in file.parameters})
    names = (
        [path.stem for path in paths]
        if len({path.stem for path in paths}) == len(paths)
        else list(map(str, paths))
    )
    if len(set(names)) < max(len(paths), 2):
        raise InputError("compare needs two or more different model files.")
    models = {}
    for name, file in zip(names, files, strict=True):
        models[name] = file.build({key: value for key, value in settings.items() if file.accepts(key)})
        for potential in models[name].potentials:
            if potential.name in file.potentials:
                potential.tag.role = file.potentials[potential.name]
    table = compare(models, runner=runner, **options)
    ok, (best, second) = bool(table["ranking_reliable"].all()), table.index[:2]
    lead, lead_se = -table["log_bayes_factor"].iloc[1], table["log_bayes_factor_se"].iloc[1]
    verdict = (
        f"{best} leads {second} by {with_error(lead, lead_se)} nats, a Bayes factor of "
        f"{np.exp(min(lead, 700)):.3g}."
        if lead > 2 * lead_se
        else f"{best} and {second} are tied within the Monte Carlo error ({with_error(lead, lead_se)} nats)."
    )
    summary = [f"{name}: {notes}" for name, notes in table["notes"].items() if notes]
    frame = table.rename_axis("model").reset_index()
    sections = [
        Section(
            title="Fit, penalty and prediction",
            text="Each log evidence is the mean log likelihood (fit) minus the KL divergence from prior to "
            "posterior. Leave-one-out "
            "(ArviZ's elpd, larger is better) asks another question, how well the fitted model predicts, "
            "and may rank differently.",
            figures=[
                Figure(
                    name="bayes-factors",
                    caption="Errors are Monte Carlo errors.",
                    panels=[comparison_panel(table)],
                )
            ],
            tables=[
                Table.of(
                    frame[
                        [
                            "model",
                            "reliable",
                            "fit",
                            "kl",
                            "kl_se",
                            "bic_plus",
                            "elpd_loo",
                            "loo_se",
                            "pareto_k",
                            "loo_reliable",
                        ]
                    ]
                )
            ],
        )
    ]
    if scales:
        curve = prior_sensitivity(models, scales, runner=runner, **options)
        winners = curve[curve["rank"] == 1]
        ok &= bool(curve["reliable"].all())
        for name, notes in curve.groupby("model", sort=False)["notes"]:
            summary += [
                f"{name}, scaled: {note}"
                for note in notes.unique()
                if note not in ("", table.at[name, "notes"])
            ]
        flipped = ", ".join(
            f"{row.model} at {row.scale:g}" for row in winners.itertuples() if row.model != best
        )
        summary.append(
            f"With the priors' scales multiplied, the best model becomes: {flipped}."
            if flipped
            else f"{best} leads at every prior scale tried."
        )
        sections.append(
            Section(
                title="Dependence on the prior",
                text="Each model's priors are widened by the same factor, each effect once.",
                figures=[
                    Figure(
                        name="prior-scale",
                        caption="Bands are two standard errors.",
                        panels=[sensitivity_panel(curve)],
                    )
                ],
                tables=[Table.of(curve.iloc[:, :6])],
            )
        )
    return Report(
        title="Comparison of models",
        ok=ok,
        verdict=verdict if ok else f"NOT RELIABLE; see the notes. {verdict}",
        summary=summary,
        headline=[Table.of(frame.iloc[:, :8])],
        sections=sections,
        settings=recorded(settings, options | ({"prior_scales": scales} if scales else {})),
        seeds={"evidence": options["seed"]},
        versions=versions(),
        timings=runner.seconds,
        **{"models": strict(frame.to_dict("records"))},
    )
