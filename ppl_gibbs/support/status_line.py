"""One line of progress in a terminal or a notebook, for a call that lasts more than a few seconds."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 3.0
_REFRESH_SECONDS = 0.5
_WIDTH = 79
# Of nested or overlapping calls, the first has the line.
_line = threading.Lock()


@contextmanager
def status_line(describe: Callable[[], str], *, is_wanted: bool = True) -> Iterator[None]:
    if not (is_wanted and _has_audience() and _line.acquire(blocking=False)):
        yield
        return
    finished = threading.Event()
    display = threading.Thread(target=_display, args=[describe, finished], daemon=True)
    display.start()
    try:
        yield
    finally:
        finished.set()
        _line.release()
        display.join()


def _has_audience() -> bool:
    if sys.stderr is None or multiprocessing.parent_process():
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


def _display(describe: Callable[[], str], finished: threading.Event) -> None:
    started = time.monotonic()
    if finished.wait(_QUIET_SECONDS):
        return
    while not finished.is_set():
        _overwrite(f"{time.monotonic() - started:.0f} s: {describe()}")
        finished.wait(_REFRESH_SECONDS)
    _overwrite("")


def _overwrite(text: str) -> None:
    """Terminals and notebooks both honour a carriage return. Control characters in names are escaped."""
    print(f"\r{ascii(text)[1:-1][:_WIDTH]:<{_WIDTH}}\r", end="", file=sys.stderr, flush=True)
