"""A frozen backbone whose inner features feed the mask and many heads."""

from math import isqrt
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from lesion.errors import SettingsError
from lesion.models.backbones import Normalise
from lesion.models.network import Network, Tensors
from lesion.recipes.schema import Trunk


def _as_map(tokens: Tensor) -> Tensor:
    side = isqrt(int(tokens.shape[1]))
    return tokens.transpose(1, 2).reshape(-1, int(tokens.shape[2]), side, side)


class _Pooled(nn.Module):
    """A transformer's block that first averages each 2 × 2 of its patch tokens."""

    def __init__(self, block: nn.Module, prefix: int) -> None:
        super().__init__()
        self.block, self.prefix = block, prefix

    def forward(self, tokens: Tensor) -> Tensor:
        patches = functional.avg_pool2d(_as_map(tokens[:, self.prefix :]), 2, ceil_mode=True, count_include_pad=False)
        return self.block(torch.cat([tokens[:, : self.prefix], patches.flatten(2).transpose(1, 2)], dim=1))


class TrunkNetwork(Network):
    """`tokens`: the chosen blocks' maps, stacked. `summary`: their class tokens, or their maxima in a CNN."""

    def __init__(self, backbone: Any, trunk: Trunk) -> None:
        super().__init__()
        self.backbone, self.blocks, self.normalise = backbone, trunk.blocks, Normalise(backbone, trunk)
        self.pools = trunk.pool_after is not None
        if trunk.pool_after is not None:
            # Other networks' blocks know where each token lies.
            plain = type(backbone) is VisionTransformer and backbone.num_prefix_tokens
            if not plain or (block := trunk.pool_after + 1) >= len(backbone.blocks):
                raise SettingsError(
                    f"{trunk.backbone} cannot pool its tokens after block {trunk.pool_after}. That takes a plain "
                    "vision transformer with a class token and a later block. Set the trunk's pool_after to null."
                )
            backbone.blocks[block] = _Pooled(backbone.blocks[block], backbone.num_prefix_tokens)

    def forward(self, inputs: Tensors) -> Tensors:
        pixels = self.normalise(inputs["pixels"])
        options = {"indices": self.blocks, "intermediates_only": True, "stop_early": True}
        if getattr(self.backbone, "num_prefix_tokens", 0):
            options |= {"norm": True, "return_prefix_tokens": True, "output_fmt": "NLC" if self.pools else "NCHW"}
            pairs = self.backbone.forward_intermediates(pixels, **options)
            maps, summaries = [grid for grid, _ in pairs], [prefix[:, 0] for _, prefix in pairs]
            if self.pools:
                maps = [_as_map(tokens) for tokens in maps]
                side = int(maps[0].shape[-1])
                maps = [
                    grid if grid.shape[-1] == side else functional.interpolate(grid, scale_factor=2)[..., :side, :side]
                    for grid in maps
                ]
        else:
            maps = self.backbone.forward_intermediates(pixels, **options)
            summaries = [grid.amax(dim=(2, 3)) for grid in maps]
            side = int(maps[-1].shape[-1])
            maps = [functional.avg_pool2d(grid, round(int(grid.shape[-1]) / side), ceil_mode=True) for grid in maps]
        return {"tokens": torch.cat(maps, dim=1), "summary": torch.cat(summaries, dim=1)}
