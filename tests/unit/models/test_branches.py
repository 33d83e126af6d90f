"""Scaling residual branches."""

import copy

import pytest
import timm
import torch

from ttp_lightning.models.branches import scale_branches


@pytest.mark.parametrize(
    ("name", "last_layers"), [("test_resnet", ("bn2", "bn3")), ("test_vit", ("attn.proj", "fc2"))]
)
def test_scale_branches_equals_scaling_last_layers(name, last_layers):
    torch.manual_seed(0)
    model, images = timm.create_model(name).eval(), torch.rand(1, 3, 160, 160)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    reference, before = copy.deepcopy(model), model(images)
    layers = dict(reference.named_modules())
    for path, layer in layers.items():
        in_bottleneck = path.endswith("bn2") and path.replace("bn2", "bn3") in layers
        if path.endswith(last_layers) and not in_bottleneck:
            layer.weight.data *= 0.5
            layer.bias.data *= 0.5
    scale_branches(model, 0.5)
    torch.testing.assert_close(model(images), reference(images))
    assert not torch.allclose(model(images), before, atol=1e-3)
