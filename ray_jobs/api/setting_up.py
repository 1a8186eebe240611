"""What `train`, `tune` and `ablate` share: their keywords, and setting a run up."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lesion.data.keywords import Data, DataKeywords, Location, Several, data_options, several, sources_of
from lesion.errors import LesionError, suggest

if TYPE_CHECKING:
    import pandas as pd

    from lesion.data.labels import Labelled
    from lesion.pipeline.context import Context
    from lesion.pipeline.run_folder import RunFolder
    from lesion.recipes.schema import Recipe

SERVICES = ("mlflow", "wandb")


class TrainingKeywords(DataKeywords, total=False):
    recipe: Location | None
    set: Mapping[str, Any] | Several
    columns: Several
    force_column: Several
    cache: Location | None
    weights: Location | None
    segmenter: Location | None
    from_: Location | None
    overwrite: bool


def chosen(flag: str, given: Several, choices: tuple[str, ...]) -> list[str]:
    if unknown := [name for name in several(given) if name not in choices]:
        raise LesionError(f'--{flag} has no "{unknown[0]}". {suggest(unknown[0], choices)}')
    return list(dict.fromkeys(several(given)))


def log_services(log: Several) -> list[str]:
    services = chosen("log", log, SERVICES)
    if missing := [name for name in services if not find_spec(name)]:
        raise LesionError(f"--log {missing[0]} needs its client: pip install {missing[0]}")
    # The clients would also report to their makers.
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false")
    return services


def recipe_changes(given: Mapping[str, Any] | Several) -> dict[str, Any]:
    from lesion.recipes.loading import parse_changes

    return dict(given) if isinstance(given, Mapping) else parse_changes(several(given))


def find_strata(cases: "pd.DataFrame", typed: Several) -> tuple[str, ...]:
    """Their names in the tables. Age, sex and site are scored apart anyway, under whatever name."""
    from lesion.data.extra_columns import find_extra_column
    from lesion.data.inputs import without_standard

    return tuple(dict.fromkeys(find_extra_column(cases, name) for name in without_standard(cases, several(typed))))


@contextmanager
def training_session(
    data: Data,
    keywords: TrainingKeywords,
    folder: "RunFolder",
    strata: Several = None,
    hold_out: str | None = None,
    check: Callable[["Recipe"], object] = lambda recipe: None,
) -> Iterator[tuple["Context", "Labelled"]]:
    """Checks all that it can before Ray starts."""
    from lesion.data.labels import for_training
    from lesion.data.reading.reader import read_cases
    from lesion.inference.manifest import read_manifest
    from lesion.pipeline.clinics import find_clinic_column
    from lesion.pipeline.context import Context
    from lesion.pipeline.origins import Origins
    from lesion.recipes.loading import change_recipe, load_recipe
    from lesion.recipes.schema import Recipe
    from lesion.system import storage
    from lesion.system.progress import say
    from ray_jobs.drivers.mappers import ray_for

    changes, options = recipe_changes(keywords.get("set")), data_options(keywords)
    if (columns := keywords.get("columns")) is not None:
        names = map(str.strip, columns.split(",") if isinstance(columns, str) else several(columns))
        changes["metadata.columns"] = list(filter(None, names))
    if forced := several(keywords.get("force_column")):
        changes["metadata.forced_columns"] = list(forced)
    weights, *models = (
        storage.absolute(location) if location else None
        for location in (keywords.get("weights"), keywords.get("segmenter"), keywords.get("from_"))
    )
    segmenter, start = (read_manifest(model) if model else None for model in models)
    if start:
        start[1].require_classes("--from")
    recipe: Recipe | None = None
    if name := keywords.get("recipe") or folder.chosen_recipe:
        recipe = load_recipe(os.fspath(name), changes)
    elif start:
        recipe = change_recipe(Recipe.model_validate(start[1].recipe | {"sample": None}), changes)
    if recipe:
        check(recipe)
    cases = read_cases(sources_of(data), options)
    strata = find_strata(cases, strata)
    hold_out = None if hold_out is None else find_clinic_column(cases, hold_out)
    labelled = for_training(cases, recipe, options) if recipe else None
    cache = storage.absolute(keywords.get("cache") or folder.file("cache"))

    # Workers read the cases and the cache. All else, weights and other models too, reaches them through the cache.
    with ray_for(cases, writes=[cache]) as shared:
        from ray_jobs.cluster.capacity import Capacity
        from ray_jobs.drivers.executor import RayExecutor

        if not (recipe and labelled):
            name = "gpu" if Capacity.measure().gpus and changes.get("gpus_per_fold") != 0 else "laptop"
            recipe = load_recipe(name, changes)
            labelled = for_training(cases, recipe, options)
            folder.choose_recipe(name)
        say(f"Recipe: {recipe.name}")
        executor = RayExecutor.for_training(recipe, cache, shared)
        if recipe.name == "gpu" and recipe.gpus_per_fold is None:
            _keep_to_gpus(folder, executor.gpu)
        yield (
            Context(recipe, cache, executor, Origins(weights, segmenter, start, models[1]), strata, hold_out),
            labelled,
        )


def _keep_to_gpus(folder: "RunFolder", has_gpu: bool) -> None:
    """On CPUs the `gpu` recipe takes days, so a run that began on a GPU never moves to them unasked."""
    from lesion.system.progress import say

    if has_gpu:
        folder.choose_recipe("gpu")
    elif folder.chosen_recipe == "gpu":
        raise LesionError(
            f"{folder.location} began on a GPU, and there is no usable one now. Run the same command where there is "
            "one. To go on with CPUs, which takes days, add --set gpus_per_fold=0."
        )
    else:
        say("There is no usable GPU. On CPUs this recipe takes days; `laptop` is made for them.")
