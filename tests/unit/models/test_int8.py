"""The int8 surrogate, compared with fp32."""

import copy

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from tests.factories import load_image_batch
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.branches import scale_branches
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.int8.convolution import (
    SIGNED_ZERO_POINT,
    Int8Convolution,
    QuantizedTensor,
    compute_scale,
)
from ttp_lightning.models.int8.resnet import convert_to_int8, supports_int8
from ttp_lightning.models.int8.stem import Stem
from ttp_lightning.models.registry import load_model

FP32 = Hardware(torch.device("cpu"), bf16=False)
requires_int8 = pytest.mark.skipif(not Hardware.select(device="cpu").int8, reason="requires AVX2")


def calibrate_and_quantize(tensor, zero_point):
    return QuantizedTensor.quantize(tensor, compute_scale(tensor, zero_point), zero_point)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@requires_int8
@given(*[st.integers(3, 9)] * 2, st.sampled_from([1, 3]), st.sampled_from([1, 2]), st.booleans())
def test_int8_convolution_matches_fp32_output_and_gradient(
    height, width, kernel, stride, has_addend
):
    torch.manual_seed(0)
    layer = nn.Conv2d(16, 32, kernel, stride, kernel // 2).requires_grad_(False)
    features = torch.rand(2, 16, height, width, requires_grad=True)
    expected = layer(features)
    shortcut, upstream, shortcut_gradient = (
        torch.randn_like(t) for t in (expected, expected, features)
    )
    (gradient,) = torch.autograd.grad(expected, features, upstream)

    convolution = Int8Convolution(layer, relu=True)
    inputs = calibrate_and_quantize(features.detach(), 0)
    addend = calibrate_and_quantize(shortcut, SIGNED_ZERO_POINT) if has_addend else None
    output = convolution.forward(inputs, addend).dequantize()
    assert compute_relative_error(output, (expected.detach() + has_addend * shortcut).relu()) < 0.04

    addend = calibrate_and_quantize(shortcut_gradient, SIGNED_ZERO_POINT) if has_addend else None
    output_gradient = calibrate_and_quantize(upstream, SIGNED_ZERO_POINT)
    input_gradient = convolution.backward(output_gradient, inputs, addend).dequantize()
    assert compute_relative_error(input_gradient, gradient + has_addend * shortcut_gradient) < 0.04


@requires_int8
@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("weight", [1.0, -1.0])
def test_int8_convolution_does_not_overflow_at_extreme_values(kernel, weight):
    layer = nn.Conv2d(64, 16, kernel, padding=kernel // 2).requires_grad_(False)
    layer.weight.fill_(weight)
    ones = torch.ones(1, 64, 5, 5)
    output = Int8Convolution(layer, relu=False).forward(QuantizedTensor.quantize(ones, 1 / 255, 0))
    assert compute_relative_error(output.dequantize(), layer(ones)) < 0.01


@given(st.integers(1, 20), st.integers(1, 20))
def test_stem_matches_conv2d_gradient(height, width):
    layer = nn.Conv2d(3, 4, 7, 2, 3).double().requires_grad_(False)
    images = torch.rand(2, 3, height, width, dtype=torch.float64, requires_grad=True)
    actual, expected = (
        torch.autograd.grad(f(images).sin().sum(), images) for f in (Stem(layer), layer)
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.slow
@requires_int8
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
@pytest.mark.parametrize("loss_scale", [1e-6, 1e3])
def test_convert_to_int8_preserves_outputs_and_gradients(name, loss_scale):
    fp32_model = load_model(name).optimize_for(FP32)
    scale_branches(fp32_model, 0.87)
    int8_model = copy.deepcopy(fp32_model)
    assert supports_int8(int8_model)
    examples = load_image_batch("astronaut.png", "motorcycle_left.png", "grass.png", size=112)
    convert_to_int8(int8_model, examples, 20.0 * functional.one_hot(torch.tensor([555]), 1000))
    images = load_image_batch("coffee.png", "chelsea.png", size=97).requires_grad_()
    outputs = [model(images) for model in (int8_model, fp32_model)]
    gradients = [torch.autograd.grad(loss_scale * o[:, 701].sum(), images)[0] for o in outputs]
    assert compute_relative_error(outputs[0].detach(), outputs[1].detach()) < 0.12
    assert functional.cosine_similarity(*(g.flatten(1) for g in gradients), eps=0).min() > 0.7
    assert 0.7 < gradients[0].norm() / gradients[1].norm() < 1.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["resnext50_32x4d", "seresnet18", "resnet18d", "resnetblur18", "resnet50_gn", "test_vit"],
)
def test_supports_int8_rejects_other_architectures(name):
    network = timm.create_model(name)
    size = network.pretrained_cfg["input_size"][-1]
    assert not supports_int8(
        FrozenModel(network, name, (0.5,) * 3, (0.5,) * 3, size).optimize_for(FP32)
    )
