"""Compiled graphs, kept in the user's cache folder for the next process. Losing one costs only time."""

import time
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from lesion.errors import LesionError
from lesion.system import storage

MOST_BYTES = 2 << 30
_IN_USE_SECONDS = 3600


def _folder() -> Path:
    return platformdirs.user_cache_path("lesion") / "compiled"


def _name(key: str, content: bytes | memoryview) -> str:
    return f"{key}-{zlib.crc32(content):08x}"


def find(key: str) -> np.ndarray | None:
    """Its bytes. A file's name holds its checksum, so a damaged one is never used."""
    with suppress(OSError):
        for file in _folder().glob(f"{key}-*"):
            if file.name == _name(key, (content := np.fromfile(file, np.uint8)).data):
                with suppress(OSError):
                    file.touch()
                return content
            file.unlink()
    return None


def keep(key: str, content: bytes) -> None:
    with suppress(OSError, LesionError):
        for folder in (_folder().parent, _folder()):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _make_room(len(content)):
            storage.write_bytes(str(_folder() / _name(key, content)), content)


def _make_room(size: int) -> bool:
    """The longest unused go first. Those in use stay, or a model larger than the cache would evict its own graphs."""
    files = sorted((status.st_mtime, status.st_size, file) for file in _folder().iterdir() for status in [file.stat()])
    excess = size + sum(size for _, size, _ in files) - MOST_BYTES
    for used, freed, file in files:
        if excess > 0 and used < time.time() - _IN_USE_SECONDS:
            file.unlink(missing_ok=True)
            excess -= freed
    return excess <= 0
