"""Random flips, warps and colour changes, a batch at a time on the training device."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lesion.inference.side import MetadataLayout
from lesion.models.network import Tensors
from lesion.recipes.kinds import INPUTS, MAPS
from lesion.recipes.schema import Augmentation

NOISE_WIDTH = 12


def augment(batch: Tensors, settings: Augmentation, noise: Tensor) -> Tensors:
    """`noise` is (images, NOISE_WIDTH), uniform on -1 to 1. All that lies on an image moves with it."""
    flips, warp, colour = noise[:, :2] > 0, noise[:, 2:6], noise[:, 6:]
    changed = dict(batch)
    for name in batch.keys() & {*MAPS, "true_mask"}:
        maps = batch[name].clone()
        for axis in range({"none": 0, "horizontal": 1, "both": 2}[settings.flip]):
            maps[flips[:, axis]] = maps[flips[:, axis]].flip(3 - axis)
        changed[name] = _warp(maps, settings, warp) if settings.rotation or settings.shift or settings.zoom else maps
    if settings.colour and "pixels" in batch:
        changed["pixels"] = _recolour(changed["pixels"], 1 + settings.colour * colour[:, :, None, None])
    return changed


def blend(values: Tensor, shares: Tensor) -> Tensor:
    """Each row keeps its share, and takes the rest from the row before it."""
    return torch.lerp(values.roll(1, 0), values, shares.view(-1, *[1] * (values.ndim - 1)))


def mix_up(batch: Tensors, shares: Tensor) -> Tensors:
    """Mixup (Zhang et al., 2018). The loss blends the labels by `shares`."""
    mixed = {name: blend(batch[name], shares) for name in batch.keys() & {*INPUTS, "true_mask"}}
    if "has_mask" in batch:
        mixed["has_mask"] = batch["has_mask"] * batch["has_mask"].roll(1)
    return batch | mixed | {"shares": shares}


def withheld_metadata(
    layout: MetadataLayout | None, rate: float, chance: Tensor, random: np.random.Generator
) -> Tensor:
    """(*cases, columns): a case loses all its values if its `chance` is under the rate, and each one at half of it."""
    fields = layout.fields if layout else np.zeros(0, int)
    single = random.random((*chance.shape, fields.max(initial=0) + 1)) < rate / 2
    return (chance[..., None] < rate) | torch.from_numpy(single[..., fields])


def _warp(maps: Tensor, settings: Augmentation, noise: Tensor) -> Tensor:
    angle, scale = noise[:, 0] * math.radians(settings.rotation), 1 + noise[:, 1] * settings.zoom
    cos, sin, shift = scale * angle.cos(), scale * angle.sin(), 2 * settings.shift * noise[:, 2:]
    matrices = torch.stack([cos, -sin, shift[:, 0], sin, cos, shift[:, 1]], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(maps.shape), align_corners=False)
    return functional.grid_sample(maps, grid, padding_mode="reflection", align_corners=False)


def _recolour(pixels: Tensor, factors: Tensor) -> Tensor:
    saturation, contrast, brightness = factors[:, :3].split(1, dim=1)
    gray, mean = pixels.mean(dim=1, keepdim=True), pixels.mean(dim=(1, 2, 3), keepdim=True)
    pixels = torch.lerp(mean, torch.lerp(gray, pixels, saturation), contrast)
    return (pixels * brightness * (1 + (factors[:, 3:] - 1) / 2)).clamp(0, 255)
