"""One digest of what a PyTensor graph computes, for compiled programs and for stored jobs."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

# PyMC makes a class for each CustomDist, whose module is then "abc". Its density is a graph like any other.
_LIBRARIES = ("pytensor", "pymc", "abc", "builtins")
_PLAIN = (type(None), bool, int, float, str, slice, np.generic, np.dtype)


class Opaque(Exception):
    """Part of a computation cannot be inspected, so no key can vouch for it."""


def digest(parts: Iterator[bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(len(part).to_bytes(8) + part)
    return total.hexdigest()


def array_parts(array: np.ndarray) -> Iterator[bytes]:
    if array.dtype == object or np.ma.isMaskedArray(array):
        raise Opaque
    yield repr((array.dtype, array.shape)).encode()
    yield hashlib.sha256(np.ascontiguousarray(array).data).digest()


def graph_key(inputs: Sequence[Any], outputs: Sequence[Any]) -> str:
    """Blind to names, and to random generators' state. Raises `Opaque` rather than overlook anything."""
    return digest(_graph_parts(inputs, outputs))


def _graph_parts(inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[bytes]:
    from pytensor.graph.traversal import toposort

    numbers: dict[Any, int] = {}

    def described(variables: Sequence[Any], *, are_roots: bool) -> Iterator[bytes]:
        yield f"({len(variables)}".encode()
        for variable in variables:
            if variable not in numbers:
                numbers[variable] = len(numbers)
                yield from _parts(variable.type)
                yield from _root_parts(variable) if are_roots else ()
            yield str(numbers[variable]).encode()

    yield from described(inputs, are_roots=False)
    for node in toposort(outputs, blockers=inputs):
        yield from _parts(node.op)
        yield from described(node.inputs, are_roots=True)
        yield from described(node.outputs, are_roots=False)
    yield from described(outputs, are_roots=True)


def _root_parts(variable: Any) -> Iterator[bytes]:
    if type(variable.type).__name__.startswith("Random"):
        return
    if hasattr(variable, "get_value"):
        yield from _parts(variable.get_value(borrow=True))
    elif hasattr(variable, "data"):
        yield from _parts(variable.data)
    else:
        raise Opaque


def _parts(value: Any) -> Iterator[bytes]:
    kind = value if isinstance(value, type) else type(value)
    yield f"{kind.__module__}.{kind.__qualname__}".encode()
    if isinstance(value, _PLAIN):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield from array_parts(value)
    elif isinstance(value, list | tuple | Mapping):
        yield str(len(value)).encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item)
    elif kind.__module__.split(".")[0] not in _LIBRARIES:
        raise Opaque
    elif hasattr(value, "toposort"):
        yield from _graph_parts(value.inputs, value.outputs)
    elif value is not kind:
        yield from _parts(_state(value))


def _state(value: Any) -> list[Any]:
    """What PyTensor itself compares when it merges two operations, or two types."""
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    names = [*getattr(value, "__props__", ()), *(name for name in ("fgraph", "info") if hasattr(value, name))]
    # An elementwise function, or a type, has nothing but its class unless it says so.
    is_stateless = any(base.__name__ in ("ScalarOp", "Type") for base in type(value).__mro__)
    is_custom = type(value).__module__ == "abc" and not hasattr(value, "dist_params")
    if is_custom or not (names or is_stateless or hasattr(value, "__props__")):
        raise Opaque
    return [getattr(value, name) for name in names]
