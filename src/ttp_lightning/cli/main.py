"""The entry function of every command."""

import os
import sys
from dataclasses import replace

from omegaconf import DictConfig

from ttp_lightning.cli.arguments import convert_arguments
from ttp_lightning.cli.command_line import CommandLine
from ttp_lightning.cli.jobs import Command, run_job, run_with_hydra
from ttp_lightning.cli.sweep import run_sweep
from ttp_lightning.config.reference import format_help
from ttp_lightning.config.schema import list_forwarded_prefixes
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import get_cache_directory
from ttp_lightning.core.sweep_state import JOB_VARIABLE

HELP_FLAGS = {"--help", "-h"}


def run_command(module_name: str, has_job_check: bool = False) -> None:
    """Run the jobs in sys.argv, and exit if one fails. See `Command` for the parameters."""
    command = Command(module_name, has_job_check)
    if HELP_FLAGS.intersection(sys.argv):
        print(format_help(command.name))
        return
    # torch reads both on import. Huge pages make large activations cheaper to allocate.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(get_cache_directory() / "compiled"))
    try:
        exit_code = _run_jobs(command, sys.argv[1:])
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        exit_code = error.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        exit_code = 130
    if exit_code:
        sys.exit(exit_code)


def _run_jobs(command: Command, arguments: list[str]) -> int:
    command_line = CommandLine.parse(arguments)
    forwarded_prefixes = list_forwarded_prefixes() if command.name == "reproduce" else ()
    overrides = convert_arguments(command_line.overrides, command_line.is_sweep, forwarded_prefixes)
    command_line = replace(command_line, overrides=overrides)
    if command_line.is_sweep and command_line.runs_jobs:
        run_sweep(command, command_line)
        return 0
    # The launcher sets the variable if this process is a job of a sweep.
    job_index = int(os.environ[JOB_VARIABLE]) if JOB_VARIABLE in os.environ else None
    exit_codes: list[int] = []

    def run_task(config: DictConfig) -> None:
        exit_codes.append(run_job(command, config, job_index))

    run_with_hydra(command.name, command_line, run_task)
    return max(exit_codes, default=0)
