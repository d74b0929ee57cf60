"""Jobs as bytes, for other processes."""

import io
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import cloudpickle

_LIBRARIES = ("pymc", "pytensor")


class CannotTravel(Exception):
    """The job needs something that only the process that made it has."""


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO):
        super().__init__(file)
        self.operations: set[type] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and hasattr(obj, "make_node"):
            self.operations.add(obj)
        # `wrap_py` pickles its function by name, which another process cannot find in a script or a notebook.
        if type(obj).__name__ == "FromFunctionOp":
            return object.__new__, (type(obj),), vars(obj)
        return super().reducer_override(obj)


def pack(job: Any) -> bytes:
    """A CustomDist's density is not in its graph but in PyMC's tables, so those entries go with it."""
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(job)
        pickler.dump(list(_registrations(pickler.operations)))
    except Exception as error:
        raise CannotTravel(f"{type(error).__name__}: {error}") from error
    return file.getvalue()


def unpack(content: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(content))
    try:
        job = unpickler.load()
        for table, operation, function in unpickler.load():
            table.register(operation, function)
    except Exception as error:
        raise CannotTravel(f"{type(error).__name__}: {error}") from error
    return job


def _registrations(operations: set[type]) -> Iterator[tuple[Any, type, Any]]:
    own = [operation for operation in operations if not operation.__module__.startswith(_LIBRARIES)]
    modules = [module for name, module in list(sys.modules.items()) if own and name.startswith(_LIBRARIES)]
    functions = {value for module in modules for value in vars(module).values() if type(value) is type(pack)}
    for table in functions:
        registry = getattr(table, "registry", {})
        yield from ((table, operation, registry[operation]) for operation in own if operation in registry)
