"""Commands on files that earlier releases wrote. Never regenerate tests/stored/."""

import copy
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import yaml
from pytorch_lightning import Trainer

from tests.factories import (
    SMALL_OVERRIDES,
    has_same_weights,
    read_csv_rows,
    read_json_rows,
)
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import MethodSettings
from ttp_lightning.data import starter
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.training.module import GeneratorModule

STORED_V1 = Path(__file__).parents[1] / "stored" / "v1"
# The command that wrote unfinished/, which was stopped after its second step.
UNFINISHED_OVERRIDES = (
    *("target=555", *SMALL_OVERRIDES, "trainer.max_steps=4"),
    *("method.generator.tile=8", "method.generator.width=2"),
)
STORED_V2 = STORED_V1.with_name("v2")
# The command that wrote v2/runs/99_goose/. UNFINISHED_OVERRIDES wrote the other run there.
FINISHED_OVERRIDES = ("target=99", *UNFINISHED_OVERRIDES[1:], "victims=resnet18", "data.limit=2")
UNFINISHED_DIRECTORY = Path("outputs/555_fire_engine/ttp_fast-resnet18-eps16-8e7c3b")


def test_train_resumes_version_1_checkpoint_with_weights_and_adam_state(run_command, monkeypatch):
    initial_states = []

    def record_state(module):
        state = (module.state_dict(), module.trainer.optimizers[0].state_dict()["state"])
        initial_states.append(copy.deepcopy(state))

    monkeypatch.setattr(GeneratorModule, "on_train_start", record_state)
    shutil.copytree(STORED_V1 / "unfinished", "run")
    stored = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert "resuming from step 2" in run_command("train", *UNFINISHED_OVERRIDES, "out=run").stdout

    expected = (stored["state_dict"], stored["optimizer_states"][0]["state"])
    assert any(state["exp_avg"].any() for state in expected[1].values())
    torch.testing.assert_close(initial_states, [expected], rtol=0, atol=0, check_device=False)
    final = torch.load("run/checkpoints/last.ckpt", map_location="cpu", weights_only=True)
    assert not has_same_weights(final["state_dict"], stored["state_dict"])
    assert {int(state["step"]) for state in final["optimizer_states"][0]["state"].values()} == {4}
    assert read_csv_rows("run/metrics.csv")[:2] == read_csv_rows(
        STORED_V1 / "unfinished/metrics.csv"
    )
    assert load_generator(Path("run/generator.safetensors")).training["steps"] == 4


def test_resumed_run_keeps_original_method_defaults(run_command, run_failing_command):
    shutil.copytree(STORED_V1 / "unfinished", "run")
    assert "0.3 there, 0.1 now" in run_failing_command(
        "train", *UNFINISHED_OVERRIDES, "method.fade_in=0.1", "out=run"
    )
    run_command("train", *UNFINISHED_OVERRIDES, "out=run")
    original = yaml.safe_load((STORED_V1 / "unfinished/config.yaml").read_text())["method"]
    resumed = yaml.safe_load(Path("run/config.yaml").read_text())["method"]
    assert {k: v for k, v in resumed.items() if v is not None or k in original} == original
    assert "finished already" in run_command("train", *UNFINISHED_OVERRIDES, "out=run").stdout


def test_train_initializes_from_version_1_generator(run_command):
    original = load_generator(STORED_V1 / "pattern.safetensors")
    overrides = (f"init={STORED_V1 / 'pattern.safetensors'}", "trainer.max_steps=1", "out=run")
    run_command("train", "target=555", *SMALL_OVERRIDES, *overrides, "method.optimizer.lr=0")
    retrained = load_generator(Path("run/generator.safetensors"))
    assert retrained.perturber.design == original.perturber.design
    tiles = (trained.perturber.generator.tile(1, 16, 16) for trained in (original, retrained))
    assert torch.equal(*tiles)


def test_evaluate_appends_to_version_1_results_without_changing_them(run_command):
    shutil.copy(STORED_V1 / "results.jsonl", "results.jsonl")
    generator = STORED_V1 / "pattern.safetensors"
    run_command("evaluate", f"generators={generator}", "victims=resnet18", "data.limit=1", "out=.")
    assert read_json_rows("results.jsonl")[:-1] == read_json_rows(STORED_V1 / "results.jsonl")


@pytest.fixture
def next_revision(tmp_path, monkeypatch):
    """Give ttp_fast another revision, with other values, terms and starter sources."""
    shutil.copytree(get_config_directory(), directory := tmp_path / "conf")
    path = directory / "method/ttp_fast.yaml"
    method = yaml.safe_load(path.read_text())
    method["revision"] += 1
    method["terms"] = {"only": {"_target_": "ttp_lightning.losses.classification.CrossEntropy"}}
    method["terms"]["only"]["view"] = "whole"
    method["views"] = {"whole": {"_target_": "ttp_lightning.data.views.Plain"}}
    method["optimizer"] = {"lr": 0.3, "betas": [0.5, 0.9], "decay": 0.0}
    del method["reuse"]
    path.write_text(yaml.safe_dump(method))
    for module in ("config.loading", "storage.migrations"):
        monkeypatch.setattr(
            f"ttp_lightning.{module}.get_resource_directory", lambda name: directory
        )
    crops = starter.list_crops({"coins.png": 1}, 64)
    monkeypatch.setattr(
        "ttp_lightning.data.splits.list_starter_sources", lambda _: starter.ImageSet(crops, "coins")
    )


@pytest.mark.usefixtures("next_revision")
def test_train_resumes_revision_3_run_in_default_directory(
    run_command, invoke_command, monkeypatch
):
    shutil.copytree(STORED_V2 / "runs", "outputs")
    config_path = UNFINISHED_DIRECTORY / "config.yaml"
    original = yaml.safe_load(config_path.read_text())
    # The first attempt rewrites config.yaml, which must select the same revision again.
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", lambda *_, **__: sys.exit(143))
        assert invoke_command("train", *UNFINISHED_OVERRIDES).exit_code == 143
    stdout = run_command("train", *UNFINISHED_OVERRIDES).stdout
    assert "resuming from step 2" in stdout
    assert "64 starter crops of 8" in stdout
    method = yaml.safe_load(config_path.read_text())["method"]
    assert method == asdict(MethodSettings(**original["method"]))
    assert "finished already" in run_command("train", *UNFINISHED_OVERRIDES).stdout
    # The other stored run has the same options, so reports must group the two.
    variants = [load_generator(p).training["variant"] for p in Path().glob("*/*/*/*.safetensors")]
    assert len(variants) == 2
    # Only a new file has `options`, which labels rows and does not group them.
    assert variants[0] | {"options": None} == variants[1] | {"options": None}


@pytest.mark.usefixtures("next_revision")
def test_train_ignores_revision_3_run_with_other_overrides(run_command):
    shutil.copytree(STORED_V2 / "runs", "outputs")
    assert "resuming" not in run_command("train", *UNFINISHED_OVERRIDES[:-1]).stdout
    assert not (UNFINISHED_DIRECTORY / "generator.safetensors").exists()


def test_train_finds_finished_released_run(run_command):
    shutil.copytree(STORED_V2 / "runs", "outputs")
    (path,) = Path("outputs").glob("*/*/generator.safetensors")
    content = path.read_bytes()
    stdout = run_command("train", *FINISHED_OVERRIDES).stdout
    assert "finished already" in stdout
    assert "Sample check" in stdout
    assert path.read_bytes() == content
    assert list(Path("outputs/99_goose").iterdir()) == [path.parent]
