"""The errors that describe a fault in the input; the command line shows them without a traceback."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Mapping


class InputError(ValueError):
    """Data or settings that cannot be used."""


class ModelError(InputError):
    """The evidence is undefined, or the model is unsupported."""


class JobsFailed(RuntimeError):
    """Some jobs of a run failed. The others were finished, and kept if the run has a folder."""

    def __init__(self, failures: Mapping[str, BaseException]):
        self.failures = dict(failures)
        lines = [f"  {name}: {type(error).__name__}: {error}" for name, error in failures.items()]
        super().__init__("\n".join([f"{len(failures)} job(s) failed; the others are finished.", *lines]))


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not on offer, with the nearest one that is."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.5)
    hint = (
        f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices[:30]) or 'none'}."
    )
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def require_known(kind: str, known: Collection[str], *names: object) -> None:
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)


def whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def require_format(version: object, latest: int, path: object) -> None:
    if version not in range(1, latest + 1):
        raise InputError(
            f"{path} has format {version}; this version of ppl-gibbs reads formats up to {latest}."
        )
