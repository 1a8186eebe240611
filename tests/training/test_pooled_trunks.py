"""`pool_after`, against the same blocks run by hand."""

import numpy as np
import pytest
import timm
import torch

from lesion.errors import LesionError
from lesion.inference.runtime import CpuGraph
from lesion.models.trunk import TrunkNetwork
from lesion.recipes.schema import Trunk
from lesion.system.compute import Compute
from lesion.training.export import export_graph


def by_hand(vit, pixels, side):
    """The maps and class tokens of blocks 1 and 3, with the tokens pooled between blocks 1 and 2."""
    mean, std = (torch.tensor(vit.pretrained_cfg[name]) for name in ("mean", "std"))
    patches = vit.patch_embed(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    fine = vit.blocks[:2](
        torch.cat([vit.cls_token.expand(len(pixels), 1, -1), patches.flatten(1, 2)], 1) + vit.pos_embed
    )
    rows, columns = np.divmod(np.arange(side * side), side)
    cell = rows // 2 * -(-side // 2) + columns // 2
    means = [fine[:, 1:][:, cell == number].mean(1) for number in range(cell.max() + 1)]
    coarse = vit.norm(vit.blocks[2:4](torch.stack([fine[:, 0], *means], 1)))
    fine = vit.norm(fine)
    maps = torch.cat([fine[:, 1:], coarse[:, 1:][:, cell]], 2).transpose(1, 2).unflatten(2, (side, side))
    return {"tokens": maps, "summary": torch.cat([fine[:, 0], coarse[:, 0]], 1)}


@pytest.mark.parametrize("side", [4, 5])
@torch.no_grad()
def test_the_exported_trunk_pools_once_and_keeps_each_token_in_its_place(side):
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", img_size=(size := 16 * side), num_classes=0).eval()
    pixels = torch.randint(256, (2, size, size, 3), dtype=torch.uint8)
    expected = by_hand(vit, pixels, side)
    network = TrunkNetwork(vit, Trunk(backbone="test_vit", size=size, blocks=[1, 3], pool_after=1)).eval()
    found = CpuGraph(export_graph(network, {"pixels": pixels[:1]}), Compute(1), exact=True)({"pixels": pixels.numpy()})
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-3)


@pytest.mark.parametrize(("backbone", "block"), [("test_resnet", 1), ("test_vit", 5)])
def test_a_network_that_cannot_pool_is_refused(backbone, block):
    with pytest.raises(LesionError, match="pool_after to null"):
        TrunkNetwork(timm.create_model(backbone), Trunk(backbone=backbone, pool_after=block))
