"""method=ttp_multi, and a user's own generator, through the commands."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.factories import (
    NARROW_OVERRIDES,
    SMALL_OVERRIDES,
    has_same_weights,
    load_image_batch,
    read_csv_rows,
    read_json_rows,
    save_image,
)
from tests.integration import test_custom_models, test_wandb
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.training import target_image_loading
from ttp_lightning.training.checkpoints import AtomicCheckpointIO
from ttp_lightning.training.target_outputs import precompute_target_data

STORED = Path(__file__).parents[1] / "stored"
MULTI_OVERRIDES = (
    *("method=ttp_multi", "method.generator.tile=16", "method.int8=false"),
    *SMALL_OVERRIDES,
    *NARROW_OVERRIDES,
)
task, wandb_runs = test_custom_models.task, test_wandb.wandb_runs


@pytest.fixture
def interrupt_training(invoke_command, monkeypatch):
    """Run `train` until it has saved the checkpoint of `step`."""
    save_checkpoint = AtomicCheckpointIO.save_checkpoint

    def interrupt_training(step, *overrides):
        def save_and_exit(self, checkpoint, path, **_):
            save_checkpoint(self, checkpoint, path)
            if checkpoint["global_step"] == step:
                sys.exit(143)

        with monkeypatch.context() as patch:
            patch.setattr(AtomicCheckpointIO, "save_checkpoint", save_and_exit)
            assert invoke_command("train", *overrides, "checkpoint_seconds=0").exit_code == 143

    return interrupt_training


def assert_same_generator(*directories):
    assert has_same_weights(*(load_file(f"{out}/generator.safetensors") for out in directories))


def test_train_scores_each_target_of_one_file(run_command, imagenet):
    overrides = (*MULTI_OVERRIDES, "target=[555,goose]", f"data.root={imagenet}", "data.limit=2")
    overrides += ("victims=resnet18", "method.steps_per_target=2")
    assert "over 2 targets" in run_command("train", *overrides).stdout
    (path,) = Path("outputs/2_targets").glob("ttp_multi-*/generator.safetensors")
    trained = load_generator(path)
    assert ([target.index for target in trained.targets], trained.training["steps"]) == (
        [555, 99],
        4,
    )
    # Each tile starts from an image of its own class.
    tiles = trained.perturber.generator.tile.levels[0].detach().flatten(1)
    assert tiles.std(dim=1).min() > 0.3
    assert tiles.corrcoef()[0, 1] < 0.8
    assert [row["target"] for row in read_json_rows(path.with_name("results.jsonl"))] == [555, 99]
    assert read_csv_rows(path.with_name("metrics.csv"))[-1]["val/target_rate/resnet18"]
    assert "finished already" in run_command("train", *overrides).stdout


def test_generator_learns_every_custom_class(run_command, task, wandb_runs):
    card = task / "source.yaml"
    overrides = ("method=ttp_multi", "target=all", f"discriminator={card}", f"victims={card}")
    overrides += (f"data.root={task}", "eps=96", "data.batch_size=12", "data.workers=0")
    result = run_command(
        "train", *overrides, "method.steps_per_target=80", "logger=wandb", "out=run"
    )
    assert load_generator(Path("run/generator.safetensors")).perturber.generator.tile_side == 16
    records = read_json_rows("run/results.jsonl")
    assert [record["target"] for record in records] == [0, 1, 2]
    assert all(record["clean_hits"] < record["n"] / 2 < record["hits"] for record in records)
    assert "W&B failed" not in result.stderr
    assert wandb_runs[0]["config"]["by_target"].startswith("3 targets")


def test_resumed_run_has_identical_weights(run_command, interrupt_training):
    # Three groups of unequal sizes, interrupted in the second cycle.
    overrides = (*MULTI_OVERRIDES, "target=[1,2,3,4,5]", "data.batch_size=8", "trainer.max_steps=7")
    run_command("train", *overrides, "out=reference")
    interrupt_training(4, *overrides, "out=resumed")
    assert "resuming from step 4" in run_command("train", *overrides, "out=resumed").stdout
    assert_same_generator("reference", "resumed")


@pytest.mark.parametrize("interrupted_step", [1, 4])
def test_target_images_are_loaded_at_first_step_and_after_resuming(
    run_command, interrupt_training, imagenet, monkeypatch, interrupted_step
):
    loaded_wnids = []

    def record_wnid(ensemble, images, *arguments):
        loaded_wnids.append(images.samples[0].wnid)
        return precompute_target_data(ensemble, images, *arguments)

    monkeypatch.setattr(target_image_loading, "precompute_target_data", record_wnid)
    overrides = (*MULTI_OVERRIDES, "target=[555,goose,tripod]", f"data.root={imagenet}")
    overrides += ("data.batch_size=4", "trainer.max_steps=7")
    run_command("train", *overrides, "out=reference")
    assert len(loaded_wnids) == len(set(loaded_wnids)) == 3
    loaded_wnids.clear()
    interrupt_training(interrupted_step, *overrides, "out=resumed")
    # The first target is loaded before any step.
    assert len(loaded_wnids) <= 1 + interrupted_step
    run_command("train", *overrides, "out=resumed")
    assert_same_generator("reference", "resumed")


@pytest.mark.parametrize("name", ["v4/multi", "v1/pattern"])
def test_init_adds_targets_without_changing_stored_ones(run_command, run_failing_command, name):
    init_path = STORED / f"{name}.safetensors"
    overrides = ("method=ttp_multi", *SMALL_OVERRIDES, f"init={init_path}", "target=[555,1,2]")
    assert "Add eps=16" in run_failing_command("train", *overrides, "eps=8")
    run_command("train", *overrides, "method.int8=false", "trainer.max_steps=3", "out=run")
    before, after = load_generator(init_path), load_generator(Path("run/generator.safetensors"))
    assert after.targets[:-2] == before.targets
    assert [target.index for target in after.targets[-2:]] == [1, 2]
    assert after.perturber.generator.tile.levels[0][-2:].flatten(1).any(dim=1).all()
    images = load_image_batch("coffee.png", size=32)
    for target in before.targets:
        assert torch.equal(
            *(each.select(target).perturber.propose(images) for each in (before, after))
        )


def test_two_ranks_train_different_targets_in_one_step(tmp_path):
    overrides = (*MULTI_OVERRIDES, "target=[1,2,3,4,5]", "data.batch_size=1", "method.batch_size=1")
    overrides += ("trainer.devices=2", "trainer.accelerator=cpu", "trainer.max_steps=3", "out=run")
    command = [sys.executable, "-m", "ttp_lightning.train", *overrides]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=400)
    trained = load_generator(tmp_path / "run/generator.safetensors")
    # Rank 0 has one image in each of three steps, so the other rows' gradients came from rank 1.
    assert trained.perturber.generator.tile.levels[0].flatten(1).any(dim=1).tolist() == [True] * 5


def test_two_ranks_load_target_images_of_later_groups(tmp_path, imagenet):
    overrides = (*MULTI_OVERRIDES, "target=[555,goose,tripod]", f"data.root={imagenet}")
    overrides += ("data.batch_size=2", "trainer.devices=2", "trainer.accelerator=cpu")
    command = [sys.executable, "-m", "ttp_lightning.train", *overrides, "trainer.max_steps=3"]
    subprocess.run([*command, "out=run"], cwd=tmp_path, check=True, timeout=400)
    trained = load_generator(tmp_path / "run/generator.safetensors")
    # One step moves a value by 0.05, so only an initial image gives this spread.
    assert trained.perturber.generator.tile.levels[0].flatten(1).std(dim=1).min() > 0.3


def test_custom_generator_trains_resumes_and_needs_trust(
    run_command, run_failing_command, interrupt_training
):
    config = "{_target_:tests.unit.training.test_method_defaults.TinyNet,width:2}"
    overrides = (*SMALL_OVERRIDES, "target=555", "method.int8=false", "trainer.max_steps=3")
    custom = (*overrides, f"+method.generator={config}")
    run_command("train", *custom, "victims=resnet18", "data.limit=1", "out=reference")
    interrupt_training(2, *custom, "out=resumed")
    assert "resuming from step 2" in run_command("train", *custom, "out=resumed").stdout
    assert_same_generator("reference", "resumed")

    save_image("coffee.png", Path("images/coffee.png"))
    for arguments in (
        ("train", *overrides, "init=resumed", "out=continued"),
        ("generate", "generator=resumed", "images=images", "out=perturbed"),
        ("evaluate", "generators=resumed", "victims=resnet18", "data.limit=1", "out=scored"),
    ):
        assert "trust=" in run_failing_command(*arguments)
        run_command(*arguments, "trust=resumed/generator.safetensors")
    continued = load_generator(Path("continued/generator.safetensors"), trust=True)
    assert continued.perturber.generator.network[0].out_channels == 2
    assert (
        len(read_csv_rows("perturbed/manifest.csv"))
        == len(read_json_rows("scored/results.jsonl"))
        == 1
    )
