"""Starting a command, watching all that it starts, and ending only that."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil


def wait_for(condition, seconds=300, meanwhile=lambda: None):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        meanwhile()
        time.sleep(0.2)
    return value


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


class Watched:
    """A command in a session of its own, as a terminal would give it."""

    def __init__(self, command, env=None, cwd=None):
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self.process = psutil.Popen(
            [*map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            env=env,
            cwd=cwd,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        )
        self.family, self.addresses = {psutil.Process(self.process.pid)}, set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def stdout(self):
        return os.pread(self._out.fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def stderr(self):
        return os.pread(self._err.fileno(), 1 << 24, 0).decode(errors="replace")

    def look(self):
        with suppress(psutil.Error):
            self.family |= set(self.process.children(recursive=True))

    def look_at_sockets(self):
        self.look()
        pids = {process.pid for process in self.family}
        for socket in psutil.net_connections("inet"):
            if socket.pid in pids and (socket.status == psutil.CONN_LISTEN or socket.raddr):
                self.addresses |= {end.ip.removeprefix("::ffff:") for end in (socket.laddr, socket.raddr) if end}

    def named(self, word):
        self.look()
        found = []
        for process in alive(self.family):
            with suppress(psutil.Error):
                found += [process] if word in " ".join(process.cmdline()[:3]) else []
        return found

    def until(self, condition, seconds=600):
        def still_running():
            self.look()
            assert self.process.poll() is None, self.stdout + self.stderr

        return wait_for(condition, seconds, still_running)

    def finish(self, status=0, seconds=900, meanwhile=None):
        wait_for(lambda: self.process.poll() is not None, seconds, meanwhile or self.look)
        assert self.process.returncode == status, self.stdout + self.stderr
        return self

    def kill(self):
        self.look()
        for process in self.family:
            with suppress(psutil.Error):
                process.kill()
        self.process.poll()
        wait_for(lambda: not alive(self.family), 30)
