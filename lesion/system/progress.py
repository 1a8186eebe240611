"""Progress goes to standard error, so that standard output holds only results."""

import os
import sys

from tqdm import tqdm

WATCHED = "LESION_WATCHED"  # set for a process whose progress is passed on to a screen


def is_watched() -> bool:
    """Whether progress goes to a terminal or a notebook, and not to a log."""
    return sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__ or WATCHED in os.environ


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress_bar(title: str, total: float, counted: bool = True) -> tqdm:
    """A bar with the time left. In a log file it is drawn twice a minute."""
    count = " {n_fmt}/{total_fmt}," if counted else ""
    layout = "{desc:<32}{percentage:3.0f}% |{bar:24}|" + count + " {elapsed} gone, {remaining} left"
    interval = 0.2 if is_watched() else 30
    smoothing = 0.05 if counted else 0  # Only the mean rate leaves out `initial`, the work done before.
    # Left to choose `miniters`, tqdm would draw nothing after one leap until it had come as far again.
    return tqdm(desc=title, total=total, bar_format=layout, mininterval=interval, miniters=0, smoothing=smoothing)
