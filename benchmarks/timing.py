"""Timing two things side by side."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple


class Row(NamedTuple):
    path: str
    baseline: float  # seconds for one unit of work
    product: float

    def __str__(self) -> str:
        times = " | ".join(f"{seconds * 1000:,.{2 if seconds < 0.01 else 0}f} ms" for seconds in self[1:])  # type: ignore[operator]
        return f"| {self.path} | {times} | {self.baseline / self.product:.2f}× |"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(
    path: str, baseline: Callable[[], object], product: Callable[[], object], units: int = 1, rounds: int = 5
) -> Row:
    """Medians over alternating rounds, after one that warms both up."""
    pairs = [(seconds(baseline), seconds(product)) for _ in range(rounds + 1)][1:]
    return Row(path, *(median(times) / units for times in zip(*pairs, strict=True)))
