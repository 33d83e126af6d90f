"""Process-level behavior: signals, a full disk, several ranks and start-up."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.factories import (
    NARROW_OVERRIDES,
    SMALL_OVERRIDES,
    has_same_weights,
    read_csv_rows,
    read_json_rows,
)
from ttp_lightning.evaluation.evaluator import Evaluator
from ttp_lightning.training.checkpoints import AtomicCheckpointIO

TIMEOUT_SECONDS = 200
TRAIN_COMMAND = [sys.executable, "-m", "ttp_lightning.train"]
TRAIN_OVERRIDES = (
    "target=555",
    *SMALL_OVERRIDES,
    "method=ttp",
    *NARROW_OVERRIDES,
    "trainer.max_steps=30",
    "data.workers=1",
)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL], ids=lambda signum: signum.name)
def test_interrupted_run_resumes_to_identical_weights(run_command, signum):
    run_command("train", *TRAIN_OVERRIDES, "out=reference")
    command = [*TRAIN_COMMAND, *TRAIN_OVERRIDES, "out=resumed", "checkpoint_seconds=0"]
    with subprocess.Popen(command, start_new_session=True) as process:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not Path("resumed/checkpoints/last.ckpt").exists() and process.poll() is None:
            if time.monotonic() > deadline:
                os.killpg(process.pid, signal.SIGKILL)
                pytest.fail(f"No checkpoint was written within {TIMEOUT_SECONDS} s.")
            time.sleep(0.01)
        os.killpg(process.pid, signum)
    assert process.returncode == (130 if signum == signal.SIGINT else -signum)
    assert not Path("resumed/generator.safetensors").exists()

    assert "resuming from step" in run_command("train", *TRAIN_OVERRIDES, "out=resumed").stdout
    assert has_same_weights(
        *(load_file(f"{out}/generator.safetensors") for out in ("reference", "resumed"))
    )
    steps = [int(row["step"]) for row in read_csv_rows("resumed/metrics.csv")]
    assert steps == sorted(set(steps))
    assert steps[-1] == 30


def test_run_stopped_after_last_step_saves_without_training(run_command):
    overrides = ("target=555", *SMALL_OVERRIDES, "trainer.max_steps=2", "out=run")
    run_command("train", *overrides)
    Path("run/generator.safetensors").rename("first.safetensors")
    run_command("train", *overrides)
    assert has_same_weights(load_file("first.safetensors"), load_file("run/generator.safetensors"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_preserves_previous_checkpoint(run_command, run_failing_command, monkeypatch):
    overrides = ("target=555", *SMALL_OVERRIDES, "trainer.max_steps=4", "checkpoint_seconds=0")
    run_command("train", *overrides, "out=reference")
    original_save = AtomicCheckpointIO.save_checkpoint

    def save_to_full_disk(self, checkpoint, path, **_):
        if checkpoint["global_step"] == 3:
            Path(path).with_name(".last.ckpt.partial").symlink_to("/dev/full")
        original_save(self, checkpoint, path)

    with monkeypatch.context() as patch:
        patch.setattr(AtomicCheckpointIO, "save_checkpoint", save_to_full_disk)
        assert "No space left" in run_failing_command("train", *overrides, "out=resumed")
    assert "resuming from step 2" in run_command("train", *overrides, "out=resumed").stdout
    assert has_same_weights(
        *(load_file(f"{out}/generator.safetensors") for out in ("reference", "resumed"))
    )


def test_run_stopped_in_final_evaluation_completes_it(run_command, invoke_command, monkeypatch):
    overrides = (
        "target=555",
        *SMALL_OVERRIDES,
        "trainer.max_steps=1",
        "victims=resnet18",
        "data.limit=1",
    )
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "run", lambda *_: sys.exit(143))
        assert invoke_command("train", *overrides, "out=run").exit_code == 143
    first = load_file("run/generator.safetensors")
    assert "Sample check" in run_command("train", *overrides, "out=run").stdout
    assert has_same_weights(first, load_file("run/generator.safetensors"))


def test_evaluate_on_two_ranks_matches_one_rank(run_command, imagenet):
    overrides = ("attack=pgd", "attack.steps=1", "discriminator=resnet18", "victims=resnet18")
    # Three batches, so that the second rank has none in the last round.
    overrides += ("target=1", f"data.root={imagenet}", "data.batch_size=2", "device=cpu")
    run_command("evaluate", *overrides, "out=one")
    argv = [
        sys.executable,
        "-m",
        "ttp_lightning.evaluate",
        *overrides,
        "trainer.devices=2",
        "out=two",
    ]
    process = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Saved") == 1
    (one_rank,), (two_ranks,) = (read_json_rows(f"{out}/results.jsonl") for out in ("one", "two"))
    inexact_fields = {"seconds": 0, "rms_change": 0, "examples": 0}
    assert one_rank | inexact_fields == two_ranks | inexact_fields
    assert one_rank["rms_change"] == pytest.approx(two_ranks["rms_change"], abs=0.01)
    assert two_ranks["n"] == 6
    assert sorted(path.name for path in Path().iterdir()) == ["one", "two"]


@pytest.mark.parametrize(
    "command", ["train", "evaluate", "generate", "export", "report", "reproduce"]
)
def test_help_does_not_import_torch(tmp_path, command):
    argv = [sys.executable, "-X", "importtime", "-m", f"ttp_lightning.{command}", "--help"]
    process = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f"python -m ttp_lightning.{command} " in process.stdout
    assert " torch\n" not in process.stderr
    assert not list(tmp_path.iterdir())


def test_train_explains_failed_weights_download(tmp_path):
    environment = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    process = subprocess.run(
        [*TRAIN_COMMAND, "target=555"],
        cwd=tmp_path,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert "could not be loaded" in process.stderr
    assert "HF_HOME" in process.stderr
    assert "Traceback" not in process.stderr
    assert not (tmp_path / "outputs").exists()
