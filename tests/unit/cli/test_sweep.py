"""Sweeps whose jobs only record their settings. Subprocesses and the scheduler are replaced."""

from multiprocessing import Pipe
from types import SimpleNamespace

import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher

from ttp_lightning.cli.jobs import Command
from ttp_lightning.core.sweep_state import (
    FINISHED,
    JOB_VARIABLE,
    is_remote_validation,
    write_status,
)

CONFIG_FILES = {
    "method/my-method.yaml": "defaults: [ttp, _self_]\nname: mine",
    "primary.yaml": "defaults: [train, _self_]\neps: 8",
    "cluster.yaml": (
        "defaults: [train, override hydra/launcher: slurm, _self_]\n"
        "hydra: {launcher: {partition: gpus}}"
    ),
    "grid.yaml": (
        "defaults: [train, _self_]\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '3,4'}}}"
    ),
}


@pytest.fixture
def jobs(tmp_path, monkeypatch, run_command):
    """The settings of each job that ran, and `is_remote_validation()` in each job's check."""
    for name, content in CONFIG_FILES.items():
        (path := tmp_path / "my configs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    jobs = SimpleNamespace(settings=[], remote_flags=[])
    monkeypatch.setattr(Command, "run", lambda _, settings: jobs.settings.append(settings))
    monkeypatch.setattr(
        Command, "check_job", lambda *_: jobs.remote_flags.append(is_remote_validation())
    )

    # A closed pipe is ready, like the sentinel of a process that has ended.
    sentinel, writer = Pipe(duplex=False)
    writer.close()

    def run_in_process(command, arguments, environment):
        GlobalHydra.instance().clear()
        with monkeypatch.context() as context:
            context.setenv(JOB_VARIABLE, environment[JOB_VARIABLE])
            run_command(command.name, *arguments)
        return SimpleNamespace(exitcode=0, sentinel=sentinel)

    monkeypatch.setattr("ttp_lightning.cli.sweep.start_job_process", run_in_process)
    return jobs


@pytest.mark.parametrize("launcher", ["processes", "basic"])
@pytest.mark.parametrize(
    ("before", "between", "after", "expected_eps"),
    [
        (["--config-dir", "my configs", "-m"], [], [], None),
        ([], ["-cd", "my configs"], ["--multirun"], None),
        (["-m"], ["hydra.searchpath=['file://my configs']"], [], None),
        (["-cn", "primary"], ["-m"], ["--config-dir=my configs"], 8),
        (["hydra.mode=MULTIRUN"], ["--config-path", "my configs"], ["--config-name=primary"], 8),
    ],
    ids=["config-dir", "interleaved", "searchpath", "config-name", "config-path"],
)
def test_sweep_passes_hydra_flags_to_jobs(
    run_command, jobs, launcher, before, between, after, expected_eps
):
    overrides = ("target=555", f"hydra/launcher={launcher}")
    run_command("train", *before, "method=my-method,gap", *between, *overrides, *after)
    assert [settings.method.name for settings in jobs.settings] == ["mine", "gap"]
    assert [settings.eps for settings in jobs.settings] == 2 * [expected_eps]
    assert jobs.remote_flags == [False, False]


def test_search_path_override_keeps_bundled_presets(run_command, jobs):
    run_command("train", "target=555", "hydra.searchpath=[file://.]", "preset=ttp_small")
    assert [settings.method.name for settings in jobs.settings] == ["ttp_small"]


def test_sweep_runs_parameters_of_user_config(run_command, run_failing_command, jobs):
    arguments = ("-cd", "my configs", "-cn", "grid", "target=555")
    assert "Add -m" in run_failing_command("train", *arguments)
    run_command("train", *arguments, "-m")
    assert [settings.seed for settings in jobs.settings] == [3, 4]


def test_sweep_validates_jobs_as_remote_if_user_config_selects_slurm(
    run_command, jobs, monkeypatch
):
    partitions = []

    def launch(launcher, job_overrides, initial_job_idx):
        partitions.append(launcher.params["partition"])
        write_status(0, FINISHED)
        return [JobReturn(status=JobStatus.COMPLETED)]

    monkeypatch.setattr(SlurmLauncher, "launch", launch)
    run_command("train", "-m", "-cd", "my configs", "-cn", "cluster", "target=555")
    assert (jobs.remote_flags, partitions) == ([True], ["gpus"])
    assert not is_remote_validation()


def test_sweep_expands_target_set_into_jobs(run_command, jobs):
    run_command("train", "-m", "target=paper10", "hydra/launcher=basic")
    assert len({str(settings.target) for settings in jobs.settings}) == 10


def test_sweep_keeps_target_set_in_one_job_for_many_target_method(run_command, jobs):
    run_command(
        "train", "-m", "target=paper10", "method=ttp_multi", "seed=0,1", "hydra/launcher=basic"
    )
    assert [settings.target for settings in jobs.settings] == 2 * [["paper10"]]
