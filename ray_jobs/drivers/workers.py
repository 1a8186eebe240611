"""The processes that do the work. Loading the libraries takes seconds, so the steps hand them on."""

from typing import Any

import ray

_held: dict[ray.ObjectRef, Any] = {}


def worker_environment(gpu: bool) -> dict[str, Any]:
    """Ray pools idle processes by environment, so with this a step gets those that the last one loaded.

    A CPU worker must not see the cards: torch's optimisers would start CUDA, which takes memory on the first.
    """
    return {"env_vars": {"LESION_WORKER": "gpu"} if gpu else {"CUDA_VISIBLE_DEVICES": ""}}


def hold(job: ray.ObjectRef) -> Any:
    """This process's copy of a job, with all that it has loaded, kept until other work arrives."""
    if job not in _held:
        _held.clear()
        _held[job] = ray.get(job)
    return _held[job]


def release() -> None:
    _held.clear()


def worker_task(function: Any, gpu: bool = False, **options: Any) -> Any:
    # Without a named strategy, a Tune trial's task would be held to the trial's own sliver of resources.
    options |= {"num_gpus": int(gpu), "scheduling_strategy": "DEFAULT", "runtime_env": worker_environment(gpu)}
    return ray.remote(**options)(function)  # Only with `num_gpus` given here does Ray end a GPU's process.
