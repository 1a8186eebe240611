"""The pipeline's executor, on Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lesion.errors import LesionError
from lesion.inference.runtime import Compute
from lesion.recipes.schema import Recipe
from lesion.training.fit import Fit
from ray_jobs.capacity import Capacity
from ray_jobs.data_driver import map_items


@dataclass(frozen=True)
class RayExecutor:
    gpu: bool
    cache: str = ""
    workers_per_fit: int = 1

    @classmethod
    def for_prediction(cls) -> Self:
        return cls(gpu=Capacity.measure().gpus > 0)

    @classmethod
    def for_training(cls, recipe: Recipe, cache: str) -> Self:
        """Ray would wait for ever for what the cluster can never give, so that fails here."""
        capacity = Capacity.measure()
        gpus = min(capacity.gpus, 1) if recipe.gpus_per_fold is None else recipe.gpus_per_fold
        workers, setting = (gpus, "gpus_per_fold") if gpus else (recipe.workers_per_fold, "workers_per_fold")
        if capacity.slots(1, bool(gpus)) < workers:
            raise LesionError(
                f"{setting} is {workers}, but the cluster can have at most {capacity.cpus} CPUs and "
                f"{capacity.gpus} GPUs. Lower it with --set {setting}=N."
            )
        return cls(bool(gpus), cache, workers)

    def map(
        self,
        title: str,
        job: Callable[[Any, Compute], Any],
        items: Iterable[Any],
        sizes: Sequence[int],
        uses_graphs: bool = True,
    ) -> Iterator[Any]:
        return map_items(title, job, items, sizes, self.gpu and uses_graphs)

    def fit(self, title: str, fits: Sequence[Fit]) -> None:
        from ray_jobs.train_driver import run_fits

        run_fits(title, fits, self.gpu)

    def search(self, title: str, trial: Callable[[int], float], trials: int) -> None:
        from ray_jobs.tune_driver import run_search

        run_search(title, trial, trials, self.cache)
