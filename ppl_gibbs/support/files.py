"""Atomic writing: a reader sees the old file or the new one, never part of either."""

import os
import uuid
from pathlib import Path


def write(path: str | Path, content: str | bytes) -> None:
    path = Path(path)
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
    finally:
        temporary.unlink(missing_ok=True)
