"""From a user's table to inputs and a target, with an account of everything that was left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError, require_known, unknown
from ppl_gibbs.support.arrays import Array

from .cells import Cells, Columns, folded
from .encoding import Encoder, commonest_spellings, encode_all
from .leaks import determines, linear_leak
from .reading import require_size

CONTINUOUS = ("normal", "student_t", "laplace")
COUNTS = ("poisson", "negative_binomial")
CLASSES = ("bernoulli", "bernoulli_probit", "categorical")
MOST_ROWS = 1_000_000
MOST_SAMPLED_ROWS = 100_000
MOST_INPUTS = 2000
MOST_CLASSES = 20
_FEWEST_ROWS = 5
_MOST_LEVELS = 100
_MOST_MISSING = 0.3


@dataclass(frozen=True)
class TrainingData:
    inputs: Array
    y: Array
    """In the target's own units, or class codes."""
    encoders: list[Encoder]
    target: Encoder
    likelihood: str
    columns: list[dict[str, Any]]
    """For every column: its type, whether it is used, and why not."""
    rows: dict[str, Any]
    leaks: list[str]
    notes: list[str]


def prepare(
    frame: pd.DataFrame, target: str, drop: Sequence[str], categorical: Sequence[str], likelihood: str | None
) -> TrainingData:
    if isinstance(frame, pd.DataFrame):
        require_size(*frame.shape)
        _require_at_most(len(frame), MOST_ROWS, "rows", "Keep a random sample of them.")
        _require_at_most(frame.shape[1], 5 * MOST_INPUTS, "columns", "Leave some out.")
    columns = Columns(frame)
    target = _named(columns, [target], "target column")[0]
    dropped = _named(columns, drop, "column to drop")
    as_labels = _named(columns, categorical, "categorical column")
    if target in dropped:
        raise InputError(f"The target {target!r} cannot be dropped.")
    as_labels += [target] * (likelihood in CLASSES)
    values = {
        name: (
            columns.numbers(name)
            if cells.looks_numeric and name not in as_labels
            else _labels(cells.labels())
        ).reset_index(drop=True)
        for name, cells in columns.cells.items()
        if name not in dropped
    }
    kinds = {name: "category" if column.dtype == object else "number" for name, column in values.items()}
    response = values.pop(target)
    left_out = dict.fromkeys(dropped, "dropped on request")
    kept = dict(values)

    def leave_out(name: str, why: str) -> None:
        left_out[name] = why
        del kept[name]

    def complete_rows() -> pd.Series:
        return pd.concat([response, *kept.values()], axis=1).notna().all(axis=1)

    for name, column in values.items():
        if why := _useless(name, column, response.notna(), len(values)):
            leave_out(name, why)
    while complete_rows().sum() < response.count() / 2:
        worst = min(kept, key=lambda name: kept[name].count())
        leave_out(worst, "its missing cells, with the others', would cost over half of the rows")
    used = complete_rows()
    labelled = response.set_axis(columns.index)
    likelihood, target_encoder, y, notes = _target(target, labelled[used.to_numpy()], likelihood)

    for name, column in list(kept.items()):
        if column[used].nunique() < 2:
            leave_out(name, "constant in the rows used")
    leaks = [name for name, column in kept.items() if determines(column[used], y)]
    while combined := linear_leak({name: kept[name][used] for name in kept if name not in leaks}, y):
        leaks += combined
    for name in leaks:
        leave_out(name, "leak: determines the target exactly")
    if leaks:
        notes.insert(
            0,
            f"Leak: {target!r} follows exactly from {', '.join(map(repr, leaks))}, so "
            f"{'that column was' if len(leaks) == 1 else 'those columns were'} left out.",
        )
        # Rows that lacked only a leak can be used after all.
        used = complete_rows()
        _, target_encoder, y, _ = _target(target, labelled[used.to_numpy()], likelihood)

    kept = {name: column[used] for name, column in kept.items()}
    encoders = [Encoder.fit(name, column) for name, column in kept.items()]
    _require_at_most(
        sum(len(encoder.centre) for encoder in encoders),
        MOST_INPUTS,
        "inputs once categories are encoded",
        "Leave columns out with --drop.",
    )
    described = [
        {
            "column": name,
            "type": kinds.get(name, "not read"),
            "use": "target" if name == target else "left out" if name in left_out else "input",
            "why": left_out.get(name, ""),
            "missing": int(values.get(name, response).isna().sum()) if name in kinds else None,
        }
        for name in columns.cells
    ]
    rows = {
        "read": len(frame),
        "used": int(used.sum()),
        "missing target": columns.index[response.isna()].tolist(),
        "missing input": columns.index[response.notna() & ~used].tolist(),
        "repeated header, total or note": frame.index[columns.set_aside].tolist(),
    }
    inputs = encode_all(encoders, list(kept.values()), len(y))
    return TrainingData(inputs, y, encoders, target_encoder, likelihood, described, rows, leaks, notes)


