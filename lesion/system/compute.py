"""What a piece of work may use of the machine."""

import os
from dataclasses import dataclass, field


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def streams_for(calls: int) -> int:
    """Each number of streams is compiled and kept apart, so there are few: all the cores, or a power of two."""
    return available_cores() if calls >= available_cores() else 2 ** (calls.bit_length() - 1)


@dataclass(frozen=True)
class Compute:
    """`threads` are shared out among `streams`: the calls that may run at once."""

    threads: int = field(default_factory=available_cores)
    streams: int = 1
    gpu: bool = False
    exact: bool = False  # fp32 even where the hardware has bf16 or TF32
