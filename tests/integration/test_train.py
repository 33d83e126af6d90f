"""The train command: its output, its files and its determinism."""

import shlex
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import yaml
from PIL import Image
from safetensors import safe_open

from tests.factories import (
    NARROW_OVERRIDES,
    SMALL_OVERRIDES,
    has_same_weights,
    read_csv_rows,
    read_json_rows,
    save_image,
)
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.training import run

TRAIN_OVERRIDES = ("target=fire_truck", *SMALL_OVERRIDES, "trainer.max_steps=2")


def load_run(directory):
    return load_generator(Path(directory, "generator.safetensors"))


def test_train_prints_plan_and_writes_run_files(run_command, imagenet):
    overrides = ("target=fire_truck", "trainer.max_steps=2", f"data.val={imagenet}/val")
    result = run_command("train", *overrides)
    for text in (
        "ttp_fast",
        "starter",
        "derived",
        "resnet50.tv_in1k",
        "eps=16",
        "Precision",
        "Time",
    ):
        assert text in result.stdout
    assert "Training 100%" in result.stderr
    assert "Target rate on densenet121.tv_in1k, not seen in training" in result.stdout
    assert f"Scored on 4 images in {imagenet}/val" in result.stdout

    (out,) = Path("outputs/555_fire_engine").iterdir()
    assert [path.name for path in Path().iterdir()] == ["outputs"]
    with safe_open(out / "generator.safetensors", "pt") as file:
        expected = {"target": "555", "eps": "16", "method": "ttp_fast", "format_version": "1"}
        assert file.metadata().items() >= {**expected, "discriminator": "resnet50.tv_in1k"}.items()
        assert file.metadata()["smoothing"] == "null"
    assert yaml.safe_load((out / "config.yaml").read_text())["target"] == ["fire_truck"]
    assert read_csv_rows(out / "metrics.csv")[-1]["step"] == "2"
    assert all(Image.open(out / name).width > 500 for name in ("curves.png", "samples.png"))
    assert (out / "checkpoints/last.ckpt").stat().st_size < 4_000_000

    _, _, module, *next_arguments = shlex.split(result.stdout.splitlines()[-1])
    run_command(module.removeprefix("ttp_lightning."), *next_arguments)
    (repeated,), (final,) = (
        read_json_rows(Path(directory, "results.jsonl"))
        for directory in ("outputs/evaluation", out)
    )
    for field in ("n", "hits", "clean_correct", "generator_digest", "images_digest"):
        assert repeated[field] == final[field]

    modified_times = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    assert "finished already" in run_command("train", *overrides).stdout
    assert modified_times == {path: path.stat().st_mtime_ns for path in out.rglob("*")}


def test_ttp_fast_moves_held_out_images_to_target(run_command):
    for name in ("coffee.png", "rocket.jpg", "camera.png"):
        for margin in range(0, 150, 15):
            save_image(name, Path(f"val/{name}-{margin}.png"), margin)
    overrides = ("data.size=224", "trainer.max_steps=250", "data.val=val", "victims=[resnet18]")
    run_command("train", "target=parachute", *SMALL_OVERRIDES, *overrides, "out=run")
    (record,) = read_json_rows("run/results.jsonl")
    assert record["clean_hits"] == 0
    assert record["hits"] >= 6
    assert record["white_box"]


def test_ttp_loss_decreases(run_command):
    overrides = ("method=ttp", *NARROW_OVERRIDES, "method.optimizer.lr=0.01", "eps=255")
    run_command(
        "train", "target=555", *SMALL_OVERRIDES, *overrides, "trainer.max_steps=40", "out=run"
    )
    first, *_, last = read_csv_rows("run/metrics.csv")
    assert float(last["loss"]) < 0.8 * float(first["loss"])
    terms = sum(float(last[name]) for name in ("match", "match_aug", "neighbourhood"))
    assert terms == pytest.approx(float(last["loss"]), rel=1e-4)


def test_train_neither_updates_nor_saves_surrogate(run_command, imagenet, resnet18, monkeypatch):
    save_spy = Mock(wraps=run.save_trained_generator)
    monkeypatch.setattr(run, "save_trained_generator", save_spy)
    run_command(
        "train",
        *TRAIN_OVERRIDES,
        "method=ttp_released",
        *NARROW_OVERRIDES,
        f"data.root={imagenet}",
        "out=run",
    )
    surrogate = save_spy.call_args.args[1].surrogate
    expected = resnet18.optimize_for(Hardware.select())
    assert has_same_weights(surrogate.members[0].state_dict(), expected.state_dict())
    assert all(parameter.grad is None for parameter in surrogate.parameters())
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert all(name.startswith("perturber.generator.") for name in checkpoint["state_dict"])
    # Two steps of three views, and no update from the profiling passes.
    assert checkpoint["state_dict"]["perturber.generator.stem.1.num_batches_tracked"] == 6
    assert (load_run("run").training["train_eps"], load_run("run").budget.levels) == (10, 16)


