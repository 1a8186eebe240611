"""Time and peak memory of a command and all its processes: python -m benchmarks.memory lesion train …"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil


def main() -> int:
    started, peaks = time.monotonic(), {"pss": 0, "rss": 0}
    command = subprocess.Popen(sys.argv[1:])
    root = psutil.Process(command.pid)
    while command.poll() is None:
        with suppress(psutil.Error):
            usage = [process.memory_full_info() for process in (root, *root.children(recursive=True))]
            peaks = {kind: max(peak, sum(getattr(one, kind) for one in usage)) for kind, peak in peaks.items()}
        with suppress(subprocess.TimeoutExpired):
            command.wait(4)
    minutes, (shared_once, summed) = (time.monotonic() - started) / 60, (peak / 1e9 for peak in peaks.values())
    print(f"{minutes:.1f} min; {shared_once:.1f} GB with shared pages counted once (PSS), {summed:.1f} GB summed (RSS)")
    return command.returncode


if __name__ == "__main__":
    raise SystemExit(main())
