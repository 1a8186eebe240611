"""From rows to the tensors of a training step, and the order in which an epoch draws them."""

from dataclasses import dataclass

import numpy as np
import torch

from lesion.imaging.geometry import resize
from lesion.imaging.views import view_box
from lesion.inference.manifest import Inputs
from lesion.inference.members import network_inputs, view_masks
from lesion.models.network import Tensors
from lesion.recipes.schema import Training
from lesion.training.rows import Rows


def class_weights(labels: np.ndarray) -> np.ndarray:
    """For each row, n / (classes × n_class)."""
    counts = np.bincount(labels)
    return (len(labels) / (np.count_nonzero(counts) * counts[labels])).astype(np.float32)


def epoch_batches(rows: Rows, settings: Training, random: np.random.Generator, workers: int) -> np.ndarray:
    """(steps, batch) positions. Balanced sampling draws every class equally often, going round its rows evenly."""
    order = np.arange(len(rows))
    if settings.balance == "sampling" and "label" in rows.columns:
        classes = [order[rows.columns["label"] == label] for label in np.unique(rows.columns["label"])]
        order = np.concatenate([np.resize(random.permutation(own), -(-len(rows) // len(classes))) for own in classes])
    # Batch norm needs two images on each worker.
    size = max(min(settings.batch_size, len(rows)) // workers, 2) * workers
    return np.resize(random.permutation(order), (-(-len(rows) // size), size))


@dataclass(frozen=True)
class Examples:
    """A torch data set whose index is a whole batch's positions."""

    rows: Rows
    inputs: Inputs
    columns: frozenset[str]
    weighted: bool

    def __post_init__(self) -> None:
        if self.weighted and "label" in self.columns:
            weights = {"weight": class_weights(self.rows.columns["label"])}
            object.__setattr__(self, "rows", self.rows.with_columns(weights))
            object.__setattr__(self, "columns", self.columns | {"weight"})

    def __getitem__(self, positions: np.ndarray) -> Tensors:
        batch = self.rows.take(self.columns, positions)
        arrays = network_inputs(self.inputs, batch)
        arrays |= {name: batch[name] for name in batch.keys() & {"label", "weight", "has_mask", "tokens"}}
        if "true_mask" in batch and (size := self.inputs.size):
            pairs = zip(batch["true_mask"], view_masks(self.inputs, batch), strict=True)
            crops = [view_box(guide, self.inputs.view).crop(truth) for truth, guide in pairs]
            arrays["true_mask"] = np.stack([resize(crop, size) for crop in crops])[:, None]
        return {name: torch.from_numpy(values) for name, values in arrays.items()}


def as_network_inputs(tensors: Tensors, device: torch.device | None = None) -> Tensors:
    """Floats on the device, with `pixels` turned from (images, size, size, 3) into channels-last."""
    moved = {name: values.to(device, non_blocking=True) if device else values for name, values in tensors.items()}
    if "pixels" in moved:
        moved["pixels"] = moved["pixels"].permute(0, 3, 1, 2)
    return {name: values if name == "label" else values.float() for name, values in moved.items()}
