"""Joining the user's cluster, or starting a private Ray that stays on this machine."""

import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Ray reads these when it is imported.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",  # Its C++ core would write over the progress bar.
    "ORT_DISABLE_TELEMETRY": "1",
}
_OBJECT_STORE_BYTES = 512 << 20  # Only small results pass through it; images go by way of the cache.


def joins_cluster() -> bool:
    """`ray job submit` sets RAY_ADDRESS too."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def ray_session() -> Iterator[None]:
    """Ray, connected for the length of the block. Call it before anything imports Ray."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    os.environ.update(QUIET)
    with _joined() if joins_cluster() else _private():
        yield


@contextmanager
def _joined() -> Iterator[None]:
    import ray

    ray.init(logging_level=logging.ERROR, log_to_driver=False)
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private() -> Iterator[None]:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Binds everything to loopback, on Linux too.
    # Other users of this machine can reach loopback.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    home, before = str(Path.home()), set(psutil.Process().children(recursive=True))
    # Ray's sockets lie in here, and their paths must be short.
    parent = "/tmp" if len(tempfile.gettempdir()) > 20 else None
    with tempfile.TemporaryDirectory(prefix="lesion", dir=parent, ignore_cleanup_errors=True) as folder:
        try:
            # Without this file in its home, the head asks the cloud's metadata address where it runs.
            Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
            os.environ["HOME"] = folder
            try:
                ray.init(
                    "local",
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    runtime_env={"env_vars": {"HOME": home}},
                    _temp_dir=folder,
                )
            finally:
                os.environ["HOME"] = home
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's handler would skip the clean-up.
            yield
        finally:
            _stop(set(psutil.Process().children(recursive=True)) - before)


def _stop(processes: set[psutil.Process]) -> None:
    import ray

    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not strand them.
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=1)
        signal.signal(signal.SIGINT, interrupt)
