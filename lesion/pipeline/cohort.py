"""From cases as read to a cohort that is prepared, grouped and split."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesion.data.checking import pixels_from_files
from lesion.data.classes import ClassMapping
from lesion.data.groups import Pixels, find_duplicates, grouping_level, join_groups
from lesion.data.labels import Labelled, refuse_bad_files
from lesion.data.splits import assign_folds
from lesion.data.training_patients import of_training_patients
from lesion.errors import LesionError, first_few
from lesion.imaging.fingerprints import seen_before
from lesion.inference.manifest import FINGERPRINTS, Manifest
from lesion.inference.runtime import Runtime
from lesion.pipeline.context import Context
from lesion.pipeline.prepare import prepare_cases
from lesion.system.progress import say
from lesion.system.shards import Shards


@dataclass(frozen=True)
class Cohort:
    cases: pd.DataFrame  # with `row`, `group` and `fold`, which is -1 for test rows
    classes: list[str]
    malignant: list[str]
    store: Shards
    fingerprints: np.ndarray
    grouping: str
    left_out: dict[str, int]  # reason → images
    mappings: list[ClassMapping]


def known_to(folder: str, fingerprints: np.ndarray, file: str = FINGERPRINTS) -> np.ndarray:
    """Which of these images the model in `folder` was fitted on."""
    return seen_before(fingerprints, Runtime.for_model(folder).arrays(file)["fingerprints"])


def trained_on(folder: str, named: str, cases: pd.DataFrame, fingerprints: np.ndarray) -> np.ndarray:
    """Which cases share a group with an image that the model learnt or, if the user `named` its run, a patient."""
    seen = known_to(folder, fingerprints) | of_training_patients(named, cases)
    return cases["group"].isin(cases["group"][seen]).to_numpy()


def outlined_before(folder: str, manifest: Manifest, fingerprints: np.ndarray) -> np.ndarray:
    """Which of these images the model, or one whose segmenter it borrowed, was fitted on."""
    files = [name for name in manifest.files if name.endswith(FINGERPRINTS)]
    return np.any([known_to(folder, fingerprints, name) for name in files], axis=0)


def group_cases(cases: pd.DataFrame, fingerprints: np.ndarray, *pixel_sources: Pixels) -> pd.Series:
    duplicates = find_duplicates(fingerprints, *pixel_sources)
    images, labels = (cases[column].to_numpy()[duplicates.T] for column in ("image", "label"))
    if len(images):
        say(f"{len(images):,} images repeat another's picture, and share its group.")
    pairs = [f"{a} ({x}) and {b} ({y})" for (a, b), (x, y) in zip(images, labels, strict=True) if x != y]
    if pairs:
        say(f"The same picture has conflicting labels: {first_few(pairs, 5, '; ')}. Mend a label, or remove a copy.")
    return join_groups(cases, duplicates)


def tell_left_out(counts: dict[str, int]) -> dict[str, int]:
    left_out = {reason: count for reason, count in counts.items() if count}
    for reason, count in left_out.items():
        say(f"Left out {count:,} images: {reason}.")
    return left_out


def build_cohort(context: Context, labelled: Labelled, skip_bad: bool) -> Cohort:
    recipe = context.recipe
    prepared, store = prepare_cases(labelled.cases, recipe.image, context.cache, context.executor)
    cases = refuse_bad_files(prepared, skip_bad)
    left_out = labelled.left_out | {"unreadable": len(prepared) - len(cases)}
    rows = cases["row"].to_numpy()
    fingerprints = store.take("fingerprint", rows)
    # Stored pixels are quick to get, but two copies may have had different hairs painted out. Then the files decide.
    files = pixels_from_files(cases, recipe.image.size)
    cases["group"] = group_cases(cases, fingerprints, lambda positions: store.take("pixels", rows[positions]), files)
    if start := context.origins.start:
        seen = trained_on(start[0], context.origins.start_named or start[0], cases, fingerprints)
        if seen.all():
            raise LesionError(
                "The --from model trained on all of these cases, so no score would be honest. Drop --from."
            )
        left_out["seen by the --from model"] = int(seen.sum())
        cases, fingerprints = cases[~seen].reset_index(drop=True), fingerprints[~seen]
    left_out = tell_left_out(left_out)
    cases["fold"] = assign_folds(cases, labelled.classes, recipe)
    grouping = "image" if recipe.split.by == "image" else grouping_level(cases)
    sizes = cases["group"].value_counts()
    say(f"{len(cases):,} images in {len(sizes):,} groups (the largest has {sizes.max():,}), split by {grouping}.")
    return Cohort(
        cases, labelled.classes, labelled.malignant, store, fingerprints, grouping, left_out, labelled.mappings
    )
