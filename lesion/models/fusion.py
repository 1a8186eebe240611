"""Classifiers that fuse deep features with the side vector."""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from lesion.models.backbones import Normalise, create_backbone
from lesion.models.network import Network, Tensors
from lesion.recipes.kinds import SIDE_INPUTS
from lesion.recipes.schema import FusingMember, FusionMember, HeadMember

_STEADIED_AXES = 384


class Standardise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def adapt(self, values: Tensor) -> None:
        spread = values.std(dim=0)
        self.mean.copy_(values.mean(dim=0))
        # The floor keeps a feature that barely moved in training from swamping the rest later.
        self.scale.copy_(1 / spread.clamp(min=0.1 * float(spread.median()) + 1e-6))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.scale


def side_vector(inputs: Tensors) -> list[Tensor]:
    return [inputs[name] for name in SIDE_INPUTS if name in inputs]


def _dense(inputs: int, outputs: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout))


class Steady(nn.Module):
    """Shrinks the directions in which copying an image moves its features: by 1 / √(1 + the drift's scatter)."""

    axes: Tensor
    cuts: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        rank = min(_STEADIED_AXES, width)
        # Each fit finds its own, so they are no part of the saved weights.
        self.register_buffer("axes", torch.zeros(rank, width), persistent=False)
        self.register_buffer("cuts", torch.zeros(rank), persistent=False)

    def adapt(self, drift: Tensor) -> None:
        # There are fewer images than features, so their Gram matrix is the cheap way to the principal axes.
        variances, mixtures = torch.linalg.eigh(drift @ drift.T)
        kept = min(len(self.axes), len(drift))
        self.axes[:kept] = functional.normalize(mixtures[:, -kept:].T @ drift, dim=1)
        self.cuts[:kept] = 1 - (1 + variances[-kept:].clamp(min=0)).rsqrt()

    def forward(self, values: Tensor) -> Tensor:
        return values - (values @ self.axes.T * self.cuts) @ self.axes


class Fuser(nn.Module):
    """Features → dropout, beside side vector → dense → dropout; together → dense → dropout → classes."""

    def __init__(self, features: int, sample: Tensors, classes: int, settings: FusingMember) -> None:
        super().__init__()
        side = sum(values.shape[1] for values in side_vector(sample))
        self.dropout = nn.Dropout(settings.dropout)
        self.side = _dense(side, settings.side_width, settings.side_dropout) if side else None
        width = features + (settings.side_width if side else 0)
        self.hidden = _dense(width, settings.hidden, settings.hidden_dropout) if settings.hidden else nn.Identity()
        self.classifier = nn.Linear(settings.hidden or width, classes)

    def forward(self, features: Tensor, inputs: Tensors) -> Tensors:
        """Given `no_metadata`, it also answers as if the metadata were that, with no second run of the backbone."""
        features = self.dropout(features)
        if "no_metadata" not in inputs:
            return {"logits": self.classifier(self.hidden(self._joined(features, inputs)))}
        # Stacked, so that the weights are read from memory once.
        both = [self._joined(features, own) for own in (inputs, inputs | {"metadata": inputs["no_metadata"]})]
        logits = self.classifier(self.hidden(torch.stack(both, dim=1)))
        return {"logits": logits[:, 0], "image_only_logits": logits[:, 1]}

    def _joined(self, features: Tensor, inputs: Tensors) -> Tensor:
        return torch.cat([features, self.side(torch.cat(side_vector(inputs), dim=1))], dim=1) if self.side else features

    @property
    def first_layer(self) -> nn.Linear:
        """The one whose leading inputs are the features."""
        return next((layer for layer in self.hidden.modules() if isinstance(layer, nn.Linear)), self.classifier)


class MetadataRegression(nn.Module):
    """A logistic regression on the metadata alone, which is fitted first and then stays fixed.

    Thousands of features fit a small set perfectly, so a network would never learn what a few values add to them.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(classes, width))
        self.register_buffer("bias", torch.zeros(classes))

    def adapt(self, copies: Tensor, labels: Tensor) -> None:
        """`copies` is (copies, rows, width): the rows' metadata, each time with other values withheld."""
        from sklearn.linear_model import LogisticRegression

        if len(labels.unique()) > 1:
            fitted = LogisticRegression(C=0.5 / len(copies), class_weight="balanced", max_iter=300)
            fitted.fit(copies.flatten(0, 1).numpy(), labels.repeat(len(copies)).numpy())
            # With two classes there is one row of weights, for the second.
            self.weight[fitted.classes_[-len(fitted.coef_) :]] = torch.from_numpy(fitted.coef_).float()
            self.bias[fitted.classes_[-len(fitted.coef_) :]] = torch.from_numpy(fitted.intercept_).float()

    def forward(self, metadata: Tensor) -> Tensor:
        return functional.linear(metadata, self.weight, self.bias)


class HeadNetwork(Network):
    """Reads frozen trunks' pooled features."""

    def __init__(self, settings: HeadMember, sample: Tensors, classes: int, weights: Path | None) -> None:
        super().__init__()
        features = sample["features"].shape[1]
        self.standardise, self.fuser = Standardise(features), Fuser(features, sample, classes, settings)
        self.steady = Steady(features) if settings.steady_against else None
        regresses = "metadata_copies" in sample
        self.regression = MetadataRegression(sample["metadata"].shape[1], classes) if regresses else None

    def adapt(self, sample: Tensors) -> None:
        self.standardise.adapt(sample["features"])
        if self.steady and "drift" in sample:
            self.steady.adapt(sample["drift"] * self.standardise.scale)
        if self.regression:
            self.regression.adapt(sample["metadata_copies"], sample["metadata_labels"])

    def for_export(self) -> Self:
        """`Steady` is linear and symmetric, so it can act once on the next layer's weights, not on every image."""
        folded = deepcopy(self)
        if self.steady:
            weight = folded.fuser.first_layer.weight.data[:, : len(self.standardise.mean)]
            weight[:], folded.steady = self.steady(weight), None
        return folded

    def forward(self, inputs: Tensors) -> Tensors:
        features = self.standardise(inputs["features"])
        outputs = self.fuser(self.steady(features) if self.steady else features, inputs)
        if not self.regression:
            return outputs
        given = {"logits": "metadata", "image_only_logits": "no_metadata"}
        return {name: logits + self.regression(inputs[given[name]]) for name, logits in outputs.items()}


class FusionNetwork(Network):
    """Reads pixels: backbone → global pool → batch norm."""

    def __init__(self, settings: FusionMember, sample: Tensors, classes: int, weights: Path | None) -> None:
        super().__init__()
        backbone = create_backbone(settings.backbone, settings.size, weights, settings.drop_path)
        width = getattr(backbone, "head_hidden_size", backbone.num_features)
        self.normalise, self.backbone, self.norm = Normalise(backbone, settings), backbone, nn.BatchNorm1d(width)
        self.fuser = Fuser(width, sample, classes, settings)

    def frozen_parts(self, warming_up: bool) -> list[nn.Module]:
        if warming_up:
            return [self.backbone]
        stem = ("conv_stem", "conv1", "bn1", "stem", "patch_embed")
        return [module for name, module in self.backbone.named_children() if name in stem]

    def recompute_activations(self) -> None:
        with suppress(AssertionError):  # timm's way to say that a backbone cannot.
            self.backbone.set_grad_checkpointing()

    def forward(self, inputs: Tensors) -> Tensors:
        return self.fuser(self.norm(self.backbone(self.normalise(inputs["pixels"]))), inputs)
