"""Sweeps under any launcher: validate every job, run the unfinished ones, and print statuses."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from tabulate import tabulate

from ttp_lightning.cli.arguments import quote_text
from ttp_lightning.cli.command_line import CommandLine
from ttp_lightning.cli.job_process import start_job_process
from ttp_lightning.cli.jobs import Command, run_job, run_with_hydra
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import get_cache_directory
from ttp_lightning.core.sweep_state import (
    DIRECTORY_VARIABLE,
    FINISHED,
    FINISHED_BEFORE,
    clear_sweep_results,
    get_status_path,
    read_status,
    set_remote_validation,
    write_status,
)
from ttp_lightning.core.target_sets import TARGET_SETS

LAUNCHER_PREFIXES = ("hydra/launcher", "hydra.launcher")
# The jobs of any other launcher may run on machines with other devices.
LOCAL_LAUNCHERS = ("processes", "basic", "joblib", "submitit_local")
VALIDATION_OVERRIDE = (
    "++hydra.launcher._target_=hydra_plugins.ttp_lightning_launcher.ValidationLauncher"
)
SWEPT_GROUP = re.compile(r"(attack|method|preset|logger|callbacks)=(?:choice\()?([\w./-]+),")


@dataclass(frozen=True)
class SweepTask:
    """Hydra's task function. `ProcessLauncher` calls `start_process` instead."""

    command: Command
    config_flags: Sequence[str]

    def __call__(self, config: DictConfig) -> None:
        job_index = HydraConfig.get().job.num
        if read_status(job_index) != FINISHED_BEFORE:
            run_job(self.command, config, job_index)

    def start_process(
        self, overrides: Sequence[str], environment: Mapping[str, str]
    ) -> BaseProcess:
        """Start the job with `overrides` in a new process."""
        return start_job_process(self.command, [*self.config_flags, *overrides], environment)


@dataclass(frozen=True)
class SweepJob:
    """One job's task overrides, and its `settings` or else the `error` that they raise."""

    overrides: Sequence[str]
    is_remote: bool
    settings: Any = None
    error: str | None = None


def run_sweep(command: Command, command_line: CommandLine) -> None:
    """Run the jobs of `command_line`. Raises UserError if one is invalid or does not finish."""
    overrides = [item for each in command_line.overrides for item in _prepend_first_choice(each)]
    command_line = replace(command_line, overrides=overrides)
    if command.name == "train":
        command_line = _split_targets_into_jobs(command, command_line)
    config_flags = command_line.format_config_flags()
    job_overrides = [
        override
        for override in command_line.overrides
        if not override.lstrip("+~").startswith(LAUNCHER_PREFIXES)
    ]
    task = SweepTask(command, config_flags)
    with _set_sweep_directory(command.name, ["-m", *config_flags, *job_overrides]):
        labels = _check_jobs(command, _read_jobs(command, command_line))
        clear_sweep_results()
        try:
            run_with_hydra(command.name, command_line, task)
        finally:
            statuses = [read_status(index) or "unfinished" for index in range(len(labels))]
            rows = zip(range(len(labels)), labels, statuses, strict=True)
            print("\n" + tabulate(rows, ("job", "options", "status"), disable_numparse=True))
    if unfinished_count := sum(status not in (FINISHED, FINISHED_BEFORE) for status in statuses):
        raise UserError(
            f"{unfinished_count} of {len(labels)} jobs did not finish. "
            "Run the same command to resume."
        )


def _split_targets_into_jobs(command: Command, command_line: CommandLine) -> CommandLine:
    """Give each class of a target set a job, unless a method trains the whole set in one run."""
    expanded = list(map(_expand_target_sets, command_line.overrides))
    if expanded == command_line.overrides:
        return command_line
    jobs = _read_jobs(command, command_line)
    if any(job.settings and job.settings.method.is_multi_target for job in jobs):
        return command_line
    return replace(command_line, overrides=expanded)


