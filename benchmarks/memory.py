"""Time and peak memory of a command and all its processes: python -m benchmarks.memory lesion train …"""

import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float  # A process's last two seconds may be missed.
    gigabytes: float  # at the peak, with shared pages counted once (PSS)
    resident_gigabytes: float  # with shared pages counted for each process (RSS)


def measure(arguments: Iterable[object]) -> Usage:
    started, peaks, busy = time.monotonic(), {"pss": 0, "rss": 0}, {}
    command = subprocess.Popen(list(map(str, arguments)), stdout=sys.stderr)
    root = psutil.Process(command.pid)
    while command.poll() is None:
        with suppress(psutil.Error):
            family = [root, *root.children(recursive=True)]
            busy |= {process: sum(process.cpu_times()[:2]) for process in family}
            usage = [process.memory_full_info() for process in family]
            peaks = {kind: max(peak, sum(getattr(one, kind) for one in usage)) for kind, peak in peaks.items()}
        with suppress(subprocess.TimeoutExpired):
            command.wait(2)
    if command.returncode:
        raise SystemExit(command.returncode)
    return Usage(time.monotonic() - started, sum(busy.values()), peaks["pss"] / 1e9, peaks["rss"] / 1e9)


if __name__ == "__main__":
    print("{:.0f} s; {:.0f} CPU s; {:.1f} GB PSS; {:.1f} GB RSS".format(*measure(sys.argv[1:])))
