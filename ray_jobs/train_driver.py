"""Ray Train: many fits at once, as many as the cluster has room for."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lesion import storage
from lesion.errors import LesionError
from lesion.inference.runtime import Compute
from lesion.progress import progress_bar
from lesion.training.fit import Fit
from ray_jobs.capacity import Capacity
from ray_jobs.failures import plain_errors

_RETRIES = 3
_MOST_THREADS = 8  # Small batches gain little from more.
_LIGHT_SHARE = 0.1  # of the bar, against a fit that reads pixels


@dataclass(frozen=True)
class Layout:
    """The workers of one fit, and how many fits run at once."""

    workers: int
    compute: Compute
    concurrent: int


def plan_layout(capacity: Capacity, fits: int, workers: int, gpu: bool) -> Layout:
    """The most threads a worker can have without making any fit wait longer."""
    wanted = min(capacity.slots(1, gpu) // workers, fits)
    threads = max(t for t in range(1, _MOST_THREADS + 1) if capacity.slots(t, gpu) // workers >= wanted)
    return Layout(workers, Compute(threads=threads, gpu=gpu), wanted)


class _Board:
    """Workers post the share that they have done, and any error that a retry would not cure."""

    def __init__(self) -> None:
        self.shares: dict[str, float] = {}
        self.error: LesionError | None = None

    def post(self, name: str, share: float) -> None:
        self.shares[name] = share

    def fail(self, error: LesionError) -> None:
        self.error = error

    def read(self) -> tuple[dict[str, float], LesionError | None]:
        return self.shares, self.error


def _work(config: dict[str, Any]) -> None:
    fit, board, last = ray.get(config["fit"]), config["board"], 0.0

    def report(share: float) -> None:
        nonlocal last
        if time.monotonic() - last > 0.5:
            last = time.monotonic()
            board.post.remote(fit.name, share)

    try:
        fit.run(config["compute"], report)
    except LesionError as error:
        ray.get(board.fail.remote(error))


def _train(config: dict[str, Any], workers: int, cache: str) -> None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig

    compute = config["compute"]
    if workers > 1 or compute.gpu:
        from ray.train.torch import TorchTrainer as Trainer
    else:  # With no process group to set up, this spares two processes the import of torch.
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer as Trainer  # type: ignore[assignment]

    # The loop keeps its checkpoint under the step's key, so Train's own folder holds nothing to resume from.
    name, folder = uuid.uuid4().hex, storage.join(cache, "train")
    Trainer(
        _work,
        train_loop_config=config,
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=compute.gpu, resources_per_worker={"CPU": compute.threads}
        ),
        run_config=RunConfig(name=name, storage_path=folder, failure_config=FailureConfig(max_failures=_RETRIES)),
    ).fit()
    storage.remove(storage.join(folder, name))


def run_fits(title: str, fits: Sequence[Fit], gpu: bool) -> None:
    heavy = [fit for fit in fits if not fit.is_light]
    layout = plan_layout(Capacity.measure(), len(heavy), heavy[0].workers, gpu) if heavy else None
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    board: Any = ray.remote(_Board).options(num_cpus=0, scheduling_strategy=here).remote()
    train, task = ray.remote(_train).options(num_cpus=0, scheduling_strategy=here), ray.remote(_work)
    running: dict[ray.ObjectRef, Fit] = {}

    def config(fit: Fit, compute: Compute) -> dict[str, Any]:
        return {"fit": ray.put(fit), "board": board, "compute": compute}

    def fill_slots() -> None:
        while layout and heavy and sum(not fit.is_light for fit in running.values()) < layout.concurrent:
            fit = heavy.pop(0)
            running[train.remote(config(fit, layout.compute), layout.workers, fit.cache)] = fit

    fill_slots()
    running |= {task.remote(config(fit, Compute(threads=1))): fit for fit in fits if fit.is_light}
    sizes = {fit.name: _LIGHT_SHARE if fit.is_light else 1 for fit in fits}
    try:
        with plain_errors(), progress_bar(title, sum(sizes.values()), counted=False) as bar:
            while running:
                for finished in ray.wait(list(running), timeout=0.5)[0]:
                    ray.get(finished)
                    board.post.remote(running.pop(finished).name, 1.0)
                shares, error = ray.get(board.read.remote())
                if error:
                    raise error
                bar.update(min(sum(sizes[name] * share for name, share in shares.items()), bar.total) - bar.n)
                fill_slots()
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)
