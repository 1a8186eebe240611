"""Take every GPU path on drawn images and random weights, and compare with the CPU. docs/machines.md describes it."""

import io
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import traceback
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import requests
import yaml

import lesion
from benchmarks.meter import Meter
from lesion.data.drawn import draw_data_set
from ray_jobs.cluster.gpus import find_gpus

ROOT = Path(__file__).parents[1]
LESION = [sys.executable, "-m", "ray_jobs"]
COMPARED, STEPS = 8, 12  # images that the CPU predicts too; training steps at full size
# The most by which a probability may differ between two predictions, and on average between two trainings.
PREDICTION_LIMIT, TRAINING_LIMIT = 0.02, 0.05
LEAST_GPU_GIGABYTES = 0.2  # A CUDA context alone takes more.

RANDOM = {"pretrained": False}
# No dropout, whose random numbers differ between devices. The backbone has batch norm, which DDP must synchronise.
SMALL = {
    "folds": 2,
    "image": {"size": 64},
    "segmenter": {"kind": "classical"},
    "vote": {"method": "majority"},
    "members.cnn": {"kind": "fusion", "backbone": "test_resnet", "size": 32, "test_views": 4, **RANDOM},
    "members.cnn.hidden": 0,
    "members.cnn.side_width": 16,
    "members.cnn.dropout": 0,
    "members.cnn.side_dropout": 0,
    "training": {"epochs": 6, "batch_size": 16, "learning_rate": 0.003, "augmentation": {"rotation": 180}},
}
# CPU workers do not synchronise batch norm. So this backbone has none, and the batches are large enough for each half
# to give the member's own norm like statistics. At a higher rate, rounding alone sends two of its trainings far apart.
REHEARSED = {
    "members.cnn.backbone": "test_vit",
    "members.cnn.training.learning_rate": 0.0005,
    "members.cnn.training.batch_size": 96,
    "members.cnn.training.epochs": 30,
}


def full_recipe(rehearsal: bool) -> dict[str, Any]:
    """`gpu`, with its backbones, sizes and batches. An equal vote keeps every member in the model."""
    shipped = yaml.safe_load((ROOT / "lesion/recipes/gpu.yaml").read_text())
    tuned = [name for name, member in shipped["members"].items() if member["kind"] == "fusion"]
    brief = {"epochs": 1, "fewest_steps": STEPS, "weight_averaging": 0.5}
    recipe = {
        "extends": "gpu",
        "folds": 2,
        "reencoded_images": 32,
        "vote": {"method": "majority"},
        "trunks.*": RANDOM,
        "segmenter.training": {"epochs": 2, "fewest_steps": 60},
        **{f"members.{name}": {"test_views": 1, "training": brief, **RANDOM} for name in tuned},
    }
    if rehearsal:
        tiny = {"backbone": "test_vit", "size": 32}
        recipe |= {"image.size": 96, "segmenter.size": 48, "trunks.*": RANDOM | tiny | {"size": 64, "blocks": [0, 1]}}
        recipe |= {f"members.{name}": None for name in tuned[1:]}
        recipe[f"members.{tuned[0]}"] |= tiny
    return recipe


class Finding(NamedTuple):
    passed: bool
    text: str


def compare(title: str, found: pd.DataFrame, expected: pd.DataFrame, limit: float, how: str = "max") -> Finding:
    """Tables of probabilities, a row an image. An answer that only one of them has is a difference of 1."""
    found = found.reindex_like(expected).astype(float)
    differences = (found - expected).abs().mask(found.isna() != expected.isna(), 1).stack().dropna()
    difference, spread = differences.agg(how), expected.std().mean()
    text = f"{title}: {how} difference from the CPU {difference:.4f}, limit {limit}; spread between images {spread:.4f}"
    # Two models that say the same of every image would agree, and show nothing.
    return Finding(bool(difference <= limit < spread), text)


def member_columns(table: Any) -> pd.DataFrame:
    return pd.read_csv(table, index_col="image").filter(like=":")


def member_table(answers: dict[str, dict[str, dict[str, float]]]) -> pd.DataFrame:
    """From each image's `members`, with the columns that the command line gives them."""
    return pd.json_normalize(list(answers.values()), sep=":").set_axis(list(answers))


def predict_in_python(model: Path, images: list[Path], **options: bool) -> tuple[pd.DataFrame, np.ndarray, float]:
    """The members' probabilities, the masks, and the images a second once warm."""
    loaded = lesion.load(model, **options)
    loaded.predict(images[0])
    started = time.monotonic()
    results = dict(zip((image.stem for image in images), loaded.predict_many(images), strict=True))
    rate = len(images) / (time.monotonic() - started)
    masks = np.array([result.mask for result in results.values()])
    return member_table({name: result.members for name, result in results.items()}), masks, rate


