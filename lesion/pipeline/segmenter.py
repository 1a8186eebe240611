"""Training or borrowing a segmenter."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from lesion.data.splits import grouped_slice
from lesion.inference.manifest import MANIFEST, Manifest, SegmenterEntry, TrunkEntry, read_checked
from lesion.pipeline.context import Context
from lesion.pipeline.mask_plan import MaskPlan
from lesion.pipeline.shard_jobs import TRUNK_OUTPUTS, ShardJob, run_jobs, stored, token_job
from lesion.pipeline.trunks import check_tokens
from lesion.recipes.schema import ClassicalSegmenter, TrunkSegmenter
from lesion.system import storage
from lesion.system.cache import Step
from lesion.training.fit import GRAPH, Fit, declared_inputs
from lesion.training.rows import Rows

READING = "Reading the segmenter's images"


@dataclass(frozen=True)
class TrainedSegmenter:
    entry: SegmenterEntry
    unseen: np.ndarray  # for each row: the segmenter trained on no image of its group
    history: list[dict[str, float]] = field(default_factory=list)
    images: int = 0  # that it trained on
    unaltered: Rows | None = None  # those of them whose trunk outputs are the images' own
    tokens: list[ShardJob] = field(default_factory=list)  # Run this before reading those outputs.


def train_segmenter(context: Context, plan: MaskPlan, rows: Rows, trunks: dict[str, TrunkEntry]) -> TrainedSegmenter:
    """`rows` carry no labels: a mask must not depend on them."""
    settings, groups, has_mask = plan.segmenter, rows.columns["group"], rows.columns["has_mask"]
    if isinstance(settings, ClassicalSegmenter):
        if plan.borrowed:
            unseen = ~pd.Index(groups).isin(groups[rows.columns["outlined_before"]])
            return TrainedSegmenter(_borrow(context, *plan.borrowed), unseen)
        return TrainedSegmenter(SegmenterEntry(kind="classical"), np.ones(len(rows), bool))

    masked = np.flatnonzero(has_mask)
    share = min(1 - settings.holdout, (settings.images or len(masked)) / len(masked))
    training = rows.subset(masked[grouped_slice(groups[masked], None, share, context.recipe.seed)])
    trunk, tokens, unaltered = None, [], None
    if isinstance(settings, TrunkSegmenter):
        check_tokens(context, trunk := settings.trunk, trunks[trunk])
        order = np.random.default_rng(context.recipe.seed).permutation(len(training))
        altered = order < int(settings.altered * len(training))
        parts = {False: training.subset(~altered), True: training.subset(altered)}
        tokens = [token_job(trunks[trunk], part, context, alter) for alter, part in parts.items() if part]
        training = replace(training, stores=(stored(tokens, ["pixels", "true_mask", *TRUNK_OUTPUTS]),))
        unaltered = training.subset(~altered)
    fit = Fit(
        "segmenter",
        context.cache,
        settings,
        declared_inputs(settings),
        training,
        context.recipe.seed,
        weights=context.origins.pretrained(settings, context.cache),
        workers=context.executor.workers_per_fit,
        precision=context.executor.training_precision(light=False),
    )
    if not fit.step.done:
        run_jobs(READING, tokens, context)
        context.executor.fit("Training the segmenter", [fit])
    entry = SegmenterEntry(
        kind="graph", location=context.in_cache(fit.step.file(GRAPH)), size=settings.size, trunk=trunk
    )
    unseen = ~pd.Index(groups).isin(training.columns["group"])
    return TrainedSegmenter(entry, unseen, fit.step.result()["history"], len(training), unaltered, tokens[:1])


def _borrow(context: Context, folder: str, manifest: Manifest) -> SegmenterEntry:
    step = Step.at(context.cache, "borrowed", 1, manifest)
    if not step.done:
        starts = {member.start for member in manifest.members.values()}
        files = {name: read_checked(folder, name, manifest.files) for name in manifest.files if name not in starts}
        files[MANIFEST] = storage.read_bytes(storage.join(folder, MANIFEST))
        step.publish({f"model/{name}": content for name, content in files.items()})
    return SegmenterEntry(kind="model", cleans=True, location=context.in_cache(step.file("model")))
