"""`select`: choose a model for a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.errors import whole
from ppl_gibbs.jobs.runner import Runner
from ppl_gibbs.report.record import Report
from ppl_gibbs.selection.candidates import random_map
from ppl_gibbs.selection.chosen import ChosenModel
from ppl_gibbs.selection.findings import selection_report
from ppl_gibbs.selection.gaussian import copied_rows
from ppl_gibbs.selection.reading import read_table
from ppl_gibbs.selection.search import Search
from ppl_gibbs.selection.table import Table, prepare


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
    categorical: Sequence[str] = (),
    likelihood: str | None = None,
    check: bool = False,
    seed: int = 0,
    out: str | Path | None = None,
    **runner_options: Any,
) -> Selection:
    """Rank an intercept, a linear model and random features of many widths by their evidence.

    `frame` is a DataFrame or a table file. The likelihood follows the target unless it is given. `check`
    samples the chosen model to test its evidence. With `out`, the report and `model.nc` are written there.
    Further arguments are those of `Runner`.
    """
    seed, runner = whole("seed", seed, 0), Runner(out, **runner_options)
    frame = read_table(frame) if isinstance(frame, str | Path) else frame
    table = prepare(frame, target, drop, categorical, likelihood)
    copies = copied_rows(table.inputs, table.y) if table.likelihood == "normal" else 0
    with runner.held():
        if runner.folder:
            runner.folder.require_ours("model.nc")
        search = Search(table, copies, seed, runner)
        ranking, name = search.ranking()
        best = _chosen(table, search, ranking.loc[name], copies)
        settings = {
            "table": frame.attrs.get("source"),
            "target": table.target.name,
            "likelihood": table.likelihood,
            "seed": seed,
            "widths": search.widths,
        }
        report = selection_report(
            table,
            search,
            ranking,
            best,
            [best.check(seed)] if check else [],
            settings=settings,
            timings=runner.seconds,
        )
        if runner.folder:
            runner.publish(report, {"model.nc": best.to_bytes()})
    return Selection(best, ranking, report)


def _chosen(table: Table, search: Search, row: pd.Series, copies: int) -> ChosenModel:
    candidate, run = search.candidates[str(row.name)], search.samples.get(str(row.name), {})
    arrays = {"inputs": table.inputs, "y": table.y}
    if features := random_map(candidate, table.inputs, int(row["seed"])):
        arrays |= {"feature_weights": features.weights, "feature_offsets": features.offsets}
    if run:
        arrays |= {
            name: np.array(draws)
            for name, draws in (run["drawn"] | {"coefficients": run["coefficients"]}).items()
        }
    return ChosenModel(
        **vars(candidate),
        likelihood=table.likelihood,
        log_evidence=float(row["log_evidence"]),
        se=float(row["se"]),
        draw_log_evidence=float(row["draw_log_evidence"]),
        draw_se=run.get("se", 0.0),
        # A rival whose evidence may be too low could be the real winner.
        reasons=[
            f"{name}: {reason}" for name, rival in search.samples.items() for reason in rival["reasons"]
        ],
        copies=copies,
        encoders=table.encoders,
        target=table.target,
        arrays=arrays,
    )
