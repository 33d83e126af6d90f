"""The Python API validates its arguments and leaves them unmodified."""

import copy
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import ttp_lightning as ttp
from tests.factories import load_image_batch
from ttp_lightning.attacks.diversity import ResizeAndPad
from ttp_lightning.attacks.goals import Logit
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.registry import build_untrained_model
from ttp_lightning.storage.generator_file import TrainedGenerator

IMAGES = torch.full((2, 3, 4, 4), 100 / 255)
METHOD = IterativeAttack(Logit(), steps=2)
INVALID_TARGETS = [
    *(torch.tensor([0, 1]), torch.tensor([1, 1]), np.array([0, 1]), [0, 1], (1,), [], "1"),
    *(-1, 3, 2**70, True, torch.tensor(True), np.True_, 1.0, torch.tensor(1.5), None),
]


class ChannelMean(nn.Module):
    """Three classes, whose logits are the channels' means passed through `transform`."""

    def __init__(self, transform=lambda logits: logits):
        super().__init__()
        self.transform = transform

    def forward(self, images):
        return self.transform(images.mean(dim=(2, 3)))


def measure_with_defaults(**overrides):
    arguments = {"attack": torch.clone, "victim": ChannelMean(), "dataset": IMAGES}
    return ttp.measure_transfer(**arguments | {"target": 2, "eps": 8} | overrides)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 64)), min_size=2, max_size=4))
def test_attack_shares_no_state_with_others_of_its_method(settings):
    attacks = [ttp.Attack(METHOD, ChannelMean(), target, eps) for target, eps in settings]
    for attack, (target, eps) in zip(attacks, settings, strict=True):
        expected = IMAGES.clone()
        expected[:, target] += eps / 255
        torch.testing.assert_close(attack(IMAGES), expected)
    assert not hasattr(METHOD.goal, "aim")


def test_attack_keeps_its_model_when_methods_share_a_goal():
    goal, models = Logit(), [ChannelMean(), ChannelMean(torch.neg)]
    attacks = [ttp.Attack(IterativeAttack(goal), model, target=0) for model in models]
    assert [round(255 * float(attack(IMAGES)[0, 0, 0, 0])) for attack in attacks] == [116, 84]


@pytest.mark.parametrize("target", [1, np.int64(1), torch.tensor(1), torch.tensor([1])], ids=repr)
def test_attack_accepts_scalar_targets(target):
    attack = ttp.Attack(METHOD, ChannelMean(), target, eps=np.int64(8))
    assert type(attack.target) is int
    assert ttp.measure_transfer(attack, ChannelMean(), IMAGES).hits == 2
    with pytest.raises(AttributeError):
        attack.target = 2


@pytest.mark.parametrize("target", INVALID_TARGETS, ids=repr)
def test_api_rejects_invalid_targets(target):
    with pytest.raises(ttp.UserError, match="target"):
        ttp.Attack(METHOD, ChannelMean(), target)(IMAGES)
    with pytest.raises(ttp.UserError, match="target"):
        measure_with_defaults(target=target)


def test_attack_validates_the_target_of_a_fixed_size_model_when_called():
    attack = ttp.Attack(METHOD, nn.Sequential(nn.Flatten(), nn.Linear(48, 5)), target=5)
    with pytest.raises(ttp.UserError, match="5 classes, so target=5"):
        attack(IMAGES)


@pytest.mark.parametrize("eps", [0, -1, 256, 8 / 255, 1.5, True, "8", [8], float("nan")], ids=repr)
def test_api_rejects_invalid_eps(eps, saturated_generator):
    for call in (
        lambda: ttp.Attack(METHOD, ChannelMean(), 0, eps),
        lambda: ttp.load_generator(saturated_generator, eps),
        lambda: measure_with_defaults(eps=eps),
    ):
        with pytest.raises(ttp.UserError, match="eps="):
            call()


@pytest.mark.parametrize(
    "images",
    [
        *(None, IMAGES.numpy(), list(IMAGES), IMAGES[0], IMAGES[:0], IMAGES[:, :1]),
        *(IMAGES[:, :, :0], IMAGES.byte(), IMAGES * 255, IMAGES * torch.nan),
    ],
)
def test_api_rejects_invalid_images(images, saturated_generator):
    for perturb in (ttp.Attack(METHOD, ChannelMean(), 0), ttp.load_generator(saturated_generator)):
        with pytest.raises(ttp.UserError, match=r"[Ii]mages"):
            perturb(images)


