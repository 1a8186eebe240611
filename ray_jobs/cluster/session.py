"""Joining the user's cluster, or starting a private Ray that stays on this machine."""

import logging
import os
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from lesion.errors import LesionError
from ray_jobs.cluster import private
from ray_jobs.cluster.gpus import choose_gpus
from ray_jobs.cluster.janitor import watched_folder
from ray_jobs.cluster.platforms import refuse_windows

# Ray reads these when it is imported.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",  # Its C++ core would write over the progress bar.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would take Ctrl-C to mean that the search is over.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # TensorBoard's writer imports torch.
    "ORT_DISABLE_TELEMETRY": "1",
}
_FOR_WORKERS = {
    "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages for torch's activations, which otherwise fault in anew at each step.
    "ORT_DISABLE_TELEMETRY": "1",
}
_FOR_A_PRIVATE_RAY = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_AUTH_MODE": "token",  # Other users of this machine can reach loopback.
}
_PRIVATE_FOLDER = "LESION_PRIVATE_RAY"
_OBJECT_STORE_BYTES = 512 << 20  # Only small results pass through it; images go by way of the cache.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def joins_cluster() -> bool:
    """`ray job submit` sets RAY_ADDRESS too."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def private_folder() -> str | None:
    """With the private Ray, a folder that lasts as long as that does."""
    return os.environ.get(_PRIVATE_FOLDER)


@contextmanager
def ray_session() -> Iterator[None]:
    """Ray, connected for the length of the block. Call it before anything imports Ray."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    refuse_windows()
    os.environ.update(QUIET)
    with _joined() if joins_cluster() else _private():
        yield


def _connect(address: str, variables: dict[str, str], **options: Any) -> None:
    import ray

    from lesion.system import storage

    private.mute_raylet()
    environment = {"env_vars": _FOR_WORKERS | private.FOR_WORKERS | storage.job_variables() | variables}
    with silenced():
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, runtime_env=environment, **options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's handler would skip the clean-up.


@contextmanager
def silenced() -> Iterator[None]:
    """Nothing reaches standard output or error, even from C++."""
    streams = {1: os.dup(1), 2: os.dup(2)}
    try:
        with open(os.devnull, "w") as nowhere:
            _redirect(dict.fromkeys(streams, nowhere.fileno()))
        yield
    finally:
        _redirect(streams)
        for saved in streams.values():
            os.close(saved)


def _redirect(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for stream, target in targets.items():
        os.dup2(target, stream)


@contextmanager
def _joined() -> Iterator[None]:
    import ray

    address = os.environ["RAY_ADDRESS"]
    if "://" in address:
        raise LesionError(
            f"RAY_ADDRESS={address} is not the cluster's own port. Use `ray job submit -- python -m ray_jobs …`, "
            "or run on one of its nodes with RAY_ADDRESS=auto."
        )
    try:
        _connect(address, {})
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise LesionError(
            f"Cannot join the cluster at RAY_ADDRESS={address}. Unset that to run on this machine alone.\n{error}"
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private() -> Iterator[None]:
    from joblib import cpu_count

    cpus = cpu_count()  # Ray counts a container's quota, but not the cores that Slurm or taskset allow.
    os.environ.update(_FOR_A_PRIVATE_RAY | private.for_a_private_ray(cpus), RAY_AUTH_TOKEN=secrets.token_hex(32))
    home, before = str(Path.home()), _descendants()
    with watched_folder(lambda janitor: _stop(before, janitor)) as folder:
        options = {"num_cpus": cpus, "include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
        try:
            Path(folder, private.BOOTSTRAP_CONFIG).write_text("{}")
            os.environ.update({"HOME": folder, _PRIVATE_FOLDER: folder})
            try:
                _connect("local", {"HOME": home}, num_gpus=choose_gpus(), _temp_dir=folder, **options)
            except Exception as error:  # Ray raises the base class.
                if "timed out" not in str(error):
                    raise
                raise LesionError("Ray took too long to start. The machine may be overloaded: try again.") from error
            finally:
                os.environ["HOME"] = home
            yield
        finally:
            os.environ.pop(_PRIVATE_FOLDER, None)


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _stop(earlier: set[psutil.Process], janitor: int) -> None:
    import ray

    # A second Ctrl-C must not strand them.
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS}
    spared = earlier | {process for process in _descendants() if process.pid == janitor}
    processes = _descendants() - spared
    try:
        with silenced():
            ray.shutdown()
    finally:
        for process in processes | (_descendants() - spared):
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.5)
        for number, handler in handlers.items():
            signal.signal(number, handler)
