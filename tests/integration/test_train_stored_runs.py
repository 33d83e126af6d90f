"""`train` continues a stored run only for the same inputs, and never scores training images."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.factories import SMALL_OVERRIDES, read_json_rows, save_image
from ttp_lightning.storage.generator_loading import load_generator

TRAIN_OVERRIDES = ("target=555", *SMALL_OVERRIDES, "trainer.max_steps=1")
GENERATOR_PATH = Path("run/generator.safetensors")


def save_images(directory, name="astronaut.png", margins=(0, 10)):
    for index, margin in enumerate(margins):
        save_image(name, Path(directory, f"{index}.png"), margin)


@pytest.mark.parametrize("option", ["data.source", "data.target"])
def test_train_starts_new_run_for_replaced_images(run_command, option):
    save_images("images")
    run_command("train", *TRAIN_OVERRIDES, f"{option}=images")
    save_images("images", margins=(0, 20))
    assert (
        "finished already" not in run_command("train", *TRAIN_OVERRIDES, f"{option}=images").stdout
    )
    assert "finished already" in run_command("train", *TRAIN_OVERRIDES, f"{option}=images").stdout
    assert len(list(Path("outputs").rglob("generator.safetensors"))) == 2


def test_train_resumes_after_images_are_copied(run_command, invoke_command, monkeypatch):
    save_images("images")
    with monkeypatch.context() as patch:
        patch.setattr("ttp_lightning.training.run.save_figures", lambda *_: sys.exit(143))
        assert invoke_command("train", *TRAIN_OVERRIDES, "data.source=images").exit_code == 143
    shutil.copytree("images", "moved", copy_function=shutil.copyfile)
    assert (
        "resuming from step 1" in run_command("train", *TRAIN_OVERRIDES, "data.source=moved").stdout
    )


def test_train_rebuilds_truncated_generator(run_command):
    run_command("train", *TRAIN_OVERRIDES, "out=run")
    expected = load_generator(GENERATOR_PATH).compute_digest()
    GENERATOR_PATH.write_bytes(GENERATOR_PATH.read_bytes()[:-100])
    assert (
        "rebuilt from checkpoints/last.ckpt"
        in run_command("train", *TRAIN_OVERRIDES, "out=run").stdout
    )
    assert load_generator(GENERATOR_PATH).compute_digest() == expected


def test_train_reevaluates_finished_run_for_new_inputs(run_command):
    base_overrides = (*TRAIN_OVERRIDES, "victims=resnet18", "out=run")
    stdout = run_command("train", *base_overrides).stdout
    assert "Sample check on resnet18.tv_in1k" in stdout
    assert "Target rate" not in stdout
    modified_time = GENERATOR_PATH.stat().st_mtime_ns
    save_images("val")
    for overrides in ([], ["data.limit=1"], ["data.crop=resize"]):
        assert (
            "Target rate"
            in run_command("train", *base_overrides, "data.val=val", *overrides).stdout
        )
    assert "Reused 1 of 1" in run_command("train", *base_overrides, "data.val=val").stdout
    assert [
        (r["sample_check"], r["n"], r["crop"]) for r in read_json_rows("run/results.jsonl")
    ] == [*((True, 3, "auto"), (False, 2, "auto"), (False, 1, "auto"), (False, 2, "resize"))]
    assert GENERATOR_PATH.stat().st_mtime_ns == modified_time


def test_training_images_are_excluded_by_content_and_inherited(run_command):
    save_images("sources")
    save_images("targets", "motorcycle_left.png")
    save_images("val", "coffee.png")
    shutil.copy("sources/1.png", "val/source.png")
    shutil.copy("targets/0.png", "val/target.png")
    evaluation_overrides = ("victims=resnet18", "data.val=val")
    data_overrides = ("data.source=sources", "data.target=targets", "out=first")
    assert (
        "Left out 2 training images"
        in run_command("train", *TRAIN_OVERRIDES, *evaluation_overrides, *data_overrides).stdout
    )
    run_command("train", *TRAIN_OVERRIDES, "init=first", "out=second")
    shutil.rmtree("sources")
    run_command("evaluate", "generators=second", *evaluation_overrides, "out=scores")
    for directory in ("first", "scores"):
        (record,) = read_json_rows(f"{directory}/results.jsonl")
        assert (record["n"], record["excluded"], record["skipped"]) == (2, 2, 0)


def test_train_rejects_validation_set_of_only_training_images(run_failing_command):
    save_images("sources")
    shutil.copytree("sources", "val")
    overrides = ("data.source=sources", "data.val=val", "victims=resnet18", "out=run")
    assert "trained on every eligible image" in run_failing_command(
        "train", *TRAIN_OVERRIDES, *overrides
    )
    assert not Path("run").exists()
