"""A whole training run."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lesion.data.groups import assign_groups
from lesion.data.labels import Labelled
from lesion.data.splits import assign_folds
from lesion.data.training_patients import id_columns
from lesion.data.writing import csv_bytes
from lesion.evaluation.outline_report import OutlineStudy, write_outline_report
from lesion.evaluation.report import Study, write_report
from lesion.pipeline.clinics import HoldOutPlan, plan_hold_outs
from lesion.pipeline.cohort import Cohort, build_cohort
from lesion.pipeline.context import Context
from lesion.pipeline.ensemble import Ensemble, check_weights, extract_features, fit_members
from lesion.pipeline.out_of_fold import score_out_of_fold
from lesion.pipeline.outlines import check_origins, fit_segmenter
from lesion.pipeline.packaging import write_model, write_segmenter
from lesion.pipeline.run_folder import RunFolder
from lesion.pipeline.safeguards import fit_safeguards
from lesion.pipeline.scoring import score_cases, score_outlines
from lesion.pipeline.unseen_clinics import score_unseen_clinics
from lesion.recipes.loading import recipe_yaml
from lesion.system import storage
from lesion.system.progress import say


def train(context: Context, labelled: Labelled, folder: RunFolder, skip_bad: bool = False) -> dict[str, Any]:
    """Fill and close `folder`, and return its metrics. Earlier results stay until all the new ones are ready."""
    started = time.monotonic()
    with folder, ExitStack() as stack:
        if context.hold_out:  # Duplicates are not yet known, so this only refuses early what cannot work.
            labelled.require_classes("--hold-out")
            cases = labelled.cases.assign(group=assign_groups(labelled.cases))
            _plan_hold_outs(context, cases.assign(fold=assign_folds(cases, [], context.recipe)), labelled.malignant)
        stack.enter_context(folder.running(context.cache))
        if not labelled.classes:
            return _train_outlines(context, labelled, folder, skip_bad, started)
        check_weights(context)
        cohort = build_cohort(context, labelled, skip_bad)
        plan = _plan_hold_outs(context, cohort.cases, cohort.malignant)
        ensemble = fit_members(context, extract_features(context, cohort), len(cohort.classes))
        with folder.new_results() as results:
            return _write_results(results, context, cohort, ensemble, plan, started)


def _plan_hold_outs(context: Context, cases: pd.DataFrame, malignant: list[str]) -> HoldOutPlan | None:
    return plan_hold_outs(cases, context.hold_out, malignant, context.recipe) if context.hold_out else None


def _train_outlines(
    context: Context, labelled: Labelled, folder: RunFolder, skip_bad: bool, started: float
) -> dict[str, Any]:
    check_origins(context)
    cohort = build_cohort(context, labelled, skip_bad)
    cohort = replace(cohort, cases=cohort.cases.assign(fold=cohort.cases["fold"].clip(upper=0)))  # It needs no folds.
    segmenter, trunks = fit_segmenter(context, cohort)
    with folder.new_results() as results:
        model, test = storage.join(results, "model"), cohort.cases[cohort.cases["fold"] < 0]
        write_segmenter(model, context, cohort, trunks, segmenter.entry)
        _write_tables(results, context, cohort)
        overlaps = score_outlines(model, test, context.executor, "Testing") if len(test) else {}
        trained, seconds = segmenter.images, time.monotonic() - started
        return write_outline_report(results, OutlineStudy(model, test, overlaps, cohort.left_out, trained, seconds))


def _write_results(
    folder: str, context: Context, cohort: Cohort, ensemble: Ensemble, plan: HoldOutPlan | None, started: float
) -> dict[str, Any]:
    model = storage.join(folder, "model")
    safeguards = fit_safeguards(context.recipe, ensemble, np.isin(cohort.classes, cohort.malignant))
    write_model(model, context, cohort, ensemble, safeguards)
    out_of_fold = score_out_of_fold(ensemble, safeguards)
    _write_tables(folder, context, cohort)
    if (trials := ensemble.voting.trials) is not None:
        storage.write_bytes(storage.join(folder, "vote-trials.csv"), csv_bytes(trials))
    stacker = {"stacking": ensemble.voting.stacker} if ensemble.voting.stacker else {}
    histories = {
        name: member.histories for name, member in (ensemble.members | stacker).items() if any(member.histories)
    }
    if ensemble.features.segmenter.history:
        histories["segmenter"] = [ensemble.features.segmenter.history]
    study = Study(model, cohort.cases, cohort.left_out, out_of_fold, histories=histories, mappings=cohort.mappings)
    study = replace(study, started_from_model=bool(context.origins.start))
    if len(test := cohort.cases[cohort.cases["fold"] < 0]):
        study = replace(study, test=score_cases(model, test, context.executor, "Testing"))
    if plan:
        study = replace(study, clinics=score_unseen_clinics(context, cohort, ensemble.features, plan, out_of_fold))
    say("Writing the report.")
    return write_report(folder, replace(study, strata=context.strata, seconds=time.monotonic() - started))


def _write_tables(folder: str, context: Context, cohort: Cohort) -> None:
    stamp = {"leaky": True} if context.recipe.split.by == "image" else {}
    split = cohort.cases[["image", "group", "fold"]].astype({"fold": str}).replace({"fold": {"-1": "test"}})
    storage.write_bytes(
        storage.join(folder, "split.csv"), csv_bytes(split.assign(**stamp).join(id_columns(cohort.cases)))
    )
    storage.write_bytes(storage.join(folder, "recipe.yaml"), recipe_yaml(context.recipe).encode())
