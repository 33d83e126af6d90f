"""Values that a refactoring must not change: seeded losses, run hashes and attack identities.

These tests use only the command line and the files that it writes.
"""

import csv
import json
import runpy
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from safetensors import safe_open

EXPECTED = yaml.safe_load((Path(__file__).parent / "pinned_values.yaml").read_bytes())
TRAIN_OVERRIDES = (
    *("target=555", "discriminator=resnet18", "victims=[]", "precision=fp32", "data.size=64"),
    *("data.batch_size=4", "data.source_limit=64", "data.workers=0", "trainer.max_steps=3"),
    *("trainer.accelerator=cpu", "trainer.log_every_n_steps=1", "method.generator.width=4"),
)
EVALUATE_OVERRIDES = (
    *("target=555", "discriminator=resnet18", "victims=resnet18", "precision=fp32", "device=cpu"),
    *("data.size=64", "data.limit=1", "data.target=targets", "noise_control=false", "examples=0"),
)


@pytest.fixture
def run_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_module(command, *overrides):
        monkeypatch.setattr(sys, "argv", [command, *overrides])
        runpy.run_module(f"ttp_lightning.{command}", run_name="__main__")

    return run_module


@pytest.mark.parametrize("method", EXPECTED["methods"])
def test_train_reproduces_pinned_losses_and_hashes(run_module, method):
    run_module("train", f"method={method}", *TRAIN_OVERRIDES)
    (directory,) = Path("outputs/555_fire_engine").iterdir()
    with safe_open(directory / "generator.safetensors", "pt") as file:
        recipe = json.loads(file.metadata()["training"])["variant"]["recipe"]
    with (directory / "metrics.csv").open(newline="") as file:
        losses = [float(row["loss"]) for row in csv.DictReader(file)]
    expected = EXPECTED["methods"][method]
    assert (directory.name, recipe) == (expected["directory"], expected["recipe"])
    assert losses[0] == pytest.approx(expected["losses"][0], rel=1e-4)
    # Adam amplifies the rounding differences between processors.
    assert losses == pytest.approx(expected["losses"], rel=2e-2)


@pytest.mark.parametrize("attack", EXPECTED["attacks"])
def test_evaluate_reproduces_pinned_attack_identity(run_module, attack):
    Path("targets").mkdir()
    shutil.copyfile(files("skimage") / "data/motorcycle_right.png", "targets/0.png")
    expected = EXPECTED["attacks"][attack]
    run_module("evaluate", f"attack={attack}", *EVALUATE_OVERRIDES, *expected["overrides"])
    record = json.loads(Path("outputs/evaluation/results.jsonl").read_bytes())
    assert record["generator_digest"] == expected["digest"]
