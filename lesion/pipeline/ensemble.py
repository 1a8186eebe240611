"""From a split cohort to everything that is fitted. Test rows never enter here."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesion.data.cases import names_read, patients_of
from lesion.inference.manifest import TrunkEntry
from lesion.inference.side import SideEncoder
from lesion.inference.stages import side_columns
from lesion.pipeline.cohort import Cohort, outlined_before
from lesion.pipeline.context import Context
from lesion.pipeline.feature_steps import with_features
from lesion.pipeline.folds import CrossValidated, cross_validate, starting_point
from lesion.pipeline.mask_plan import MaskPlan, plan_masks
from lesion.pipeline.segmenter import TrainedSegmenter, train_segmenter
from lesion.pipeline.trunks import export_trunks
from lesion.pipeline.voting import Voting, fit_vote
from lesion.recipes.backbone_names import source_of
from lesion.recipes.schema import Recipe, VoteMethod
from lesion.system.progress import say
from lesion.training.rows import Rows

# With fewer training images than this in a class, searched weights would only fit noise.
FEWEST_FOR_A_SEARCH = 20


@dataclass(frozen=True)
class Features:
    """The training rows with their masks, texture, trunk features and side vectors."""

    cases: pd.DataFrame
    rows: Rows
    trunks: dict[str, TrunkEntry]
    segmenter: TrainedSegmenter
    side: SideEncoder
    plan: MaskPlan


@dataclass(frozen=True)
class Ensemble:
    features: Features
    members: dict[str, CrossValidated]
    method: VoteMethod
    voting: Voting


def check_weights(context: Context) -> None:
    """Fetch every member's weights now, so that a missing file stops the run before any long work."""
    for name, member in context.recipe.members.items():
        starting_point(context, name, member)
    for name in context.recipe.used_trunks:
        if not context.origins.inherited(context.recipe, "trunks", name, "backbone", "size", "blocks"):
            context.origins.pretrained(context.recipe.trunks[name], context.cache)
    if source_of(context.recipe.segmenter.pretrained_backbone or "") == "files":
        context.origins.pretrained(context.recipe.segmenter, context.cache)


def extract_features(context: Context, cohort: Cohort) -> Features:
    training = (cohort.cases["fold"] >= 0).to_numpy()
    cases = cohort.cases[training].reset_index(drop=True)
    leaky = context.recipe.split.by == "image"
    columns = {
        "group": cases["image" if leaky else "group"].to_numpy(object),
        "fold": cases["fold"].to_numpy(np.int64),
        "has_mask": cases["mask_path"].notna().to_numpy(),
    }
    plan = plan_masks(context.recipe, context.origins, cohort)
    if plan.borrowed:
        columns["outlined_before"] = outlined_before(*plan.borrowed, cohort.fingerprints[training])
    rows = Rows(cases["row"].to_numpy(), (cohort.store,), columns)

    trunks = export_trunks(context, plan.trunks(context.recipe))
    segmenter = train_segmenter(context, plan, rows, trunks)
    rows = with_features(context, rows, segmenter, trunks, cases["path"].to_numpy(object))

    side = fit_side(context.recipe, cases, rows)
    rows = rows.with_columns({"label": pd.Index(cohort.classes).get_indexer(cases["label"]).astype(np.int64)})
    return Features(cases, with_side(side, cases, rows), trunks, segmenter, side, plan)


def fit_side(recipe: Recipe, cases: pd.DataFrame, rows: Rows) -> SideEncoder:
    return SideEncoder.fit(rows.take(["texture"])["texture"], patients_of(cases), recipe.metadata, names_read(cases))


def with_side(side: SideEncoder, cases: pd.DataFrame, rows: Rows) -> Rows:
    texture, patients = rows.take(["texture"])["texture"], patients_of(cases)
    columns = {"known": side.known(patients), "metadata_fields": np.tile(side.layout.fields, (len(cases), 1))}
    return rows.with_columns(side_columns(side, texture, patients) | columns)


def fit_members(context: Context, features: Features, classes: int) -> Ensemble:
    parts = {name: features.plan.suit(member) for name, member in context.recipe.members.items()}
    members = cross_validate(context, "members × folds", parts, features.rows, classes)
    method = context.recipe.vote.method
    if method == "weighted" and np.bincount(features.rows.columns["label"]).min() < FEWEST_FOR_A_SEARCH:
        say(f"A class has fewer than {FEWEST_FOR_A_SEARCH} training images, so the members get equal votes.")
        method = "majority"
    return Ensemble(features, members, method, fit_vote(context, members, features.rows, classes, method))
