"""python -m benchmarks.scaling [COMMAND…]: time and memory from 10,000 to 100,000 images, one in 1,000 a cancer."""

import sys
import tempfile

from benchmarks.drawn_sets import RECIPE, drawn_set
from benchmarks.memory import measure

with tempfile.TemporaryDirectory() as root:
    print("| Command | Images | Time | CPU time | Memory, all processes |\n|---|---|---|---|---|")
    # `predict` uses the smaller set's model.
    flags = {"train": ["--recipe", RECIPE], "features": [], "predict": [f"{root}/train10000", "--format=isic"]}
    for command in (name for name in flags if name == "train" or name in (sys.argv[1:] or flags)):
        for count in (10_000, 100_000):
            out = f"{root}/{command}{count}" + ".csv" * (command != "train")
            used = measure([sys.executable, "-m", "ray_jobs", command, *flags[command], drawn_set(count), "--out", out])
            figures = f"{used.seconds:.0f} s | {used.cpu_seconds:.0f} s | {used.gigabytes:.2f} GB"
            print(f"| `{command}` | {count:,} | {figures} |", flush=True)
