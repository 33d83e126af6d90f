import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher
from safetensors.torch import load_file

from tests.factories import NARROW_OVERRIDES, SMALL_OVERRIDES, has_same_weights, read_json_rows
from ttp_lightning.storage.generator_loading import load_generator

SHORT_RUN = (*SMALL_OVERRIDES, "trainer.max_steps=2", "out=all")
LONG_RUN = (
    "target=555",
    *SMALL_OVERRIDES,
    "method=ttp",
    *NARROW_OVERRIDES,
    "trainer.max_steps=40",
    "trainer.log_every_n_steps=1",
)
SWEEP_ARGV = [sys.executable, "-m", "ttp_lightning.train", "-m"]


def load_generators():
    return [load_generator(path) for path in sorted(Path("all").glob("*/*/generator.safetensors"))]


def wait_for_logged_step(process, timeout=300):
    """Return the directory of the first run that logs a step. Its signal handlers are then set."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        for path in Path("all").glob("*/*/metrics.csv"):
            if len(path.read_text().splitlines()) > 1:
                return path.parent
        assert process.poll() is None
        time.sleep(0.01)
    process.terminate()
    pytest.fail(f"No step was logged within {timeout} seconds.")


def test_sweep_with_one_invalid_job_starts_none(run_failing_command):
    message = run_failing_command("train", "target=paper10,fire_truk", *SHORT_RUN, "-m")
    assert "1 of 11 jobs cannot run" in message
    assert "target=555" in message
    assert not Path("all").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", *SHORT_RUN, "trainer.devices=4", "trainer.num_nodes=2"),
        ("evaluate", "attack=noise", "victims=resnet18"),
    ],
    ids=["train", "evaluate"],
)
def test_slurm_sweep_submits_gpu_jobs_from_machine_without_gpu(
    invoke_command, monkeypatch, arguments
):
    submitted = []

    def record_jobs(launcher, job_overrides, initial_job_idx):
        submitted.extend(job_overrides)
        return [JobReturn(status=JobStatus.COMPLETED) for _ in job_overrides]

    monkeypatch.setattr(SlurmLauncher, "launch", record_jobs)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    arguments = (*arguments, "-m", "target=555", "seed=0,1", "trainer.accelerator=gpu")
    assert "2 of 2 jobs cannot run" in invoke_command(*arguments).stderr
    assert "cannot run" not in invoke_command(*arguments, "hydra/launcher=slurm").stderr
    assert len(submitted) == 2


def test_sweep_isolates_failure_and_reruns_only_unfinished_jobs(invoke_command):
    options = ("-m", "target=555", "method.terms.match.weight=nan,1")
    result = invoke_command("train", *options, *SHORT_RUN, "hydra.launcher.jobs=2")
    assert result.exit_code == 1
    assert re.search(r"weight=nan +failed: Loss or weights are NaN or infinite", result.stdout)
    assert re.search(r"weight=1 +finished\n", result.stdout)
    assert len(load_generators()) == 1
    result = invoke_command("train", *options, *SHORT_RUN, "hydra/launcher=basic")
    assert re.search(r"weight=1 +finished before\n", result.stdout)


def test_sweep_trains_each_target_on_two_ranks(run_command):
    ranks = ("trainer.accelerator=cpu", "trainer.devices=2")
    result = run_command("train", "-m", "target=goose,cannon", *ranks, *SHORT_RUN)
    assert result.stdout.count("finished") == 2
    actual = [(trained.target.index, trained.training["ranks"]) for trained in load_generators()]
    assert actual == [(471, 2), (99, 2)]
    assert [path.name for path in Path().iterdir()] == ["all"]


def test_parallel_jobs_append_to_one_results_file(run_command, imagenet):
    options = ("attack=noise", "target=555", "victims=resnet18", f"data.root={imagenet}", "out=.")
    run_command("evaluate", "-m", "eps=4,8", *options, "hydra.launcher.jobs=2")
    assert sorted(record["eps"] for record in read_json_rows("results.jsonl")) == [4, 8]


def test_sweep_applies_override_to_each_attack(run_command, imagenet):
    options = ("attack.steps=1", "target=555", "victims=resnet18", "discriminator=resnet18")
    options += (f"data.root={imagenet}", "data.limit=1", "noise_control=false", "out=.")
    run_command("evaluate", "-m", "attack=mim,logit", *options, "hydra/launcher=basic")
    assert [record["attack"] for record in read_json_rows("results.jsonl")] == ["mim", "logit"]


def test_method_sweep_accepts_key_missing_from_default_method(run_command):
    options = (
        "target=555",
        *NARROW_OVERRIDES,
        "method.generator.dropout=0.25",
        "hydra/launcher=basic",
    )
    run_command("train", "-m", "method=ttp,ttp_released", *options, *SHORT_RUN)
    actual = {
        trained.method: trained.perturber.design["generator"]["dropout"]
        for trained in load_generators()
    }
    assert actual == {"ttp": 0.25, "ttp_released": 0.25}


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg], ids=["process", "group"])
def test_sigterm_checkpoints_running_job_and_starts_no_other(tmp_path, monkeypatch, send_signal):
    monkeypatch.chdir(tmp_path)
    argv = [*SWEEP_ARGV, *LONG_RUN, "seed=0,1", "out=all", "checkpoint_seconds=999"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        wait_for_logged_step(process)
        send_signal(process.pid, signal.SIGTERM)
        process.wait()
        checkpoint_paths = list(Path("all").glob("*/*/checkpoints/last.ckpt"))
        stdout = process.stdout.read()
    assert process.returncode == 128 + signal.SIGTERM
    assert re.search(r"seed=0 +stopped with status 143\n.*seed=1 +unfinished", stdout)
    assert len(checkpoint_paths) == 1


def test_forked_job_ends_with_same_weights_as_single_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A thread pool that was started before the fork would deadlock.
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    overrides = ("target=555", *SHORT_RUN)
    subprocess.run([*SWEEP_ARGV, *overrides, "seed=0,1"], check=True, timeout=600)
    subprocess.run([*SWEEP_ARGV[:-1], *overrides, "seed=1", "out=single"], check=True)
    expected = load_file("single/generator.safetensors")
    paths = Path("all").glob("*/*/generator.safetensors")
    assert sorted(has_same_weights(load_file(path), expected) for path in paths) == [False, True]


def test_importing_commands_does_not_query_cuda():
    """A process that is forked after such a query cannot use CUDA, or select its own GPU."""
    script = """
