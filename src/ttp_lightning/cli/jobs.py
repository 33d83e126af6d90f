"""Running one job of a command under Hydra."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import hydra
from omegaconf import DictConfig

from ttp_lightning.cli.command_line import CommandLine, patch_help_formatter
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import COMMAND_SCHEMAS, read_settings
from ttp_lightning.config.search_path import include_bundled_configs
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.sweep_state import FINISHED, write_status


@dataclass(frozen=True)
class Command:
    """A command whose module is imported only once its options are valid, since it loads torch.

    The module defines `run_<name>(settings)` and, if `has_job_check`, also
    `check_job(settings, dataset_cache)`, which validates a job and returns whether it is finished.
    """

    module_name: str
    has_job_check: bool = False

    @property
    def name(self) -> str:
        return self.module_name.rpartition(".")[2]

    def read_settings(self, config: DictConfig) -> Any:
        return read_settings(config, COMMAND_SCHEMAS[self.name])

    def run(self, settings: Any) -> None:
        getattr(self._import_module(), f"run_{self.name}")(settings)

    def check_job(self, settings: Any, dataset_cache: dict[Any, Any]) -> bool:
        return self.has_job_check and self._import_module().check_job(settings, dataset_cache)

    def _import_module(self) -> ModuleType:
        return import_module(self.module_name)


def run_with_hydra(
    config_name: str, command_line: CommandLine, task: Callable[[DictConfig], None]
) -> None:
    """Call `task` with the composed config of each job that `command_line` describes."""
    # Hydra parses sys.argv, and Lightning starts the other ranks with it.
    sys.argv[1:] = command_line.format_arguments()
    with patch_help_formatter(), include_bundled_configs():
        hydra.main(str(get_config_directory()), config_name, version_base="1.3")(task)()


def run_job(command: Command, config: DictConfig, job_index: int | None) -> int:
    """Run one job and return its exit code. `job_index` is None outside a sweep."""
    try:
        command.run(command.read_settings(config))
    except Exception as error:
        if job_index is not None:
            write_status(job_index, f"failed: {format_error(error)}")
        if os.environ.get("HYDRA_FULL_ERROR") == "1" or not isinstance(error, UserError | OSError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    if job_index is not None:
        write_status(job_index, FINISHED)
    return 0
