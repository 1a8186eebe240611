"""Ray Data: one job over many items, on a pool of workers that keep their graphs loaded."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ray
from ray.data import ActorPoolStrategy, DataContext

from lesion.errors import LesionError
from lesion.inference.runtime import Compute
from lesion.progress import progress_bar
from ray_jobs.capacity import Capacity


class _Worker:
    def __init__(self, job: ray.ObjectRef, compute: Compute) -> None:
        import cv2

        cv2.setNumThreads(0)
        self.job: Any = ray.get(job)
        self.compute = compute

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        try:
            outcome = self.job(pickle.loads(row["item"]), self.compute)
        except LesionError as error:  # Raised here, it would reach the user inside pages of Ray's traceback.
            outcome = error
        return {"outcome": pickle.dumps(outcome)}


def map_items(
    title: str, job: Callable[[Any, Compute], Any], items: Iterable[Any], sizes: Sequence[int], gpu: bool
) -> Iterator[Any]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    context.max_tasks_in_flight_per_actor = 2

    most = max(min(Capacity.measure().slots(1, gpu), len(sizes)), 1)
    ready = int(ray.available_resources().get("GPU" if gpu else "CPU", 0))
    rows = [{"item": pickle.dumps(item)} for item in items]
    outcomes = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
        _Worker,  # type: ignore[arg-type]
        fn_constructor_args=(ray.put(job), Compute(threads=1, gpu=gpu)),
        compute=ActorPoolStrategy(min_size=1, initial_size=max(min(ready, most), 1), max_size=most),
        num_cpus=1,
        num_gpus=int(gpu),
    )
    with progress_bar(title, sum(sizes)) as bar:
        for row, size in zip(outcomes.iter_rows(), sizes, strict=True):
            if isinstance(outcome := pickle.loads(row["outcome"]), LesionError):
                raise outcome
            bar.update(size)
            yield outcome
