"""What independent weighted draws say about their mean, and about their own soundness."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from ppl_gibbs.support.arrays import Array

from .replicates import log_mean, summarise


@dataclass(frozen=True)
class Weighted:
    log_weights: Array
    likelihoods: Array
    chains: int
    """In all. A draw may pool several."""
    replicates: int

    @property
    def log_zs(self) -> Array:
        parts = np.array_split(self.log_weights, self.replicates)
        return np.array([log_mean(part) for part in parts])

    @property
    def summary(self) -> dict[str, float]:
        summary = {
            name: float(value) for name, value in summarise(self.log_weights, self.likelihoods).items()
        }
        # However well the draws agree, they cannot rule out something rarer than one in their number.
        return summary | {"se": math.hypot(summary["se"], 1 / self.chains)}

    @property
    def facts(self) -> dict[str, Any]:
        """For `Findings`."""
        shares, count = softmax(self.log_weights), len(self.log_weights)
        # Hill's estimate, from as many of the largest weights as Pareto smoothing uses.
        largest = np.sort(self.log_weights)[-int(min(3 * np.sqrt(count), count / 5)) :]
        return {
            "spread": float(self.log_zs.std(ddof=1)),
            "heaviest": float(shares.max()),
            "tail": float(np.mean(largest[1:] - largest[0])),
            "relative_variance": count * float(np.nan_to_num(shares @ shares, nan=1)) - 1,
        }

    @property
    def diagnostics(self) -> dict[str, Any]:
        return {
            "resamplings": 0.0,
            "particles": self.chains // self.replicates,
            "replicates": self.log_zs.tolist(),
        }
