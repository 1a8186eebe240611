"""python -m benchmarks.gpu_model [THREADS]: a `gpu` model on this CPU, added up from its large graphs.

Their weights are random, which changes no time. The heads, the mask and the texture are left out.
"""

import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import yaml

from benchmarks.material import FOLDER, example
from lesion.inference.runtime import Runtime
from lesion.models.backbones import create_backbone
from lesion.models.trunk import TrunkNetwork
from lesion.recipes.loading import load_recipe, parse_changes
from lesion.recipes.schema import FusionMember, Recipe, Trunk
from lesion.system import storage
from lesion.system.compute import Compute, available_cores
from lesion.training.export import export_graph
from lesion.training.trainer import build_network
from ray_jobs.cli import build_parser


def jobs_recipe() -> Recipe:
    """What deploy/rayjob.yaml trains."""
    command = yaml.safe_load(Path(__file__).parents[1].joinpath("deploy/rayjob.yaml").read_text())["spec"]["entrypoint"]
    flags = build_parser().parse_args(command.split()[3:])
    return load_recipe(flags.recipe, parse_changes(flags.set))


def passes(recipe: Recipe) -> dict[str, int]:
    """How often each large graph runs for an image."""
    tuned = {name: recipe.folds * own.flips for name, own in recipe.members.items() if isinstance(own, FusionMember)}
    return dict.fromkeys(recipe.used_trunks, 1) | tuned


def measure(name: str, part: Trunk | FusionMember, threads: int) -> np.ndarray:
    """Seconds, CPU seconds and gigabytes."""
    inputs = example(1) | {"pixels": torch.randint(256, (1, part.size, part.size, 3), dtype=torch.uint8)}
    if not (FOLDER / (file := f"gpu/{name}.onnx")).exists():
        if isinstance(part, Trunk):
            graph = export_graph(
                TrunkNetwork(create_backbone(part.backbone, part.size, None), part), {"pixels": inputs["pixels"]}
            )
        else:
            graph = export_graph(build_network(part, inputs, classes=7), inputs)
        storage.write_bytes(str(FOLDER / file), graph)
    before, fed = psutil.Process().memory_info().rss, {key: values.numpy() for key, values in inputs.items()}
    run, times = Runtime(str(FOLDER), Compute(threads)).graph(file), []
    for _ in range(4):
        started = np.array([time.perf_counter(), time.process_time()])
        run(fed)
        times.append([time.perf_counter(), time.process_time()] - started)
    return np.array([*np.median(times[1:], axis=0), (psutil.Process().memory_info().rss - before) / 1e9])


def graph_costs(recipe: Recipe, threads: int) -> dict[str, np.ndarray]:
    return {name: measure(name, (recipe.trunks | recipe.members)[name], threads) for name in passes(recipe)}  # type: ignore[arg-type]


def added_up(recipe: Recipe, costs: dict[str, np.ndarray]) -> np.ndarray:
    return np.sum([count * costs[name] for name, count in passes(recipe).items()], axis=0)


if __name__ == "__main__":
    whole, threads = load_recipe("gpu"), int(sys.argv[1]) if sys.argv[1:] else available_cores()
    costs = graph_costs(whole, threads)
    print("| For one image | Time | CPU time | Memory of one copy |\n|---|---|---|---|")
    for name, cost in costs.items():
        print("| One pass of `{}` | {:.2f} s | {:.2f} s | {:.2f} GB |".format(name, *cost))
    for title, recipe in (("`gpu`", whole), ("The model of `rayjob.yaml`", jobs_recipe())):
        total = added_up(recipe, costs)
        print(f"| {title} | {total[0]:.2f} s | {total[1]:.2f} s | |")