def _require_at_most(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"The table has {count:,} {what}; the limit is {limit:,}. {remedy}")


def _named(columns: Columns, names: Sequence[str], kind: str) -> list[str]:
    matches = []
    for name in [names] if isinstance(names, str) else names:
        parts = [name] if columns.find(name) else str(name).split(",")
        for part in parts:
            if (match := columns.find(part)) is None:
                raise unknown(kind, part, columns.cells)
            matches.append(match)
    return matches


def _labels(labels: pd.Series) -> pd.Series:
    """Spellings that differ only in letter case become the commonest one."""
    spelling = commonest_spellings(labels)
    return labels.map({label: spelling[folded(label)] for label in labels.dropna().unique()}).astype(object)


def _useless(name: str, column: pd.Series, has_target: pd.Series, columns: int) -> str:
    present = column[has_target].dropna()
    distinct = present.nunique()
    if len(present) < (1 - _MOST_MISSING) * has_target.sum():
        return f"{1 - len(present) / has_target.sum():.0%} of its cells are missing"
    if distinct < 2:
        return "constant"
    if column.dtype == object:
        if distinct > max(len(present) / 2, 4):
            return f"an identifier, a date or free text ({distinct} different values)"
        return f"too many categories ({distinct}; the limit is {_MOST_LEVELS})" * (distinct > _MOST_LEVELS)
    everything = column.dropna()
    if not everything.is_unique or (everything % 1).any():
        return ""
    counts_rows = everything.min() in (0, 1) and np.ptp(everything) == len(everything) - 1 and columns > 1
    is_named_so = re.search(r"(?i:(^|[\W_])(id|index|row)$|^unnamed|^\(column)|[a-z]I[dD]$", name)
    return "an identifier (it numbers the rows)" * bool(counts_rows or is_named_so)


def _target(name: str, response: pd.Series, likelihood: str | None) -> tuple[str, Encoder, Array, list[str]]:
    if len(response) < _FEWEST_ROWS:
        raise InputError(
            f"Only {len(response)} rows have a value of {name!r} and of every input; at least "
            f"{_FEWEST_ROWS} are needed."
        )
    distinct = response.nunique()
    is_text = response.dtype == object
    notes = []
    if distinct < 2:
        raise InputError(
            f"The target {name!r} is constant ({response.tolist()[0]!r} in every row), so there is nothing "
            "to predict."
        )
    is_count = not is_text and bool(((response >= 0) & (response % 1 == 0)).all())
    if likelihood is None:
        likelihood = "bernoulli" if distinct == 2 else "categorical" if is_text else "normal"
        if likelihood == "normal" and is_count:
            notes.append(
                f"{name!r} holds whole numbers from zero up. If they are counts, try --likelihood "
                "negative_binomial; its evidence is a probability, and cannot be ranked against this one's "
                "density."
            )
    require_known("likelihood for a table:", CONTINUOUS + COUNTS + CLASSES, likelihood)
    if likelihood != "normal":
        _require_at_most(
            len(response),
            MOST_SAMPLED_ROWS,
            f"rows for the {likelihood} likelihood",
            "Keep a random sample of them.",
        )
    if likelihood in CLASSES:
        if distinct > (most := MOST_CLASSES if likelihood == "categorical" else 2):
            raise InputError(
                f"The target {name!r} has {distinct} different values; the {likelihood} likelihood takes at "
                f"most {most}. Merge classes, or choose another target."
            )
        labels = response if is_text else Cells(name, response).labels()
        encoder = Encoder.fit(name, labels)
        return likelihood, encoder, encoder.codes(labels).astype(float), notes
    if is_text:
        raise InputError(
            f"The target {name!r} holds text, such as {response.iloc[0]!r}, but the {likelihood} likelihood "
            "needs numbers."
        )
    if likelihood in COUNTS and not is_count:
        position = int(np.argmax((response < 0) | (response % 1 != 0)))
        raise InputError(
            f"Row {response.index[position]} of {name!r} holds {response.iloc[position]:g}, but the "
            f"{likelihood} likelihood needs counts."
        )
    encoder = Encoder.fit(name, response) if likelihood in CONTINUOUS else Encoder(name, [0.0], 1.0)
    return likelihood, encoder, response.to_numpy(float), notes
