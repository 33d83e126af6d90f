"""Windows for fixed-size transformers."""

import pytest
import timm
import torch

from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.input_size import adapt_to_window, supports_windows

NARROW_ARGUMENTS = {
    "vit_tiny_patch16_224": {"depth": 1},
    "eva02_tiny_patch14_224": {"depth": 1},
    "beit_base_patch16_224": {},
    "swin_tiny_patch4_window7_224": {"depths": (2, 2, 2, 2), "embed_dim": 24},
}


def build_model(name, **arguments):
    network = timm.create_model(name, **arguments)
    return FrozenModel(network, name, (0.5,) * 3, (0.5,) * 3, fixed_size=True)


@pytest.mark.parametrize("name", NARROW_ARGUMENTS)
def test_adapted_transformer_receives_window_without_resizing(name):
    model = build_model(name, **NARROW_ARGUMENTS[name])
    assert supports_windows(model)
    assert not Ensemble([model]).accepts_windows
    adapt_to_window(model, 0.5)
    assert Ensemble([model]).accepts_windows
    assert model.get_input_shape(112, 112) == [112, 112]
    images = torch.rand(1, 3, 112, 112, requires_grad=True)
    model(images)[0, 0].backward()
    assert images.grad.any()


def test_other_fixed_size_network_does_not_support_windows():
    assert not supports_windows(build_model("mixer_s32_224"))
