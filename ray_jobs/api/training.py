"""The commands that train."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from lesion.data.keywords import Data, Location, Several, with_keywords
from lesion.errors import LesionError
from ray_jobs.api.setting_up import TrainingKeywords, chosen, log_services, training_session
from ray_jobs.cluster.platforms import refuse_windows, require_training

if TYPE_CHECKING:
    import pandas as pd

    from lesion.evaluation.saved import Run
    from lesion.pipeline.run_folder import RunFolder

PARTS = ("side", "vote", "split", "hair")
TRIALS = 12


@with_keywords
def train(
    data: Data,
    out: Location,
    *,
    log: Several = None,
    strata: Several = None,
    hold_out: str | None = None,
    **keywords: Unpack[TrainingKeywords],
) -> "Run":
    """Train a model on a folder, a table, a DataFrame or a list of them, and write it and its report to `out`.

    The keywords are the flags of `lesion train`, such as `recipe="laptop"`, `columns=["itch"]` or `set={"folds": 5}`.
    """
    refuse_windows()
    require_training()
    from lesion.evaluation.saved import Run
    from lesion.pipeline import run
    from ray_jobs.drivers.tracking import Curves

    services = log_services(log)
    folder = run.RunFolder(os.fspath(out), keywords.get("overwrite", False))
    with folder, training_session(data, keywords, folder, strata, hold_out) as (context, labelled):
        curves = Curves(folder.file("tensorboard"), ["tensorboard", *services])
        executor = replace(context.executor, curves=curves)  # type: ignore[type-var]
        run.train(replace(context, executor=executor), labelled, folder, keywords.get("skip_bad", False))
    return Run(out)


def _folder_without_model(out: Location, keywords: TrainingKeywords) -> "RunFolder":
    refuse_windows()
    require_training()
    from lesion.pipeline.run_folder import RunFolder
    from lesion.system import storage
    from lesion.system.output import whole

    if storage.exists(storage.join(whole(storage.absolute(out)), "model")):
        raise LesionError(f"{os.fspath(out)} holds a model. Choose another --out; --cache can share its cache.")
    return RunFolder(os.fspath(out), keywords.get("overwrite", False))


@with_keywords
def tune(
    data: Data,
    out: Location,
    *,
    space: Location | None = None,
    trials: int = TRIALS,
    log: Several = None,
    **keywords: Unpack[TrainingKeywords],
) -> "pd.DataFrame":
    """Search a recipe's settings, and return the table of trials. The best recipe is `best.yaml` in `out`.

    The keywords are the flags of `lesion tune`.
    """
    if trials < 1:
        raise LesionError("--trials must be 1 or more.")
    services, skip_bad, named = log_services(log), keywords.get("skip_bad", False), os.fspath(space) if space else None
    with _folder_without_model(out, keywords) as folder:
        from lesion.pipeline.cohort import build_cohort
        from lesion.pipeline.ensemble import check_weights
        from lesion.system.progress import say
        from ray_jobs.drivers.search_space import load_space
        from ray_jobs.drivers.sweep_trial import Trials

        session = training_session(data, keywords, folder, check=lambda recipe: load_space(named, recipe))
        with session as (context, labelled), folder.running(context.cache):
            from ray_jobs.drivers.sweep import sweep

            searched = load_space(named, context.recipe)
            labelled.require_classes("Tuning")
            check_weights(context)
            cohort = build_cohort(context, labelled, skip_bad)
            table = sweep(Trials(context, labelled, cohort, skip_bad), searched, trials, folder, services)
    for trial in table[table["error"] != ""].itertuples():
        say(f"Trial {trial.trial} failed: {trial.error}")
    return table


@with_keywords
def ablate(
    data: Data, out: Location, *, parts: Several = PARTS, **keywords: Unpack[TrainingKeywords]
) -> "pd.DataFrame":
    """What each part of a recipe is worth: a row a variant, with its paired difference from the recipe.

    The keywords are the flags of `lesion ablate`.
    """
    parts = chosen("parts", parts or PARTS, PARTS)
    folder = _folder_without_model(out, keywords)
    with folder, training_session(data, keywords, folder) as (context, labelled), folder.running(context.cache):
        from lesion.data.writing import csv_bytes
        from lesion.pipeline import ablation
        from lesion.system import storage

        labelled.require_classes("An ablation")
        table = ablation.ablate(context, labelled, parts, keywords.get("skip_bad", False))
        with folder.new_results(["ablation.csv"]) as results:
            storage.write_bytes(storage.join(results, "ablation.csv"), csv_bytes(table))
    return table