@pytest.mark.parametrize(
    "labels", [0, [0], [[0], [1]], torch.eye(2), [0, 3], [0, -2], [0.5, 1], [True, False], "01"]
)
def test_attack_rejects_invalid_labels(labels):
    with pytest.raises(ttp.UserError, match="label"):
        ttp.Attack(METHOD, ChannelMean(), 0)(IMAGES, labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ttp.Attack("min", ChannelMean(), 0), "(?s)attack/min.*mim"),
        (lambda: ttp.Attack("mim", ChannelMean(), 0, stepz=1), "stepz"),
        (lambda: ttp.Attack("aa", ChannelMean(), 0), "needs target images"),
        (lambda: ttp.Attack(METHOD, ChannelMean(), 0, steps=1), "steps= applies only"),
        (lambda: ttp.Attack(Logit(), ChannelMean(), 0), "method must be"),
        (lambda: ttp.Attack(IterativeAttack, ChannelMean(), 0), "method must be"),
        (lambda: ttp.Attack(METHOD, [], 0), "model must be a name or an nn.Module"),
        (lambda: ttp.Attack(METHOD, ChannelMean(threading.Lock()), 0), "deepcopy"),
        (lambda: ttp.Generator("run"), "load_generator"),
        (lambda: ttp.load_generator(None), "path must be"),
        (lambda: ttp.load_generator(""), "path must be"),
        (lambda: ttp.load_generator("~no-such-user/run"), "no generator"),
        (lambda: ttp.load_model(["resnet18"]), "name must be"),
        (lambda: ttp.load_model("resnet18", trust=3), "is invalid"),
        (lambda: IterativeAttack(Logit), "goal must be"),
        (lambda: IterativeAttack(Logit(), steps=0), "steps must be"),
        (lambda: IterativeAttack(Logit(), momentum="1"), "momentum must be"),
        (lambda: IterativeAttack(Logit(), blur=4), "blur must be"),
        (lambda: IterativeAttack(Logit(), diversity=0.5), "diversity must be"),
        (lambda: IterativeAttack(Logit(), change="sgm"), "change must be"),
        (lambda: ResizeAndPad(50), "probability must be"),
    ],
)
def test_api_rejects_invalid_constructor_arguments(call, message):
    with pytest.raises(ttp.UserError, match=message):
        call()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        *(({"batch_size": size}, "batch_size") for size in (0, -1, 1.5, True, None)),
        *(({"attack": attack}, "attack must be") for attack in (None, "run", METHOD)),
        ({"attack": lambda images: images[:1]}, "must return"),
        ({"attack": lambda images: (255 * images).byte()}, "must return"),
        ({"attack": lambda images: (images, True)}, "must return"),
        ({"victim": torch.clone}, "victim must be"),
        ({"victim": nn.Linear(7, 3)}, "failed"),
        ({"victim": ChannelMean(lambda logits: logits[..., None])}, "shape"),
        ({"victim": ChannelMean(lambda logits: logits[:1])}, "shape"),
        ({"victim": ChannelMean(lambda logits: logits * torch.nan), "target": 0}, "NaN"),
        *(({"dataset": dataset}, "iterable") for dataset in (None, 3, "images/")),
        ({"dataset": DataLoader(IMAGES, collate_fn=lambda _: (IMAGES, 0))}, "as many labels"),
        ({"victim": []}, "victim is empty"),
        ({"victim": [ChannelMean(), nn.Flatten()]}, "same classes"),
        ({"dataset": [IMAGES]}, "3 × H × W"),
        ({"dataset": [{"image": IMAGES[0]}]}, "3 × H × W"),
        ({"dataset": [(IMAGES[0], 0, 1)]}, "3 elements"),
        *(
            ({"dataset": [(IMAGES[0], label)]}, "label")
            for label in (0.9, -2, True, "0", None, torch.tensor([1, 0, 0]))
        ),
    ],
)
def test_measure_transfer_rejects_invalid_arguments(overrides, message):
    with pytest.raises(ttp.UserError, match=message):
        measure_with_defaults(**overrides)


def test_measure_transfer_rejects_a_model_without_a_classifier():
    with pytest.raises(ttp.UserError, match="features, not logits"):
        measure_with_defaults(victim=build_untrained_model("convnextv2_atto.fcmae"))


def test_measure_transfer_requires_a_target_for_a_victim_with_other_classes(saturated_generator):
    generator = ttp.load_generator(saturated_generator)
    with_background_class = nn.Sequential(ChannelMean(), nn.Linear(3, 1001))
    with pytest.raises(ttp.UserError, match="1000 classes that differ from the victim's 1001"):
        ttp.measure_transfer(generator, with_background_class, IMAGES)
    assert ttp.measure_transfer(generator, with_background_class, IMAGES, target=556).n == 2


def test_measure_transfer_scores_clean_images_despite_an_in_place_attack():
    def attack(images):
        images[:, 2] += 8 / 255
        return images

    result = measure_with_defaults(attack=attack)
    assert (result.clean_rate, result.rate) == (0, 100)


def test_measure_transfer_runs_the_attack_at_the_eps_argument(saturated_generator):
    generator, attack = (
        ttp.load_generator(saturated_generator),
        ttp.Attack(METHOD, ChannelMean(), 2),
    )
    for perturb in (generator, attack):
        assert measure_with_defaults(attack=perturb, eps=32).max_change == 32
        assert perturb.eps == 16


def test_measure_transfer_stops_at_the_length_of_a_dataset():
    class CyclicDataset(Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            assert index < 100
            return IMAGES[index % 2]

    assert measure_with_defaults(dataset=CyclicDataset()).n == 3
    assert measure_with_defaults(dataset=TensorDataset(IMAGES)).n == 2


@pytest.mark.slow
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_attack_works_where_gradients_are_disabled(context, resnet18):
    images = load_image_batch("coffee.png", size=32)
    expected = ttp.Attack(METHOD, resnet18, 555)(images)
    with context():
        assert torch.equal(ttp.Attack(METHOD, resnet18, 555)(images.clone()), expected)


def test_generator_ignores_the_training_mode_of_its_parent():
    perturber = Perturber({"architecture": "resnet", "width": 4}, None, "clip")
    trained = TrainedGenerator(perturber, get_class_table().resolve(555), Budget(255), "ttp", ())
    generator, images = ttp.Generator(trained), load_image_batch("coffee.png", size=32)
    expected = copy.deepcopy(generator)(images)
    assert torch.equal(nn.Sequential(generator).train()(images), expected)


@pytest.mark.parametrize("offset", [-1, 1])
def test_measure_transfer_rejects_off_by_one_labels_on_a_small_sample(offset):
    images = torch.eye(48)[10:14].view(4, 3, 4, 4)
    dataset = [(image, 10 + index + offset) for index, image in enumerate(images)]
    with pytest.raises(ttp.UserError, match="appear to be off by one"):
        measure_with_defaults(victim=nn.Flatten(), dataset=dataset)
