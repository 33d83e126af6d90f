"""Model cards with `stage`."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from tests.custom_task import IMAGES, center_logits, write_card
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.registry import load_model


def test_card_classifies_average_of_intermediate_feature_map(tmp_path):
    torch.manual_seed(0)
    network, weight = timm.create_model("resnet18").eval(), torch.randn(3, 256)
    state = {
        f"features.{key}": value
        for key, value in network.state_dict().items()
        if not key.startswith(("layer4", "fc"))
    }
    save_file(state | {"head.weight": weight, "head.bias": torch.zeros(3)}, tmp_path / "weights")
    card = write_card(tmp_path / "card.yaml", timm="resnet18", stage=-2, weights="weights")
    layers = torch.nn.Sequential(*list(network.children())[:7])
    expected = layers((IMAGES - 0.5) / 0.25).mean(dim=(2, 3)) @ weight.T
    torch.testing.assert_close(load_model(card)(IMAGES), center_logits(expected))


def test_stage_needs_timm(tmp_path):
    with pytest.raises(UserError, match="stage also needs timm"):
        load_model(write_card(tmp_path / "card.yaml", factory="module:function", stage=-2))