import importlib, os, pkgutil, torch
torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = lambda: os._exit(1)
from ttp_lightning import commands
for module in pkgutil.iter_modules(commands.__path__, "ttp_lightning.commands."):
    importlib.import_module(module.name)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_requeued_submitit_job_ends_with_same_weights(run_command, cache_directory):
    run_command("train", *LONG_RUN, "out=uninterrupted")
    argv = [
        *SWEEP_ARGV,
        *LONG_RUN,
        "out=all",
        "checkpoint_seconds=999",
        "hydra/launcher=submitit_local",
    ]
    with subprocess.Popen(argv) as process:
        directory = wait_for_logged_step(process)
        descendants = psutil.Process(process.pid).children(recursive=True)
        (job,) = (child for child in descendants if not child.children())
        job.send_signal(signal.SIGUSR2)
    assert process.returncode == 0
    assert any(
        "resuming from step" in log.read_text() for log in cache_directory.rglob("*_log.out")
    )
    assert has_same_weights(
        *(load_file(f"{out}/generator.safetensors") for out in ("uninterrupted", directory))
    )


def test_reproduce_trains_two_rank_run_in_subprocess(run_command):
    row = "{label: Ours, discriminator: resnet18, method: ttp_fast}"
    Path("custom.yaml").write_text(
        f"{{title: Custom, target: 1, victims: [resnet18], rows: [{row}]}}"
    )
    overrides = ("trainer.max_steps=1", "data.size=32", "data.limit=1", "device=cpu")
    run_command("reproduce", "experiment=custom.yaml", *overrides, "trainer.devices=2", "out=out")
    assert read_json_rows("out/results.jsonl")[0]["variant"]["images_per_step"] == 8
