"""The work and the time that one call may spend."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ppl_gibbs.support.process import available_cores


class OutOfTime(Exception):
    """Raised by the next evaluation of the density, wherever that is."""


class Effort:
    """Work is counted in seconds of a nominal processor, from shapes alone, so that reruns agree."""

    def __init__(self, limit: float = 60.0, max_seconds: float = math.inf, care: float = 1.0):
        self.care = care
        """The share of the usual work that is worth spending on adaptation, beyond what it needs."""
        self.limit, self.max_seconds = limit, max_seconds
        self.activity = "reading the model"
        """What is being done, for the line of progress."""
        self.ran_out_of_time = False
        self._deadline = time.monotonic() + max_seconds
        self._nanoseconds = 0  # Integers add up alike in any order of threads.
        self._lock = threading.Lock()

    @property
    def spent(self) -> float:
        return self._nanoseconds / 1e9

    @property
    def left(self) -> float:
        return self.limit - self.spent

    def charge(self, seconds: float) -> None:
        if time.monotonic() > self._deadline:
            self.ran_out_of_time = True
            raise OutOfTime
        with self._lock:
            self._nanoseconds += round(seconds * 1e9)

    def renew(self) -> None:
        """Allow as much work and time again."""
        self._deadline = time.monotonic() + self.max_seconds
        self.limit += self.spent

    @contextmanager
    def sharing(self, share: float) -> Iterator[None]:
        """Allow only a share of the work that is left."""
        whole, self.limit = self.limit, self.spent + share * self.left
        try:
            yield
        finally:
            self.limit = whole

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For what must follow an estimate, such as its checks and posterior draws."""
        deadline, self._deadline = self._deadline, math.inf
        try:
            yield
        finally:
            self._deadline = deadline

    def map[T, R](
        self, function: Callable[[T], R], items: Iterable[T], seconds_a_call: float, threads_a_core: float = 1
    ) -> Iterator[R]:
        """In order. Tiny calls spend their time in Python, where threads only get in each other's way."""
        if seconds_a_call < 2e-4 or available_cores() == 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(math.ceil(threads_a_core * available_cores())) as pool:
            try:
                yield from pool.map(function, items)
            except KeyboardInterrupt:
                self._deadline = -math.inf
                raise
