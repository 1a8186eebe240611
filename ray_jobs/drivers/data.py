"""Ray Data: a job's columns as a Dataset, and its stages through `map_batches`."""

import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, Dataset, TaskPoolStrategy

from lesion.system.arrays import Batch, select
from lesion.system.compute import Compute
from lesion.system.mapping import Job, Transform
from ray_jobs.cluster.capacity import Capacity
from ray_jobs.cluster.failures import PassingError, plain_errors, sorted_errors
from ray_jobs.cluster.locations import Shared, check_visible
from ray_jobs.drivers.workers import hold, worker_environment

_LOST_WORKERS = 8  # Ray Data's own default would try a batch that kills its worker for ever.
_STORAGE_RETRIES = 3


class _Stage:
    def __init__(self, title: str, load: Callable[[Compute], Transform], gpu: bool, shared: Shared) -> None:
        self.title, self.load, self.compute, self.shared = title, load, Compute(threads=1, gpu=gpu), shared

    @cached_property
    def transform(self) -> Transform:
        import cv2

        cv2.setNumThreads(0)
        check_visible(self.shared)
        return self.load(self.compute)

    def __call__(self, batch: Batch) -> Batch:
        with sorted_errors(self.title):
            return self.transform(batch) | {"position": batch["position"]}


def _on_cpus(rows: Dataset, job: Job, shared: Shared) -> Dataset:
    """Tasks, because their processes outlive the step, where an actor's does not."""
    capacity, stage = Capacity.measure(), ray.put(_Stage(job.title, replace(job, columns={}).load, False, shared))
    # A task in waiting keeps a core from idling between two, but an autoscaler would take it for a lack of nodes.
    running = int(ray.cluster_resources().get("CPU", 0))
    most = max(capacity.for_cpu_work().cpus, running) if capacity.can_grow else 2 * capacity.cpus
    return rows.map_batches(
        lambda batch: hold(stage)(batch),
        compute=TaskPoolStrategy(size=max(most, 1)),
        num_cpus=1,
        # Ray Data's own estimate changes as it goes. Tasks with unlike needs are not served in turn, so an early one
        # could wait until the end, and all later rows with it.
        memory=0,
        max_retries=_LOST_WORKERS,
        runtime_env=worker_environment(gpu=False),
    )


def _on_gpus(rows: Dataset, job: Job, shared: Shared) -> Dataset:
    """Actors, because Ray ends a process after each task that used a GPU. They leave the CPUs to decoding."""
    most = max(min(Capacity.measure().slots(1, 1), len(job) // job.batch_size), 1)
    ready = max(min(int(ray.available_resources().get("GPU", 0)), most), 1)
    return rows.map_batches(
        _Stage,  # type: ignore[arg-type]
        fn_constructor_args=(job.title, job.graphs, True, shared),
        batch_size=job.batch_size,
        compute=ActorPoolStrategy(min_size=1, initial_size=ready, max_size=most, max_tasks_in_flight_per_actor=2),
        num_cpus=0,
        num_gpus=1,
        max_task_retries=_LOST_WORKERS,
        runtime_env=worker_environment(gpu=True),
    )


def run_job(job: Job, gpu: bool, shared: Shared) -> Iterator[Batch]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "The maximum number of concurrent tasks|`ray_remote_args` is deprecated")
    numbered = replace(job, columns=job.columns | {"position": np.arange(len(job))})
    # `from_arrow` would start processes of its own, only to measure each table.
    rows: Dataset = ray.data.from_blocks([pa.table(batch) for batch in numbered.batches()])
    rows.set_name(job.title)
    context = rows.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    context.retried_map_errors, context.max_map_retries = [PassingError.__name__], _STORAGE_RETRIES
    # Budgets keep decoding from running far ahead of a GPU. A lone operator's limit is its pool's size.
    context.op_resource_reservation_enabled = bool(gpu and job.graphs and job.on_cpus)
    if gpu and job.graphs:
        rows = _on_gpus(_on_cpus(rows, replace(job, graphs=None), shared) if job.on_cpus else rows, job, shared)
    else:
        rows = _on_cpus(rows, job, shared)
    # Ray Data's own ordering would leave cores idle while it waits for the oldest batch.
    early, wanted = {}, 0
    with plain_errors():
        for batch in rows.iter_batches(batch_size=None, prefetch_batches=0):
            positions = batch.pop("position")
            for run in np.split(np.arange(len(positions)), np.flatnonzero(np.diff(positions) != 1) + 1):
                early[positions[run[0]]] = select(batch, run), positions[run[-1]] + 1
            while wanted in early:
                output, wanted = early.pop(wanted)
                yield output
