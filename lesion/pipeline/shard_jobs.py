"""Cached steps that transform rows a shard at a time. Workers read and write the shards themselves."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lesion.imaging.cameras import other_outline
from lesion.inference.manifest import MemberEntry, TrunkEntry
from lesion.inference.members import declared_columns, run_member
from lesion.inference.runtime import Runtime
from lesion.inference.stages import run_trunk
from lesion.pipeline.context import Context
from lesion.pipeline.prepare import SHARD_ROWS
from lesion.system import storage
from lesion.system.arrays import Batch, concatenate, spans
from lesion.system.cache import Step, working_folder
from lesion.system.compute import Compute
from lesion.system.mapping import Job, Transform
from lesion.system.shards import Shards, write_shard
from lesion.training.rows import Rows

TRUNK_OUTPUTS = ("tokens", "summary")


@dataclass(frozen=True)
class ShardJob:
    """One transform over some rows. `make` builds it on a worker."""

    step: Step
    rows: Rows
    reads: Collection[str]
    make: Callable[[Runtime], Transform]

    def parts(self) -> list[tuple[str, slice]]:
        numbered = enumerate(spans(len(self.rows), SHARD_ROWS))
        return [(self.step.file(f"{number:05}.safetensors"), part) for number, part in numbered]


def graph_step(context: Context, name: str, version: int, *inputs: object) -> Step:
    return Step.at(context.cache, name, version, context.executor.precision, *inputs)


def stored(jobs: Sequence[ShardJob], columns: Sequence[str]) -> Shards:
    return Shards([(file, one.rows.ids[part]) for one in jobs for file, part in one.parts()], columns)


class _WriteShards:
    def __init__(self, jobs: Sequence[ShardJob], cache: str, exact: bool, compute: Compute) -> None:
        self.jobs, self.cache, self.compute = jobs, cache, replace(compute, exact=exact)
        self._loaded: dict[int, Transform] = {}

    def __call__(self, shards: Batch) -> Batch:
        for number, file, start, images in zip(*(shards[n] for n in ("job", "file", "start", "images")), strict=True):
            one = self.jobs[number]
            if number not in self._loaded:  # Keeps one job's graphs in memory at a time.
                self._loaded = {number: one.make(Runtime(self.cache, self.compute))}
            rows = one.rows.subset(slice(start, start + images))
            write_shard(file, concatenate([self._loaded[number](rows.take(one.reads, s)) for s in spans(images, 32)]))
        return shards


def run_jobs(title: str, jobs: Sequence[ShardJob], context: Context, uses_graphs: bool = True) -> None:
    """Shards that an interrupted run finished are kept."""
    pending = [one for one in jobs if not one.step.done]
    parts = [(n, file, p.start, p.stop - p.start) for n, one in enumerate(pending) for file, p in one.parts()]
    if missing := [part for part in parts if not storage.exists(part[1])]:
        shards = dict(zip(("job", "file", "start", "images"), map(np.array, zip(*missing, strict=True)), strict=True))
        load = partial(_WriteShards, pending, context.cache, context.executor.precision == "fp32")
        job = Job(title, shards, 1, graphs=load) if uses_graphs else Job(title, shards, 1, load(Compute()))
        list(context.executor.map(job))
    for one in pending:
        one.step.commit()


def token_job(trunk: TrunkEntry, rows: Rows, context: Context, alter: bool) -> ShardJob:
    """A segmenter's `pixels` and `true_mask`, as they are or as from another camera, and its trunk's outputs."""

    def tokens(runtime: Runtime, batch: Batch) -> Batch:
        pixels, masks = batch["pixels"], batch["true_mask"]
        if alter:
            randoms = map(np.random.default_rng, batch["fingerprint"])
            pixels, masks = map(np.stack, zip(*map(other_outline, pixels, masks, randoms), strict=True))
        outputs = {name: values.astype(np.float16) for name, values in run_trunk(trunk, runtime, pixels).items()}
        return outputs | {"pixels": pixels, "true_mask": masks}

    # They take more room than all the other steps together, so a finished run does not keep them.
    passing, reads = replace(context, cache=working_folder(context.cache)), ["pixels", "true_mask", "fingerprint"]
    step = graph_step(passing, "tokens", 3, trunk, rows.key(reads), alter)
    return ShardJob(step, rows, reads, lambda runtime: partial(tokens, runtime))


def held_out_job(entry: MemberEntry, rows: Rows, context: Context) -> ShardJob:
    def predict(runtime: Runtime, batch: Batch) -> Batch:
        outputs = run_member(entry, runtime, batch)
        if entry.inputs.stacked:  # A stacker sees the metadata only through the members.
            image_only = batch | {"member_probabilities": batch["image_only_member_probabilities"]}
            outputs["image_only_probabilities"] = run_member(entry, runtime, image_only)["probabilities"]
        return {"member_masks" if name == "mask" else name: values for name, values in outputs.items()}

    reads = declared_columns(entry.inputs) | {*filter(rows.holds, ["no_metadata", "image_only_member_probabilities"])}
    step = graph_step(context, "held-out", 1, entry, rows.key(reads))
    return ShardJob(step, rows.without_labels(), reads, lambda runtime: partial(predict, runtime))
