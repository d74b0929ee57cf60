"""Share the rows of a slow function's calls with other processes, once that is worth their start."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import numpy as np
from loky import ProcessPoolExecutor

from .arrays import Array
from .packing import CannotTravel, pack, unpack
from .process import available_cores, one_blas_thread

type ByRows = Callable[[Array], Array]

_SECONDS_TO_START = 2.0
_SECONDS_TO_HAND_OVER = 0.01
_IDLE_SECONDS = 10

_function: list[ByRows] = []


def _receive(pickled: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(CannotTravel):  # The first call then fails, and the caller works alone.
        _function.append(unpack(pickled))


def _call(rows: Array) -> Array:
    with one_blas_thread():
        return _function[0](rows)


class Shared:
    """Results never depend on who computed them. The function is called by one thread at a time."""

    def __init__(self, function: ByRows):
        self._function, self._lock = function, threading.Lock()
        self._helpers, self._slow_seconds = available_cores() - 1, 0.0
        self._pool: ProcessPoolExecutor | None = None
        self._trial: Future[Array] = Future()

    def __call__(self, rows: Array) -> Array:
        with self._lock:
            if self._pool and self._trial.done() and not self._trial.exception():
                own, *others = np.array_split(rows, min(self._helpers + 1, len(rows)))
                shares = [self._pool.submit(_call, part) for part in others]
                return np.concatenate([self._function(own), *(share.result() for share in shares)])
            start = time.perf_counter()
            results = self._function(rows)
            seconds = time.perf_counter() - start
            self._slow_seconds += seconds * (seconds > _SECONDS_TO_HAND_OVER)
            if self._helpers and not self._pool and self._slow_seconds > _SECONDS_TO_START:
                self._start(rows[:1])
            return results

    def _start(self, trial: Array) -> None:
        try:
            pickled = pack(self._function)
        except CannotTravel:  # It holds something that only this process has, such as a handle to a library.
            self._helpers = 0
            return
        self._pool = ProcessPoolExecutor(
            self._helpers, timeout=_IDLE_SECONDS, initializer=_receive, initargs=(pickled,)
        )
        self._trial = self._pool.submit(_call, trial)
