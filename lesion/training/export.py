"""From a torch network to an ONNX graph that takes what `network_inputs` gives."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.inference.runtime import CpuGraph
from lesion.inference.side import MetadataLayout
from lesion.models.network import Network, Tensors
from lesion.recipes.kinds import INPUTS
from lesion.system.compute import Compute
from lesion.training.examples import as_network_inputs

_TOLERANCE = 2e-3  # of an output's largest value, or of 1 if that is more
_HALF_TOLERANCE = 2e-2  # likewise. On the check's noise, rounding a ViT's weights moves single tokens by up to 0.01.
_LARGE = 1 << 17  # values. Smaller tensors are a small part of any large file.


class _Exported(nn.Module):
    def __init__(self, network: Network, names: list[str], metadata: MetadataLayout | None) -> None:
        super().__init__()
        self.network, self.names, self.metadata = network, names, metadata

    def named_outputs(self, *values: Tensor) -> Tensors:
        inputs = as_network_inputs(dict(zip(self.names, values, strict=True)))
        if "metadata" in inputs and self.metadata:
            inputs["no_metadata"] = torch.from_numpy(self.metadata.absent).expand_as(inputs["metadata"])
        outputs = self.network(inputs)
        for prefix in ("", "image_only_"):
            if f"{prefix}logits" in outputs:
                outputs[f"{prefix}probabilities"] = outputs.pop(f"{prefix}logits").softmax(dim=1)
        if "mask_logits" in outputs:
            outputs["mask"] = outputs.pop("mask_logits").sigmoid()
        return outputs

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(*values).values())


def _compact(values: np.ndarray) -> np.ndarray:
    """Large weights in half precision, if they fit its range."""
    fits = values.dtype == np.float32 and values.size >= _LARGE and np.abs(values).max() <= np.finfo(np.float16).max
    return values.astype(np.float16) if fits else values


def start_weights(network: Network) -> Tensors:
    """What `train --from` starts from."""
    return {name: torch.tensor(_compact(own.contiguous().numpy())) for name, own in network.state_dict().items()}


def with_half_weights(graph: bytes) -> bytes:
    """It stores large weights in half precision, and casts them back before use."""
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if (compact := _compact(values := numpy_helper.to_array(tensor))) is not values:
            cast = helper.make_node("Cast", [f"{tensor.name}/half"], [tensor.name], to=TensorProto.FLOAT)
            tensor.CopyFrom(numpy_helper.from_array(compact, cast.input[0]))
            model.graph.node.insert(0, cast)
    return model.SerializeToString()


def _largest_error(graph: bytes, probe: Tensors, expected: Tensors) -> tuple[float, str]:
    """With the name of its output. One that is not a number is infinite."""
    found = CpuGraph(graph, Compute(torch.get_num_threads()), exact=True)({n: own.numpy() for n, own in probe.items()})
    gaps = {name: (torch.from_numpy(found[name]) - own).abs().nan_to_num(np.inf) for name, own in expected.items()}
    return max((float(gaps[name].max()) / max(1, float(own.abs().max())), name) for name, own in expected.items())


def export_graph(network: Network, example: Tensors, metadata: MetadataLayout | None = None) -> bytes:
    """The graph must answer as the network does.

    It computes in fp32, and keeps its large weights in half precision unless that alone makes it answer otherwise.
    """
    names = [name for name in INPUTS if name in example]
    values = tuple(example[name].float() if example[name].is_floating_point() else example[name] for name in names)
    network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    # The check takes other pixels than the trace, which may have kept some of its own as constants.
    probe = {name: own[-1:] for name, own in zip(names, values, strict=True)}
    if (pixels := probe.get("pixels")) is not None:
        probe["pixels"] = pixels ^ torch.randint(32, pixels.shape, generator=torch.Generator(), dtype=pixels.dtype)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        expected = _Exported(network, names, metadata).named_outputs(*probe.values())
        # Tracing takes a fraction of the time that the dynamo exporter does, and a run exports every fold.
        torch.onnx.export(
            _Exported(network.for_export(), names, metadata).eval(),
            values,
            path := Path(folder, "graph.onnx"),
            input_names=names,
            output_names=list(expected),
            dynamic_axes={name: {0: "images"} for name in [*names, *expected]},
            opset_version=17,
            dynamo=False,
        )
        traced = path.read_bytes()
    error, name = _largest_error(traced, probe, expected)
    if error > _TOLERANCE:
        raise LesionError(
            f"The exported graph does not answer as its network does: {name} is off by {error:.2g}. "
            "Choose another backbone."
        )
    half = with_half_weights(traced)
    return half if len(half) < len(traced) and _largest_error(half, probe, expected)[0] <= _HALF_TOLERANCE else traced
