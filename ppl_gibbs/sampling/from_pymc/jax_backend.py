"""PyTensor's conversions to JAX, loaded without changing JAX's precision for the user's own code.

Importing them switches the whole process to 64 bits. That is undone here, and happens instead when anything
else first imports them, as `pm.sample(backend="jax")` counts on.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import jax

_NAME = "pytensor.link.jax.dispatch"


class _PostponedImport:
    def __init__(self, module: ModuleType):
        self._module = module
        self._spec = module.__spec__
        self._x64 = jax.config.jax_enable_x64

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _NAME else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._spec
        sys.meta_path.remove(self)
        jax.config.update("jax_enable_x64", self._x64)


def _load() -> ModuleType:
    before = jax.config.jax_enable_x64
    module = importlib.import_module(_NAME)
    if jax.config.jax_enable_x64 != before:
        sys.meta_path.insert(0, _PostponedImport(sys.modules.pop(_NAME)))
        jax.config.update("jax_enable_x64", before)
    return module


dispatch = _load()
