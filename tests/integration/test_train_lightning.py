"""Callbacks, loggers, validation and `trainer.*` arguments, through the train command."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.factories import SMALL_OVERRIDES, has_same_weights, read_csv_rows, read_json_rows
from ttp_lightning.storage.generator_loading import load_generator

OVERRIDES = ("target=555", *SMALL_OVERRIDES, "out=run")
RATE_KEY = "val/target_rate/resnet18"
REPLICA_CALLBACK = """
import torch
from pytorch_lightning import Callback

class SaveReplica(Callback):
    def on_train_end(self, trainer, module):
        state = {"step": torch.tensor(trainer.global_step), **dict(module.named_parameters())}
        torch.save(state, f"rank{trainer.global_rank}.pt")
"""


def test_early_stopping_finishes_run_logged_to_tensorboard(run_command, imagenet):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    overrides = (*OVERRIDES, "victims=resnet18", f"data.val={imagenet}/val", "data.limit=2")
    overrides += ("logger=tensorboard", "trainer.max_steps=50", "trainer.val_check_interval=2")
    overrides += ("callbacks=early_stopping", "+callbacks.early_stopping.min_delta=200")
    overrides += ("+callbacks.lr._target_=pytorch_lightning.callbacks.LearningRateMonitor",)
    overrides += ("+method.scheduler._target_=torch.optim.lr_scheduler.StepLR",)
    overrides += ("+method.scheduler.step_size=2", "trainer.log_every_n_steps=2")
    assert "Stopped early at step 8" in run_command("train", *overrides).stdout
    assert load_generator(Path("run/generator.safetensors")).training["steps"] == 8
    rows, (record,) = read_csv_rows("run/metrics.csv"), read_json_rows("run/results.jsonl")
    assert float(rows[-1][RATE_KEY]) == 100 * record["hits"] / record["n"]
    assert all(row["lr-Adam/pg1"] for row in rows)
    accumulator = events.EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in accumulator.Scalars(RATE_KEY)] == [2, 4, 6, 8]
    losses = [event.value for event in accumulator.Scalars("loss")]
    assert losses == pytest.approx([float(row["loss"]) for row in rows])
    assert "finished already" in run_command("train", *overrides).stdout


def test_early_stopping_monitors_loss_without_victims(run_command):
    overrides = ("callbacks=early_stopping", "callbacks.early_stopping.monitor=loss", "logger=csv")
    overrides += ("+callbacks.early_stopping.min_delta=1e6", "trainer.val_check_interval=1")
    run_command("train", *OVERRIDES, *overrides, "trainer.max_steps=50")
    logged = read_csv_rows("run/csv/version_0/metrics.csv")
    assert [row["step"] for row in logged if row["loss"]] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.callbacks=[]", "+callbacks.NAME._target_"),
        ("trainer.min_epochs=2", "trainer.min_steps"),
        ("trainer.strategy=ddp_spawn", "whole generator"),
        ("trainer.val_check_interval=5", "victims is empty"),
        ("victims=resnet18 trainer.val_check_interval=1.5", "batch count"),
        (
            "victims=resnet18 trainer.val_check_interval=3 trainer.accumulate_grad_batches=2",
            "multiple",
        ),
        ("callbacks=early_stopping", "needs a model in victims"),
        ("+callbacks.x._target_=torch.nn.ReLU", "not a pytorch_lightning.Callback"),
        ("+callbacks.x._target_=pytorch_lightning.callbacks.Timer", "trainer.max_time"),
        ("+logger._target_=torch.nn.ReLU", "not a subclass"),
        ("+method.optimizer.momentum=0.9", "method.optimizer._target_"),
        ("+method.scheduler._target_=torch.optim.lr_scheduler.CosineAnnealingLR", "T_max"),
        ("+method.scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", "monitor"),
    ],
)
def test_train_rejects_ineffective_option(run_failing_command, overrides, message):
    assert message in run_failing_command("train", *OVERRIDES, *overrides.split())
    assert not Path("run").exists()


def test_two_ranks_in_one_slurm_task_stay_identical_under_time_limit(tmp_path, imagenet):
    (tmp_path / "replicas.py").write_text(REPLICA_CALLBACK)
    overrides = (*OVERRIDES, "victims=resnet18", f"data.val={imagenet}/val", "data.limit=2")
    overrides += ("trainer.accelerator=cpu", "trainer.devices=2", "trainer.max_time=00:00:00:02")
    overrides += ("trainer.val_check_interval=3", "+callbacks.save._target_=replicas.SaveReplica")
    slurm_variables = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_JOB_NAME": "test"}
    process = subprocess.run(
        [sys.executable, "-m", "ttp_lightning.train", *overrides, "logger=csv"],
        cwd=tmp_path,
        env=os.environ | slurm_variables,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert process.returncode == 0, process.stderr
    assert has_same_weights(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2)))
    assert load_generator(tmp_path / "run/generator.safetensors").training["ranks"] == 2
    assert read_csv_rows(tmp_path / "run/metrics.csv")[-1][RATE_KEY]
    assert [path.name for path in (tmp_path / "run/csv").iterdir()] == ["version_0"]
