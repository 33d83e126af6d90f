"""Reading files as training scripts save them, without running their code."""

import argparse
import collections
import datetime
import enum
import gzip
import io
import os
import pickle
import tarfile
import types
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning_fabric.utilities.data import AttributeDict
from omegaconf import OmegaConf
from safetensors.torch import save
from torch import nn

from ttp_lightning.core.errors import NotTrusted, UserError
from ttp_lightning.models.weights.torch_files import read_checkpoint

WEIGHTS = {"fc.weight": torch.arange(6.0).view(2, 3)}


class Split(enum.Enum):
    TRAIN = "train"


@dataclass
class Config:
    learning_rate: float = 0.1


class Call:
    """Unpickles as a call of `function`."""

    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


class MarkerWriter:
    def __init__(self, path):
        Path(path).touch()


def serialize(content, **save_options):
    torch.save(content, buffer := io.BytesIO(), **save_options)
    return buffer.getvalue()


def create_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("release/weights.pth", content)
    return buffer.getvalue()


def create_tar(*names):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "metadata",
    [
        argparse.Namespace(lr=0.1, items=3, data=Path("/data")),
        types.SimpleNamespace(lr=0.1),
        [np.float64(0.7), np.arange(3), np.array([]), np.random.RandomState(0).get_state()],
        OmegaConf.create({"model": {"layers": [1, 2]}, "name": "${model}"}),
        AttributeDict(lr=0.1),
        [collections.defaultdict(list, loss=[1.0]), collections.deque([1], 5), range(3)],
        [datetime.datetime(2021, 1, 1), torch.__version__, Split.TRAIN, Config()],
        nn.CrossEntropyLoss(torch.ones(2)),
    ],
    ids=lambda metadata: type(metadata).__name__,
)
def test_read_checkpoint_ignores_objects_beside_weights(tmp_path, metadata):
    torch.save({"args": metadata, "state_dict": WEIGHTS}, path := tmp_path / "last.ckpt")
    assert torch.equal(read_checkpoint(path, False)["state_dict.fc.weight"], WEIGHTS["fc.weight"])


def test_read_checkpoint_does_not_run_constructors(tmp_path):
    content = {"args": Call(MarkerWriter, str(tmp_path / "marker")), **WEIGHTS}
    torch.save(content, path := tmp_path / "last.ckpt")
    assert "fc.weight" in read_checkpoint(path, False)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, Path.touch])
def test_read_checkpoint_calls_functions_only_if_trusted(tmp_path, function, is_zip):
    marker, path = tmp_path / "marker", tmp_path / "last.ckpt"
    content = {"hook": Call(function, marker), **WEIGHTS}
    torch.save(content, path, _use_new_zipfile_serialization=is_zip)
    for trust in (False, "false", "tru", [], str(tmp_path), ["other.ckpt"]):
        with pytest.raises(NotTrusted, match="ckpt calls " if is_zip else r"before 1\.6"):
            read_checkpoint(path, trust)
    assert not marker.exists()
    assert "fc.weight" in read_checkpoint(path, str(path))
    assert marker.exists()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (serialize({"ema": nn.Sequential(nn.Linear(3, 2))}), "pickled nn.Module"),
        (serialize({"ema": {"0.weight": torch.ones(2, 3)}}, pickle_protocol=4), "opcodes"),
    ],
    ids=["module", "protocol_4"],
)
def test_read_checkpoint_names_reason_for_trust(tmp_path, content, reason):
    (path := tmp_path / "last.ckpt").write_bytes(content)
    with pytest.raises(NotTrusted, match=reason):
        read_checkpoint(path, False)
    assert read_checkpoint(path, True)["ema.0.weight"].shape == (2, 3)


def test_read_checkpoint_recognizes_legacy_tar_format(tmp_path):
    (path := tmp_path / "old.pth").write_bytes(create_tar("pickle", "tensors", "storages"))
    with pytest.raises(NotTrusted, match=r"before 1\.6"):
        read_checkpoint(path, False)


INVALID_FILES = {
    "HTML page": b"\xef\xbb\xbf\n<!DOCTYPE html><html></html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "an archive": create_zip(serialize(WEIGHTS)),
    "Extract": create_tar("weights.pth"),
    "archive, not": gzip.compress(serialize(WEIGHTS)),
    "empty": b"",
    "truncated": serialize(WEIGHTS)[:-100],
    "truncated or damaged": save(WEIGHTS)[:-4],
    "torch.save did not write": pickle.dumps({"a": 1}),
    "not a weights file": b"Quota exceeded",
}


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize("reason", INVALID_FILES)
def test_read_checkpoint_names_other_formats_without_suggesting_trust(tmp_path, reason, trust):
    (path := tmp_path / "weights.pth").write_bytes(INVALID_FILES[reason])
    with pytest.raises(UserError, match=reason) as raised:
        read_checkpoint(path, trust)
    assert "trust" not in str(raised.value).replace(str(path), "")


@pytest.mark.parametrize(("name", "write"), [("a.bin", save), ("a.safetensors", serialize)])
def test_read_checkpoint_detects_format_by_content(tmp_path, name, write):
    (tmp_path / name).write_bytes(write(WEIGHTS))
    assert torch.equal(read_checkpoint(tmp_path / name, False)["fc.weight"], WEIGHTS["fc.weight"])
