"""The settings of the process that a call borrows: cores, BLAS threads and warning filters."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import loky
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

_limit: ContextVar[int | None] = ContextVar("cores", default=None)


def available_cores() -> int:
    """Results never depend on the answer."""
    return _limit.get() or loky.cpu_count()


@contextmanager
def limited_cores(count: int) -> Iterator[None]:
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


def _shared(change: Callable[[], AbstractContextManager[Any]]) -> Callable[[], Any]:
    """The first caller makes the change and the last undoes it, in whatever order threads end."""
    lock, undo, callers = threading.Lock(), ExitStack(), 0

    @contextmanager
    def borrowed() -> Iterator[None]:
        nonlocal callers
        with lock:
            if not callers:
                undo.enter_context(change())
            callers += 1
        try:
            yield
        finally:
            with lock:
                callers -= 1
                if not callers:
                    undo.close()

    return borrowed


_blas = cache(ThreadpoolController)
# Factorisations, and so seeded draws, differ with the number of BLAS threads.
one_blas_thread = _shared(lambda: _blas().limit(limits=1, user_api="blas"))
own_warning_filters = _shared(warnings.catch_warnings)


@contextmanager
def ignoring_warnings(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    with own_warning_filters():
        warnings.filterwarnings("ignore", message, category)
        yield
