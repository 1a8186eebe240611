"""Calling a function in a process of its own, with its progress, its result and its errors passed back.

Ray reads its settings once, as it is imported, and it changes signal handlers, variables, loggers and streams. In a
process of its own, the private Ray keeps to loopback whatever a notebook has imported, and leaves that notebook alone.
"""

import codecs
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from tempfile import TemporaryFile
from typing import Any

from lesion.errors import LesionError
from lesion.system import progress
from ray_jobs.cluster import private
from ray_jobs.cluster.platforms import not_installed
from ray_jobs.watchdog import watchdog


def _users_ray() -> dict[str, str]:
    """The variables that make the process join a Ray which the caller is connected to."""
    if not (ray := sys.modules.get("ray")) or not ray.is_initialized():
        return {}
    if ray.util.client.ray.is_connected():
        raise LesionError("Ray Client (ray://) cannot run this. Run on one of the cluster's nodes, or submit a job.")
    context = ray.get_runtime_context()
    return {"RAY_ADDRESS": context.gcs_address} | private.for_a_job_with(context.runtime_env)


def _relay(process: subprocess.Popen[bytes]) -> None:
    assert process.stderr
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while content := os.read(process.stderr.fileno(), 65536):
        print(decoder.decode(content), end="", file=sys.stderr, flush=True)


def call(function: Callable[..., Any], keywords: Mapping[str, Any]) -> Any:
    variables = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONIOENCODING": "utf-8"}
    variables |= _users_ray() | ({progress.WATCHED: "1"} if progress.is_watched() else {})
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid())]
    with TemporaryFile() as request, TemporaryFile() as reply:
        pickle.dump((function, keywords), request)
        request.seek(0)
        with subprocess.Popen(
            command,
            stdin=request,
            stdout=reply,
            stderr=subprocess.PIPE,
            env=os.environ | variables,
            start_new_session=True,  # An interrupt reaches it once, from here.
        ) as process:
            try:
                _relay(process)
            except BaseException:
                process.terminate()
                _relay(process)
                process.wait()
                raise
        reply.seek(0)
        if not (content := reply.read()):
            raise LesionError(
                f"The process for {function.__name__}() ended with status {process.returncode}, perhaps for lack of "
                "memory. The same call resumes any training."
            )
    outcome = pickle.loads(content)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _stop_with(caller: int) -> None:
    while os.getppid() == caller:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _answer(caller: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_stop_with, args=[caller], daemon=True).start()
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # Whatever a library prints must not damage the reply.
        try:
            with watchdog():
                function, keywords = pickle.load(sys.stdin.buffer)
                outcome = function(**keywords)
        except (LesionError, OSError, MemoryError, KeyboardInterrupt) as error:
            outcome = error
        except ModuleNotFoundError as error:
            outcome = not_installed(error.name)
        except Exception:
            outcome = RuntimeError(traceback.format_exc())
        reply.write(pickle.dumps(outcome))


if __name__ == "__main__":
    _answer(int(sys.argv[1]))
