"""`select`: choose a model for a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.errors import whole
from ppl_gibbs.jobs.runner import Runner
from ppl_gibbs.problem.likelihoods import resolve
from ppl_gibbs.report.record import Report
from ppl_gibbs.tables.preparation import Wishes, prepare
from ppl_gibbs.tables.reading import read_table, spelt

from .candidates import random_map
from .chosen import ChosenModel
from .figures import selection_report
from .search import Search


@dataclass(frozen=True, repr=False)
class Selection:
    best: ChosenModel
    table: pd.DataFrame
    """A row for each candidate, best evidence first."""
    report: Report

    def predict(self, frame: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
        return self.best.predict(frame, level)

    def save(self, path: str | Path) -> None:
        """Save the chosen model, for `pg.load`."""
        self.best.save(path)

    def __repr__(self) -> str:
        return str(self.report)


def select(
    frame: pd.DataFrame | str | Path,
    target: str,
    *,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    categorical: Sequence[str] = (),
    drop_rows: Sequence[Any] = (),
    keep_rows: Sequence[Any] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    likelihood: str | None = None,
    check: bool = False,
    seed: int = 0,
    out: str | Path | None = None,
    **runner_options: Any,
) -> Selection:
    """Rank an intercept, a linear model and random features of many widths by their evidence.

    `frame` is a DataFrame or a table file. The arguments from `drop` to `date_order` settle what its cells
    leave open. The likelihood follows the target unless it is given. `check` samples the chosen model to test
    its evidence. With `out`, the report and `model.nc` are written there. Further arguments are those of
    `Runner`.
    """
    seed = whole("seed", seed, 0)
    runner = Runner(out, **runner_options)
    frame = spelt(read_table(frame) if isinstance(frame, str | Path) else frame, decimal, date_order)
    data = prepare(
        frame,
        target,
        Wishes(drop, keep, categorical, drop_rows, keep_rows),
        likelihood and resolve(likelihood).name,
    )

    with runner.held():
        if runner.folder:
            runner.folder.require_ours("model.nc")
        search = Search(data, seed, runner)
        ranking, name = search.ranking()
        best = _chosen(search, name)
        settings = {
            "table": frame.attrs.get("source"),
            "target": data.target.name,
            "likelihood": data.likelihood,
            "seed": seed,
            "widths": search.widths,
        }
        checks = [best.check(seed)] if check else []
        report = selection_report(search, ranking, best, checks, settings=settings, timings=runner.seconds)
        if runner.folder:
            runner.publish(report, {"model.nc": best.to_bytes()})
    return Selection(best, ranking, report)


def _chosen(search: Search, name: str) -> ChosenModel:
    data = search.training
    candidate = search.candidates[name]
    row = search.rows.loc[name]
    run = search.samples.get(name, {})
    arrays = {"inputs": data.inputs, "y": data.y}
    if features := random_map(candidate, data.inputs, int(row["seed"])):
        arrays |= {"feature_weights": features.weights, "feature_offsets": features.offsets}
    for key, draws in search.draws(name).items():
        arrays[key] = np.array(draws)
    return ChosenModel(
        **vars(candidate),
        likelihood=data.likelihood,
        log_evidence=float(row["log_evidence"]),
        se=float(row["se"]),
        draw_log_evidence=float(row["draw_log_evidence"]),
        draw_se=run.get("se", 0.0),
        # A rival whose evidence may be too low could be the real winner.
        reasons=[
            f"{name}: {reason}" for name, rival in search.samples.items() for reason in rival["reasons"]
        ],
        copies=search.copies,
        encoders=data.encoders,
        target=data.target,
        arrays=arrays,
    )
