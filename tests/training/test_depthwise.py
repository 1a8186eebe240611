import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lesion.training.depthwise import FastDepthwise


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    channels=st.integers(2, 40),
    size=st.tuples(st.integers(7, 15), st.integers(7, 15)),
    shape=st.sampled_from([(3, 2), (5, 1), (5, 2), (7, 1)]),
    padding=st.integers(0, 2),
    bias=st.booleans(),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
    bf16=st.booleans(),
)
def test_gradients_equal_torchs_own_in_fp32(channels, size, shape, padding, bias, layout, bf16):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(channels, channels, *shape, padding, groups=channels, bias=bias)
    maps = torch.randn(3, channels, *size).bfloat16().float().contiguous(memory_format=layout).requires_grad_()
    plain = layer(maps)
    upstream = torch.randn_like(plain).bfloat16()
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16), FastDepthwise():
        fast = layer(maps)
    assert "Depthwise" in fast.grad_fn.name() and fast.dtype == (torch.bfloat16 if bf16 else torch.float32)
    wanted = [maps, *layer.parameters()]
    of_maps, *ours = torch.autograd.grad(fast, wanted, upstream.to(fast.dtype))
    expected, *theirs = torch.autograd.grad(plain, wanted, upstream.float())
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(of_maps, expected, **({"atol": 0.03, "rtol": 0.02} if bf16 else {}))


def test_it_reaches_the_papers_backbones():
    block = timm.create_model("tf_efficientnet_b4").blocks[2][0]
    with torch.autocast("cpu", torch.bfloat16), FastDepthwise():
        maps = block.conv_dw(torch.rand(2, block.conv_dw.in_channels, 8, 8))
    assert "Depthwise" in maps.grad_fn.name()
