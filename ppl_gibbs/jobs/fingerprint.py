"""A digest of everything that a job's result depends on."""

import dataclasses
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

from ppl_gibbs.report.record import versions
from ppl_gibbs.support.graph_key import Opaque, digest, graph_key


@cache
def _code() -> str:
    """The version alone would miss changes between releases."""
    return digest(
        [versions(), *(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))]
    )


def fingerprint(value: Any) -> str | None:
    """None for what cannot be inspected: computing again is better than reusing a stale result."""
    try:
        return digest([_code(), value], _content)
    except Opaque:
        return None


def _content(value: Any) -> Any:
    if hasattr(value, "identity"):
        return value.identity()
    if hasattr(value, "model_dump") or dataclasses.is_dataclass(value):
        return vars(value)
    if hasattr(value, "free_RVs"):
        tags = {
            name: [
                getattr(variable.tag, key, None)
                for key in ("role", "beta", "is_loss", "default_prior", "stands_in")
            ]
            for name, variable in value.named_vars.items()
        }
        return tags, graph_key(value.value_vars, [*value.logp(sum=False), *value.basic_RVs])
    if hasattr(value, "owner"):
        return graph_key([], [value])
    if (
        isinstance(value, FunctionType)
        and value.__module__.startswith("ppl_gibbs.")
        and not value.__closure__
    ):
        return value.__module__, value.__qualname__, value.__code__.co_firstlineno
    raise Opaque
