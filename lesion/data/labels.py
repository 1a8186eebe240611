"""Which cases a model can learn from or be scored on, and under which classes."""

from dataclasses import dataclass

import pandas as pd

from lesion.data.cases import DataOptions
from lesion.data.splits import sample_cases
from lesion.inference.manifest import Manifest
from lesion.recipes.schema import Recipe


@dataclass(frozen=True)
class Labelled:
    cases: pd.DataFrame  # each has a `path`, and a `label` among `classes`
    classes: list[str]
    malignant: list[str]
    left_out: dict[str, int]  # reason → images


def for_training(cases: pd.DataFrame, recipe: Recipe, options: DataOptions) -> Labelled:
    """Applies `recipe.data` and `recipe.sample`, and makes every check that needs no pixels."""
    malignant = {"MEL", "BCC", "SCC"} | ({"AK", "AKIEC"} if recipe.data.borderline == "malignant" else set())
    if recipe.data.require_metadata:
        cases = cases.dropna(subset=["age", "sex", "site"])
    if recipe.data.target == "malignant":
        cases = cases.assign(label=cases["label"].isin(malignant).map({True: "malignant", False: "benign"}))
    classes = sorted(cases["label"].unique())
    return Labelled(sample_cases(cases, recipe), classes, sorted((malignant | {"malignant"}) & set(classes)), {})


def for_model(cases: pd.DataFrame, manifest: Manifest, options: DataOptions) -> Labelled:
    """Maps labels to the model's classes, and counts those that it cannot."""
    known = cases["label"].isin(manifest.classes) & cases["path"].notna()
    left_out = {"their class is not one of the model's": int((~known).sum())}
    return Labelled(cases[known].reset_index(drop=True), manifest.classes, manifest.malignant, left_out)