def _expand_target_sets(argument: str) -> str:
    """Replace a set such as paper10 in `target=` with its classes, so that each is a job."""
    key, _, value = argument.partition("=")
    names = [name.strip("'") for name in value.split(",")]
    if key != "target" or value.startswith("[") or TARGET_SETS.keys().isdisjoint(names):
        return argument
    targets = (str(item) for name in names for item in TARGET_SETS.get(name, [quote_text(name)]))
    return f"target={','.join(dict.fromkeys(targets))}"


def _prepend_first_choice(argument: str) -> list[str]:
    """Precede a sweep over a config group with an override that selects its first choice.

    Hydra first composes the overrides with each swept group at its default, which may lack their
    keys. The single choice applies to that composition, and the sweep replaces it in the jobs.
    """
    match = SWEPT_GROUP.match(argument)
    return [f"{match[1]}={match[2]}", argument] if match else [argument]


def _read_jobs(command: Command, command_line: CommandLine) -> list[SweepJob]:
    """Compose the config of every job, without running any or importing torch."""
    jobs = []

    def read_job(config: DictConfig) -> None:
        hydra_config = HydraConfig.get()
        is_remote = hydra_config.runtime.choices["hydra/launcher"] not in LOCAL_LAUNCHERS
        job = SweepJob(list(hydra_config.overrides.task), is_remote)
        try:
            jobs.append(replace(job, settings=command.read_settings(config)))
        except (UserError, OSError) as error:
            jobs.append(replace(job, error=str(error)))

    # Selecting another launcher instead would reject the hydra.launcher.* keys of a user's config.
    overrides = [*command_line.overrides, VALIDATION_OVERRIDE]
    run_with_hydra(command.name, replace(command_line, overrides=overrides), read_job)
    return jobs


def _check_jobs(command: Command, jobs: Sequence[SweepJob]) -> list[str]:
    """Validate every job, record which are finished, and return the job labels."""
    errors = {index: job.error for index, job in enumerate(jobs) if job.error is not None}
    # `check_job` imports torch and reads files, so it waits until all options are valid.
    if not errors:
        dataset_cache: dict[Any, Any] = {}
        for job_index, job in enumerate(jobs):
            get_status_path(job_index).unlink(missing_ok=True)
            try:
                with set_remote_validation(job.is_remote):
                    if command.check_job(job.settings, dataset_cache):
                        write_status(job_index, FINISHED_BEFORE)
            except (UserError, OSError) as error:
                errors[job_index] = str(error)
    labels = _format_job_labels([job.overrides for job in jobs])
    if errors:
        raise UserError(_format_job_errors(errors, labels))
    return labels


def _format_job_labels(job_overrides: Sequence[Sequence[str]]) -> list[str]:
    """Label each job with the overrides that distinguish it from the other jobs."""
    first, *others = job_overrides
    common = set(first).intersection(*others) if others else set()
    return [
        " ".join(override.lstrip("+") for override in overrides if override not in common)
        for overrides in job_overrides
    ]


def _format_job_errors(errors: Mapping[int, str], labels: Sequence[str]) -> str:
    """List each distinct error once, with the label of the first job that has it."""
    first_labels: dict[str, str] = {}
    for job_index, message in errors.items():
        first_labels.setdefault(message, labels[job_index])
    lines = "".join(f"\n{label}: {message}" for message, label in first_labels.items())
    return f"{len(errors)} of {len(labels)} jobs cannot run, so none was started.{lines}"


@contextmanager
def _set_sweep_directory(command_name: str, arguments: Sequence[str]) -> Iterator[None]:
    """Export the state directory, which depends on `arguments` and the working directory."""
    digest = hashlib.sha256(ascii([Path.cwd(), *arguments]).encode()).hexdigest()[:8]
    directory = get_cache_directory() / "sweeps" / f"{command_name}-{digest}"
    os.environ[DIRECTORY_VARIABLE] = str(directory)
    try:
        yield
    finally:
        del os.environ[DIRECTORY_VARIABLE]
