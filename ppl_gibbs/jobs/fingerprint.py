"""A digest of everything that a job's result depends on."""

import dataclasses
import hashlib
import uuid
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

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


def fingerprint(value: Any) -> str:
    digest = hashlib.sha256(_code())
    for part in _parts(value):
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[bytes]:
    kind = type(value)
    yield kind.__name__.encode()
    if value is None or isinstance(value, str | int | float | np.generic | Path):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield repr((value.dtype, value.shape)).encode()
        yield hashlib.sha256(np.ascontiguousarray(value).data).digest()
    elif isinstance(value, list | tuple | Mapping):
        yield str(len(value)).encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item)
    elif hasattr(value, "identity"):
        yield from _parts(value.identity())
    elif hasattr(value, "model_dump") or dataclasses.is_dataclass(value):
        yield from _parts(vars(value))
    elif hasattr(value, "free_RVs"):
        tags = [
            (v.name, [getattr(v.tag, key, None) for key in ("role", "beta", "is_loss")])
            for v in value.named_vars.values()
        ]
        yield from _parts(tags)
        yield from _graph_parts([*value.logp(sum=False), *value.basic_RVs])
    elif hasattr(value, "owner"):
        yield from _graph_parts([value])
    elif (
        callable(value)
        and getattr(value, "__module__", "").startswith("ppl_gibbs.")
        and not value.__closure__
    ):
        yield f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}".encode()
    else:
        yield _never_equal()


def _graph_parts(outputs: list[Any]) -> Iterator[bytes]:
    from pytensor.graph.traversal import toposort

    index: dict[Any, int] = {}

    def describe(variable: Any) -> Iterator[bytes]:
        if variable not in index:
            index[variable] = len(index)
            yield str(variable.type).encode()
            data = (
                variable.get_value(borrow=True)
                if hasattr(variable, "get_value")
                else getattr(variable, "data", None)
            )
            if not isinstance(data, np.random.Generator):
                yield from _parts(data)
        yield str(index[variable]).encode()

    for node in toposort(outputs):
        is_library = type(node.op).__module__.split(".")[0] in ("pytensor", "pymc", "abc")
        wraps_code = type(node.op).__name__ in ("JAXOp", "FromFunctionOp")
        yield str(node.op).encode() if is_library and not wraps_code else _never_equal()
        if hasattr(node.op, "inner_outputs"):
            yield from _graph_parts(list(node.op.inner_outputs))
        for variable in [*node.inputs, *node.outputs]:
            yield from describe(variable)
    for variable in outputs:
        yield from describe(variable)


def _never_equal() -> bytes:
    """For what cannot be inspected: computing again is better than reusing a stale result."""
    return uuid.uuid4().bytes
