"""Base learners that give a mask and a label, and the meta-learner over them."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from lesion.ensemble.weights import weight_grid
from lesion.models.backbones import Normalise
from lesion.models.network import Network, Tensors, convolution
from lesion.models.segmenters import UNet
from lesion.recipes.schema import MaskMember, Stacker

_MOST_BLENDS = 100


class BaseLearner(UNet):
    def __init__(self, settings: MaskMember, sample: Tensors, classes: int, weights: Path | None) -> None:
        super().__init__(settings, sample, classes, weights)
        side = settings.size // 32 if settings.pool == "flatten" else 1
        self.pool = nn.Sequential(
            nn.AdaptiveAvgPool2d(1) if side == 1 else nn.Identity(), nn.Flatten(), nn.Dropout(settings.dropout)
        )
        self.classifier = nn.Linear(self.unet.encoder.out_channels[-1] * side * side, classes)

    def adapt(self, sample: Tensors) -> None:
        self.normalise.centre_on(sample["pixels"])

    def forward(self, inputs: Tensors) -> Tensors:
        features = self.encode(inputs["pixels"])
        return {"logits": self.classifier(self.pool(features[-1])), "mask_logits": self.decode(features)}


def _blend(masks: Tensor, shares: Tensor) -> Tensor:
    """The weighted mean of the log odds of (images, members, rows, columns) masks."""
    return (((masks + 0.5).log() - (255.5 - masks).log()) * shares[:, None, None]).sum(dim=1)


class MetaLearner(Network):
    """A small CNN over the image and the members' masks and probabilities.

    It learns corrections: to the mean of their probabilities, and to the blend of their masks that overlaps best. From
    the masks' plain mean it would spend its training on undoing the weaker member.
    """

    shares: Tensor

    def __init__(self, settings: Stacker, sample: Tensors, classes: int, weights: Path | None) -> None:
        super().__init__()
        members = sample["member_probabilities"].shape[1]
        masks = sample["member_masks"].shape[1] if "member_masks" in sample else 0
        self.normalise = Normalise()
        self.first = convolution(3 + masks, 16, stride=2)
        self.context = nn.Sequential(convolution(16, 32, stride=2), convolution(32, 32, stride=2), convolution(32, 16))
        self.classifier = nn.Linear(16 + members * classes, classes)
        self.painter = nn.Sequential(convolution(32, 16), nn.Conv2d(16, 1, 3, padding=1)) if masks else None
        self.register_buffer("shares", torch.full((masks,), 1 / max(masks, 1)))
        for layer in [self.classifier, *(self.painter[-1:] if self.painter else ())]:
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def adapt(self, sample: Tensors) -> None:
        self.normalise.centre_on(sample["pixels"])
        if self.painter and (known := sample["has_mask"] > 0).any():
            truth, masks = sample["true_mask"][known, 0, ::2, ::2] > 127, sample["member_masks"][known, :, ::2, ::2]
            grid = functional.normalize(torch.from_numpy(weight_grid(len(self.shares))), p=1).unique(dim=0)
            grid = torch.cat([grid[:: len(grid) // _MOST_BLENDS + 1], torch.eye(len(self.shares), dtype=grid.dtype)])
            blends = (_blend(masks, shares) > 0 for shares in grid)
            overlaps = [((own & truth).sum((1, 2)) / (own | truth).sum((1, 2)).clamp(min=1)).mean() for own in blends]
            self.shares.copy_(grid[torch.stack(overlaps).argmax()])

    def feature_maps(self, inputs: Tensors) -> Tensor:
        masks = [inputs["member_masks"] / 127.5 - 1] if self.painter else []
        return self.first(torch.cat([self.normalise(inputs["pixels"]), *masks], dim=1))

    def forward(self, inputs: Tensors) -> Tensors:
        maps, probabilities = self.feature_maps(inputs), inputs["member_probabilities"]
        context = self.context(maps)
        evidence = torch.cat([context.mean(dim=(2, 3)), (probabilities + 1e-3).log().flatten(1)], dim=1)
        outputs = {"logits": (probabilities.mean(dim=1) + 1e-6).log() + self.classifier(evidence), "maps": maps}
        if self.painter:
            context = functional.interpolate(context, maps.shape[2:], mode="bilinear")
            correction = self.painter(torch.cat([maps, context], dim=1))
            blend = _blend(inputs["member_masks"], self.shares)
            outputs["mask_logits"] = blend + functional.interpolate(correction, blend.shape[1:], mode="bilinear")[:, 0]
        return outputs
