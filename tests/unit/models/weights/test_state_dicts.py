"""Selecting a checkpoint's state dict by what fits the model."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.factories import has_same_weights
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.weights.state_dicts import load_matching_weights
from ttp_lightning.models.weights.torch_files import read_checkpoint

NAMES = st.sampled_from(["module", "_orig_mod", "net", "model", "weights", "0", "conv1", "fc"])


def create_network():
    layers = {"conv1": nn.Conv2d(3, 4, 1, bias=False), "bn1": nn.BatchNorm2d(4)}
    return nn.ModuleDict({**layers, "fc": nn.Linear(4, 2)})


def add_prefix(prefix, state_dict):
    return {prefix + name: tensor for name, tensor in state_dict.items()}


def load_through_file(network, content, weights_key=None):
    with TemporaryDirectory() as directory:
        torch.save(content, path := Path(directory, "weights.pth"))
        load_matching_weights(network, read_checkpoint(path, False), "no fit", weights_key)
    return network.state_dict()


@given(st.lists(NAMES, max_size=3), st.lists(NAMES, max_size=3), st.lists(NAMES, max_size=2))
def test_load_matching_weights_accepts_any_entry_and_prefix(entries, prefixes, wrappers):
    expected = create_network().state_dict()
    content = add_prefix("".join(f"{prefix}." for prefix in prefixes), expected)
    for entry in entries:
        content = {entry: content, "epoch": 3, "optimizer": {"state": {0: torch.ones(4)}}}
    wrapped = network = create_network()
    for wrapper in wrappers:
        wrapped = nn.ModuleDict({wrapper: wrapped})
    load_through_file(wrapped, content)
    assert has_same_weights(network.state_dict(), expected)


def test_load_matching_weights_joins_entries_of_components():
    source = create_network()
    content = {name: add_prefix("module.", layer.state_dict()) for name, layer in source.items()}
    assert has_same_weights(load_through_file(create_network(), content), source.state_dict())


@pytest.mark.parametrize(
    "extras",
    [
        {"aux_head.weight": torch.ones(2, 2), "fc.aux.bias": torch.ones(2)},
        {"criterion.weight": torch.ones(2), "n_averaged": torch.tensor(5)},
        nn.ModuleDict({"rotation": nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 9))}).state_dict(),
    ],
)
def test_load_matching_weights_ignores_training_tensors(extras):
    expected = create_network().state_dict()
    assert has_same_weights(load_through_file(create_network(), expected | extras), expected)


@pytest.mark.slow
def test_load_matching_weights_ignores_inception_auxiliary_head():
    source = torchvision.models.inception_v3(init_weights=False).state_dict()
    actual = load_through_file(timm.create_model("inception_v3"), source)
    assert has_same_weights(actual, {k: v for k, v in source.items() if "AuxLogits" not in k})


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(("conv1.bias", (4,)), ("conv2.weight", (8, 4, 1, 1)), ("hidden.weight", (4, 4))),
        *(("norm.weight", (4,)), ("mean", (3, 1, 1))),
    ],
)
def test_load_matching_weights_rejects_extra_inference_tensors(name, shape):
    with pytest.raises(UserError, match=f"Unexpected.*{name}"):
        load_through_file(
            create_network(), create_network().state_dict() | {name: torch.ones(shape)}
        )


@pytest.mark.slow
def test_load_matching_weights_rejects_deeper_network():
    with pytest.raises(UserError, match=r"layer1\.2"):
        load_through_file(timm.create_model("resnet18"), timm.create_model("resnet34").state_dict())


def test_load_matching_weights_rejects_missing_tensor_but_not_missing_counter():
    content = create_network().state_dict()
    del content["bn1.num_batches_tracked"]
    assert torch.equal(load_through_file(create_network(), content)["fc.bias"], content["fc.bias"])
    del content["fc.bias"]
    with pytest.raises(UserError, match=r"Missing.*fc\.bias"):
        load_through_file(create_network(), content)


@pytest.mark.parametrize(
    ("create_content", "keys"),
    [
        (lambda a, b: {"state_dict": a, "state_dict_ema": b}, ("state_dict", "state_dict_ema")),
        (lambda a, b: a | add_prefix("ema.module.", b), (".", "ema")),
        (lambda a, b: {"s": add_prefix("net.", a) | add_prefix("avg.", b)}, ("s.net", "s.avg")),
        (lambda a, b: [a, b], ("0", "1")),
    ],
)
def test_load_matching_weights_requires_key_if_two_entries_fit(create_content, keys):
    state_dicts = [create_network().state_dict() for _ in keys]
    content = create_content(*state_dicts)
    with pytest.raises(UserError, match="'{}' and '{}'".format(*keys)):
        load_through_file(create_network(), content)
    for key, expected in zip(keys, state_dicts, strict=True):
        assert has_same_weights(load_through_file(create_network(), content, key), expected)


def test_load_matching_weights_accepts_identical_or_unfitting_second_entry():
    expected = create_network().state_dict()
    teacher = expected | {"fc.bias": torch.ones(7)}
    content = {"teacher": teacher, "last": expected, "best": expected}
    assert has_same_weights(load_through_file(create_network(), content), expected)
