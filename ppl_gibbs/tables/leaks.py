"""Columns that determine the target exactly."""

import numpy as np
import pandas as pd

from ppl_gibbs.support.arrays import Array

from .encoding import Encoder

# With less evidence than this, an exact relation could be chance.
_SPARE_ROWS = 15


def determines(values: pd.Series, y: Array) -> bool:
    """Whether repeated values or a monotone trend show the target to be a function of this column."""
    target = pd.Series(y)
    groups = target.groupby(values.to_numpy(), sort=True)
    if groups.nunique().max() > 1:
        return False
    uncommon = len(y) - target.value_counts().max()
    if groups.ngroups <= len(y) / 2 and len(y) - groups.ngroups >= _SPARE_ROWS:
        # Repeats that all share the commonest target, such as zero, show nothing.
        repeats = groups.size() - 1
        return bool(repeats[groups.first() != target.mode()[0]].sum() >= 3)
    steps = np.diff(groups.first().to_numpy())
    is_monotone = values.dtype != object and (np.all(steps >= 0) or np.all(steps <= 0))
    return bool(is_monotone and len(y) >= _SPARE_ROWS and uncommon >= 5)


def linear_leak(columns: dict[str, pd.Series], y: Array) -> list[str]:
    """The columns of which the target is an exact linear combination, if there are such."""
    blocks = {name: Encoder.fit(name, values).encode(values) for name, values in columns.items()}
    if sum(block.shape[1] for block in blocks.values()) + _SPARE_ROWS > len(y):
        # With so many columns any target is a combination of them; try those that follow it most closely.
        closest = sorted(blocks, key=lambda name: -np.abs((y - y.mean()) @ blocks[name]).max())
        blocks = {
            name: blocks[name]
            for name in closest[: max(len(y) - _SPARE_ROWS, 0) // 2]
            if blocks[name].shape[1] == 1
        }
    if not blocks:
        return []
    design = np.hstack(list(blocks.values()))
    target = (y - y.mean()) / y.std()
    weights = np.linalg.lstsq(design, target, rcond=1e-10)[0]
    if np.std(target - design @ weights) > 1e-6:
        return []
    owners = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
    return list(dict.fromkeys(owners[np.abs(weights) > 1e-5].tolist()))
