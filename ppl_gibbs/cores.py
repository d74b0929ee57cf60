"""How many cores a calculation may use. Results never depend on the answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import joblib
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

_limit: ContextVar[int | None] = ContextVar("cores", default=None)


def available_cores() -> int:
    return _limit.get() or joblib.cpu_count()


@contextmanager
def limited_cores(count: int) -> Iterator[None]:
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Factorisations, and so seeded draws, differ with the number of BLAS threads."""
    with _controller().limit(limits=1, user_api="blas"):
        yield
