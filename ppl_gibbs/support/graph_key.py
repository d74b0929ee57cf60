"""One digest of data and of what a PyTensor graph computes, for compiled programs and for stored jobs."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# PyMC makes a class for each CustomDist, whose module is then "abc". Its density is a graph like any other.
_LIBRARIES = ("pytensor", "pymc", "abc", "builtins")
_PLAIN = (type(None), bool, int, float, str, bytes, slice, range, Path, np.generic, np.dtype)


class Opaque(Exception):
    """Part of a computation cannot be inspected, so no key can vouch for it."""


def digest(value: Any, content: Callable[[Any], Any] | None = None) -> str:
    """`content` gives what stands for any object other than plain data, or raises `Opaque`."""
    total = hashlib.sha256()
    for part in _parts(value, content or _graph_content):
        total.update(len(part).to_bytes(8) + part)
    return total.hexdigest()


def _parts(value: Any, content: Callable[[Any], Any]) -> Iterator[bytes]:
    yield f"{type(value).__module__}.{type(value).__qualname__}".encode()
    if isinstance(value, _PLAIN):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object and not np.ma.isMaskedArray(value):
        yield repr((value.dtype, value.shape)).encode()
        yield hashlib.sha256(np.ascontiguousarray(value).data).digest()
    elif isinstance(value, list | tuple | Mapping):
        yield str(len(value)).encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item, content)
    else:
        yield from _parts(content(value), content)


def graph_key(inputs: Sequence[Any], outputs: Sequence[Any]) -> str:
    """Blind to names, and to random generators' state. Raises `Opaque` rather than overlook anything."""
    from pytensor.graph.traversal import toposort  # Jobs without a graph need no PyTensor.

    numbers = {variable: i for i, variable in enumerate(inputs)}
    steps: list[Any] = [variable.type for variable in inputs]

    def number(variable: Any) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            steps.append((variable.type, None if variable.owner else _value(variable)))
        return numbers[variable]

    for node in toposort(outputs, blockers=inputs):
        steps.append((node.op, list(map(number, node.inputs)), list(map(number, node.outputs))))
    return digest([steps, list(map(number, outputs))])


def _value(variable: Any) -> Any:
    if type(variable.type).__name__.startswith("Random"):
        return None
    if hasattr(variable, "get_value"):
        return variable.get_value(borrow=True)
    if hasattr(variable, "data"):
        return variable.data
    raise Opaque


def _graph_content(value: Any) -> Any:
    """What PyTensor itself compares when it merges two operations, or two types."""
    kind = value if isinstance(value, type) else type(value)
    is_custom = kind.__module__ == "abc" and not hasattr(value, "dist_params")
    if is_custom or kind.__module__.split(".")[0] not in _LIBRARIES:
        raise Opaque
    if value is kind:
        return repr(kind)
    if hasattr(value, "toposort"):
        return graph_key(value.inputs, value.outputs)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    names = [*getattr(value, "__props__", ()), *(name for name in ("fgraph", "info") if hasattr(value, name))]
    # An elementwise function, or a type, has nothing but its class unless it says so.
    if (
        names
        or hasattr(value, "__props__")
        or {"ScalarOp", "Type"} & {base.__name__ for base in kind.__mro__}
    ):
        return [getattr(value, name) for name in names]
    raise Opaque
