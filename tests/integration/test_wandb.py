"""`logger=wandb`, with the real client in offline mode."""

from pathlib import Path

import pytest
import wandb

from tests.factories import (
    SMALL_OVERRIDES,
    has_same_weights,
    read_csv_rows,
    read_json_rows,
    save_image,
)
from ttp_lightning.commands.dashboard import build_workspace
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.training.checkpoints import Checkpointer

TRAIN_OVERRIDES = (
    *("target=espresso", *SMALL_OVERRIDES),
    *("trainer.max_steps=2", "trainer.log_every_n_steps=1"),
)
BLACK_BOX_VICTIM = "resnet18.a1_in1k"


@pytest.fixture
def wandb_runs(monkeypatch, cache_directory):
    """The state of each W&B run just before it is finished."""
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(cache_directory))
    snapshots, original_finish = [], wandb.Run.finish

    def record_and_finish(run, exit_code=None):
        snapshot = {name: getattr(run, name) for name in ("id", "group", "project")}
        snapshot |= {"config": dict(run.config), "summary": dict(run.summary)}
        snapshots.append({**snapshot, "exit_code": exit_code})
        original_finish(run, exit_code)

    monkeypatch.setattr(wandb.Run, "finish", record_and_finish)
    yield snapshots
    wandb.teardown()


@pytest.fixture
def validation_directory(tmp_path):
    """Four images, of which one is classified as espresso even without an attack."""
    for name in ("coffee.png", "chelsea.png", "rocket.jpg", "camera.png"):
        save_image(name, tmp_path / "val" / name)
    return tmp_path / "val"


def test_train_logs_every_dashboard_key_without_changing_weights(
    run_command, wandb_runs, validation_directory
):
    overrides = (f"victims={BLACK_BOX_VICTIM}", f"data.val={validation_directory}", "logger=wandb")
    assert "W&B failed" not in run_command("train", *TRAIN_OVERRIDES, *overrides, "out=run").stderr
    (run,) = wandb_runs
    summary = run["summary"]
    assert (run["exit_code"], run["config"]["resolved"]["eps"]) == (0, 16)
    last_row = read_csv_rows("run/metrics.csv")[-1]
    for name in ("loss", "match", "logit"):
        assert summary[name] == pytest.approx(float(last_row[name]))
    (record,) = read_json_rows("run/results.jsonl")
    assert (record["hits"], record["n"]) == (1, 4)
    for key in ("rate/black_box", "rate/resnet18_a1_in1k", "val/target_rate/resnet18_a1_in1k"):
        assert summary[key] == 25
    (log_path,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert b"generator.safetensors" in log_path.read_bytes()

    workspace = build_workspace("team", "project", [BLACK_BOX_VICTIM])
    assert workspace._to_model().model_dump_json()
    rate_panels, curves, (samples, table) = (section.panels for section in workspace.sections)
    by_target, by_victim, by_eps = rate_panels
    keys = [metric.name for metric in (*by_target.metrics, *by_victim.metrics, by_eps.y)]
    keys += [name for curve in curves for name in (curve.x, *curve.y)]
    assert summary.keys() >= {*keys, *samples.media_keys, table.table_name}
    assert run["config"].keys() >= {by_target.groupby.name, by_victim.groupby.name, by_eps.x.name}

    run_command("train", *TRAIN_OVERRIDES, "out=local")
    assert not Path("local/wandb").exists()
    generators = (load_generator(Path(out, "generator.safetensors")) for out in ("run", "local"))
    assert has_same_weights(*(trained.perturber.state_dict() for trained in generators))


def test_train_marks_crash_as_failed_and_resumes_same_run_id(
    run_command, run_failing_command, wandb_runs, monkeypatch
):
    monkeypatch.setenv("WANDB_PROJECT", "custom")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpointer, "on_train_end", lambda *_: Path("missing").read_text())
        run_failing_command("train", *TRAIN_OVERRIDES, "logger=wandb", "out=run")
    run_command("train", *TRAIN_OVERRIDES, "logger=wandb", "out=run")
    statuses = [(run["exit_code"], run["project"]) for run in wandb_runs]
    assert statuses == [(1, "custom"), (0, "custom")]
    assert wandb_runs[0]["id"] == wandb_runs[1]["id"]


def test_sweep_logs_jobs_as_runs_of_one_group(run_command, wandb_runs, validation_directory):
    overrides = ("attack=noise", "target=espresso", f"data.val={validation_directory}")
    overrides += ("victims=resnet18", "logger=wandb", "hydra/launcher=basic")
    run_command("evaluate", "-m", "eps=4,8", *overrides)
    assert [run["config"]["by_eps"] for run in wandb_runs] == [4, 8]
    assert wandb_runs[0]["id"] != wandb_runs[1]["id"]
    assert wandb_runs[0]["group"] == wandb_runs[1]["group"] != ""
    assert wandb_runs[0]["summary"]["rate/resnet18"] == 25


@pytest.mark.usefixtures("wandb_runs")
def test_train_finishes_when_wandb_init_fails(run_command, monkeypatch):
    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    result = run_command("train", *TRAIN_OVERRIDES, "logger=wandb", "out=run")
    assert result.stderr.count("W&B failed") == 1
    assert load_generator(Path("run/generator.safetensors")).training["steps"] == 2
