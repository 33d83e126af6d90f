"""Preprocessing and inference optimizations of frozen models."""

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.transforms.functional import normalize

from tests.factories import has_same_weights, load_image_batch
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.frozen import FrozenModel

FP32, BF16 = (Hardware(torch.device("cpu"), bf16) for bf16 in (False, True))


@pytest.mark.slow
def test_optimize_for_preserves_timm_outputs_and_gradients(resnet18):
    reference = timm.create_model("resnet18.tv_in1k", pretrained=True).eval()
    optimized = resnet18.optimize_for(FP32)
    images = load_image_batch("coffee.png").requires_grad_()
    expected = reference(normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    actual = optimized(images)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    actual_gradient, expected_gradient = (
        torch.autograd.grad(y[0, 555], images)[0] for y in (actual, expected)
    )
    assert (actual_gradient - expected_gradient).norm() < 0.02 * expected_gradient.norm()
    assert not any(isinstance(module, nn.BatchNorm2d) for module in optimized.modules())
    assert not any(parameter.requires_grad for parameter in optimized.parameters())


def test_frozen_model_keeps_batch_norm_statistics_in_training_mode():
    network = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten())
    model = FrozenModel(network, "norm", (0.5,) * 3, (0.5,) * 3)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    nn.Sequential(model).train()(torch.rand(2, 3, 8, 8))
    assert has_same_weights(model.state_dict(), before)


def test_frozen_model_with_fixed_size_accepts_other_sizes():
    config = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "size": 160, "fixed_size": True}
    model = FrozenModel(timm.create_model("test_vit"), "vit", **config).optimize_for(FP32)
    assert model(torch.rand(1, 3, 224, 224)).shape == (1, 1000)


def create_recording_model(size):
    """Return a model, and the list that receives its network's inputs."""
    network, inputs = nn.Flatten(), []
    network.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    return FrozenModel(network, "recorder", (0.0,) * 3, (1.0,) * 3, size), inputs


@given(st.integers(16, 520))
def test_frozen_model_does_not_resample_its_own_size(size):
    model, inputs = create_recording_model(size)
    images = torch.rand(1, 3, size, size)
    model(images)
    model(torch.rand(1, 3, 224, 224))
    assert torch.equal(inputs[0], images)
    assert inputs[1].shape[-2:] == (size, size)


@pytest.mark.parametrize(
    ("size", "working_size", "side_length", "expected"),
    [
        *((224, None, 112, 112), (224, None, 299, 299), (224, 64, 32, 32), (224, 299, 150, 150)),
        *((299, None, 112, 149), (299, None, 256, 299), (299, None, 330, 330)),
        *((299, 224, 112, 149), (299, 299, 150, 150), (160, 224, 112, 80), (160, 160, 80, 80)),
    ],
)
def test_frozen_model_keeps_scale_of_windows(size, working_size, side_length, expected):
    model, inputs = create_recording_model(size)
    if working_size:
        model.set_working_size(working_size)
    model(torch.rand(1, 3, side_length, side_length))
    assert inputs[0].shape[-2:] == (expected, expected)
