"""Listing, labels, shards and augmentation, through the commands."""

import shutil
from functools import wraps
from pathlib import Path

import pytest

from tests.datasets import list_image_names, write_parquet
from tests.factories import NARROW_OVERRIDES, SMALL_OVERRIDES, read_json_rows, save_image
from ttp_lightning.core.errors import UserError
from ttp_lightning.training.module import GeneratorModule


def test_train_reads_parquet_shards(run_command, imagenet, cache_directory):
    write_parquet(imagenet, Path("root"))
    options = ("trainer.max_steps=1", "victims=resnet18", "data.root=root", "out=run")
    run_command("train", "target=555", *SMALL_OVERRIDES, *options)
    (record,) = read_json_rows("run/results.jsonl")
    assert (record["n"], record["clean_correct"]) == (4, 2)
    assert len(list(cache_directory.glob("unpacked/*/*"))) == 4


def test_train_step_receives_color_augmented_view(run_command, monkeypatch):
    step_batches, training_step = [], GeneratorModule.training_step

    @wraps(training_step)
    def record_batch(module, batch, *args, **kwargs):
        step_batches.append(batch)
        return training_step(module, batch, *args, **kwargs)

    monkeypatch.setattr(GeneratorModule, "training_step", record_batch)
    grayscale_override = "method.views.augmented.greyscale_probability=1"
    run_command(
        "train",
        "target=555",
        "method=ttp",
        *SMALL_OVERRIDES,
        *NARROW_OVERRIDES,
        grayscale_override,
        "trainer.max_steps=1",
    )
    center_crops, augmented = step_batches[-1]["views"].values()
    assert (augmented == augmented[:, :1]).all()
    assert not (center_crops == center_crops[:, :1]).all()


def test_evaluate_rejects_one_based_labels_on_ten_images(run_failing_command):
    for index in range(10):
        save_image("camera.png", Path(f"val/{index}.jpg"), margin=index)
    tripod_index = 872
    Path("val.txt").write_text("".join(f"{index}.jpg {tripod_index + 1}\n" for index in range(10)))
    options = ("attack=noise", "target=555", "discriminator=resnet18", "victims=resnet18")
    assert "off by one" in run_failing_command("evaluate", *options, "data.val=val")


def test_read_folder_omits_outputs_of_every_command(run_command):
    save_image("coins.png", Path("coins.jpg"))
    run_command("train", "target=555", *SMALL_OVERRIDES, "trainer.max_steps=1", "out=run")
    run_command("generate", "generator=run", "images=.", "out=pairs")
    for _ in range(2):
        run_command("evaluate", "generators=run", "victims=resnet18", "data.val=.", "out=.")
    run_command("report", "results=.", "out=report")
    shutil.copytree("report", "copy", ignore=shutil.ignore_patterns(".*"))
    Path("latest").symlink_to("pairs/adversarial")
    for pattern in ("run/*.png", "gallery/*.png", "report/*.png", "pairs/clean/*.png"):
        assert list(Path().glob(pattern))
    assert list_image_names(".") == ["coins.jpg"]
    assert {record["n"] for record in read_json_rows("results.jsonl")} == {1}
    assert list_image_names("pairs/adversarial") == ["coins.png"]
    assert list_image_names("gallery") == sorted(path.name for path in Path("gallery").iterdir())
    with pytest.raises(UserError, match="only images that ttp_lightning wrote"):
        list_image_names("pairs")
