"""How far Bayes factors depend on the width of the priors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError, positive, require_known
from ppl_gibbs.jobs.runner import Job, Runner
from ppl_gibbs.sampling.from_pymc.prior_scale import Widening, latents_named

from .bayes_factors import estimated_row, without_evidences
from .candidates import Candidates, call_for, require_models
from .priors import differing


def prior_sensitivity(
    models: Mapping[str, Any],
    scales: Sequence[float] = (0.1, 0.3, 1, 3, 10),
    *,
    priors: str | Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    runner: Runner | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Each model's evidence against the scale of its priors, a row for each model and scale.

    `priors` names the variables to widen, as `evidence`'s `prior_scale` does, or is "all". By default they
    are those on which the models differ. For finer control, pass a function from the scale to a model.
    `log_bayes_factor` is against the `reference`, the model with the fewest parameters.
    """
    require_models(models, options)
    if "prior_scale" in options or not len(scales):
        raise InputError("Give the priors' scales as scales=[...].")
    scales = list(dict.fromkeys(positive("A scale", scale) for scale in scales))
    built = {
        name: [model(scale) for scale in scales]
        for name, model in models.items()
        if callable(model) and not hasattr(model, "free_RVs")
    }
    candidates = Candidates({**models} | {name: each[0] for name, each in built.items()}, potentials, options)
    for name in candidates.results:
        raise InputError(f"{name!r} is already estimated, so its priors cannot be widened. Give its model.")
    chosen = _chosen(candidates, priors, is_built=bool(built))
    jobs, labels, widened = {}, {}, {}
    for name, prepared in candidates.prepared.items():
        widening = None if name in built else Widening(prepared.graph, chosen[name] - {*prepared.flat})
        widened[name] = widening.widened if widening else []
        notes = [
            candidates.doubts.get(name, ""),
            *(widening.notes if widening and not widening.widened else []),
        ]
        for index, scale in enumerate(scales):
            call = (
                call_for(built[name][index], potentials or {}, options)
                if name in built
                else candidates.calls[name]
            )
            if widened[name]:
                call = call | {"prior_scale": scale, "priors": sorted(chosen[name])}
            # A model with nothing to widen is estimated once.
            labels[name, scale] = label = (
                f"{name} at scale {scale!r}" if widened[name] or name in built else str(name)
            )
            jobs[label] = Job(
                label,
                estimated_row,
                call | {"loo": False, "n": candidates.n, "note": " ".join(notes).strip()},
            )
    for index in range(1, len(scales) * bool(built and candidates.flat)):
        Candidates({**models} | {name: each[index] for name, each in built.items()}, potentials, options)
    rows = (runner or Runner()).run(list(jobs.values()))
    table = pd.DataFrame(
        [
            {"model": name, "scale": scale}
            | rows[label]
            | {"priors": ", ".join(candidates.prepared[name].known_as[x] for x in widened[name])}
            for (name, scale), label in labels.items()
        ]
    )
    reference = min(models, key=lambda name: candidates.prepared[name].size)
    return without_evidences(_against(table, reference, is_doubted=bool(candidates.doubts)), candidates.flat)


def _chosen(
    candidates: Candidates, priors: str | Sequence[str] | None, *, is_built: bool
) -> dict[Any, set[str]]:
    """The latents of each model whose priors may be widened."""
    models = {name: call["model"] for name, call in candidates.calls.items()}
    every = {name: set(prepared.graph.latents) for name, prepared in candidates.prepared.items()}
    if priors is None:
        unlike = differing(candidates.prepared.values())
        chosen = {
            name: {x for x in every[name] if own.known_as[x] in unlike}
            for name, own in candidates.prepared.items()
        }
        return chosen if unlike and not is_built else every
    if isinstance(priors, str) and priors == "all":
        return every
    names = [priors] if isinstance(priors, str) else list(priors)
    require_known("parameter", [name for model in models.values() for name in model.named_vars], *names)
    chosen = {
        name: latents_named(model, [x for x in names if x in model.named_vars])
        for name, model in models.items()
    }
    for name in names:
        if name in candidates.flat:
            raise InputError(f"{name!r} has a flat prior, which has no scale to widen.")
    return chosen


def _against(table: pd.DataFrame, reference: Any, *, is_doubted: bool) -> pd.DataFrame:
    by_scale, column = table.groupby("scale"), table.columns[2]
    is_reference = table["model"].map(lambda name: name == reference).astype(bool)
    base = table[is_reference].set_index("scale").loc[table["scale"]]
    table.insert(5, "rank", by_scale[column].rank(ascending=False, method="min").fillna(0).astype(int))
    table.insert(6, "log_bayes_factor", table[column] - base[column].to_numpy())
    table.insert(7, "log_bayes_factor_se", np.hypot(table["se"], base["se"].to_numpy()) * ~is_reference)
    table["reference"] = [reference] * len(table)
    table["ranking_reliable"] = by_scale["reliable"].transform("all") & (not is_doubted)
    return table
