"""From rows to the tensors of a training step, and the order in which an epoch draws them."""

from dataclasses import dataclass
from functools import cached_property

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
    steps = max(-(-len(rows) // size), settings.fewest_steps // (settings.frozen_epochs + settings.epochs))
    rounds = [random.permutation(order) for _ in range(-(-steps * size // len(order)))]
    return np.concatenate(rounds)[: steps * size].reshape(steps, size)


@dataclass
class Examples:
    """A torch data set whose index is a whole batch's positions."""

    rows: Rows
    inputs: Inputs
    columns: frozenset[str]
    balance: str  # as `Training.balance`

    def __post_init__(self) -> None:
        if self.balance != "sampling" and "label" in self.columns:
            self.rows = self.rows.with_columns({"weight": class_weights(self.rows.columns["label"])})
            self.columns |= {"weight"}

    @cached_property
    def log_prior(self) -> np.ndarray:
        return np.log(np.bincount(self.rows.columns["label"]) / len(self.rows) + 1e-9).astype(np.float32)

    def __getitem__(self, positions: np.ndarray) -> Tensors:
        batch = self.rows.take(self.columns, positions)
        arrays = network_inputs(self.inputs, batch)
        arrays |= {name: batch[name] for name in batch.keys() & {"label", "weight", "has_mask", "tokens"}}
        if self.balance == "adjustment" and "label" in batch:
            arrays["log_prior"] = np.tile(self.log_prior, (len(positions), 1))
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
