"""Marginal likelihoods and Gibbs-based information criteria for PyMC models."""

import importlib
from typing import TYPE_CHECKING, Any

from ppl_gibbs.errors import InputError, ModelError

if TYPE_CHECKING:
    from ppl_gibbs.sampling.api import evidence
    from ppl_gibbs.sampling.result import Evidence

__version__ = "0.1.0"

# Loaded on first use, so that importing the package and `--help` stay quick.
_HOMES = {
    "evidence": "sampling.api",
    "Evidence": "sampling.result",
}
__all__ = ["Evidence", "InputError", "ModelError", "evidence"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
