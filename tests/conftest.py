import runpy
import sys
from dataclasses import dataclass

import pytest
import torch
from huggingface_hub.constants import HF_HOME
from hypothesis import settings

from tests.factories import FIRE_TRUCK, save_image
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.registry import load_model
from ttp_lightning.models.weights.downloads import configure_hub_client
from ttp_lightning.storage.generator_file import TrainedGenerator, save_generator

# Some tests download through timm and transformers directly.
configure_hub_client()
settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """An empty package cache. The Hugging Face cache keeps its downloads."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("ttp_lightning.core.files.user_cache_path", lambda name: directory)
    # For the processes that a test starts.
    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    return directory


@pytest.fixture
def invoke_command(tmp_path, monkeypatch, capsys):
    """Runs a command as the shell would, in an empty directory, without importing torch again."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)

    def invoke_command(command, *overrides):
        monkeypatch.setattr(sys, "argv", [command, *map(str, overrides)])
        exit_code = 0
        try:
            runpy.run_module(f"ttp_lightning.{command}", run_name="__main__")
        except SystemExit as error:
            exit_code = error.code
        return CommandResult(exit_code, *capsys.readouterr())

    return invoke_command


@pytest.fixture
def run_command(invoke_command):
    """A command that must succeed."""

    def run_command(command, *overrides):
        result = invoke_command(command, *overrides)
        assert result.exit_code == 0, result.stderr
        return result

    return run_command


@pytest.fixture
def run_failing_command(invoke_command):
    """The message of a command that must fail without a traceback."""

    def run_failing_command(command, *overrides):
        result = invoke_command(command, *overrides)
        assert result.exit_code not in (0, None)
        assert "Traceback" not in result.stderr
        return result.stderr

    return run_failing_command


@pytest.fixture(scope="session")
def resnet18():
    return load_model("resnet18")


@pytest.fixture(scope="session")
def imagenet(tmp_path_factory):
    """A few classes of ImageNet, so that numbering the directories would give wrong labels."""
    root = tmp_path_factory.mktemp("imagenet")
    filenames = {
        "n01855672": "astronaut.png",  # Labeled as a goose, one of the paper's ten.
        FIRE_TRUCK: "motorcycle_left.png",
        "n04485082": "camera.png",  # Tripod.
    }
    # The margins differ, because an image that is in both splits would not be scored.
    for split, margin in (("train", 4), ("val", 0)):
        for wnid, filename in filenames.items():
            for index in range(2):
                save_image(filename, root / split / wnid / f"{index}.JPEG", margin + 10 * index)
    return root


@pytest.fixture(scope="session")
def saturated_generator(tmp_path_factory):
    """A generator file whose random pattern uses the whole budget nearly everywhere."""
    torch.manual_seed(0)
    generator_config = {
        "architecture": "pattern",
        "tile": 16,
        "chroma": 1.0,
        "gate": True,
        "width": 0,
        "blocks": 0,
    }
    perturber = Perturber(generator_config, {"size": 3, "sigma": 1.0}, "tanh")
    for parameter in perturber.parameters():
        torch.nn.init.normal_(parameter, std=5)
    target = get_class_table().resolve(555)
    path = tmp_path_factory.mktemp("generator") / "generator.safetensors"
    trained = TrainedGenerator(perturber, target, Budget(16), "ttp_fast", ("resnet18.tv_in1k",))
    save_generator(trained, path)
    return path
