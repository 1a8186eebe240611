"""Giving a network the inputs that it declares, and running its folds."""

import numpy as np

from lesion.imaging.geometry import resize
from lesion.imaging.masks import as_mask
from lesion.imaging.views import view_box, view_pixels
from lesion.inference.manifest import Inputs, MemberEntry
from lesion.inference.runtime import Graph, Runtime
from lesion.recipes.kinds import INPUTS, MAPS, READS
from lesion.system.arrays import Batch

_FLIPS = ((2,), (1,), (1, 2))


def declared_columns(inputs: Inputs) -> set[str]:
    """The columns that `network_inputs` reads."""
    names = {READS[setting] for setting, value in inputs if value and setting in READS}
    return names | ({"mask"} if inputs.view != "full" else set()) | {f"features/{trunk}" for trunk in inputs.trunks}


def view_masks(inputs: Inputs, batch: Batch) -> np.ndarray:
    """The masks that place each view. A full view needs only their shape."""
    return batch["pixels"][..., 0] if inputs.view == "full" else batch["mask"]


def network_inputs(inputs: Inputs, batch: Batch) -> Batch:
    """Training and prediction both feed a network through here."""
    fed = {name: batch[name] for name in declared_columns(inputs).intersection(INPUTS).difference(MAPS)}
    if size := inputs.size:
        pairs = zip(batch["pixels"], view_masks(inputs, batch), strict=True)
        fed["pixels"] = np.stack([view_pixels(pixels, mask, inputs.view, size) for pixels, mask in pairs])
        if inputs.member_masks:
            fed["member_masks"] = np.array([[resize(mask, size) for mask in masks] for masks in batch["member_masks"]])
    if inputs.trunks:
        fed["features"] = np.concatenate(
            [batch[f"features/{name}"] for name in inputs.trunks], axis=1, dtype=np.float32
        )
    return fed


def member_graphs(entry: MemberEntry, runtime: Runtime) -> list[Graph]:
    return [runtime.graph(name, exact=not entry.inputs.size) for name in entry.graphs]


def run_member(entry: MemberEntry, runtime: Runtime, batch: Batch) -> Batch:
    """The folds' and flips' mean `probabilities`, and their mean `mask` in the prepared square if the member gives one.

    `image_only_probabilities` are those with `no_metadata` in the metadata's place.
    """
    fed, graphs = network_inputs(entry.inputs, batch), member_graphs(entry, runtime)
    flipped = [fed | {"pixels": np.flip(fed["pixels"], axes).copy()} for axes in _FLIPS[: entry.flips - 1]]
    folds = [graph(own) for graph in graphs for own in (fed, *flipped)]
    outputs = {name: np.mean([fold[name] for fold in folds], axis=0) for name in folds[0].keys() - {"maps"}}
    if "image_only_probabilities" not in outputs:  # An SVM's graph, or one of format 1, answers one way at a time.
        if entry.inputs.metadata and not np.array_equal(batch["metadata"], batch["no_metadata"]):
            folds = [graph(fed | {"metadata": batch["no_metadata"]}) for graph in graphs]
        outputs["image_only_probabilities"] = np.mean([fold["probabilities"] for fold in folds], axis=0)
    if entry.gives_mask:
        pairs = zip(as_mask(outputs["mask"]), view_masks(entry.inputs, batch), strict=True)
        outputs["mask"] = np.stack(
            [view_box(guide, entry.inputs.view).paste(own, *guide.shape) for own, guide in pairs]
        )
    return outputs


def stacker_columns(members: list[Batch]) -> Batch:
    """What the voters' outputs become for a stacker."""
    columns = {
        f"{prefix}member_probabilities": np.stack([outputs[f"{prefix}probabilities"] for outputs in members], axis=1)
        for prefix in ("", "image_only_")
    }
    if masks := [outputs["mask"] for outputs in members if "mask" in outputs]:
        columns["member_masks"] = np.stack(masks, axis=1)
    return columns
