"""A frozen backbone whose inner features feed the mask and many heads."""

from typing import Any

import torch
from torch.nn import functional

from lesion.models.backbones import Normalise
from lesion.models.network import Network, Tensors
from lesion.recipes.schema import Trunk


class TrunkNetwork(Network):
    """`tokens`: the chosen blocks' maps, stacked. `summary`: their class tokens, or their maxima in a CNN."""

    def __init__(self, backbone: Any, trunk: Trunk) -> None:
        super().__init__()
        self.backbone, self.blocks, self.normalise = backbone, trunk.blocks, Normalise(backbone, trunk)

    def forward(self, inputs: Tensors) -> Tensors:
        pixels = self.normalise(inputs["pixels"])
        options = {"indices": self.blocks, "intermediates_only": True, "stop_early": True}
        if getattr(self.backbone, "num_prefix_tokens", 0):
            pairs = self.backbone.forward_intermediates(pixels, norm=True, return_prefix_tokens=True, **options)
            maps, summaries = [grid for grid, _ in pairs], [prefix[:, 0] for _, prefix in pairs]
        else:
            maps = self.backbone.forward_intermediates(pixels, **options)
            summaries = [grid.amax(dim=(2, 3)) for grid in maps]
            side = int(maps[-1].shape[-1])
            maps = [functional.avg_pool2d(grid, round(int(grid.shape[-1]) / side), ceil_mode=True) for grid in maps]
        return {"tokens": torch.cat(maps, dim=1), "summary": torch.cat(summaries, dim=1)}
