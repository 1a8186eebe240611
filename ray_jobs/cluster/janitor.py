"""A process that clears up after the private Ray once its input closes, which happens even if the driver is killed.

It also watches the raylet, the process that schedules Ray's work. A driver that loses it may hang, or exit unheard.
"""

import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_ROUNDS = 3  # A process that was just starting has yet to open its log.
_PATIENCE_SECONDS = 20  # A signal to the whole group ends the raylet too, and then the driver stops by itself.
_STOPPING, _STOPPED = b"1", b"2"
_LOST = "Ray's scheduler died. The machine may be overloaded or out of memory. The same command resumes any training."


@contextmanager
def watched_folder(stop_ray: Callable[[int], None]) -> Iterator[str]:
    """A folder for Ray. `stop_ray` ends the block, and is told the one process that it must spare."""
    # Ray's sockets lie in here, and their paths must be short.
    folder = tempfile.mkdtemp(prefix="lesion", dir="/tmp" if len(tempfile.gettempdir()) > 20 else None)
    command = [sys.executable, "-P", __file__, folder, str(os.getpid())]
    janitor = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    assert janitor.stdin
    try:
        yield folder
    finally:
        try:
            with suppress(BrokenPipeError):
                janitor.stdin.write(_STOPPING)
            stop_ray(janitor.pid)
        finally:
            janitor.communicate(_STOPPED)


def _hears_from_driver(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])


def _raylet_dies_first(driver: psutil.Process) -> bool:
    raylet = None
    while not _hears_from_driver(0.1):
        with suppress(psutil.Error):
            raylet = raylet or next((child for child in driver.children() if child.name() == "raylet"), None)
        if raylet and not _lives(raylet):
            return _lives(driver)
    return False


def _lives(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _kill_writers(folder: Path) -> None:
    """Ray's agents would spend minutes trying to tell the dead head that it died. They hold their logs open."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            files = process.open_files()
            if any(folder in Path(file.path).parents and getattr(file, "mode", "w") != "r" for file in files):
                process.kill()


def _attend(folder: Path, driver_pid: int) -> None:
    lost = False
    with suppress(psutil.Error):
        lost = _raylet_dies_first(driver := psutil.Process(driver_pid))
        if lost and not _hears_from_driver(_PATIENCE_SECONDS):
            driver.kill()  # Ray's core would ignore any other signal, or abort as it stops.
    if _STOPPED not in sys.stdin.buffer.read():
        with suppress(OSError):
            os.write(2, f"\nlesion: {_LOST}\n".encode() if lost else b"")
        for _ in range(_ROUNDS):
            time.sleep(1)
            _kill_writers(folder)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _attend(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