def test_bf16_loss_approximates_fp32_loss(run_command, monkeypatch):
    monkeypatch.setattr("ttp_lightning.core.hardware._has_native_bf16", lambda device: True)
    overrides = (*TRAIN_OVERRIDES, "method=ttp", *NARROW_OVERRIDES, "method.generator.dropout=0")
    assert "bf16 on" in run_command("train", *overrides, "out=bf16").stdout
    assert "fp32 on" in run_command("train", *overrides, "precision=fp32", "out=fp32").stdout
    bf16_loss, fp32_loss = (
        float(read_csv_rows(f"{out}/metrics.csv")[0]["loss"]) for out in ("bf16", "fp32")
    )
    assert bf16_loss != fp32_loss
    assert bf16_loss == pytest.approx(fp32_loss, rel=0.03)


def test_activation_checkpointing_gives_identical_weights(run_command, monkeypatch):
    overrides = (*TRAIN_OVERRIDES, "method=ttp_released", *NARROW_OVERRIDES)
    run_command("train", *overrides, "out=default")
    monkeypatch.setattr("ttp_lightning.training.activation_checkpointing.CPU_ACTIVATION_BYTES", 0)
    run_command("train", *overrides, "out=checkpointed")
    assert load_run("checkpointed").training["flops"] > 1.1 * load_run("default").training["flops"]
    assert load_run("checkpointed").compute_digest() == load_run("default").compute_digest()


def test_seed_determines_weights(run_command):
    run_command("train", *TRAIN_OVERRIDES, "out=first")
    run_command("train", *TRAIN_OVERRIDES, "data.workers=1", "out=repeated")
    run_command("train", *TRAIN_OVERRIDES, "seed=1", "out=other")
    assert (
        load_run("first").compute_digest()
        == load_run("repeated").compute_digest()
        != load_run("other").compute_digest()
    )


def test_trainer_limit_replaces_method_limit(run_command):
    run_command(
        "train",
        "target=0",
        *SMALL_OVERRIDES,
        "method.steps=1",
        "trainer.max_time=00:00:00:02",
        "out=timed",
    )
    assert load_run("timed").training["steps"] > 1
    assert load_run("timed").training["seconds"] >= 2
    overrides = (
        "trainer.max_epochs=2",
        "data.source_limit=12",
        "trainer.accumulate_grad_batches=2",
    )
    for reuse, steps in (("null", 3), (4, 12)):
        run_command(
            "train",
            "target=0",
            *SMALL_OVERRIDES,
            *overrides,
            f"method.reuse={reuse}",
            f"out={steps}",
        )
        metadata = load_run(str(steps)).training
        assert (metadata["steps"], metadata["epochs"]) == (steps, 2)


def test_train_rejects_changed_settings_in_existing_run(run_command, run_failing_command):
    run_command("train", *TRAIN_OVERRIDES, "out=run")
    original_digest = load_run("run").compute_digest()
    assert "eps: 16 there, 8 now" in run_failing_command(
        "train", *TRAIN_OVERRIDES, "eps=8", "out=run"
    )
    assert (
        "finished already"
        in run_command("train", *TRAIN_OVERRIDES, "target=555", "eps=16", "out=run").stdout
    )
    assert load_run("run").compute_digest() == original_digest


@pytest.mark.parametrize("name", ["config.yaml", "metrics.csv", "generator.safetensors"])
def test_train_does_not_overwrite_user_file(run_failing_command, name):
    Path(name).write_text("user_file: true")
    assert name in run_failing_command("train", *TRAIN_OVERRIDES, "out=.")
    assert Path(name).read_text() == "user_file: true"


def test_train_writes_one_directory_per_target(run_command):
    run_command(
        "train", "target=[goose,cannon]", *SMALL_OVERRIDES, "trainer.max_steps=1", "out=all"
    )
    paths = sorted(Path("all").glob("*/*/generator.safetensors"))
    assert [load_generator(path).target.index for path in paths] == [471, 99]
    assert [path.name for path in Path().iterdir()] == ["all"]


def test_train_reports_corrupt_image_once_and_continues(run_command):
    save_image("coins.png", Path("my images (2024), été/good.jpg"))
    Path("my images (2024), été/bad.jpg").write_text("not an image")
    result = run_command("train", *TRAIN_OVERRIDES, "data.source=my images (2024), été", "out=run")
    assert result.stderr.count("bad.jpg") == 1
    assert load_run("run").training["steps"] == 2


def test_diverged_run_saves_no_generator(run_failing_command):
    assert "finite" in run_failing_command(
        "train", *TRAIN_OVERRIDES, "method.terms.match.weight=nan", "out=run"
    )
    assert not Path("run/generator.safetensors").exists()


def test_flops_of_drawn_surrogates_are_their_mean(run_command):
    def count_flops(name, surrogates):
        overrides = (*SMALL_OVERRIDES, "trainer.max_steps=1", "fusion=draw", f"out={name}")
        run_command("train", "target=555", *overrides, f"discriminator=[{surrogates}]")
        return load_run(name).training["flops"]

    small, large = count_flops("small", "resnet18"), count_flops("large", "resnet50")
    assert large > 1.5 * small
    assert count_flops("both", "resnet18,resnet50") == pytest.approx((small + large) / 2)
