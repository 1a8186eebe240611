"""Ray Tune: the search for the vote's weights, a slice of the grid to a trial."""

import logging
import uuid
from collections.abc import Callable

from ray import tune

from lesion import storage
from lesion.progress import say
from ray_jobs.failures import plain_errors


def run_search(title: str, trial: Callable[[int], float], trials: int, cache: str) -> None:
    say(title)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    name, folder = uuid.uuid4().hex, storage.join(cache, "tune")
    results = tune.Tuner(
        tune.with_parameters(lambda config, trial: {"balanced_accuracy": trial(config["slice"])}, trial=trial),
        param_space={"slice": tune.grid_search(list(range(trials)))},
        tune_config=tune.TuneConfig(metric="balanced_accuracy", mode="max", reuse_actors=True),
        run_config=tune.RunConfig(
            name=name, storage_path=folder, verbose=0, failure_config=tune.FailureConfig(max_failures=2)
        ),
    ).fit()
    with plain_errors():
        for error in results.errors:
            raise error
    storage.remove(storage.join(folder, name))
