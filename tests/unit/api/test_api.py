"""Results of measure_transfer and Attack."""

import pytest
import torch
from torch import nn

import ttp_lightning as ttp
from tests.factories import (
    load_image_batch,
)
from ttp_lightning.attacks.goals import Logit
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.attacks.model_changes import LinearBackward


class BrightestChannel(nn.Module):
    def forward(self, images):
        return images.mean(dim=(2, 3))


def make_solid_image(*levels):
    return torch.tensor(levels).view(3, 1, 1).expand(3, 4, 4) / 255


def test_measure_transfer_enforces_the_budget_and_excludes_the_target_class():
    dataset = [
        (make_solid_image(100, 0, 90), 0),
        (make_solid_image(0, 100, 50), 1),
        (make_solid_image(0, 0, 9), 2),
    ]
    victim = BrightestChannel().train()
    result = ttp.measure_transfer(
        lambda x: make_solid_image(0, 0, 255) + 0 * x, victim, dataset, 2, eps=8
    )
    assert (result.n, result.hits, result.rate, result.max_change) == (2, 1, 50, 8)
    assert (result.clean_rate, result.clean_accuracy, result.attacked_accuracy) == (0, 100, 50)
    assert victim.training


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([make_solid_image(0, 0, 0) - 2], "Normalise inside the model"),
        ([make_solid_image(0, 0, 0), torch.zeros(3, 5, 5)], "one size"),
        ([(make_solid_image(9, 0, 0), 7)], "has 3 classes"),
        ([(make_solid_image(9, 0, 0), 1)] * 40, "guessing"),
        ([], "no image"),
    ],
)
def test_measure_transfer_rejects_invalid_datasets(dataset, message):
    with pytest.raises(ttp.UserError, match=message):
        ttp.measure_transfer(lambda images: images, BrightestChannel(), dataset, 2, 8)


@pytest.mark.slow
def test_measure_transfer_keeps_the_order_of_a_batch_that_the_victim_splits(resnet18):
    images = load_image_batch("coffee.png", "astronaut.png", "chelsea.png", size=64).repeat(
        4, 1, 1, 1
    )
    targets = resnet18(images).argmax(dim=1)
    assert len(targets.unique()) > 1
    assert ttp.measure_transfer(torch.clone, resnet18, images, eps=1, targets=targets).hits == 12


@pytest.mark.slow
def test_attack_optimizes_a_copy_of_a_loaded_model(resnet18):
    method = IterativeAttack(Logit(), steps=5, change=LinearBackward("layer3.1"))
    attack, images = ttp.Attack(method, resnet18, target=555), load_image_batch("coffee.png")
    assert resnet18(attack(images))[0, 555] > resnet18(images)[0, 555] + 5
    for model, has_batch_norm in ((resnet18, True), (attack.method.model, False)):
        assert any(type(module) is nn.BatchNorm2d for module in model.modules()) == has_batch_norm
