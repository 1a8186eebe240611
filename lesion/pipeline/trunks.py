"""Exporting the frozen trunks as graphs."""

from functools import partial

import numpy as np

from lesion.errors import SettingsError
from lesion.inference.manifest import TrunkEntry
from lesion.pipeline.context import Context
from lesion.pipeline.origins import BACKBONE_SETTINGS
from lesion.recipes.backbone_names import is_onnx
from lesion.recipes.schema import Trunk
from lesion.system import storage
from lesion.system.arrays import Batch
from lesion.system.cache import Step, digest
from lesion.system.mapping import Job
from lesion.training.fit import GRAPH
from lesion.training.onnx_trunk import has_tokens, onnx_trunk
from lesion.training.weights import revision


def _timm_trunk(trunk: Trunk, weights: str | None) -> bytes:
    import torch

    from lesion.models.backbones import create_backbone
    from lesion.models.trunk import TrunkNetwork
    from lesion.training.export import export_graph

    torch.manual_seed(0)
    backbone = create_backbone(trunk.backbone, trunk.size, storage.local_copy(weights) if weights else None)
    if not hasattr(backbone, "forward_intermediates"):
        raise SettingsError(f"timm gives no inner features of {trunk.backbone}. Use it in a fusion member instead.")
    network = TrunkNetwork(backbone, trunk).eval()
    try:
        with torch.no_grad():
            network({"pixels": torch.zeros(1, 3, trunk.size, trunk.size)})
    except (AssertionError, IndexError) as error:  # timm's ways to refuse a block or a size
        raise SettingsError(
            f"{trunk.backbone} cannot give blocks {trunk.blocks} at {trunk.size} pixels: {error}. "
            "Set the trunk's blocks and size to suit it."
        ) from error
    return export_graph(network, {"pixels": torch.zeros(1, trunk.size, trunk.size, 3, dtype=torch.uint8)})


def _export_trunk(pending: dict[str, tuple[Step, Trunk, str | None]], batch: Batch) -> Batch:
    step, trunk, weights = pending[batch["step"].item()]
    if weights and is_onnx(trunk.backbone):
        graph = onnx_trunk(storage.read_bytes(weights), trunk)
    else:
        graph = _timm_trunk(trunk, weights)
    storage.write_bytes(step.file(GRAPH), graph)
    step.commit()
    return batch


def check_tokens(context: Context, name: str, entry: TrunkEntry) -> None:
    """For the trunk that a segmenter reads."""
    backbone = context.recipe.trunks[name].backbone
    if is_onnx(backbone) and not has_tokens(storage.read_bytes(storage.join(context.cache, entry.graph))):
        raise SettingsError(
            f'The segmenter reads the tokens of trunk "{name}", and {backbone} gives only pooled features. '
            "Give it a trunk of its own, or set segmenter.trunk to another."
        )


def export_trunks(context: Context, trunks: dict[str, Trunk]) -> dict[str, TrunkEntry]:
    entries, pending = {}, {}
    for name, trunk in trunks.items():
        if graph := context.origins.inherited(context.recipe, "trunks", name, "backbone", "size", "blocks"):
            content = context.origins.read(graph)
            step = Step.at(context.cache, "trunk", 1, digest(content))
            storage.write_bytes(step.file(GRAPH), content)
        else:
            weights = context.origins.pretrained(trunk, context.cache)
            settings = trunk.backbone, trunk.size, trunk.blocks, revision(weights)
            given = trunk.model_dump(include=set(BACKBONE_SETTINGS)).items()
            step = Step.at(context.cache, "trunk", 2, *settings, *given)
            if not step.done:
                pending[step.key] = (step, trunk, weights)
        entries[name] = TrunkEntry(graph=context.in_cache(step.file(GRAPH)), size=trunk.size, view=trunk.view)
    steps = {"step": np.array(list(pending))}
    list(context.executor.map(Job("Exporting trunks", steps, 1, partial(_export_trunk, pending))))
    return entries
