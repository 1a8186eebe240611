"""Optimisers and learning-rate schedules."""

import math
from functools import partial
from typing import Any

from timm.optim import param_groups_layer_decay
from torch import nn, optim

from lesion.recipes.schema import Training

OPTIMISERS: dict[str, Any] = {
    "adam": partial(optim.Adam, fused=True),
    "adamw": partial(optim.AdamW, fused=True),
    "adamax": optim.Adamax,
    "rmsprop": partial(optim.RMSprop, alpha=0.9),
    "sgd": partial(optim.SGD, momentum=0.9),
}
_WARM_UP = 0.05


def create_optimiser(network: nn.Module, settings: Training) -> optim.Optimizer:
    groups: list[dict[str, Any]] = []
    if settings.layer_decay < 1 and isinstance(backbone := getattr(network, "backbone", None), nn.Module):
        groups = param_groups_layer_decay(backbone, settings.weight_decay, layer_decay=settings.layer_decay)
    grouped = {parameter for group in groups for parameter in group["params"]}
    rest = [parameter for parameter in network.parameters() if parameter not in grouped]
    groups.append({"params": [p for p in rest if p.ndim > 1], "weight_decay": settings.weight_decay})
    groups.append({"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0})
    return OPTIMISERS[settings.optimiser](groups, lr=settings.learning_rate)


def learning_rate(settings: Training, progress: float, plateaus: int) -> float:
    """The rate after this share of all steps, and this many plateaus of the validation loss."""
    factor = 1.0
    if settings.schedule == "cosine":
        factor = min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
    elif settings.schedule == "plateau":
        factor = settings.plateau_factor**plateaus
    return max(settings.learning_rate * factor, settings.lowest_rate)


def set_learning_rate(optimiser: optim.Optimizer, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate * group.get("lr_scale", 1.0)
