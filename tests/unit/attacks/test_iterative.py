"""The gradient loop, and every attack in conf/attack/."""

import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from scipy.special import softmax
from torch import nn

from tests.factories import load_image_batch
from tests.unit.attacks.factories import BF16, TARGET, UNLABELLED, compose_attack, wrap_network
from ttp_lightning.attacks.aim import AttackContext
from ttp_lightning.attacks.goals import CrossEntropy
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.core.budget import Budget
from ttp_lightning.models.ensemble import Ensemble

ATTACKS = sorted(path.stem for path in (get_config_directory() / "attack").glob("*.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ATTACKS)
def test_attack_uses_exactly_its_budget(context, name):
    fitting_overrides = ["attack.goal.fitting_steps=2"] * name.startswith("fda")
    attack = compose_attack(name, *["attack.steps=2"] * (name != "noise"), *fitting_overrides)
    attack.check(context.model)
    attack.prepare(context)
    images = load_image_batch("astronaut.png", "coffee.png", size=224 if name == "aa" else 64)
    original_logits = context.model(images)
    for levels in (1, 32):
        adversarial = attack(images, UNLABELLED, Budget(levels))
        assert float((adversarial - images).abs().max()) == pytest.approx(levels / 255, abs=1e-6)
        assert 0 <= adversarial.min() <= adversarial.max() <= 1
    assert torch.equal(context.model(images), original_logits)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pgd", "po_trip", "sgm", "sgm_linbp", "cfm"])
def test_attack_reaches_the_target_on_its_surrogate(context, name):
    torch.manual_seed(0)
    attack = compose_attack(name, "attack.steps=20")
    attack.prepare(context)
    adversarial = attack(
        load_image_batch("astronaut.png", "coffee.png", size=96), UNLABELLED, Budget(32)
    )
    assert context.model(adversarial).argmax(dim=1).tolist() == [555, 555]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sgm_linbp", "cfm", "fda_n"])
def test_attack_runs_in_bf16(context, resnet18, name):
    attack = compose_attack(
        name, "attack.steps=1", *["attack.goal.fitting_steps=1"] * (name == "fda_n")
    )
    attack.prepare(AttackContext(Ensemble([resnet18.optimize_for(BF16)]), TARGET, context.images))
    images = load_image_batch("astronaut.png", "coffee.png", size=32)
    assert (attack(images, UNLABELLED, Budget(16)) != images).float().mean() > 0.8


@pytest.mark.parametrize(("normalise", "blur", "momentum"), [(True, 5, 1.0), (False, None, 0.5)])
def test_iterative_attack_follows_the_published_recurrence(normalise, blur, momentum):
    torch.manual_seed(0)
    layer, images = nn.Linear(3 * 36, 1000).double(), torch.rand(2, 3, 6, 6).double()
    layer.weight.data *= 30
    weight, bias = layer.weight.data.numpy(), layer.bias.data.numpy()
    clean, current, velocity = images.numpy(), images.numpy(), 0
    gaussian = stats.norm.pdf(np.linspace(-3, 3, 5))
    for _ in range(6):
        error = softmax(current.reshape(2, -1) @ weight.T + bias, axis=1) - np.eye(1000)[555]
        gradient = (error @ weight).reshape(clean.shape)
        if blur:
            kernel = (np.outer(gaussian, gaussian) / gaussian.sum() ** 2)[None, None]
            gradient = ndimage.convolve(gradient, kernel, mode="constant")
        if normalise:
            gradient /= np.abs(gradient).sum(axis=(1, 2, 3), keepdims=True)
        velocity = momentum * velocity + gradient
        current = (current - 3 / 255 * np.sign(velocity)).clip(clean - 8 / 255, clean + 8 / 255)
        current = current.clip(0, 1)
    attack = IterativeAttack(CrossEntropy(), 6, 3, momentum, normalise, blur=blur)
    attack.prepare(AttackContext(wrap_network(nn.Sequential(nn.Flatten(), layer.float())), TARGET))
    np.testing.assert_allclose(attack(images.float(), UNLABELLED, Budget(8)), current, atol=1e-6)


def test_dim_uses_the_published_step_count():
    assert [compose_attack("dim").get_step_count(Budget(eps)) for eps in (4, 16, 32)] == [5, 20, 36]
