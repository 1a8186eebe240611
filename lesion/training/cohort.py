"""From cases as read to a cohort that is prepared, grouped and split."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from safetensors.numpy import load

from lesion import storage
from lesion.cache import Shards
from lesion.data.fingerprints import seen_before
from lesion.data.groups import assign_groups, grouping_level
from lesion.data.labels import Labelled
from lesion.data.splits import assign_folds
from lesion.errors import LesionError, first_few
from lesion.inference.manifest import FINGERPRINTS
from lesion.progress import say
from lesion.training.context import Context
from lesion.training.prepare import prepare_cases


@dataclass(frozen=True)
class Cohort:
    cases: pd.DataFrame  # with `row`, `group` and `fold`, which is -1 for test rows
    classes: list[str]
    malignant: list[str]
    store: Shards
    fingerprints: np.ndarray
    grouping: str
    left_out: dict[str, int]  # reason → images


def known_to(folder: str, fingerprints: np.ndarray) -> np.ndarray:
    """Which of these images the model in `folder` was fitted on."""
    return seen_before(fingerprints, load(storage.read_bytes(storage.join(folder, FINGERPRINTS)))["fingerprints"])


def refuse_bad_files(cases: pd.DataFrame, skip: bool) -> pd.DataFrame:
    """The cases with no `error`."""
    bad = cases[cases["error"] != ""]
    listing = first_few(
        (f"  {p}: {e}" for p, e in zip(bad["path"].fillna(bad["image"]), bad["error"], strict=True)), 20, "\n"
    )
    if len(bad) == len(cases):
        raise LesionError(f"None of the {len(cases):,} images can be used:\n{listing}")
    if len(bad) and not skip:
        raise LesionError(
            f"{len(bad):,} images cannot be used:\n{listing}\nMend them, or pass --skip-bad to go on without."
        )
    if len(bad):
        say(f"Skipping {len(bad):,} images:\n{listing}")
    return cases[cases["error"] == ""].reset_index(drop=True)


def build_cohort(context: Context, labelled: Labelled, skip_bad: bool) -> Cohort:
    recipe = context.recipe
    prepared, store = prepare_cases(labelled.cases, recipe.image, context.cache, context.executor)
    cases = refuse_bad_files(prepared, skip_bad)
    left_out = labelled.left_out | {"unreadable": len(prepared) - len(cases)}
    rows = cases["row"].to_numpy()
    fingerprints = store.take("fingerprint", rows)
    cases["group"] = assign_groups(cases, fingerprints, lambda positions: store.take("pixels", rows[positions]))
    if context.start:
        seen = cases["group"].isin(cases["group"][known_to(context.start[0], fingerprints)]).to_numpy()
        if seen.all():
            raise LesionError(
                "The --from model trained on all of these cases, so no score would be honest. Drop --from."
            )
        left_out["seen by the --from model"] = int(seen.sum())
        cases, fingerprints = cases[~seen].reset_index(drop=True), fingerprints[~seen]
    cases["fold"] = assign_folds(cases, labelled.classes, recipe)
    left_out = {reason: count for reason, count in left_out.items() if count}
    for reason, count in left_out.items():
        say(f"Left out {count:,} images: {reason}.")
    grouping = "image" if recipe.split.by == "image" else grouping_level(cases)
    sizes = cases["group"].value_counts()
    say(f"{len(cases):,} images in {len(sizes):,} groups (the largest has {sizes.max():,}), split by {grouping}.")
    return Cohort(cases, labelled.classes, labelled.malignant, store, fingerprints, grouping, left_out)
