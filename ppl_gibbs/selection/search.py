"""Score every candidate, and rank them."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs import selection
from ppl_gibbs.jobs.runner import Job, Runner, seed_for
from ppl_gibbs.tables.preparation import TrainingData

from .candidates import (
    ACTIVATIONS,
    INTERCEPT,
    KINDS,
    LINEAR,
    RANDOM,
    Candidate,
    widths,
)
from .conjugate import copied_rows, exact_job

TIE_NATS = 1.0
"""A Bayes factor below e is a tie, even when both evidences are exact."""
_DRAWS = 4
# A screened candidate is sampled if it is within this much, plus the screen's measured error, of the best.
_SCREEN_MARGIN = 3.0
_MOST_SAMPLED = 4


class Search:
    def __init__(self, data: TrainingData, seed: int, runner: Runner):
        self.training = data
        self._runner = runner
        self.is_exact = data.likelihood == "normal"
        self.copies = copied_rows(data.inputs, data.y) if self.is_exact else 0
        self._data: dict[str, Any] = {"inputs": data.inputs, "y": data.y}
        if self.is_exact:
            self._data["copies"] = self.copies
        else:
            self._data |= {"likelihood": data.likelihood, "target": data.target}
        classes = len(data.target.levels) if data.likelihood == "categorical" else 1
        self.widths = widths(len(data.y), classes, not self.is_exact) if data.encoders else []
        self.samples: dict[str, dict[str, Any]] = {}
        self.candidates: dict[str, Candidate] = {}
        self.seeds: dict[str, int] = {}
        self.rows = self._score(seed)
        self.unsampled_contenders = [] if self.is_exact else self._sample_contenders()

    def _score(self, seed: int) -> pd.DataFrame:
        score = exact_job if self.is_exact else selection.sampled.screen_job
        jobs = []

        def add(name: str, candidates: list[Candidate], is_first_draw: bool) -> None:
            self.seeds[name] = seed_for(seed, name)
            self.candidates |= {candidate.name: candidate for candidate in candidates}
            arguments = self._data | {"candidates": candidates, "seed": self.seeds[name]}
            if not self.is_exact:
                arguments["classical"] = is_first_draw
            jobs.append(Job(name, score, arguments))

        plain = [Candidate(INTERCEPT, "", 0)]
        if self.widths:
            plain.append(Candidate(LINEAR, "", self.training.inputs.shape[1]))
            for draw, activation in product(range(_DRAWS), ACTIVATIONS):
                wide = [Candidate(RANDOM, activation, p) for p in self.widths]
                add(f"{activation} features, draw {draw + 1}", wide, draw == 0)
        add("intercept and linear", plain, True)
        results = self._runner.run(jobs)
        draws = pd.DataFrame(
            {"name": candidate.name, "seed": self.seeds[job.name], **vars(candidate), **scores}
            for job in jobs
            for candidate, scores in zip(job.arguments["candidates"], results[job.name], strict=True)
        )
        by_candidate = draws.groupby("name", sort=False)
        # The mean of log Z, not of Z, which one lucky draw would dominate.
        rows = by_candidate[["log_evidence", "fit", "loo", "bic", "aic"]].mean()
        rows["draws_sd"] = by_candidate["log_evidence"].std().fillna(0)
        rows["se"] = rows["draws_sd"] / np.sqrt(_DRAWS)
        distance = (draws["log_evidence"] - draws["name"].map(rows["log_evidence"])).abs()
        typical = draws.loc[distance.groupby(draws["name"]).idxmin()].set_index("name")
        return rows.assign(
            **typical[["kind", "activation", "width", "seed"]],
            draw_log_evidence=typical["log_evidence"],
            method="exact" if self.is_exact else "Laplace",
            reliable=self.is_exact,
        )

    def _sample_contenders(self) -> list[str]:
        """Sample each contender's typical draw, and correct its mean by the screen's measured error there."""
        rows = self.rows
        largest_error = 0.0
        best_first = rows.sort_values("log_evidence", ascending=False).index
        wide = [name for name in best_first if self.candidates[name].kind == RANDOM]
        chosen = wide[:2] + [name for name in rows.index if name not in wide]
        # Posterior draws cost more than the evidence, and only the winner needs them.
        near = rows.loc[best_first, "log_evidence"] >= rows["log_evidence"].max() - TIE_NATS
        favourite = _simplest(rows.loc[best_first[near]])
        while True:
            top = rows["log_evidence"].max() - _SCREEN_MARGIN - largest_error
            chosen = [
                name
                for name in chosen
                if name not in wide or rows.at[name, "log_evidence"] > top - _SCREEN_MARGIN
            ]
            jobs = [self._sampling(name, draws=name == favourite) for name in chosen]
            for name, result in zip(chosen, self._runner.run(jobs).values(), strict=True):
                error = result["log_partition"] - rows.at[name, "draw_log_evidence"]
                largest_error = max(largest_error, abs(error))
                self.samples[name] = result
                rows.loc[name, ["log_evidence", "draw_log_evidence"]] += error
                rows.at[name, "fit"] = result["fit"] + rows.at[name, "log_evidence"] - result["log_partition"]
                rows.at[name, "se"] = np.hypot(rows.at[name, "se"], result["se"])
                rows.at[name, "method"] = "sampled"
                rows.at[name, "reliable"] = not result["reasons"]
            best = rows.loc[list(self.samples), "log_evidence"].max()
            contenders = [
                name
                for name in wide
                if name not in self.samples
                and rows.at[name, "log_evidence"] + largest_error + _SCREEN_MARGIN > best
            ]
            chosen = contenders[: min(2, _MOST_SAMPLED - sum(name in wide for name in self.samples))]
            if not chosen:
                return contenders

    def _sampling(self, name: str, *, draws: bool) -> Job:
        own = {"candidate": self.candidates[name], "seed": int(self.rows.at[name, "seed"]), "draws": draws}
        return Job(
            f"sampling {name}" + ", with draws" * draws, selection.sampled.sample_job, self._data | own
        )

    def draws(self, name: str) -> dict[str, Any]:
        """From the posterior of a sampled candidate; nothing for an exact one."""
        run = self.samples.get(name, {"draws": {}})
        if "draws" not in run:
            (run,) = self._runner.run([self._sampling(name, draws=True)]).values()
        return run["draws"]

    def ranking(self) -> tuple[pd.DataFrame, str]:
        """The table, best evidence first, and the choice: the simplest kind that ties with the best."""
        rows = self.rows.sort_values("log_evidence", ascending=False, kind="stable")

        eligible = rows[rows["method"] != "Laplace"]
        top = eligible.iloc[0]
        table = rows.assign(
            tied=top["log_evidence"] - rows["log_evidence"] <= TIE_NATS + 2 * np.hypot(top["se"], rows["se"]),
            kl=rows["fit"] - rows["log_evidence"],
            bic_plus=-rows["log_evidence"] / len(self.training.y),
        )
        tied = table.loc[eligible.index].query("tied")
        first = [
            "kind",
            "activation",
            "width",
            "log_evidence",
            "se",
            "draws_sd",
            "tied",
            "method",
            "reliable",
            "fit",
            "kl",
            "bic_plus",
        ]
        return table[[*first, *table.columns.drop(first)]], _simplest(tied)


def _simplest(best_first: pd.DataFrame) -> str:
    return best_first["kind"].map(KINDS.index).idxmin()
