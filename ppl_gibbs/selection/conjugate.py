"""Candidates for a Gaussian target, whose evidence needs no sampling."""

import numpy as np
import pandas as pd
from scipy import stats

from ppl_gibbs.analytic.unknown_scale import UnknownScale
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.spectrum import Spectrum

from .candidates import GRAM_FLOOR, INTERCEPT_SD, LOG_SCALE, NOISE, Candidate, features_of

_LOWEST = LOG_SCALE.mean - 6 * LOG_SCALE.sd
_HIGHEST = LOG_SCALE.mean + 8 * LOG_SCALE.sd
# Rows that are copies of each other look like proof of zero noise to a model that can interpolate. Such a
# model's signal is then held to at most ten times its noise.
HIGHEST_WITH_COPIES = float(np.log(10))


def copied_rows(inputs: Array, y: Array) -> int:
    """How many rows repeat another, if they are many and equal inputs nearly always have equal targets."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(inputs), index=False) if inputs.size else 0
    keys = pd.DataFrame({"x": hashes, "y": y})
    copies = int(keys.duplicated().sum())
    repeats = int(keys["x"].duplicated().sum())
    return copies if copies >= max(0.9 * repeats, 0.02 * len(y)) else 0


def exact_fit(features: Array, y: Array, copies: int) -> UnknownScale:
    centre = float(y.mean())
    unit = float(y.std())
    spectrum = Spectrum(features, (y - centre) / unit, GRAM_FLOOR)
    can_interpolate = copies and len(spectrum.squares) > (len(y) - copies) / 2
    bounds = _LOWEST, HIGHEST_WITH_COPIES if can_interpolate else _HIGHEST
    return UnknownScale(
        spectrum, (centre, unit), NOISE, INTERCEPT_SD, lambda u: stats.norm.logpdf(u, *LOG_SCALE), bounds
    )


def exact_job(
    candidates: list[Candidate], inputs: Array, y: Array, copies: int, seed: int
) -> list[dict[str, float]]:
    return [exact_fit(features_of(candidate, inputs, seed), y, copies).scores() for candidate in candidates]
