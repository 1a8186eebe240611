"""Exported graphs are small, and answer as their networks do."""

import numpy as np
import onnx
import pytest
import torch

from lesion.inference.runtime import CpuGraph, GpuGraph
from lesion.inference.side import MetadataLayout
from lesion.models.network import Network
from lesion.recipes.schema import HeadMember
from lesion.system.compute import Compute
from lesion.training.export import export_graph, start_weights
from lesion.training.trainer import build_network

WIDTH = 1024


def stored_types(graph):
    return {tuple(tensor.dims): tensor.data_type for tensor in onnx.load_from_string(graph).graph.initializer}


@pytest.mark.parametrize(("hidden", "classes"), [(256, 7), (0, 130)])
def test_a_head_stores_one_half_precision_matrix_and_answers_as_in_torch(hidden, classes):
    torch.manual_seed(0)
    inputs = {"features": 50 + torch.randn(60, WIDTH), "metadata": torch.rand(60, 3)}
    settings = HeadMember(kind="head", trunks=["a"], steadiness=40, side_width=8, hidden=hidden, texture=False)
    network = build_network(settings, inputs, classes).eval()
    network.adapt(inputs | {"drift": torch.randn(400, WIDTH)})
    absent = torch.zeros(60, 3)
    expected = [
        network(inputs | {"metadata": own})["logits"].softmax(1).detach() for own in (inputs["metadata"], absent)
    ]

    graph = export_graph(network, inputs, metadata=MetadataLayout(absent[0].numpy(), np.arange(3)))
    matrix_bytes = 2 * (WIDTH + 8) * (hidden or classes)
    assert matrix_bytes < len(graph) < 1.1 * matrix_bytes
    assert matrix_bytes < sum(values.nbytes for values in start_weights(network).values()) < 1.1 * matrix_bytes
    for runtime in (CpuGraph(graph, Compute(1), exact=True), GpuGraph(graph, "CPUExecutionProvider")):
        found = runtime({name: values.numpy() for name, values in inputs.items()})
        np.testing.assert_allclose([found["probabilities"], found["image_only_probabilities"]], expected, rtol=1e-3)


class Product(Network):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(weight)

    def forward(self, inputs):
        return {"summary": inputs["features"] @ self.weight}


@pytest.mark.parametrize(("scale", "kind"), [(1, "FLOAT16"), (1e6, "FLOAT"), (1e-8, "FLOAT")])
def test_weights_that_half_precision_would_spoil_stay_whole(scale, kind):
    torch.manual_seed(0)
    graph = export_graph(Product(scale * torch.randn(WIDTH, 128)), {"features": torch.randn(2, WIDTH) / scale})
    assert stored_types(graph) == {(WIDTH, 128): getattr(onnx.TensorProto, kind)}
