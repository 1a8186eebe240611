"""python -m benchmarks.commands [IMAGES…]: every other command, function and route, on small and large inputs.

The model is that of least.yaml, so a time is that of all the work around the networks.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import pandas as pd

import lesion
from benchmarks.drawn_sets import RECIPE, drawn_set
from benchmarks.timing import seconds
from lesion.evaluation.report import shared_files

LESION = [sys.executable, "-m", "ray_jobs"]
_PAGES = ("/", "/about", "/model", "/healthz", "/metrics")
Times = Iterator[tuple[str, float]]


def _command(*arguments: object) -> float:
    return seconds(partial(subprocess.run, [*LESION, *map(str, arguments)], stdout=sys.stderr, check=True))


def by_size(root: Path, images: int) -> Times:
    own, other, run = drawn_set(images, 5), drawn_set(images, 5, first=images), root / "run"
    (space := root / "space.yaml").write_text("training.learning_rate: {low: 0.001, high: 0.03}")
    training = [own, "--recipe", RECIPE, "--cache", root / "cache"]
    yield "`train`", _command("train", *training, "--out", run)
    yield "`train` again, from its cache", _command("train", *training, "--out", root / "again")
    yield "`tune`, 3 trials", _command("tune", *training, "--space", space, "--trials", 3, "--out", root / "sweep")
    yield "`ablate`", _command("ablate", *training, "--out", root / "ablation")
    yield "`evaluate`", _command("evaluate", run, other, "--out", root / "scored")
    yield "`calibrate`", _command("calibrate", run, other, "--out", root / "calibrated")
    yield "`compare`", _command("compare", run, root / "again")
    yield "`inspect`", _command("inspect", own)
    yield "`inspect --duplicates`", _command("inspect", own, "--duplicates")
    yield "The report's pages and figures", seconds(lambda: shared_files(lesion.Run(run).metrics))
    yield "`model.embed`", seconds(lambda: lesion.load(run).embed(pd.read_csv(other)["image"]))


def once(root: Path) -> Times:
    yield "`demo`", _command("demo", "--out", root / "demo")
    model, paths = lesion.load(root / "demo"), sorted(root.glob("demo/drawn-images/images/*.jpg"))[:8]
    model.predict(paths[0])
    for count in (1, 8):
        yield f"`model.predict`, {count} of a lesion's photographs", seconds(partial(model.predict, paths[:count]))
    with subprocess.Popen(
        [*LESION, "serve", root / "demo", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address: list[str] = []
            yield "The server's start", seconds(lambda: address.append(server.stdout.readline().strip()))
            with httpx.Client(base_url=address[0], timeout=300, trust_env=False) as client:
                files = [("image", path.read_bytes()) for path in paths]
                calls = {f"`GET {path}`": partial(client.get, path) for path in _PAGES}
                for path, count in (("/preview", 1), ("/predict", 1), ("/predict", 8)):
                    calls[f"`POST {path}` with {count}"] = partial(client.post, path, files=files[:count])
                for title, call in calls.items():
                    call().raise_for_status()
                    yield title, seconds(call)
        finally:
            server.terminate()


if __name__ == "__main__":
    print("| What | Images | Time |\n|---|---|---|")
    for size in [*map(int, sys.argv[1:] or (500, 10_000))]:
        with tempfile.TemporaryDirectory() as folder:
            for title, taken in by_size(Path(folder), size):
                print(f"| {title} | {size:,} | {taken:.1f} s |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for title, taken in once(Path(folder)):
            print(f"| {title} | | {taken:.3f} s |", flush=True)
