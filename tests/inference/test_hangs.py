"""Threads that start together never deadlock, and a command that is stuck still ends on SIGTERM."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lesion.system.compute import available_cores
from tests.cluster.processes import Watched, alive, wait_for
from tests.support import lesion_command

# Threads meet at a barrier before each graph's first use, and swap far more often than they usually would.
RACE = """
import faulthandler, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import lesion
faulthandler.dump_traceback_later(240, exit=True)
model = lesion.load(sys.argv[1], streams=4)
sys.setswitchinterval(1e-5)
barrier = threading.Barrier(4)

def predict(image):
    barrier.wait()
    return model.predict(image)

results = list(ThreadPoolExecutor(4).map(predict, sys.argv[2:3] * 4))
assert results[0].vote and results.count(results[0]) == 4
"""


def cold_start(number, run, images):
    """By turns, the Python API and the command line."""
    command = lesion_command("predict", run, *images) if number % 2 else [sys.executable, "-c", RACE, run, *images]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_threads_that_start_together_get_one_answer(tiny_run, drawn):
    cold_start(0, tiny_run, sorted((drawn / "images").iterdir())[:1])


@pytest.mark.slow
def test_cold_threaded_starts_all_end_under_load(tiny_run, drawn):
    """Three run on each core, and are each other's load. LESION_COLD_STARTS sets how many there are."""
    starts, images = int(os.environ.get("LESION_COLD_STARTS", 200)), sorted((drawn / "images").iterdir())[:4]
    pool = ThreadPoolExecutor(3 * available_cores())
    try:
        tables = list(pool.map(lambda number: cold_start(number, tiny_run, images), range(starts)))
    finally:
        pool.shutdown(cancel_futures=True)
    assert len(set(tables[1::2])) == 1


STUCK = """
import ctypes, sys, threading
from ray_jobs import cli, watchdog
from ray_jobs.commands import predict

def with_the_gil(arguments):
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    threading.Thread(target=lambda: (print(flush=True), libc.pthread_mutex_lock(mutex))).start()
    threading.Event().wait()

def in_a_thread(arguments):
    threading.Thread(target=threading.Event().wait).start()
    print(flush=True)
    threading.Event().wait()

watchdog.GRACE_SECONDS, predict.run = 1, globals()[sys.argv[1]]
cli.main(["predict", "model", "image"])
"""


@pytest.mark.parametrize("how", ["with_the_gil", "in_a_thread"])
def test_a_stuck_command_ends_on_sigterm(how):
    with subprocess.Popen([sys.executable, "-c", STUCK, how], stdout=subprocess.PIPE) as command:
        try:
            command.stdout.readline()
            command.terminate()
            assert command.wait(60) == -signal.SIGKILL
        finally:
            command.kill()


STUCK_SERVER = """
import ctypes, signal, sys
from ray_jobs import cli, watchdog

def stick(*_):
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    print("stuck", flush=True)
    libc.pthread_mutex_lock(mutex)

signal.signal(signal.SIGUSR2, stick)
watchdog.GRACE_SECONDS = 1
cli.main(["serve", sys.argv[1], "--port", "0"])
"""


@pytest.mark.slow
def test_a_stuck_server_ends_on_sigterm(tiny_run):
    with Watched([sys.executable, "-c", STUCK_SERVER, tiny_run]) as server:
        server.until(lambda: "Ready." in server.stderr)
        server.process.send_signal(signal.SIGUSR2)
        server.until(lambda: "stuck" in server.stdout)
        server.process.terminate()
        server.finish(-signal.SIGKILL, seconds=20)
        wait_for(lambda: not alive(server.family), seconds=60)
