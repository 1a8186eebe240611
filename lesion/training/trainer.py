"""Carrying out a `Fit`: build its network, train it, export it."""

from pathlib import Path
from pkgutil import resolve_name

import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save

from lesion.data.splits import grouped_slice
from lesion.errors import SettingsError
from lesion.inference.side import MetadataLayout
from lesion.models.network import Network, Tensors
from lesion.recipes.kinds import KINDS
from lesion.recipes.schema import Copy
from lesion.system import storage
from lesion.system.compute import Compute
from lesion.training.augmentation import withheld_metadata
from lesion.training.examples import Examples, as_network_inputs
from lesion.training.export import export_graph, start_weights
from lesion.training.fit import GRAPH, START, Fit, Part
from lesion.training.loop import Loop, Report
from lesion.training.rows import Rows
from lesion.training.weights import architecture_header
from lesion.vocabulary.patient import STANDARD

_SAMPLE_BYTES = 128 << 20  # of inputs, for their statistics
_PRELOAD_BYTES = 1 << 30  # of features, which a head reads many times a second
_REGRESSION_ROWS = 1024  # of each class
_ROOMY_GPU_BYTES = 44 << 30  # The `gpu` recipe's activations take up to 34 GiB if all are kept.


def build_network(part: Part, sample: Tensors, classes: int, weights: Path | None = None) -> Network:
    """The input widths come from `sample`."""
    return resolve_name(KINDS[part.kind][1])(part, sample, classes, weights)


def run_fit(fit: Fit, compute: Compute, report: Report | None = None, checkpoint: bytes | None = None) -> None:
    """Train, export and commit. Under DDP every worker calls this."""
    torch.set_num_threads(compute.threads)
    cv2.setNumThreads(0)
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(fit.seed)
    fit.rows.copy_to_node(fit.columns)
    training, validation = _examples(fit)
    example = training[np.arange(2) % len(training.rows)]
    network, history = _initial_network(fit, training, example), []
    if fit.part.has_epochs:
        device = torch.device("cuda", torch.cuda.current_device()) if compute.gpu else torch.device("cpu")
        loaders = compute.threads - 1 if compute.gpu else 0
        recompute = compute.gpu and torch.cuda.get_device_properties(device).total_memory < _ROOMY_GPU_BYTES
        loop = Loop(network, fit.part.training, fit.seed, device, loaders, fit.metadata, fit.precision, recompute)
        try:
            network = loop.run(training, validation, report, checkpoint=checkpoint)
        except torch.OutOfMemoryError as error:
            advice = "Lower training.batch_size, or raise gpus_per_fold."
            raise SettingsError(f"The GPU is out of memory. {advice}") from error
        if loop.rank:
            return
        history = loop.record.history
    graph = export_graph(network, example, fit.metadata)
    start = save(start_weights(network), architecture_header(fit.weights))
    fit.step.publish({GRAPH: graph, START: start}, history=history)


def _examples(fit: Fit) -> tuple[Examples, Examples | None]:
    rows, settings, validation = fit.rows, fit.part.training, None
    features = [f"features/{name}" for name in fit.inputs.trunks]
    if sum(values.nbytes for values in rows.take(features, slice(1)).values()) * len(rows) < _PRELOAD_BYTES:
        rows = rows.with_columns(rows.take(features))
    if settings.watches_validation and fit.part.has_epochs:
        labels = rows.columns["label"] if fit.classes else None
        watched = grouped_slice(rows.columns["group"], labels, settings.validation_fraction, fit.seed)
        if watched.any():
            rows, validation = rows.subset(~watched), Examples(rows.subset(watched), fit.inputs, fit.columns, "weights")
    return Examples(rows, fit.inputs, fit.columns, settings.balance), validation


def _drift(rows: Rows, trunks: list[str], strengths: dict[Copy, float]) -> torch.Tensor:
    """What copying did to these images' features: a row a copy. Their scatter is Σ strength × variance."""

    def features(kind: str) -> np.ndarray:
        return np.hstack(list(rows.take(f"{kind}/{name}" for name in trunks).values()), dtype=np.float32)

    moves = [(features(kind) - features("features")) * (own / len(rows)) ** 0.5 for kind, own in strengths.items()]
    return torch.from_numpy(np.concatenate(moves))


def regression_rows(rows: Rows, layout: MetadataLayout, dropout: float, seed: int) -> Tensors:
    """Copies of the metadata, each with other values withheld. Rows are drawn by class, so a rare one keeps all."""
    random, labels = np.random.default_rng(seed), rows.columns["label"]
    by_class = (random.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels))
    taken = rows.take(["metadata", "label"], np.concatenate([own[:_REGRESSION_ROWS] for own in by_class]))
    withheld = withheld_metadata(layout, dropout, torch.from_numpy(random.random((8, len(taken["label"])))), random)
    copies = torch.where(withheld, torch.from_numpy(layout.absent), torch.from_numpy(taken["metadata"]).float())
    return {"metadata_copies": copies, "metadata_labels": torch.from_numpy(taken["label"])}


def _initial_network(fit: Fit, training: Examples, example: Tensors) -> Network:
    row_bytes = 2 * sum(values.numel() for values in example.values())
    positions = np.random.default_rng(fit.seed).permutation(len(training.rows))
    if fit.part.has_epochs:
        positions = positions[: max(min(_SAMPLE_BYTES // row_bytes, 2048 if fit.part.is_light else 256), 2)]
    parts = [training[part] for part in np.array_split(positions, -(-len(positions) // 256))]
    sample = as_network_inputs({name: torch.cat([part[name] for part in parts]) for name in example})
    layout = fit.metadata if "metadata" in sample else None
    if layout and (fit.part.regresses or layout.fields.max() >= len(STANDARD)):  # The latter are a user's own columns.
        sample |= regression_rows(training.rows, layout, fit.part.training.metadata_dropout, fit.seed)
    network = build_network(fit.part, sample, fit.classes, storage.local_copy(fit.weights) if fit.weights else None)
    if fit.copied:
        sample["drift"] = _drift(fit.copied, fit.inputs.trunks, fit.part.steady_against)
    if fit.start and fit.part.has_epochs:  # An SVM is already fitted, to its own landmarks.
        _start_from(network, load_file(storage.local_copy(fit.start)))
    network.adapt(sample)  # Last, so that the input statistics are these rows' own.
    return network


def _start_from(network: Network, trained: Tensors) -> None:
    """Take all weights that fit, but for those tied to the old classes and sites."""
    own = network.state_dict()
    kept = {
        name: values
        for name, values in trained.items()
        if name in own and own[name].shape == values.shape and not {"classifier", "side"} & set(name.split("."))
    }
    network.load_state_dict(kept, strict=False)
