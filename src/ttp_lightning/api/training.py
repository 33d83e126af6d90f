"""`train`: the run of the train command, called from Python."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ttp_lightning.api.composition import compose_config, format_overrides, format_search_path
from ttp_lightning.api.generator import Generator
from ttp_lightning.api.process_state import preserve_process_state, require_current_source
from ttp_lightning.api.validation import describe_value
from ttp_lightning.cli.arguments import convert_arguments
from ttp_lightning.commands.train import complete_run, plan_runs
from ttp_lightning.config.fields import list_options
from ttp_lightning.config.name_validation import list_trainer_arguments
from ttp_lightning.config.schema import TrainSettings, read_settings
from ttp_lightning.core.errors import UserError
from ttp_lightning.storage.generator_file import read_generator_file
from ttp_lightning.training.plan import GENERATOR_FILE, TrainingPlan


def train(*overrides: str, config_dir: str | Path | None = None, **options: Any) -> Any:
    """Run or resume what the train command would, and return the saved `Generator` on the CPU.

    `overrides` are command-line arguments such as "data.size=64". `options` are the same options
    as Python values, such as `data={"size": 64}`, and take precedence. An argument of Lightning's
    Trainer needs no prefix: `max_steps=100`. `config_dir` is --config-dir.

    Returns a list of generators if the method trains a separate one for each of several targets.
    """
    arguments = [*format_search_path(config_dir), *format_arguments(overrides, options)]
    with compose_config("train", arguments) as config:
        settings = read_settings(config, TrainSettings)
    require_current_source([asdict(settings.method), settings.callbacks])
    with preserve_process_state():
        generators = [_train_generator(plan, arguments) for plan in plan_runs(settings)]
    return generators[0] if len(generators) == 1 else generators


def format_arguments(overrides: tuple[str, ...], options: Mapping[str, Any]) -> list[str]:
    """Return the Hydra overrides for the arguments of `train`."""
    for override in overrides:
        if not (isinstance(override, str) and ("=" in override or override.startswith("~"))):
            raise UserError(
                'A positional argument must be an override such as "target=goose", not '
                f"{describe_value(override)}. Use config_dir= for --config-dir, and a loop for -m."
            )
    trainer_names = set(list_trainer_arguments()) - list_options(TrainSettings).keys()
    options = {f"trainer.{k}" if k in trainer_names else k: value for k, value in options.items()}
    return [*convert_arguments(overrides, sweeping=False), *format_overrides("train", options)]


def _train_generator(plan: TrainingPlan, arguments: list[str]) -> Generator:
    starts_ranks = plan.world_size > 1 and not plan.rank.environment.creates_processes_externally
    if starts_ranks and not plan.is_finished:
        _run_in_subprocess(arguments)
    else:
        complete_run(plan)
        if plan.world_size > 1 and not starts_ranks and torch.distributed.is_initialized():
            torch.distributed.barrier()  # Global rank 0 writes the file that every rank loads.
    path = plan.output_directory / GENERATOR_FILE
    trained = read_generator_file(path, plan.settings.trust, plan.settings.method.generator)
    return Generator(trained, path=path)


def _run_in_subprocess(arguments: list[str]) -> None:
    """Lightning starts the other ranks by repeating sys.argv, which is the caller's program."""
    # With -P, modules named by `_target_` resolve on the caller's sys.path alone.
    argv = [sys.executable, "-P", "-m", "ttp_lightning.train", *arguments]
    python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with subprocess.Popen(argv, env={**os.environ, "PYTHONPATH": python_path}) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            process.terminate()  # It saves a checkpoint. kill() would leave the other ranks.
            process.wait()
            raise
    if process.returncode:
        raise UserError(f"Training exited with status {process.returncode}. See its output.")
