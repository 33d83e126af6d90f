"""python -m ttp_lightning.train --help"""

from collections.abc import Callable
from functools import partial
from typing import Any

from omegaconf import DictConfig

from ttp_lightning.cli.main import run_command, suspend_gc
from ttp_lightning.config.schema import TrainSettings, read_settings


def main(config: DictConfig) -> None:
    settings = read_settings(config, TrainSettings)
    with suspend_gc():
        from ttp_lightning.commands.train import run_train

    run_train(settings)


def check(config: DictConfig, listings: dict[Any, Any]) -> Callable[[], bool]:
    return partial(_is_finished, read_settings(config, TrainSettings), listings)


def _is_finished(settings: TrainSettings, listings: dict[Any, Any]) -> bool:
    with suspend_gc():
        from ttp_lightning.commands.train import check_job

    return check_job(settings, listings)


if __name__ == "__main__":
    run_command("train", main, partial(check, listings={}))
