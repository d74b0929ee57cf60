"""The models of an average, which are listed or nested in one: their terms, evidences and draws."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from ppl_gibbs.errors import InputError, positive, require_known
from ppl_gibbs.jobs.runner import Job, Runner
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.formula_models import is_bambi

from .bayes_factors import estimated_rows
from .candidates import Candidates, plain_model
from .mixed_draws import Part
from .subsets import Subsets, Switchboard, estimated_subsets

# Every subset is first estimated to this multiple of the target error, which takes about half the time.
_ROUGH = 4
# The most that one rough subset may add to the error of an inclusion's log odds, as a share of the target.
_MOST_INFLUENCE = 1 / 25
_FEWEST_A_JOB, _MOST_A_JOB, _USUAL_JOBS = 12, 64, 6

type Rows = dict[Any, dict[str, Any]]


def sides(has: pd.DataFrame, rows: Rows, log_prior: Array) -> tuple[Array, Array]:
    """For the models with and without each term: their log mass, and each one's part in its error."""
    log_z, se = np.array([list(row.values())[:2] for row in rows.values()], float).T
    heights = np.where([has.T, ~has.T], log_z + log_prior, -np.inf)
    return logsumexp(heights, axis=2), softmax(heights, axis=2) * se


class Listed:
    def __init__(self, models: Mapping[Any, Any], terms: Any, potentials: Any, options: dict[str, Any]):
        self._given, self.candidates = models, Candidates(models, potentials, options)
        names = self.candidates.names
        if not isinstance(terms, Mapping):
            own = {name: self._terms(name) for name in names}
            found = dict.fromkeys(itertools.chain(*own.values()))
            holders = {term: [name for name in names if term in own[name]] for term in found}
            require_known("term", found, *(terms or ()))
            terms = {
                term: holders[term] for term in terms or found if terms or len(holders[term]) < len(names)
            }
        for term, holders in terms.items():
            require_known("model", names, *holders)
            if len(set(holders)) in (0, len(names)):
                raise InputError(f"{term!r} must be in some of the models and not in others.")
        self.has = pd.DataFrame(
            {term: [name in terms[term] for name in names] for term in terms}, names, dtype=bool
        )

    def _terms(self, name: Any) -> list[str]:
        if name in self.candidates.results:
            draws = self.candidates.results[name].posterior["posterior"].dataset
            # Its draws do not tell free variables from Deterministics, but the other models may.
            models = self.candidates.models.values()
            derived = {x.name for model in models for x in model.deterministics}
            derived -= {term for other in self.candidates.models for term in self._terms(other)}
            return [str(key) for key, x in draws.items() if key not in derived and np.ptp(x.values * 1.0) > 0]
        model = self.candidates.models[name]
        formula = [x.tag.term for x in model.named_vars.values() if hasattr(x.tag, "term")]
        return (
            formula
            if is_bambi(self._given[name]) or formula
            else [getattr(rv.tag, "known_as", rv.name) for rv in model.free_RVs]
        )

    def rows(self, runner: Runner, log_prior: Array) -> Rows:
        return estimated_rows(self.candidates, runner, loo=False)

    def parts(self, counts: dict[Any, int]) -> Iterator[Part]:
        for name, count in counts.items():
            result = self.candidates.results.get(name) or self.candidates.estimate(name)
            yield Part(name, self._given[name], self.candidates.models.get(name), result.posterior, count)


class Nested:
    def __init__(self, model: Any, terms: Any, potentials: Any, options: dict[str, Any]):
        if isinstance(terms, Mapping):
            raise InputError("For one model, terms is a list of the coefficients that may be zero.")
        self._given, self._plain = model, plain_model(model)
        subsets = Subsets(self._plain, terms)
        self._members, self.candidates = subsets.members, Candidates({"": subsets.model}, potentials, options)
        self._call = self.candidates.calls[""]
        self._target_se = positive("target_se", options.get("target_se", 0.1))
        self.has = pd.DataFrame.from_dict(self._members, "index", columns=subsets.terms)

    def rows(self, runner: Runner, log_prior: Array) -> Rows:
        rows = self._estimated(runner, list(self._members), _ROUGH * self._target_se)
        with np.errstate(invalid="ignore"):
            influence = np.nan_to_num(sides(self.has, rows, log_prior)[1]).max(axis=(0, 1))
        wanting = [
            name
            for (name, row), share in zip(rows.items(), influence / self._target_se, strict=True)
            if share > _MOST_INFLUENCE or (row["reliable"] and row["se"] > self._target_se)
        ]
        return rows | self._estimated(runner, wanting, self._target_se)

    def _estimated(self, runner: Runner, names: list[str], target_se: float) -> Rows:
        """In batches, since to read the model takes longer than to estimate a subset."""
        size = int(
            np.clip(
                math.ceil(len(names) / _USUAL_JOBS),
                _FEWEST_A_JOB if len(names) == len(self._members) else 3,
                _MOST_A_JOB,
            )
        )
        jobs = [
            Job(
                f"{len(batch)} subset(s) from {batch[0]}, to {target_se:g}",
                estimated_subsets,
                {
                    "call": self._call,
                    "members": [self._members[name] for name in batch],
                    "target_se": target_se,
                },
            )
            for batch in itertools.batched(names, size, strict=False)
        ]
        return dict(zip(names, itertools.chain(*runner.run(jobs).values()), strict=True))

    def parts(self, counts: dict[Any, int]) -> Iterator[Part]:
        board = Switchboard(self._call)
        for name, count in counts.items():
            result = board.run(self._members[name], _ROUGH * self._target_se, max(-(-count // 4), 16))
            yield Part(name, self._given, self._plain, result.posterior, count)
