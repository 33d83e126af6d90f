"""attack=transfer and attack=white_box, on linear models."""

import torch
from torch import nn

from tests.unit.attacks.factories import TARGET, compose_attack
from ttp_lightning.attacks.aim import AttackContext
from ttp_lightning.core.budget import Budget
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel

LABELS = torch.zeros(2, dtype=torch.long)


class BrightnessClassifier(nn.Module):
    """Predicts TARGET if the mean pixel is above 0.5, and records its batch sizes."""

    def __init__(self):
        super().__init__()
        self.batch_sizes = []

    def forward(self, images):
        self.batch_sizes.append(len(images))
        one_hot = nn.functional.one_hot(torch.tensor(TARGET.index), 1000)
        return 50 * (images.mean(dim=(1, 2, 3))[:, None] - 0.5) * one_hot


def run_attack(name, networks, images):
    attack = compose_attack(name, "attack.steps=5")
    models = [FrozenModel(network, "network", (0.0,) * 3, (1.0,) * 3) for network in networks]
    attack.prepare(AttackContext(Ensemble(models), TARGET))
    return attack(images, LABELS, Budget(8))


def test_transfer_attack_runs_one_surrogate_per_step():
    networks = [BrightnessClassifier(), BrightnessClassifier()]
    images = torch.full((2, 3, 16, 16), 0.5)
    adversarial = run_attack("transfer", networks, images)
    assert [network.batch_sizes for network in networks] == [[2] * 3, [2] * 2]
    assert (adversarial - images).mean() > 7 / 255


def test_white_box_attack_continues_only_on_unsuccessful_images():
    network = BrightnessClassifier()
    images = torch.tensor([0.49, 0.3]).view(2, 1, 1, 1).expand(2, 3, 16, 16)
    torch.testing.assert_close(run_attack("white_box", [network], images), images + 8 / 255)
    assert network.batch_sizes == [2] * 3 + [1] * 5
