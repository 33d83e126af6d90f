"""Card validation, class names and exported programs."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from tests.custom_task import CLASS_IMAGES, IMAGES, center_logits, write_card
from ttp_lightning.core.classes import get_class_table, identify_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.registry import load_model


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file(timm.create_model("resnet18", num_classes=len(CLASS_IMAGES)).state_dict(), path)
    return path


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"weights": None}, "also needs weights"),
        ({"factory": "a:b"}, "exactly one of"),
        ({"color": "red"}, "unknown key color"),
        ({"weights": "missing.pt"}, "does not exist"),
        ({"std": [1, 0, 1]}, "three numbers"),
        ({"mean": [123.675, 116.28, 103.53]}, r"0 to 255.*mean: \[0.485, 0.456, 0.406\]"),
        ({"std": [58.395, 57.12, 57.375]}, r"0 to 255.*std: \[0.229, 0.224, 0.225\]"),
        ({"mean": ["nan", 0, 0]}, "three numbers"),
        ({"channels": 2}, "channels is 1"),
        ({"channels": 1, "mean": [0.4, 0.5, 0.6]}, "one number"),
        ({"weights_key": "ema"}, "under weights_key 'ema'"),
        ({"size": [32, 32]}, "size needs one value"),
        ({"classes": ["a", "A"]}, "name of its own"),
        ({"classes": ["a", "b"]}, "does not fit resnet18 with 2 classes"),
        ({"timm": "resnet19"}, "no architecture"),
    ],
)
def test_load_model_rejects_invalid_card_with_reason(weights_path, tmp_path, entries, reason):
    defaults = {"timm": "resnet18", "weights": str(weights_path)}
    with pytest.raises(UserError, match=reason):
        load_model(write_card(tmp_path / "card.yaml", **defaults | entries))


def test_class_table_resolves_numeric_name_before_index():
    classes = get_class_table(identify_class_table(["1", "10", "2"]))
    assert [classes.resolve(query).index for query in (2, "10", 0)] == [2, 1, 0]
    assert classes.resolve(1).index == 0


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("batch", min=2, max=4)},)])
def test_exported_card_accepts_any_batch_size(tmp_path, shapes):
    network = nn.Sequential(nn.Conv2d(3, 3, 32), nn.BatchNorm2d(3), nn.Flatten()).eval()
    program = torch.export.export(network, (IMAGES[:2].contiguous(),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    card = write_card(tmp_path / "card.yaml", exported="model.pt2")
    with pytest.raises(UserError, match="trust=true"):
        load_model(card)
    images = torch.cat([IMAGES, IMAGES[:2]]).requires_grad_()
    actual, expected = (
        load_model(card, trust=True)(images),
        center_logits(network((images - 0.5) / 0.25)),
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y[:, 0].sum(), images) for y in (actual, expected))
    )
