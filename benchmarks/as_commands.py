"""The speed rows that start the command line. LESION_MODEL names a trained model for those that need one."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

import lesion
from benchmarks import material
from benchmarks.processes import run_command
from benchmarks.timing import Row, compare, seconds
from lesion.system.compute import available_cores

LESION, PLAIN = [sys.executable, "-m", "ray_jobs"], [sys.executable, "-m", "benchmarks.plain", material.NETWORKS]


def trained() -> Path:
    if model := os.environ.get("LESION_MODEL"):
        return Path(model)
    if not (material.FOLDER / "demo/metrics.json").exists():
        run_command(*LESION, "demo", "--out", material.FOLDER / "demo")
    return material.FOLDER / "demo"


@contextmanager
def _server(*command: object) -> Iterator[Callable[[Path], object]]:
    """Starts `command PORT`, and gives a function that posts an image to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen([*map(str, command), str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client:
            for _ in range(600):
                with suppress(httpx.TransportError):
                    if client.get("/healthz").is_success:
                        break
                time.sleep(0.5)
            yield lambda path: client.post("/predict", files={"image": path.read_bytes()}).raise_for_status()
    finally:
        process.terminate()
        process.wait()


def load() -> Iterator[Row]:
    times = []
    for command in (PLAIN, [*LESION, "serve", material.ensemble(), "--port"]):
        with _server(*command) as post, ThreadPoolExecutor(8) as pool:
            list(pool.map(post, material.images()[:8]))
            times.append(seconds(lambda: list(pool.map(post, material.images()[8:40]))) / 32)
    yield Row("Serving B4–B7 to 8 clients, a request", *times)


def latency() -> Iterator[Row]:
    model, paths = lesion.load(trained()), material.images()[:20]
    with _server(*LESION, "serve", trained(), "--port") as post:
        title = "One request at a time, against our own Python call"
        yield compare(title, lambda: list(map(model.predict, paths)), lambda: list(map(post, paths)), len(paths))


def bulk() -> Iterator[Row]:
    model, paths = lesion.load(trained(), threads=1), material.images()
    model.predict(paths[0])
    ideal = seconds(lambda: model.predict_many(paths * 3)) / len(paths) / 3 / available_cores()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(10_000):
            shutil.copyfile(paths[number % len(paths)], f"{folder}/{number}.jpg")
        command = [*LESION, "predict", trained(), folder, "--format", "isic"]
        yield Row(
            "10,000 images on Ray Data, against cores × our one-core rate",
            ideal,
            seconds(lambda: run_command(*command)) / 1e4,
        )


def cold() -> Iterator[Row]:
    image, model = material.images()[0], material.ensemble()
    yield compare(
        "One image from a cold process, B4–B7",
        lambda: run_command(*PLAIN, image),
        lambda: run_command(*LESION, "predict", model, image, "--format", "isic"),
        rounds=2,
    )
    yield compare(
        "`lesion --help`, against bare Python",
        lambda: run_command(sys.executable, "-c", ""),
        lambda: run_command(*LESION, "--help"),
    )
