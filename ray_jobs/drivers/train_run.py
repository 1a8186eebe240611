"""One fit, as its workers carry it out, and as a Ray Train run."""

import gc
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import train

from lesion.errors import LesionError
from lesion.system import storage
from lesion.system.cache import working_folder
from lesion.system.compute import Compute
from lesion.training.fit import Fit
from ray_jobs.cluster.failures import Bug, PassingError, sorted_errors
from ray_jobs.cluster.locations import Shared, check_visible
from ray_jobs.cluster.private import DAMAGED_CHECKPOINTS, lean_trainer
from ray_jobs.drivers.workers import release, worker_environment

RETRIES = 8
_PAUSE_SECONDS = 2  # Ray tries again at once, which gives storage no time to recover.
_STATE = "state.pt"


def _report(metrics: dict[str, float], state: bytes | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if state:
            Path(folder, _STATE).write_bytes(state)
        train.report(metrics, train.Checkpoint.from_directory(folder) if state else None)


def _last_state() -> bytes | None:
    if not (checkpoint := train.get_checkpoint()):
        return None
    with checkpoint.as_directory() as folder:
        return Path(folder, _STATE).read_bytes()


def work(fit: Fit, compute: Compute, shared: Shared) -> None:
    """A light fit runs this as a task, and any other on each worker of its Train run."""
    from lesion.training.trainer import run_fit

    release()
    try:
        with sorted_errors(fit.name):
            check_visible(shared)
            if not fit.part.is_light:
                run_fit(fit, compute, _report, _last_state())
            elif not fit.step.done:
                run_fit(fit, compute)
    except PassingError:
        time.sleep(_PAUSE_SECONDS)
        raise


class _Alone(train.BackendConfig):
    """A lone worker needs no process group, which spares its controller the import of torch."""

    backend = "none"


@dataclass
class _Relay(train.UserCallback):
    """Passes a run's news to the launcher. An error raised here ends the run, whatever retries are left."""

    launcher: Any
    name: str

    def _post(self, metrics: dict[str, float] | None) -> None:
        if not ray.get(self.launcher.post.remote(self.name, metrics)):
            raise LesionError("It stopped, because another fit failed.")

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self._post(metrics[0])

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        errors = [error for error in worker_exceptions.values() if not isinstance(error, PassingError)]
        if lasting := [error for error in errors if isinstance(error, LesionError | Bug)]:
            raise lasting[0]
        self._post(None)


@ray.remote(num_cpus=0, concurrency_groups={"news": 1})  # type: ignore[call-overload]
class Launcher:
    """Waits on Train runs, a thread each, and keeps their news for the driver. Their controllers end with it."""

    def __init__(self) -> None:
        self.trainer, self.wanted = lean_trainer(), True
        self.news: list[tuple[str, dict[str, float] | None]] = []

    @ray.method(concurrency_group="news")
    def post(self, name: str, metrics: dict[str, float] | None) -> bool:
        """`metrics` are None if the run was cut short. The answer is whether it should go on."""
        self.news.append((name, metrics))
        return self.wanted

    @ray.method(concurrency_group="news")
    def take_news(self, wanted: bool = True) -> list[tuple[str, dict[str, float] | None]]:
        news, self.news, self.wanted = self.news, [], wanted
        return news

    def train(self, fit: Fit, compute: Compute, shared: Shared) -> None:
        """The run's name holds the fit's key, so Train resumes this fit and no other."""
        from ray_jobs.drivers.ddp import process_group

        folder = storage.join(working_folder(fit.cache), "train")
        relay = _Relay(ray.get_runtime_context().current_actor, fit.name)
        if not self.wanted or fit.step.done:  # A sweep's other trials may have fitted it meanwhile.
            return
        try:
            self.trainer(
                lambda settings: work(fit, compute, shared),
                train_loop_config=fit.part.model_dump(mode="json"),  # for the dashboard
                torch_config=process_group() if fit.workers > 1 else _Alone(),
                scaling_config=train.ScalingConfig(
                    num_workers=fit.workers, use_gpu=compute.gpu, resources_per_worker={"CPU": compute.threads}
                ),
                run_config=train.RunConfig(  # type: ignore[call-arg]  # mypy sees the first Train's
                    name=fit.run_name,
                    storage_path=folder,
                    failure_config=train.FailureConfig(max_failures=RETRIES),
                    checkpoint_config=train.CheckpointConfig(num_to_keep=1),
                    callbacks=[relay],  # type: ignore[list-item]
                    worker_runtime_env=worker_environment(compute.gpu),
                ),
            ).fit()
        except (train.TrainingFailedError, ray.exceptions.RayActorError) as error:
            if not fit.step.done:  # Another trial that finished it took the run's folder away.
                raise _explained(error, fit.name, storage.join(folder, fit.run_name)) from None
        finally:
            gc.collect()  # A cycle holds the controller's handle, and so its process.
        storage.remove(storage.join(folder, fit.run_name))


def _explained(error: Exception, name: str, folder: str) -> Exception:
    if isinstance(error, train.ControllerError):
        failure = error.controller_failure  # An OSError is the controller's own, which Train does not try again.
        return PassingError(f"{name}: {failure}") if isinstance(failure, OSError) else failure
    if isinstance(error, train.WorkerGroupError):
        return PassingError(f"{name} was cut short {RETRIES + 1} times. The last:\n{error}")
    if DAMAGED_CHECKPOINTS in str(error):
        storage.remove(folder)
        return PassingError(f"{name}: its checkpoint could not be read, and is removed. Run the command again.")
    return PassingError(f"{name} lost its controller. Run the command again.\n{error}")
