"""The errors that describe a fault in the input; the command line shows them without a traceback."""

import difflib
import math
import numbers
from collections.abc import Iterable


class InputError(ValueError):
    """Data or settings that cannot be used."""


class ModelError(InputError):
    """The evidence is undefined, or the model is unsupported."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not on offer, with the nearest one that is."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices[:30]) or 'none'}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)


def whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
