"""An output folder: finished jobs, and files that replace only what this package wrote."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ppl_gibbs.errors import InputError

from . import files

_MAIN_FILES = ("results.json", "report.html")


class Folder:
    def __init__(self, path: str | Path):
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; the output needs a folder.")
        self._own = self.path / ".ppl-gibbs"

    @contextmanager
    def opened(
        self, say: Callable[[str], None] = print, to_write: Sequence[str] = _MAIN_FILES
    ) -> Iterator[Folder]:
        """Take the folder for one run. A second run waits, and then finds the first one's results."""
        for name in ("jobs", "written"):
            (self._own / name).mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._own / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Another run is using {self.path}; waiting for it to end.")
            lock.acquire()
        try:
            for name in to_write:
                self.require_ours(name)
            yield self
        finally:
            lock.release()

    def require_ours(self, name: str, replacement: bytes | None = None) -> None:
        """A copy of a folder may lack the marks. Its files are ours if they say what the new ones say."""
        path = self.path / name
        content = path.read_bytes() if path.is_file() and not path.is_symlink() else None
        is_ours = content is not None and (
            self._mark(content).exists() or (replacement and _words(content) == _words(replacement))
        )
        if not is_ours and (path.exists() or path.is_symlink()):
            raise InputError(
                f"{path} was not written by ppl-gibbs, or has been edited, so it is left alone. "
                "Move it, or choose another output folder."
            )

    def write(self, contents: dict[str, bytes]) -> None:
        for name, content in contents.items():
            self.require_ours(name, content)
        for name, content in contents.items():
            # Marked first, so that a run killed in between still knows the file for its own.
            self._mark(content).touch()
            (self.path / name).parent.mkdir(exist_ok=True)
            files.write(self.path / name, content)

    def _mark(self, content: bytes) -> Path:
        return self._own / "written" / hashlib.sha256(content).hexdigest()

    def store(self, key: str, text: str) -> None:
        files.write(self._job(key), json.dumps({"sha256": _checksum(key, text), "result": text}))

    def stored(self, key: str) -> str | None:
        """A finished job's result; None if it is missing or damaged."""
        try:
            record: dict[str, Any] = json.loads(self._job(key).read_bytes())
            return record["result"] if record["sha256"] == _checksum(key, record["result"]) else None
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return None

    def _job(self, key: str) -> Path:
        return self._own / "jobs" / f"{key}.json"


def _words(content: bytes) -> list[bytes]:
    """Without what differs from one machine to another: line ends, and the pixels of a page's pictures."""
    return re.sub(rb"data:image/png;base64,[\w+/=]*", b"", content).splitlines()


def _checksum(key: str, text: str) -> str:
    return hashlib.sha256((key + text).encode()).hexdigest()
