"""From a user's table to inputs and a target, with an account of everything that was left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppl_gibbs.errors import InputError, unknown
from ppl_gibbs.support.arrays import Array

from .cells import MISSING, Column
from .columns import Columns, is_named_as_identifier
from .encoding import Encoder, encode_all, in_one_case
from .leaks import find_leaks, in_step
from .reading import require_at_most, require_size
from .summaries import Summaries
from .targets import CLASSES, as_target

MOST_ROWS = 1_000_000
MOST_INPUTS = 2000
MOST_ENCODED_CELLS = 200_000_000


@dataclass(frozen=True)
class Wishes:
    """What the user has settled. Rows go by their labels, which for a file are its line numbers."""

    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    drop_rows: Sequence[Any] = ()
    keep_rows: Sequence[Any] = ()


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


def prepare(frame: pd.DataFrame, target: str, wishes: Wishes, likelihood: str | None) -> TrainingData:
    if isinstance(frame, pd.DataFrame):
        require_size(*frame.shape)
        require_at_most(len(frame), MOST_ROWS, "rows", "Keep a random sample of them.")
        require_at_most(frame.shape[1], 5 * MOST_INPUTS, "columns", "Leave some out.")
    columns = Columns(frame)
    target = _named(columns, [target], "target column")[0]
    dropped, kept = (
        _named(columns, wishes.drop, "column to drop"),
        _named(columns, wishes.keep, "column to keep"),
    )
    as_labels = _named(columns, wishes.categorical, "categorical column")
    for name in {target, *kept} & {*dropped}:
        raise InputError(f"{name!r} is the target or is to be kept, so it cannot be dropped.")
    as_labels += [target] * (likelihood in CLASSES or columns.cells[target].kind == "date")
    aside = _rows_to_leave_out(columns, wishes)
    columns = columns.without(list(aside))

    read = {
        name: columns.read(name, "category" if name in as_labels else None)
        for name in columns.cells
        if name not in dropped
    }
    notes: list[str] = []
    if read[target].kind == "category" and target not in kept:
        labels = read[target].values
        if (is_missing := labels.map(str.lower, "ignore").isin(MISSING)).any():
            notes.append(
                f"In {target!r}, {labels[is_missing].iloc[0]!r} means missing. If it is a class, use --keep."
            )
            read[target] = read[target]._replace(values=labels.mask(is_missing))
    is_used = read[target].values.notna().to_numpy()
    used = {
        name: _as_used(columns, name, column, is_used, None if name in kept else notes)
        for name, column in read.items()
    }
    likelihood, target_encoder, y, remarks = as_target(target, used[target], likelihood)

    left_out = dict.fromkeys(dropped, "dropped on request")
    for name, column in used.items():
        if name != target and (why := _useless(columns, name, column, is_kept=name in kept)):
            left_out[name] = why
    inputs = {name: column for name, column in used.items() if name != target and name not in left_out}
    leaks = _leaks(target, inputs, y, kept, likelihood, notes)
    left_out |= dict.fromkeys(leaks, "leak: it gives the target exactly")
    inputs = {name: column for name, column in inputs.items() if name not in leaks}
    encoders = [Encoder.fit(name, column) for name, column in inputs.items()]
    _require_few(encoders, len(y))

    described = [
        {
            "column": name,
            "type": used[name].kind if name in used else "not read",
            "use": "target" if name == target else "left out" if name in left_out else "input",
            "why": left_out.get(name, ""),
            "missing": int(read[name].values.isna().sum()) if name in read else None,
        }
        for name in columns.cells
    ]
    rows = {"read": len(frame), "used": len(y), "missing target": columns.frame.index[~is_used].tolist()}
    for why in dict.fromkeys(aside.values()):
        rows[why] = frame.index[sorted(row for row in aside if aside[row] == why)].tolist()
    encoded = encode_all(encoders, [column.values for column in inputs.values()], len(y))
    return TrainingData(
        np.nan_to_num(encoded, copy=False),
        y,
        encoders,
        target_encoder,
        likelihood,
        described,
        rows,
        leaks,
        notes + remarks,
    )


def _named(columns: Columns, names: Sequence[str], kind: str) -> list[str]:
    matches = []
    for name in [names] if isinstance(names, str) else names:
        parts = [name] if columns.find(name) else str(name).split(",")
        for part in parts:
            if (match := columns.find(part)) is None:
                raise unknown(kind, part, columns.cells)
            matches.append(match)
    return matches


def _rows_to_leave_out(columns: Columns, wishes: Wishes) -> dict[int, str]:
    """By position, with the reason."""
    index = columns.frame.index

    def positions(labels: Sequence[Any]) -> list[int]:
        for label in labels:
            if label not in index:
                raise InputError(f"The table has no row {label!r}.")
        return [int(row) for label in labels for row in np.ravel(np.arange(len(index))[index.get_loc(label)])]

    dropped, kept = positions(wishes.drop_rows), positions(wishes.keep_rows)
    found = Summaries(columns)
    for row in found.doubtful.keys() - {*dropped, *kept}:
        columns.cells[found.doubtful[row]].reject(
            np.arange(len(index)) == row,
            "{}, in a row that may sum up the others",
            f"Leave it out with --drop-row {index[row]}, or use it with --keep-row {index[row]}.",
        )
    certain = {row: why for row, why in found.certain.items() if row not in kept}
    return certain | dict.fromkeys(dropped, "dropped on request")


def _as_used(columns: Columns, name: str, column: Column, is_used: Array, notes: list[str] | None) -> Column:
    """The rows that have a target. Spellings are merged only if there are `notes` to say so."""
    values = column.values[is_used]
    if column.kind != "category" and values.nunique() == 1 and values.hasnans:
        # A column of ticks says something only by its gaps.
        column = columns.read(name, "category")
        values = column.values[is_used]
    if column.kind == "category" and notes is not None:
        merged = in_one_case(values)
        if (differs := (values.notna() & (merged != values)).to_numpy()).any():
            pair = f"{values[differs].iloc[0]!r} and {merged[differs].iloc[0]!r}"
            notes.append(f"In {name!r}, spellings such as {pair} are one category. To part them, use --keep.")
        values = merged
    return column._replace(values=values)


def _useless(columns: Columns, name: str, column: Column, *, is_kept: bool) -> str:
    present = column.values.dropna()
    distinct = present.nunique()
    if distinct + (len(present) < len(column.values)) < 2:
        return "constant" if distinct else "empty"
    if is_kept:
        return ""
    if column.kind == "category" and distinct > max(len(present) / 2, 4):
        cells = columns.cells[name]
        if len(measured := cells.matching(r"^\D{0,8}\d+[.,]\d+\D{0,12}$")) > len(cells.column) / 2:
            cells.reject(
                np.arange(len(cells.column)) == measured[0],
                "{}, which looks like a measurement but cannot be read as a number",
                "Write the column in one unit, or leave it out with --drop.",
            )
        return f"an identifier or free text ({distinct} different values)"
    is_numbering = column.kind == "number" and distinct == len(present) and not (present % 1).any()
    return "an identifier, by its name" * (is_numbering and is_named_as_identifier(name))


def _leaks(
    target: str, inputs: dict[str, Column], y: Array, kept: list[str], likelihood: str, notes: list[str]
) -> list[str]:
    values = {name: column.values for name, column in inputs.items() if name not in kept}
    leaks = find_leaks(values, y, has_classes=likelihood in CLASSES)
    fact = f"{target!r} follows exactly from {', '.join(map(repr, leaks))}"
    if leaks and len(leaks) == len(inputs):
        raise InputError(
            f"{fact}, and there is no other input. If that is the relation to be learnt, use --keep; if it "
            "only restates the target, --drop."
        )
    if leaks:
        notes.insert(0, f"Leak: {fact}, which was left out. To use it, name it with --keep.")
    notes += [
        f"{name!r} puts the rows in the same order as {target!r}. If it is derived from that, use --drop."
        for name in values
        if name not in leaks and likelihood not in CLASSES and in_step(values[name], y)
    ]
    return leaks


def _require_few(encoders: list[Encoder], rows: int) -> None:
    widths = {encoder.name: len(encoder.centre) for encoder in encoders}
    remedy = (
        f"Leave columns out with --drop; the widest is {max(widths, key=widths.__getitem__, default='')!r}."
    )
    require_at_most(sum(widths.values()), MOST_INPUTS, "inputs once categories are encoded", remedy)
    require_at_most(
        rows * sum(widths.values()), MOST_ENCODED_CELLS, "cells once categories are encoded", remedy
    )
