"""Fast gradients for depthwise convolutions on a CPU.

oneDNN has no vectorised kernel for their weights' gradient past 3 × 3, nor in bf16 for their input's gradient at a
stride of 2. In bf16 those two would take half of an EfficientNet's training step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Pair = tuple[int, int]


def has_depthwise(network: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in network.modules())


@njit(cache=True, nogil=True)
def _widen(value: np.uint16 | np.float32) -> np.float32:
    """Numba has no bf16, so one comes as its bits, which are the upper half of a float32."""
    if isinstance(value, np.uint16):
        return np.uint32(np.uint32(value) << 16).view(np.float32)
    return np.float32(value)


@njit(cache=True, nogil=True, fastmath=True)
def _weight_gradient(inputs: np.ndarray, outputs: np.ndarray, kernel: Pair, stride: Pair, padding: Pair) -> np.ndarray:
    """(rows, columns, channels), from the input and the output's gradient as (images, height, width, channels)."""
    images, height, width, channels = inputs.shape
    sums = np.zeros((kernel[0], kernel[1], channels), np.float32)
    for image in range(images):
        for y in range(outputs.shape[1]):
            top = y * stride[0] - padding[0]
            for row in range(max(-top, 0), min(kernel[0], height - top)):
                for x in range(outputs.shape[2]):
                    left, gradient = x * stride[1] - padding[1], outputs[image, y, x]
                    for column in range(max(-left, 0), min(kernel[1], width - left)):
                        seen, total = inputs[image, top + row, left + column], sums[row, column]
                        for channel in range(channels):
                            total[channel] += _widen(seen[channel]) * _widen(gradient[channel])
    return sums


def _array(maps: Tensor) -> np.ndarray:
    maps = maps.detach().permute(0, 2, 3, 1).contiguous()
    return (maps.view(torch.uint16) if maps.dtype == torch.bfloat16 else maps).numpy()


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair) -> Tensor:
        context.save_for_backward(maps, weight)
        context.geometry = stride, padding
        return torch.conv2d(maps, weight, bias, stride, padding, 1, len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (maps, weight), (stride, padding) = context.saved_tensors, context.geometry
        of_maps = of_weight = of_bias = None
        if context.needs_input_grad[0]:
            dtype = torch.float32 if max(stride) > 1 else maps.dtype
            tensors = gradient.to(dtype), torch.empty_like(maps, dtype=dtype), weight.to(dtype), None
            geometry = stride, padding, (1, 1), False, (0, 0), len(weight)
            of_maps = torch.ops.aten.convolution_backward(*tensors, *geometry, (True, False, False))[0]
        if context.needs_input_grad[1]:
            sums = _weight_gradient(_array(maps), _array(gradient), tuple(weight.shape[2:]), stride, padding)
            of_weight = torch.from_numpy(sums).permute(2, 0, 1)[:, None]
        if context.needs_input_grad[2]:
            of_bias = gradient.sum(dim=(0, 2, 3), dtype=torch.float32)
        return of_maps, of_weight, of_bias, None, None


class FastDepthwise(TorchFunctionMode):
    """It changes no module, so checkpoints and exported graphs know nothing of it."""

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7:
            maps, weight, bias, stride, padding, dilation, groups = args
            plain = dilation == (1, 1) and isinstance(stride, tuple) and isinstance(padding, tuple)
            if plain and weight.shape[:2] == (groups, 1) and (max(stride) > 1 or weight.shape[-1] > 3):
                maps = maps.bfloat16() if torch.is_autocast_enabled("cpu") else maps
                return _Depthwise.apply(maps, weight, bias, stride, padding)
        return function(*args, **kwargs or {})
