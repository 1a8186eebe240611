"""Ray Tune, without its console output; and the search for the vote's weights, a slice of the grid to a trial."""

import io
import logging
import uuid
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from ray import tune

from lesion.system import storage
from lesion.system.cache import working_folder
from lesion.system.progress import progress_bar
from ray_jobs.cluster.failures import plain_errors


class _Progress(tune.Callback):
    def __init__(self, advance: Callable[[], object]) -> None:
        self._advance = advance

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and a bar holds an open stream.

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        self._advance()


def run_tuner(
    title: str, trainable: Any, trials: int, folder: str, callbacks: list[tune.Callback], **settings: Any
) -> tune.ResultGrid:
    """Tune keeps its logs in `folder`. The first trial that raises ends the search, with its error."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    parent, name = folder.rsplit("/", 1)
    with progress_bar(title, trials) as bar, redirect_stdout(io.StringIO()):
        run_config = tune.RunConfig(
            name=name,
            storage_path=parent,
            verbose=0,
            callbacks=[_Progress(bar.update), *callbacks],
            failure_config=settings.pop("failure_config"),
        )
        results = tune.Tuner(trainable, run_config=run_config, **settings).fit()
    if results.errors:
        with plain_errors():
            raise results.errors[0]
    return results


def run_search(title: str, trial: Callable[[int], dict[str, Any]], trials: int, cache: str) -> list[dict[str, Any]]:
    folder = storage.join(working_folder(cache), "tune", uuid.uuid4().hex)
    results = run_tuner(
        title,
        tune.with_parameters(lambda config, trial: trial(config["slice"]), trial=trial),
        trials,
        folder,
        [],
        param_space={"slice": tune.grid_search(list(range(trials)))},
        tune_config=tune.TuneConfig(reuse_actors=True),
        failure_config=tune.FailureConfig(max_failures=2),
    )
    reported = [results[number].metrics or {} for number in range(trials)]
    storage.remove(folder)
    return sorted(reported, key=lambda metrics: metrics["config"]["slice"])
