"""`--hold-out`: for each clinic, which rows and classes the model that never sees it is fitted on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesion.data.cases import EXTRA, each_value, first_given, names_read
from lesion.data.extra_columns import extra_columns
from lesion.data.outlines import FEWEST_MASKED_GROUPS
from lesion.data.reading.columns import find_column
from lesion.data.splits import assign_folds, scarce_classes
from lesion.errors import LesionError, first_few, suggest
from lesion.evaluation.strata import FEWEST_GROUPS, RARE, UNKNOWN, rows_by_value, source_names
from lesion.recipes.schema import Recipe
from lesion.vocabulary.values import parse_category

SOURCE = "source"


@dataclass(frozen=True)
class HoldOut:
    """Rows are positions among the run's training rows."""

    scored: np.ndarray
    training: np.ndarray
    folds: np.ndarray  # of the `training` rows
    classes: list[str]
    related: int  # images of other clinics that share a group with the clinic's


@dataclass(frozen=True)
class HoldOutPlan:
    column: str
    clinics: dict[str, HoldOut]
    skipped: dict[str, str]  # clinic → why it cannot be held out
    images_without_clinic: int


def find_clinic_column(cases: pd.DataFrame, typed: str) -> str:
    """Its name in the tables, or `SOURCE`."""
    names = [*extra_columns(cases), SOURCE]
    if name := find_column(typed, names):
        return name
    if find_column(typed, names_read(cases).get("site", ())):
        raise LesionError(f'"{typed}" is read as the body site. If it names the clinic, add --site-column none.')
    raise LesionError(f'--hold-out names the clinics\' column, and no table has "{typed}". {suggest(typed, names)}')


def clinics_of(cases: pd.DataFrame, column: str) -> pd.Series:
    """Each case's clinic, as it is first spelt. A source that lacks the column is a clinic of its own."""
    cells = cases.get(EXTRA + column, pd.Series(None, cases.index, object)).astype(object)
    spelt = cells.groupby(each_value(cells, parse_category).fillna("")).transform("first").where(cells.notna())
    has_column = cells.notna().groupby(cases["source"]).transform("any")
    return first_given(spelt, source_names(cases).where(~has_column))


def _with_folds(cases: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """Split as a run on these cases alone would be, without the classes that are too scarce for that."""
    recipe = recipe.model_copy(update={"test_fraction": 0})
    while len(cases):
        cases = cases.assign(fold=assign_folds(cases.assign(given_fold=None), [], recipe))
        scarce = scarce_classes(cases, cases["fold"].to_numpy(), cases["label"].unique(), recipe.folds).index
        if not len(scarce):
            break
        cases = cases[~cases["label"].isin(scarce)]
    return cases


def _lack(training: pd.DataFrame, malignant: list[str], recipe: Recipe) -> str | None:
    """What these cases have too few of to fit a model that answers as the run's does."""
    if training["label"].nunique() < 2:
        return "classes"
    if malignant and not training["label"].isin(malignant).any():
        return "cancers"
    masked = training["group"][training["mask_path"].notna()].nunique()
    return "masks" if masked < FEWEST_MASKED_GROUPS and any(m.gives_mask for m in recipe.members.values()) else None


def plan_hold_outs(cases: pd.DataFrame, column: str, malignant: list[str], recipe: Recipe) -> HoldOutPlan:
    """`cases` have a `group` and a `fold`. Small clinics are held out together, as the report pools subgroups."""
    named = cases.assign(clinic=clinics_of(cases, column))
    cases = named[named["fold"] >= 0].reset_index(drop=True)
    values = rows_by_value(cases["clinic"], cases["group"])
    # A case with no clinic may be of any, so no clinic's model learns it.
    unknown = values.pop(UNKNOWN, np.zeros(len(cases), bool))
    if len(values) < 2:
        raise LesionError(
            f'--hold-out needs two or more clinics among the training rows, and "{column}" gives only: '
            f"{first_few(values) or 'empty cells'}. Clinics of fewer than {FEWEST_GROUPS} lesions or patients count as "
            "one. Add another clinic's folder or table, or name the column that holds the clinic."
        )
    tested = rows_by_value(named["clinic"], named["group"]).keys() - {*cases["clinic"], RARE, UNKNOWN}
    clinics, skipped = {}, dict.fromkeys(sorted(tested), "all its images are test rows")
    for name, own in values.items():
        related = cases["group"].isin(cases["group"][own]).to_numpy() & ~own & ~unknown
        training = _with_folds(cases[~(own | related | unknown)], recipe)
        if lack := _lack(training, malignant, recipe):
            skipped[name] = f"the other clinics have too few {lack} to train on"
            continue
        rows, folds = training.index.to_numpy(), training["fold"].to_numpy(np.int64)
        clinics[name] = HoldOut(np.flatnonzero(own), rows, folds, sorted(set(training["label"])), int(related.sum()))
    if not clinics:
        reasons = first_few((f"{name} ({reason})" for name, reason in skipped.items()), 3, "; ")
        raise LesionError(f"No clinic can be held out: {reasons}. Add cases, or drop --hold-out.")
    return HoldOutPlan(column, clinics, skipped, int(unknown.sum()))
