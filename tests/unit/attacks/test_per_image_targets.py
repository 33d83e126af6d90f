"""Attacks with one target for each image, and with a given first iterate."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from tests.factories import load_image_batch
from tests.unit.attacks.factories import UNLABELLED, compose_attack, wrap_network
from ttp_lightning.attacks.aim import AttackContext, require_per_image_support
from ttp_lightning.attacks.feature_goals import ActivationMatching
from ttp_lightning.attacks.goals import CrossEntropy, Goal, Logit, PoincareTriplet
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.attacks.updates import LatentUpdate
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.splits import DataPaths, select_training_images
from ttp_lightning.evaluation.attacker_loading import build_attack

CLASSES = get_class_table().targets


@pytest.fixture
def model():
    torch.manual_seed(0)
    return wrap_network(nn.Sequential(nn.Flatten(), nn.Linear(48, 10)))


class SingleTargetGoal(Goal):
    def loss_for(self, clean, labels):
        return lambda images: -self.aim.model(images)[:, self.aim.target.index]


class CustomAttack:
    def __init__(self, init="default"):
        self.init = init


@pytest.mark.parametrize("goal", [CrossEntropy, Logit, PoincareTriplet])
def test_mixed_batch_equals_separate_single_target_attacks(model, goal):
    images, labels, targets = torch.rand(3, 3, 4, 4), torch.tensor([0, -1, 2]), [7, 3, 7]
    attack = IterativeAttack(goal(), 4, momentum=1.0)
    attack.prepare(AttackContext(model, None))
    mixed = attack(images, labels, Budget(8), targets=torch.tensor(targets))
    for row, index in enumerate(targets):
        attack.prepare(AttackContext(model, CLASSES[index]))
        assert torch.equal(mixed[[row]], attack(images[[row]], labels[[row]], Budget(8)))


@pytest.mark.slow
def test_aa_uses_the_target_images_of_each_class(context, imagenet):
    images, expected, images_by_class = load_image_batch("coffee.png", "coins.png", size=32), [], {}
    goal, context = ActivationMatching("layer2"), replace(context, size=32)
    for row, index in enumerate([555, 99]):
        selected = select_training_images(DataPaths(str(imagenet)), CLASSES[index], None, None, 0)
        images_by_class[index] = selected.targets
        goal.prepare(replace(context, target=CLASSES[index], images=selected))
        expected.append(float(goal.loss_for(images, UNLABELLED)(images)[row]))
    goal.prepare(replace(context, target=None, images=None, images_by_class=images_by_class))
    losses = goal.loss_for(images, UNLABELLED, torch.tensor([555, 99]))(images)
    assert losses.tolist() == pytest.approx(expected, rel=1e-5)


def test_goal_without_targets_parameter_serves_only_one_target(model):
    images, attack, reference = (
        torch.rand(2, 3, 4, 4),
        *map(IterativeAttack, (SingleTargetGoal(), Logit())),
    )
    for each in (attack, reference):
        each.prepare(AttackContext(model, CLASSES[3]))
    assert attack(images, UNLABELLED, Budget(8)).equal(reference(images, UNLABELLED, Budget(8)))
    for unsupported in (attack, compose_attack("fda_fd"), CustomAttack()):
        with pytest.raises(UserError, match="attack=mine is defined for one target"):
            require_per_image_support(unsupported, "attack=mine")


def test_start_is_projected_and_replaces_the_random_start(model):
    images, start = torch.full((2, 3, 4, 4), 0.5), torch.ones(2, 3, 4, 4)
    iterates = []
    attack = IterativeAttack(Logit(), 2, random_start=True)
    attack.diversity = lambda batch: iterates.append(batch.detach()) or batch
    attack.prepare(AttackContext(model, CLASSES[3]))
    adversarial = attack(images, UNLABELLED, Budget(8), start=start)
    torch.testing.assert_close(iterates[0], images + 8 / 255)
    assert float((adversarial - images).abs().max()) == pytest.approx(8 / 255, abs=1e-6)


def test_refinement_follows_consistent_gradient_and_survives_noise():
    torch.manual_seed(0)
    images, radius = torch.full((2, 3, 32, 32), 0.5), 8 / 255
    update = LatentUpdate(images, Budget(8), images, step_count=4)
    for _ in range(4):
        adversarial = update(images, torch.full_like(images, 1e-3))
    expected = 0.5 + radius / 0.98 * math.tanh(-4 * 0.22 / math.sqrt(4))
    torch.testing.assert_close(adversarial, torch.full_like(images, expected))

    signs = torch.randn_like(images).sign()
    update = LatentUpdate(images, Budget(8), images + radius * signs, step_count=20)
    for _ in range(20):
        adversarial = update(images, torch.randn_like(images))
    assert ((adversarial - images) * signs).mean() > 0.98 * radius


def test_custom_attack_keeps_its_own_init_argument():
    config = {"_target_": f"{__name__}.CustomAttack", "name": "mine", "init": "zeros"}
    assert build_attack(config).init == "zeros"
