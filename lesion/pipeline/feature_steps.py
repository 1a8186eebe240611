"""The steps that give the training rows their masks, texture and trunk features. Each trunk has its own."""

from functools import partial

import numpy as np

from lesion.data.splits import grouped_slice
from lesion.inference.manifest import SegmenterEntry, TrunkEntry
from lesion.inference.runtime import Runtime
from lesion.inference.stages import Segment, pool_tokens, run_trunk
from lesion.pipeline.context import Context
from lesion.pipeline.copies import copied_pixels
from lesion.pipeline.segmenter import READING, TrainedSegmenter
from lesion.pipeline.shard_jobs import TRUNK_OUTPUTS, ShardJob, graph_step, run_jobs, stored
from lesion.recipes.schema import Copy
from lesion.system.arrays import Batch
from lesion.system.cache import Step
from lesion.system.mapping import Transform
from lesion.training.rows import Rows


def _segment_job(
    context: Context, entry: SegmenterEntry, own: dict[str, TrunkEntry], rows: Rows, kind: str
) -> ShardJob:
    """It also pools the segmenter's `own` trunk, which so runs once an image, or never if `rows` hold its tokens."""

    def make(runtime: Runtime) -> Transform:
        segment = Segment(entry, own, own, runtime)

        def transform(batch: Batch) -> Batch:
            known = {name: batch[name].astype(np.float32) for name in TRUNK_OUTPUTS if name in batch}
            columns = segment(batch["pixels"], batch.get("raw", batch["pixels"]), known)
            return {name.replace("features/", f"{kind}/"): values for name, values in columns.items()}

        return transform

    reads = ["pixels", *filter(rows.holds, ["raw"] if entry.cleans else TRUNK_OUTPUTS)]
    return ShardJob(graph_step(context, "segment", 3, entry, own, kind, rows.key(reads)), rows, reads, make)


def _trunk_job(context: Context, trunk: TrunkEntry, rows: Rows, column: str, segmenter: SegmenterEntry) -> ShardJob:
    def pooled(runtime: Runtime, batch: Batch) -> Batch:
        outputs = run_trunk(trunk, runtime, batch["pixels"], batch["mask"])
        return {column: pool_tokens(outputs, batch["mask"], trunk.view, segmenter)}

    step = graph_step(context, "features", 1, trunk, column, rows.key(["pixels", "mask"]))
    return ShardJob(step, rows, ["pixels", "mask"], lambda runtime: partial(pooled, runtime))


def _copy_job(context: Context, rows: Rows, kind: Copy) -> ShardJob:
    step, settings = Step.at(context.cache, kind, 2, rows.key(["pixels"])), context.recipe.image
    return ShardJob(step, rows, ["path", "fingerprint"], lambda _: partial(copied_pixels, kind, settings))


def _copies(context: Context, rows: Rows, kinds: list[Copy]) -> dict[str, Rows]:
    jobs = {kind: _copy_job(context, rows, kind) for kind in kinds}
    run_jobs("Making copies", list(jobs.values()), context, uses_graphs=False)
    return {kind: Rows(rows.ids, (stored([job], context.recipe.image.columns),), {}) for kind, job in jobs.items()}


def with_features(
    context: Context, rows: Rows, segmenter: TrainedSegmenter, trunks: dict[str, TrunkEntry], paths: np.ndarray
) -> Rows:
    """`rows` with `mask`, `texture` and `features/TRUNK`, and `KIND/TRUNK` for each copy of those `copied`."""
    recipe, entry, known = context.recipe, segmenter.entry, segmenter.unaltered
    images = {"features": rows}
    parts = {"features": [known, rows.subset(~np.isin(rows.ids, known.ids))] if known else [rows]}
    if kinds := sorted({kind for member in recipe.members.values() for kind in member.steady_against}):
        chosen = grouped_slice(rows.columns["group"], None, recipe.reencoded_images / len(rows), recipe.seed + 1)
        if chosen.any():
            copies = _copies(context, rows.with_columns({"path": paths}).subset(chosen), kinds)
            images, parts = images | copies, parts | {kind: [own] for kind, own in copies.items()}
        rows = rows.with_columns({"copied": chosen})

    own = {name: trunk for name, trunk in trunks.items() if name == entry.trunk}
    outlines = {kind: [_segment_job(context, entry, own, p, kind) for p in parts[kind] if p] for kind in images}
    if not outlines["features"][0].step.done:
        run_jobs(READING, segmenter.tokens, context)
    run_jobs("Outlining", [job for jobs in outlines.values() for job in jobs], context)
    stores, others = [stored(outlines["features"], ["mask", "texture"])], []
    for kind, jobs in outlines.items():
        masked = images[kind].with_stores([stored(jobs, ["mask"])])
        for name, trunk in trunks.items():
            if name not in own:
                others.append(_trunk_job(context, trunk, masked, f"{kind}/{name}", entry))
            stores.append(stored(jobs if name in own else others[-1:], [f"{kind}/{name}"]))
    run_jobs("Extracting features", others, context)
    return rows.with_stores(stores)
