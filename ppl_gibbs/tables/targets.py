"""The target column, and the likelihoods that suit it."""

from dataclasses import replace

import numpy as np

from ppl_gibbs.errors import InputError, require_known
from ppl_gibbs.support.arrays import Array

from .cells import Cells, Column
from .encoding import Encoder
from .reading import require_at_most

CONTINUOUS = ("normal", "student_t", "laplace")
COUNTS = ("poisson", "negative_binomial")
CLASSES = ("bernoulli", "bernoulli_probit", "categorical")
MOST_SAMPLED_ROWS = 100_000
MOST_CLASSES = 20
_FEWEST_ROWS = 5


def as_target(name: str, column: Column, likelihood: str | None) -> tuple[str, Encoder, Array, list[str]]:
    """The likelihood, the encoder, the values or class codes, and any notes. No cell is missing."""
    response = column.values
    if len(response) < _FEWEST_ROWS:
        raise InputError(
            f"Only {len(response)} rows have a value of {name!r}; at least {_FEWEST_ROWS} are needed."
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
        require_at_most(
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
        labels = column if is_text else Cells(name, response).labels()
        encoder = Encoder.fit(name, labels)
        return likelihood, encoder, encoder.codes(labels.values).astype(float), notes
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
    encoder = Encoder.fit(name, column)
    if likelihood in COUNTS:
        encoder = replace(encoder, centre=[0.0], scale=1.0)
    return likelihood, encoder, response.to_numpy(float), notes
