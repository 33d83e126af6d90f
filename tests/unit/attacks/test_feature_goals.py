"""The AA and FDA goals."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import log_expit, softmax
from torch import nn

from tests.factories import load_image_batch
from tests.unit.attacks.factories import UNLABELLED, compose_attack
from ttp_lightning.attacks import detectors
from ttp_lightning.attacks.feature_goals import ActivationMatching, FeatureDistribution
from ttp_lightning.attacks.features import extract_features
from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.batch_reader import BatchReader


@pytest.mark.slow
@pytest.mark.parametrize("size", [224, 64])
def test_aa_selects_the_farthest_target_image(context, size):
    goal = ActivationMatching("layer2")
    goal.prepare(replace(context, size=size))
    (batch,) = BatchReader(context.images.targets.samples, size, 2)
    targets, network = to_unit_range(batch.pixels), copy.deepcopy(context.model.members[0])
    network.network.layer3 = network.network.layer4 = nn.Identity()
    network.network.global_pool = network.network.fc = nn.Identity()
    distance = float((network(targets[:1]) - network(targets[1:])).norm())
    loss = goal.loss_for(targets, UNLABELLED)
    assert loss(targets).tolist() == pytest.approx([distance] * 2, rel=1e-3)
    assert loss(targets.flip(0)).max() < 1e-3 * distance


@pytest.mark.slow
@pytest.mark.parametrize(
    ("detector_loss", "formula"), [("logit", np.negative), ("bce", lambda z: -log_expit(z))]
)
def test_fda_fits_its_detectors_once_and_follows_its_formula(
    context, cache_directory, monkeypatch, detector_loss, formula
):
    goal = FeatureDistribution(
        ["layer2", "layer3"], 0.5, classifier=0.1, fitting_steps=30, detector_loss=detector_loss
    )
    goal.prepare(context)
    assert len(list(Path(cache_directory, "detectors").iterdir())) == 2
    monkeypatch.delattr(detectors, "_fit_detector")
    goal.prepare(context)

    model, images = context.model.members[0], load_image_batch("motorcycle_left.png", "camera.png")
    clean = images.flip(0)
    features, clean_features = (
        extract_features(model, batch, goal.layer_names) for batch in (images, clean)
    )
    expected = -0.1 * np.log(softmax(model(images), axis=1)[:, 555])
    for detector, new, old in zip(goal.detectors, features, clean_features, strict=True):
        logits = detector(new).numpy()
        assert logits[0] > 0 > logits[1]
        distance = (new - old).flatten(1).norm(dim=1) / old.flatten(1).norm(dim=1)
        expected += (formula(logits) - 0.5 * distance.numpy()) / 2
    np.testing.assert_allclose(goal.loss_for(clean, UNLABELLED)(images), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fda_fd", "fda_n"])
def test_fda_gradient_does_not_vanish_with_a_confident_detector(context, name):
    goal = compose_attack(name, "attack.goal.fitting_steps=2", "attack.goal.classifier=0").goal
    goal.prepare(context)
    clean = load_image_batch("coffee.png", size=64)

    def compute_gradient():
        images = clean.flip(3).requires_grad_()
        return torch.autograd.grad(goal.loss_for(clean, UNLABELLED)(images).sum(), images)[0]

    expected = compute_gradient()
    for detector in goal.detectors:
        detector.head.bias += 50
    assert torch.equal(compute_gradient(), expected)


def test_fda_rejects_an_unknown_detector_loss():
    with pytest.raises(UserError, match="detector_loss must be logit or bce"):
        compose_attack("fda_fd", "attack.goal.detector_loss=hinge")
