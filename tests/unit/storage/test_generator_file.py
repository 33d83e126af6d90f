"""Generator files with several targets or a custom module."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.factories import read_pixel_array
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import NotTrusted, UserError
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.storage.authors_file import format_authors_file_name
from ttp_lightning.storage.generator_file import (
    TrainedGenerator,
    read_generator_file,
    save_generator,
)
from ttp_lightning.storage.generator_loading import load_generator

STORED = Path(__file__).parents[2] / "stored"
MULTI_PATH = STORED / "v4/multi.safetensors"
CONVOLUTION = {
    "_target_": "torch.nn.Conv2d",
    **{"in_channels": 3, "out_channels": 3, "kernel_size": 1},
}


def copy_with_metadata(path, **changes):
    with safe_open(MULTI_PATH, "pt") as file:
        save_file(load_file(MULTI_PATH), path, file.metadata() | changes)
    return path


def test_version_1_generator_keeps_digest():
    record = json.loads((STORED / "v1/results.jsonl").read_bytes())
    trained = load_generator(STORED / "v1/pattern.safetensors")
    assert trained.compute_digest() == record["generator_digest"]
    assert trained.targets == (trained.target,)
    assert trained.select(trained.target) is trained


def test_version_2_generator_reproduces_stored_images():
    trained = load_generator(MULTI_PATH)
    assert (trained.target, [target.index for target in trained.targets]) == (None, [99, 555, 471])
    clean = torch.tensor(read_pixel_array(STORED / "v1/clean.png"), dtype=torch.uint8)
    outputs = [
        trained.select(target).perturber.perturb_pixels(clean.permute(2, 0, 1)[None], [Budget(16)])
        for target in trained.targets
    ]
    actual = torch.cat([output[0][0] for output in outputs], dim=2).permute(1, 2, 0).numpy()
    errors = np.abs(actual - read_pixel_array(STORED / "v4/multi.png"))
    # Rounding differs between processors.
    assert errors.max() <= 1
    assert errors.mean() < 0.01


def test_selected_generator_round_trips_as_single_target_file(tmp_path):
    trained = load_generator(MULTI_PATH)
    selected = trained.select(trained.targets[1])
    save_generator(selected, tmp_path / "one.safetensors")
    loaded = load_generator(tmp_path / "one.safetensors")
    assert (loaded.target.index, loaded.compute_digest()) == (555, selected.compute_digest())
    reordered = replace(trained, targets=trained.targets[::-1])
    assert len({each.compute_digest() for each in (trained, selected, reordered)}) == 3


def test_unknown_target_lists_stored_targets():
    trained = load_generator(MULTI_PATH)
    assert trained.get_rows(torch.tensor([471, 99, 471])).tolist() == [2, 0, 2]
    listing = r"3 targets: 99 \(goose\), 555 \(fire engine\), 471 \(cannon\)"
    with pytest.raises(UserError, match=f"2 of 3 images.*{listing}"):
        trained.get_rows(torch.tensor([99, 1, -1]))
    with pytest.raises(UserError, match=listing):
        trained.select(get_class_table().resolve(1))


def test_export_refuses_several_targets():
    with pytest.raises(UserError, match="has 3 targets"):
        format_authors_file_name(load_generator(MULTI_PATH), "IN")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": "3"}, "Upgrade"),
        ({"target_wnids": "[]"}, "damaged metadata"),
        ({"target_wnids": json.dumps(["n01855672"] * 3)}, "damaged metadata"),
        ({"target_wnids": json.dumps(["n01855672"])}, "does not hold the weights"),
    ],
)
def test_load_generator_rejects_invalid_metadata(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load_generator(copy_with_metadata(tmp_path / "bad.safetensors", **changes))


def test_custom_generator_loads_only_with_trust(tmp_path):
    perturber, path = Perturber(CONVOLUTION, None, "tanh"), tmp_path / "own.safetensors"
    target = get_class_table().resolve(99)
    save_generator(TrainedGenerator(perturber, target, Budget(16), "own", ()), path)
    for trust in (False, "other.safetensors"):
        with pytest.raises(NotTrusted, match=r"torch\.nn\.Conv2d.*trust="):
            load_generator(path, trust)
    with pytest.raises(NotTrusted):
        read_generator_file(path, trusted_config=CONVOLUTION | {"bias": False})
    images = torch.rand(2, 3, 5, 7)
    for loaded in (load_generator(path, path), read_generator_file(path, False, CONVOLUTION)):
        assert torch.equal(loaded.perturber.propose(images), perturber.propose(images))


@pytest.mark.parametrize(
    "config",
    [
        {"_target_": "untrusted_module.Net"},
        {"architecture": "resnet", "_target_": "untrusted_module.Net"},
        {"architecture": "resnet", "width": {"_target_": "untrusted_module.Net"}},
        [["_target_", "untrusted_module.Net"]],
    ],
)
def test_untrusted_file_imports_nothing(tmp_path, monkeypatch, config):
    (tmp_path / "untrusted_module.py").write_text("Net = dict\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError):
        load_generator(copy_with_metadata(tmp_path / "a.safetensors", generator=json.dumps(config)))
    assert "untrusted_module" not in sys.modules


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"_target_": "builtins.dict"}, "must be a torch.nn.Module"),
        ({"_target_": "missing_module.Net"}, "method.generator is wrong"),
        (CONVOLUTION | {"kernel_size": 3}, r"returned \(1, 3, 6, 6\)"),
    ],
)
def test_invalid_custom_generator_raises_user_error(config, message):
    with pytest.raises(UserError, match=message):
        Perturber(config, None, "tanh").propose(torch.rand(1, 3, 8, 8))
