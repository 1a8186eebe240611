"""Ray Train: many fits at once, as many as the cluster has room for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lesion.system.compute import Compute
from lesion.system.progress import is_watched, progress_bar, say
from lesion.training.fit import Fit
from ray_jobs.cluster.capacity import Capacity
from ray_jobs.cluster.failures import PassingError, plain_errors
from ray_jobs.cluster.locations import Shared
from ray_jobs.cluster.session import joins_cluster
from ray_jobs.drivers.tracking import Curves
from ray_jobs.drivers.train_run import RETRIES, Launcher, work
from ray_jobs.drivers.workers import worker_task

_MOST_THREADS = 8  # Small batches gain little from more.
_LIGHT_SHARE = 0.1  # of the bar, against a fit that reads pixels
_STOPPING_SECONDS = 60


@dataclass(frozen=True)
class Layout:
    """What each worker of a fit gets, and how many fits run at once."""

    compute: Compute
    concurrent: int


def plan_layout(capacity: Capacity, fits: int, workers: int, gpu: bool) -> Layout:
    """The most threads a worker can have without making any fit wait longer."""
    if not gpu and capacity.for_cpu_work().cpus >= workers:
        capacity = capacity.for_cpu_work()
    wanted = max(min(capacity.slots(1, gpu) // workers, fits), 1)
    fitting = (t for t in range(1, _MOST_THREADS + 1) if capacity.slots(t, gpu) // workers >= wanted)
    return Layout(Compute(threads=max(fitting, default=1), gpu=gpu), wanted)


def _native_precision(gpu: bool) -> str:
    from lesion.training.loop import native_precision

    return native_precision(gpu)


@cache
def workers_precision(gpu: bool) -> str:
    """A worker is asked, since the head's hardware may be another."""
    return ray.get(worker_task(_native_precision, gpu).remote(gpu))


def _launcher(concurrent: int) -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # The dashboard's Train view needs this. The private Ray has no dashboard.
    variables = {"env_vars": {"RAY_TRAIN_ENABLE_STATE_TRACKING": str(int(joins_cluster()))}}
    return Launcher.options(scheduling_strategy=here, max_concurrency=concurrent, runtime_env=variables).remote()  # type: ignore[attr-defined]


def _line(name: str, epoch: int, scores: dict[str, float]) -> str:
    shown = (f"{score.replace('_', ' ')} {value:.3f}" for score, value in scores.items() if score != "learning_rate")
    return f"{name}, epoch {epoch}: {', '.join(shown)}"


def _show(fit: Fit, epochs: dict[int, dict[str, float]], curves: Curves | None) -> None:
    if epochs and not (fit.part.is_light and is_watched()):  # A head's epochs would only scroll a terminal.
        say("\n".join(_line(fit.name, *epoch) for epoch in epochs.items()))
    if curves and epochs:
        curves.log(fit, epochs)


def run_fits(
    title: str, fits: Sequence[Fit], gpu: bool, shared: Shared, drivers: int = 1, curves: Curves | None = None
) -> None:
    """`drivers` counts the calls like this one that share the cluster."""
    # A head takes less time to fit than a Train run takes to start.
    task, launcher = worker_task(work, max_retries=RETRIES, retry_exceptions=[PassingError]), None
    running = {task.remote(fit, Compute(threads=1), shared): fit for fit in fits if fit.part.is_light}
    if runs := {fit.name: fit for fit in fits if not fit.part.is_light}:
        layout = plan_layout(Capacity.measure(), len(runs) * drivers, fits[0].workers, gpu)
        launcher = _launcher(layout.concurrent)
        running |= {launcher.train.remote(fit, layout.compute, shared): fit for fit in runs.values()}
    sizes, shares = {fit.name: 1 if fit.name in runs else _LIGHT_SHARE for fit in fits}, {}
    resumed: dict[str, float] = {}  # Each fit's first news, which may be a checkpoint's work and tells no speed.
    try:
        with progress_bar(title, sum(sizes.values()), counted=False) as bar, plain_errors():
            while running:
                ended = ray.wait(list(running), timeout=0.5)[0]
                for name, metrics in ray.get(launcher.take_news.remote()) if launcher else ():
                    if metrics is None:
                        say(f"{name} was cut short, and resumes from its last checkpoint.")
                        continue
                    resumed.setdefault(name, sizes[name] * metrics["progress"])
                    shares[name] = metrics.pop("progress")
                    if epoch := metrics.pop("epoch", None):
                        _show(runs[name], {epoch: metrics}, curves)
                for outcome in ended:
                    ray.get(outcome)
                    fit = running.pop(outcome)
                    shares[fit.name] = 1
                    if fit.part.is_light:
                        _show(fit, dict(enumerate(fit.step.result()["history"], start=1)), curves)
                    if curves:
                        curves.close(fit)
                bar.initial = sum(resumed.values())
                bar.update(min(sum(sizes[name] * share for name, share in shares.items()), bar.total) - bar.n)
    except Exception:  # A signal ends the job, which frees everything, and may have stopped Ray already.
        # Only a Train run that ends by itself gives its resources back before the job is over.
        if launcher:
            launcher.take_news.remote(wanted=False)
        for outcome, fit in running.items():
            if fit.part.is_light:
                ray.cancel(outcome)
            if curves:
                curves.close(fit)
        ray.wait(list(running), num_returns=len(running), timeout=_STOPPING_SECONDS)
        if launcher:
            ray.kill(launcher)
        raise
    if launcher:
        ray.kill(launcher)
