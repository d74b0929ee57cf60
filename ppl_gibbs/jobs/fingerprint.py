"""A digest of everything that a job's result depends on."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from ppl_gibbs.graph_key import Opaque, array_parts, digest, graph_key

_LIBRARIES = ("ppl-gibbs", "pymc", "pytensor", "arviz", "jax", "nutpie", "numpy", "scipy")


@cache
def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


@cache
def _code() -> bytes:
    """The version alone would miss changes between releases."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(
        repr(versions()).encode() + b"".join(path.read_bytes() for path in sources)
    ).digest()


def fingerprint(value: Any) -> str | None:
    """None for what cannot be inspected: computing again is better than reusing a stale result."""
    try:
        return digest(itertools.chain([_code()], _parts(value)))
    except Opaque:
        return None


def _parts(value: Any) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    if value is None or isinstance(value, str | int | float | range | np.generic | Path):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield from array_parts(value)
    elif isinstance(value, list | tuple | Mapping):
        yield str(len(value)).encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item)
    elif hasattr(value, "identity"):
        yield from _parts(value.identity())
    elif hasattr(value, "model_dump") or dataclasses.is_dataclass(value):
        yield from _parts(vars(value))
    elif hasattr(value, "free_RVs"):
        tags = {
            name: [getattr(variable.tag, key, None) for key in ("role", "beta", "is_loss")]
            for name, variable in value.named_vars.items()
        }
        yield from _parts(tags)
        yield graph_key(value.value_vars, [*value.logp(sum=False), *value.basic_RVs]).encode()
    elif hasattr(value, "owner"):
        yield graph_key([], [value]).encode()
    elif (
        isinstance(value, FunctionType)
        and value.__module__.startswith("ppl_gibbs.")
        and not value.__closure__
    ):
        yield f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}".encode()
    else:
        raise Opaque
