"""Targets by name, by index and per image, in Generator, Attack and measure_transfer."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ttp_lightning as ttp
from tests.factories import load_image_batch
from tests.unit.api.test_validation import IMAGES, METHOD, ChannelMean
from ttp_lightning.attacks.goals import Goal, Logit
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.storage.generator_file import TrainedGenerator, save_generator
from ttp_lightning.storage.generator_loading import load_generator

MULTI_FILE = Path(__file__).parents[2] / "stored/v4/multi.safetensors"
STORED_TARGETS = r"3 targets: 99 \(goose\), 555 \(fire engine\), 471 \(cannon\)"


class InputRecorder(nn.Module):
    """A 1,000-class model that predicts class 0. Its copies append to the same `batches`."""

    def __init__(self):
        super().__init__()
        self.batches = []
        self.record_batch = lambda images: self.batches.append(images)

    def forward(self, images):
        self.record_batch(images)
        return torch.zeros(len(images), 1000) + 0 * images.sum()


@pytest.fixture(scope="module")
def images():
    return load_image_batch("coffee.png", "astronaut.png", "chelsea.png", size=32)


@pytest.fixture
def generator():
    return ttp.load_generator(MULTI_FILE)


def test_generator_applies_the_target_of_each_image(generator, images):
    assert (generator.targets, generator.target) == ((99, 555, 471), None)
    trained, indices = load_generator(MULTI_FILE), [471, 99, 555]
    outputs = [
        trained.select(get_class_table().resolve(index)).perturber(images, trained.budget)
        for index in indices
    ]
    assert not torch.allclose(outputs[0], outputs[1], atol=1 / 255)
    expected = torch.stack([output[row] for row, output in enumerate(outputs)])
    for targets in (torch.tensor(indices), ["cannon", 99, "fire_truck"]):
        torch.testing.assert_close(generator(images, targets=targets), expected)
    torch.testing.assert_close(generator(images, targets="goose"), outputs[1])


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (None, "Pass targets="),
        ("tench", "3 of 3 images"),
        ([99, 1, 2], "2 of 3 images"),
        ("gose", "not a class"),
        ([99], "1 items, but there are 3 images"),
        (torch.full((3,), 99.0), "integer"),
    ],
)
def test_generator_lists_its_targets_for_invalid_ones(generator, images, targets, message):
    with pytest.raises(ttp.UserError, match=f"(?s){message}.*{STORED_TARGETS}"):
        generator(images, targets)


def test_single_target_generator_accepts_only_its_target(saturated_generator, images):
    generator = ttp.load_generator(saturated_generator.parent)
    assert (generator.targets, generator.path) == ((555,), saturated_generator)
    assert torch.equal(generator(images, "fire_truck"), generator(images))
    with pytest.raises(ttp.UserError, match="1 target: 555"):
        generator(images, [555, 555, 99])
    with pytest.raises(ttp.UserError, match="1 target: 555"):
        ttp.measure_transfer(generator, InputRecorder(), images, "goose")


def test_custom_generator_file_requires_trust(tmp_path, images):
    perturber = Perturber({"_target_": "torch.nn.Identity"}, None, "tanh")
    trained = TrainedGenerator(perturber, get_class_table().resolve(99), Budget(16), "mine", ())
    save_generator(trained, path := tmp_path / "generator.safetensors")
    with pytest.raises(ttp.UserError, match="trust="):
        ttp.load_generator(path)
    with pytest.raises(ttp.UserError, match="trust="):
        ttp.Attack(METHOD, InputRecorder(), 99, init=path)
    expected = (images + 16 / 255 * images.tanh()).clamp(0, 1)
    torch.testing.assert_close(ttp.load_generator(tmp_path, trust=path)(images), expected)
    assert ttp.Attack(METHOD, InputRecorder(), 99, init=path, trust=True).init.targets == (99,)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 2), min_size=2, max_size=2), st.sampled_from([None, 0, 2]))
def test_attack_raises_the_channel_of_each_images_target(targets, default_target):
    expected = IMAGES.clone()
    expected[[0, 1], targets] += 8 / 255
    attack = ttp.Attack(METHOD, ChannelMean(), default_target, eps=8)
    torch.testing.assert_close(attack(IMAGES, targets=torch.tensor(targets)), expected)


def test_attack_rejects_per_image_targets_for_a_single_target_goal():
    class SingleTargetGoal(Goal):
        def loss_for(self, clean, labels):
            return lambda images: -self.aim.model(images)[:, self.aim.target.index]

    method = IterativeAttack(SingleTargetGoal())
    attack = ttp.Attack(method, ChannelMean(), 1)
    assert ttp.measure_transfer(attack, ChannelMean(), IMAGES, targets=[1, 1]).hits == 2
    for call in (lambda: attack(IMAGES, targets=[1, 2]), lambda: ttp.Attack(method, ChannelMean())):
        with pytest.raises(ttp.UserError, match="one target class at a time"):
            call()


def test_attack_by_name_applies_options_and_config_dir(tmp_path):
    (tmp_path / "attack").mkdir()
    (tmp_path / "attack/mine.yaml").write_text("defaults: [mim, _self_]\nname: mine\nblur: 3\n")
    attack = ttp.Attack(
        "mine", ChannelMean(), 0, config_dir=tmp_path, steps=3, goal={"_target_": Logit}
    )
    method = attack.method
    assert (method.momentum, method.blur, method.steps, type(method.goal)) == (1, 3, 3, Logit)


def test_attack_averages_the_logits_of_several_models():
    models = [ChannelMean(), ChannelMean(lambda logits: -3 * logits.flip(1))]
    adversarial = ttp.Attack(METHOD, models, target=0, eps=8)(IMAGES)
    assert (255 * adversarial[0, :, 0, 0]).round().tolist() == [108, 100, 92]


def test_attack_starts_from_init_at_its_own_eps(generator, images):
    # The gradient is zero, so the result is the first iterate.
    attack = ttp.Attack(METHOD, InputRecorder(), eps=4, init=generator)
    targets = ["goose", "cannon", "goose"]
    expected = ttp.load_generator(MULTI_FILE, eps=4)(images, targets)
    assert not torch.allclose(expected, images, atol=1 / 255)
    torch.testing.assert_close(attack(images, targets=targets), expected)
    assert generator.eps == 16
    with pytest.raises(ttp.UserError, match=STORED_TARGETS):
        ttp.Attack(METHOD, InputRecorder(), "tench", init=MULTI_FILE)
    with pytest.raises(ttp.UserError, match="iterative"):
        ttp.Attack("noise", InputRecorder(), 99, init=generator)
    with pytest.raises(ttp.UserError, match="differ from the surrogate's 3"):
        ttp.Attack(METHOD, ChannelMean(), 0, init=generator)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=6), st.integers(1, 4))
def test_measure_transfer_counts_per_image_targets_in_every_input_form(pairs, batch_size):
    labels, targets = torch.tensor([(0, 1), *pairs]).T
    # The label's channel leads by 4 or 12 levels, and eps=8 overcomes only the smaller lead.
    leads = torch.tensor([4, 12]).repeat(4)[: len(labels)]
    levels = 100 + leads[:, None] * torch.eye(3)[labels]
    images = levels[:, :, None, None].expand(-1, 3, 4, 4) / 255
    is_eligible = labels != targets
    expected = (int(is_eligible.sum()), int((is_eligible & (leads == 4)).sum()), 100)

    def raise_target_channel(images, targets):
        return images + torch.eye(3)[targets, :, None, None]

    labelled, triples = TensorDataset(images, labels), TensorDataset(images, labels, targets)
    for attack in (ttp.Attack(METHOD, ChannelMean()), raise_target_channel):
        for dataset, arguments in (
            (labelled, {"targets": targets}),
            (DataLoader(labelled, batch_size), {"targets": targets.tolist()}),
            (DataLoader(triples, batch_size, shuffle=True), {"target": "per_image"}),
            (DataLoader(triples, None), {"target": "per_image"}),
        ):
            result = ttp.measure_transfer(
                attack, ChannelMean(), dataset, eps=8, batch_size=3, **arguments
            )
            assert (result.n, result.hits, result.clean_accuracy) == expected


@pytest.mark.parametrize(
    ("dataset", "arguments", "message"),
    [
        (IMAGES, {"targets": [0]}, "1 items, but the dataset has more"),
        (IMAGES, {"targets": [0, 1, 2]}, "3 items, but the dataset has 2"),
        (IMAGES, {"targets": [0, 3]}, "target=3 is out of range"),
        (IMAGES, {"targets": [0, 1], "target": 0}, "not both"),
        (IMAGES, {"target": "per_image"}, r"\(image, label, target\)"),
        (IMAGES, {"target": "goose"}, "class names are unknown"),
        (DataLoader(IMAGES, shuffle=True), {"targets": [0, 1]}, "reorders"),
    ],
)
def test_measure_transfer_rejects_mismatched_targets(dataset, arguments, message):
    with pytest.raises(ttp.UserError, match=message):
        ttp.measure_transfer(torch.clone, ChannelMean(), dataset, eps=8, **arguments)


def test_measure_transfer_selects_targets_of_a_many_target_generator(generator, images):
    for arguments in ({"target": "cannon"}, {"target": 99}, {"targets": [555, "goose", 471]}):
        victim = InputRecorder()
        ttp.measure_transfer(generator, victim, images, **arguments)
        expected = generator(images, *arguments.values())
        assert (victim.batches[-1] - expected).abs().max() < 0.51 / 255
    for arguments in ({}, {"target": 1}, {"targets": [1, 99, 2], "batch_size": 1}):
        with pytest.raises(ttp.UserError, match=STORED_TARGETS) as error:
            ttp.measure_transfer(generator, InputRecorder(), images, **arguments)
    assert "2 of 3 images" in str(error.value)


def test_measure_transfer_perturbs_once_for_several_victims():
    batch_sizes = []

    def raise_blue(images):
        batch_sizes.append(len(images))
        return images + torch.tensor([0, 0, 1.0])[:, None, None]

    victims = {"max": ChannelMean(), "min": ChannelMean(torch.neg)}
    results = ttp.measure_transfer(raise_blue, victims, iter(IMAGES), 2, 8)
    assert batch_sizes == [2]
    assert list(results) == ["max", "min"]
    assert (results["max"].hits, results["min"].hits) == (2, 0)
    listed = ttp.measure_transfer(raise_blue, list(victims.values()), IMAGES, 2, 8)
    assert listed == list(results.values())


def test_measure_transfer_accepts_a_generator_without_a_stored_target(saturated_generator, images):
    trained = replace(load_generator(saturated_generator), target=None, targets=())
    assert ttp.measure_transfer(ttp.Generator(trained), InputRecorder(), images, 0).hits == 3


@pytest.mark.slow
def test_names_select_the_same_attack_as_objects(resnet18, images):
    by_name = ttp.Attack("mim", "resnet18", target="goose", steps=2, goal={"_target_": Logit})
    method = IterativeAttack(Logit(), steps=2, momentum=1.0)
    by_object = ttp.Attack(method, resnet18, target=99)
    if by_name.device.type == "cpu":
        assert torch.equal(by_name(images), by_object(images))
    attack = ttp.Attack("mim", "resnet18", target="goose")
    # The victim has the surrogate's classes, so target= replaces the attack's target.
    assert ttp.measure_transfer(attack, "resnet18", images[:1], "cannon", eps=32).hits == 1