@dataclass
class Check:
    """Its public methods are the steps. With no `gpus` it is a rehearsal, in which the CPU stands in for them."""

    folder: Path
    gpus: int

    @property
    def _images(self) -> list[Path]:
        return sorted((self.folder / "data/images").iterdir())

    def _train(self, name: str, recipe: dict[str, Any]) -> Path:
        (file := self.folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
        command = [*LESION, "train", self.folder / "data", "--recipe", file, "--out", self.folder / name]
        subprocess.run(command, stdout=sys.stderr, check=True)
        return self.folder / name

    def _in_python(self, count: int, **options: bool) -> tuple[pd.DataFrame, np.ndarray, float]:
        """In a process of its own, which gives the card back."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(predict_in_python, self.folder / "full", self._images[:count], **options).result()

    def small_runs(self) -> Iterator[Finding]:
        small = SMALL if self.gpus else SMALL | REHEARSED
        runs: dict[str, dict[str, Any]] = {"cpu": {"gpus_per_fold": 0}}
        if self.gpus:
            runs |= {"one-gpu": {"gpus_per_fold": 1}, "compiled": {"gpus_per_fold": 1, "training.compile": True}}
        if self.gpus != 1:
            runs["ddp"] = {"gpus_per_fold": 2} if self.gpus else {"gpus_per_fold": 0, "workers_per_fold": 2}
        else:
            yield Finding(True, "DDP was NOT run: it needs two cards")
        with ThreadPoolExecutor(max((os.cpu_count() or 1) // 4, 1)) as pool:
            trained = {name: pool.submit(self._train, name, small | changes) for name, changes in runs.items()}
        expected = member_columns(trained.pop("cpu").result() / "oof.csv")
        for name, run in trained.items():
            found = member_columns(run.result() / "oof.csv")
            yield compare(f"{name}, out of fold", found, expected, TRAINING_LIMIT, "mean")

    def train(self) -> Iterator[Finding]:
        run = self._train("full", full_recipe(not self.gpus) | {"gpus_per_fold": min(self.gpus, 1)})
        scores = json.loads((run / "metrics.json").read_text())["out_of_fold"]
        accuracy = scores["balanced_accuracy"]
        yield Finding(accuracy > 0.5, f"balanced accuracy {accuracy:.2f}, where chance is 0.25 and the limit 0.5")

    def on_the_cpu(self) -> Iterator[Finding]:
        self._expected, self._masks, rate = self._in_python(COMPARED, exact=True)
        answered = len(self._expected.dropna())
        yield Finding(answered > COMPARED / 2, f"{answered} of {COMPARED} answered in fp32; {rate:.1f} images a second")

    def python(self) -> Iterator[Finding]:
        found, masks, rate = self._in_python(64, gpu=bool(self.gpus))
        yield compare(f"{rate:.1f} images a second", found, self._expected, PREDICTION_LIMIT)
        differing = (masks[:COMPARED] != self._masks).mean()
        yield Finding(differing < 0.01, f"{differing:.2%} of the masks' pixels differ, limit 1%")

    def predict(self) -> Iterator[Finding]:
        command = [*LESION, "predict", self.folder / "full", self.folder / "data/images", "--details"]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if done.returncode not in (0, 1):  # 1 says that some image was refused.
            done.check_returncode()
        found = member_columns(io.StringIO(done.stdout))
        yield compare(f"{len(found)} images", found, self._expected, PREDICTION_LIMIT)

    def serve(self) -> Iterator[Finding]:
        command = [*LESION, "serve", self.folder / "full", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(8) as pool:
            try:
                if not (server.stdout and (address := server.stdout.readline().strip())):
                    raise RuntimeError("the server did not start")
                images, started = self._images[:64], time.monotonic()
                answers = {image.stem: pool.submit(self._ask, address, image) for image in images}
                found = member_table({name: answer.result() for name, answer in answers.items()})
                rate = len(images) / (time.monotonic() - started)
            finally:
                server.terminate()
        yield compare(f"{rate:.1f} requests a second from 8 clients", found, self._expected, PREDICTION_LIMIT)

    @staticmethod
    def _ask(address: str, image: Path) -> dict[str, dict[str, float]]:
        files = {"image": image.read_bytes()}
        response = requests.post(f"{address}/predict", {"include": "members"}, files=files, timeout=120)
        response.raise_for_status()
        return response.json().get("members") or {}


def take(step: Callable[[], Iterator[Finding]], on_gpu: bool) -> bool:
    """Prints a step's findings. One that fails leaves the others to be tried."""
    findings: list[Finding] = []
    with Meter(on_gpu) as meter:
        try:
            findings.extend(step())
        except Exception as error:
            traceback.print_exc()
            findings.append(Finding(False, f"{type(error).__name__}: {error}"))
    if on_gpu:
        use = f"{meter.gpu_gigabytes:.1f} GB on a GPU at most, and GPUs busy for {meter.gpu_seconds:.0f} s"
        findings.append(Finding(meter.gpu_gigabytes > LEAST_GPU_GIGABYTES, use))
    print(f"{step.__name__}: {meter.seconds:.0f} s, {meter.host_gigabytes:.1f} GB of memory")
    for finding in findings:
        print(f"  {'ok    ' if finding.passed else 'FAILED'} {finding.text}", flush=True)
    return all(finding.passed for finding in findings)


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="cut down and on the CPU, to test the check itself")
    parser.add_argument("--only", choices=("small", "full"), help="the small runs, or the full model's steps")
    arguments = parser.parse_args()
    for name in ("RAY_ADDRESS", "LESION_API_KEY"):
        os.environ.pop(name, None)
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))  # lesion need not be installed.
    os.environ.update(PYTHONPATH=paths, HF_HUB_OFFLINE="1", no_proxy="127.0.0.1")
    if arguments.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    usable, passed_over = find_gpus()
    if not (usable or arguments.rehearse):
        parser.exit(2, "\n".join([*passed_over, "There is no usable GPU. --rehearse runs a cut-down check without.\n"]))

    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for name, content in draw_data_set().items():
            (file := Path(folder, "data", name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        check, gpu, passed = Check(Path(folder), len(usable)), bool(usable), []
        if arguments.only != "full":
            passed.append(take(check.small_runs, gpu))
        if arguments.only != "small":
            passed += [take(check.train, gpu), take(check.on_the_cpu, False)]
            passed += [take(step, gpu) for step in (check.python, check.predict, check.serve)]
    where = f"on {len(usable)} GPU(s)" if usable else "as a rehearsal, with no GPU"
    print(f"{sum(passed)} of {len(passed)} steps passed {where}, in {time.monotonic() - started:.0f} s.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
