"""Members × folds: train each on the other folds, and predict its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from lesion.inference.manifest import MemberEntry
from lesion.inference.side import MetadataLayout, fill_gaps
from lesion.pipeline.context import Context
from lesion.pipeline.shard_jobs import held_out_job, run_jobs, stored
from lesion.system.cache import key_of
from lesion.system.shards import Shards
from lesion.training.fit import GRAPH, START, Fit, Part, declared_inputs
from lesion.training.rows import Rows
from lesion.training.weights import stage_architecture, stage_weights


@dataclass(frozen=True)
class CrossValidated:
    """A member's fold models, and each row's one prediction by the model that never saw it."""

    entry: MemberEntry
    probabilities: np.ndarray
    image_only_probabilities: np.ndarray  # with the metadata withheld
    masks: Shards | None
    histories: list[list[dict[str, float]]]


def starting_point(context: Context, name: str, part: Part) -> dict[str, str | None]:
    """The `--from` model's weights if they were trained on the same inputs, or else the pretrained ones."""
    inherited = partial(context.origins.inherited, context.recipe)
    trained = name in context.recipe.members and inherited("members", name, "kind", "backbone", "size", "trunks")
    same_trunks = (inherited("trunks", trunk, "backbone", "size", "blocks", "view") for trunk in part.used_trunks)
    if trained and part.has_epochs and all(same_trunks):
        start = stage_weights(context.origins.read(trained), context.cache)
        return {"start": start, "weights": stage_architecture(start, context.cache)}
    return {"weights": context.origins.pretrained(part, context.cache)}


def _without_telling_gaps(rows: Rows, part: Part) -> Rows:
    """A network that is trained to do without values meets only the gaps that dropout makes, which tell nothing."""
    if not part.training.metadata_dropout:
        return rows
    metadata, known, fields, labels = rows.take(["metadata", "known", "metadata_fields", "label"]).values()
    return rows.with_columns({"metadata": fill_gaps(metadata, known, fields[0], labels)})


def plan_fits(context: Context, name: str, part: Part, rows: Rows, classes: int) -> list[Fit]:
    """A fit a fold."""
    inputs = declared_inputs(part, rows.holds("member_masks"))
    folds, origin = rows.columns["fold"], starting_point(context, name, part)
    return [
        Fit(
            f"{name}, fold {fold}",
            context.cache,
            part,
            inputs,
            _without_telling_gaps(rows.subset(folds != fold), part),
            seed=int(key_of(context.recipe.seed, name, int(fold))[:7], 16),
            classes=classes,
            metadata=MetadataLayout(rows.columns["no_metadata"][0], rows.columns["metadata_fields"][0]),
            weights=origin.get("weights"),
            start=origin.get("start"),
            workers=context.executor.workers_per_fit,
            precision=context.executor.training_precision(part.is_light),
        )
        for fold in np.unique(folds)
    ]


def cross_validate(
    context: Context, title: str, parts: Mapping[str, Part], rows: Rows, classes: int, only: int | None = None
) -> dict[str, CrossValidated]:
    """With `only`, just that fold's models are trained, and the predictions are for its rows."""
    chosen = slice(None) if only is None else slice(only, only + 1)
    fits = {name: plan_fits(context, name, part, rows, classes)[chosen] for name, part in parts.items()}
    rows = rows if only is None else rows.subset(rows.columns["fold"] == only)
    if pending := [fit for own in fits.values() for fit in own if not fit.step.done]:
        context.executor.fit(f"Training {title}", pending)

    folds = rows.columns["fold"]
    jobs = {
        name: [
            held_out_job(member_entry(context, [fit]), rows.subset(folds == fold), context)
            for fit, fold in zip(own, np.unique(folds), strict=True)
        ]
        for name, own in fits.items()
    }
    run_jobs("Predicting out of fold", [one for own in jobs.values() for one in own], context)

    results = {}
    for name, own in fits.items():
        if not np.array_equal(np.sort(np.concatenate([one.rows.ids for one in jobs[name]])), np.sort(rows.ids)):
            raise AssertionError("Every row must have exactly one out-of-fold prediction.")
        store = stored(jobs[name], ["member_masks"])
        results[name] = CrossValidated(
            member_entry(context, own),
            store.take("probabilities", rows.ids),
            store.take("image_only_probabilities", rows.ids),
            store if own[0].gives_mask else None,
            [fit.step.result()["history"] for fit in own],
        )
    return results


def member_entry(context: Context, fits: list[Fit]) -> MemberEntry:
    first = fits[0]
    baseline = first.part.baseline
    return MemberEntry(
        inputs=first.inputs,
        graphs=[context.in_cache(fit.step.file(GRAPH)) for fit in fits],
        flips=first.part.flips,
        gives_mask=first.gives_mask,
        baseline=baseline,
        start=None if baseline or first.inputs.stacked else context.in_cache(first.step.file(START)),
    )
