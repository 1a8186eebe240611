"""The rows of the model that LESION_MODEL names: (what, its figure). Times are medians, after a round that warms up."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from unittest.mock import patch

import lesion
from benchmarks import gpu_model, material
from benchmarks.as_commands import LESION, trained
from benchmarks.installation import install_for_prediction
from benchmarks.processes import run_command
from benchmarks.timing import seconds
from lesion.inference.manifest import read_manifest
from lesion.system.compute import available_cores

Figures = Iterator[tuple[str, str]]


def _median_seconds(work: Callable[[Path], object], images: int) -> float:
    return median([seconds(lambda path=path: work(path)) for path in material.images()[: images + 1]][1:])


def many() -> Figures:
    model, paths = lesion.load(trained(), streams=available_cores()), material.images() * 2
    rate = len(paths) / _median_seconds(lambda _: model.predict_many(paths), 5)
    yield "Predicting many images", f"{rate:.0f} a second"


def call() -> Figures:
    model = lesion.load(trained())
    yield "One Python call", f"{1000 * _median_seconds(lambda path: model.predict(path, age=55), 47):.0f} ms"


def start() -> Figures:
    model = trained()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.

    def predict(path: Path) -> None:
        run_command(*LESION, "predict", model, path, "--format", "isic")

    title, again = "`lesion predict` on one image, from a cold process", _median_seconds(predict, 7)
    yield f"{title}, once it has run before", f"{again:.2f} s"
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, XDG_CACHE_HOME=empty):
        yield "The same, the first time", f"{seconds(lambda: predict(material.images()[0])):.2f} s"


def heat() -> Figures:
    model = lesion.load(trained())
    yield "A call with a heat map", f"{_median_seconds(lambda path: model.predict(path, heat_map=True), 11):.2f} s"


def _megabytes(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob('*') if file.is_file()) / 1e6:,.0f} MB"


def sizes() -> Figures:
    folder = Path(read_manifest(str(trained()))[0])
    yield "The model folder", _megabytes(folder)
    cache = folder.with_name("cache")
    yield "The run's cache", _megabytes(cache) if cache.is_dir() else "none beside the model"


def environment() -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        try:
            size = f"{install_for_prediction(Path(folder)) / 1e9:.2f} GB"
        except (RuntimeError, FileNotFoundError):
            size = "not measured: installing failed. It needs a git clone and a package index"
    yield "An environment that only predicts and serves", size


def gpu() -> Figures:
    recipe = gpu_model.jobs_recipe()
    total = gpu_model.added_up(recipe, gpu_model.graph_costs(recipe, available_cores()))
    yield "The `gpu` model of `rayjob.yaml` on this CPU, estimated", f"{total[0]:.1f} s an image"
