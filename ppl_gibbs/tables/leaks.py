"""Columns that are the target in another form."""

import numpy as np
import pandas as pd

from ppl_gibbs.support.arrays import Array

# With less evidence than this, an exact relation could be chance.
_SPARE_ROWS = 15
_COMPARED_ROWS = 2000


def find_leaks(columns: dict[str, pd.Series], y: Array, *, has_classes: bool) -> list[str]:
    """Those that relabel the classes, or of which a numeric target is an exact linear combination."""
    if has_classes:
        return [name for name, values in columns.items() if _relabels(values, y)]
    numbers = pd.DataFrame(
        {name: values.to_numpy() for name, values in columns.items() if values.dtype != object}
    )
    leaks: list[str] = []
    while len(numbers.columns):
        is_whole = numbers.notna().all(axis=1).to_numpy()
        found = _combined(numbers[is_whole], y[is_whole])
        if not found and not is_whole.all():
            found = _combined(numbers.dropna(axis=1), y)
        if not found:
            break
        leaks, numbers = leaks + found, numbers.drop(columns=found)
    return leaks


def in_step(values: pd.Series, y: Array) -> bool:
    """Whether the target rises or falls with the values without exception. A precise measurement may, too."""
    if values.dtype == object:
        return False
    pairs = pd.DataFrame({"value": values.to_numpy(), "y": y}).dropna()[:_COMPARED_ROWS]
    return len(pairs) >= _SPARE_ROWS and bool(abs(pairs.corr("spearman").to_numpy()[0, 1]) > 1 - 1e-12)


def _relabels(values: pd.Series, y: Array) -> bool:
    pairs = pd.DataFrame({"value": values.to_numpy(), "y": y}).value_counts()
    is_one_to_one = len(pairs) == values.nunique() == len(np.unique(y))
    return bool(is_one_to_one and pairs.sum() >= len(pairs) + _SPARE_ROWS and pairs.sum() - pairs.max() >= 4)


def _combined(numbers: pd.DataFrame, y: Array) -> list[str]:
    if len(y) <= _SPARE_ROWS + 1 or not np.ptp(y):
        return []
    numbers = numbers.loc[:, numbers.max() > numbers.min()]
    design, target = (_standardised(part) for part in (numbers.to_numpy(), y))
    if design.shape[1] + _SPARE_ROWS > len(y):
        # With so many columns any target is a combination of them; try those that follow it most closely.
        closest = np.argsort(-np.abs(target @ design))[: (len(y) - _SPARE_ROWS) // 2]
        numbers, design = numbers.iloc[:, closest], design[:, closest]
    weights = np.linalg.lstsq(design, target, rcond=1e-10)[0]
    return (
        [] if np.std(target - design @ weights) > 1e-6 else numbers.columns[np.abs(weights) > 1e-5].tolist()
    )


def _standardised(values: Array) -> Array:
    values = values / np.abs(values).max(axis=0)
    return (values - values.mean(axis=0)) / values.std(axis=0)
