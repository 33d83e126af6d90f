"""Model identities and behavior signatures."""

import copy

import pytest
import torch
from torch import nn

from tests.factories import load_image_batch
from tests.unit.source_files import CARD, FACTORY, load_card, write_files
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.identity import (
    compute_behavior_signature,
    compute_model_identity,
    is_same_behavior,
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("size: 32", "size: 40"),
        ("mean: [0,", "mean: [0.5,"),
        ("std: [1,", "std: [0.5,"),
        ("[a, b, c]", "[b, a, c]"),
        ("0, 0]\n", "0, 0] * 2\n"),
    ],
)
def test_model_identity_changes_with_the_definition_but_not_the_path(tmp_path, old, new):
    original = compute_model_identity(load_card(tmp_path / "original"))
    assert compute_model_identity(load_card(tmp_path / "copy")) == original
    is_code = "*" in new
    edit = {"factory": FACTORY.replace(old, new)} if is_code else {"card": CARD.replace(old, new)}
    assert compute_model_identity(load_card(tmp_path / "edited", **edit)) != original


def test_model_identity_covers_a_module_on_an_extended_sys_path(tmp_path):
    factory = f"import sys\nsys.path.insert(0, {str(tmp_path / 'lib')!r})\nfrom layer import Net"
    identities = set()
    for source in (FACTORY, FACTORY.replace("0, 0]", "1, 1]")):
        write_files(tmp_path, {"lib/layer.py": source})
        identities.add(compute_model_identity(load_card(tmp_path, factory=factory)))
    assert len(identities) == 2


@pytest.mark.slow
def test_behavior_signature_matches_a_repackaged_model(resnet18):
    rounded = copy.deepcopy(resnet18).bfloat16().float()
    network = nn.Sequential(rounded, nn.LogSoftmax(dim=1))
    wrapper = FrozenModel(network, "wrapper", (0.0,) * 3, (1.0,) * 3)
    assert is_same_behavior(*map(compute_behavior_signature, (resnet18, wrapper)))


@pytest.mark.slow
def test_behavior_signature_separates_models_that_agree_on_a_prediction(resnet18):
    torch.manual_seed(0)
    other = copy.deepcopy(resnet18)
    for weight in (parameter for parameter in other.parameters() if parameter.ndim == 4):
        weight += 0.15 * weight.std() * torch.randn_like(weight)
    images = load_image_batch("camera.png")
    assert other(images).argmax() == resnet18(images).argmax()
    assert not is_same_behavior(*map(compute_behavior_signature, (resnet18, other)))
