"""What the training loop and the exporter expect of a network."""

from typing import Self

from torch import Tensor, nn

# In: `pixels` (images, 3, size, size) from 0 to 255, and the rest of `network_inputs`.
# Out: `logits` (images, classes) and `mask_logits` (images, size, size), or one of them.
Tensors = dict[str, Tensor]


class Network(nn.Module):
    """One that is trained is built from its settings, a sample of its inputs, the classes' count and any weights."""

    def adapt(self, sample: Tensors) -> None:
        """Take any input statistics from a sample of the training rows."""

    def frozen_parts(self, warming_up: bool) -> list[nn.Module]:
        """The modules that do not learn: during the frozen epochs, or after them."""
        return []

    def recompute_activations(self) -> None:
        """From now on keep few activations, and work the others out again for the gradients, if that saves much."""

    def for_export(self) -> Self:
        """A network that predicts as this one does, and may be cheaper to store and run."""
        return self


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )
