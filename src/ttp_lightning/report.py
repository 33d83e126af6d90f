"""python -m ttp_lightning.report --help"""

from omegaconf import DictConfig

from ttp_lightning.cli.main import run_command, suspend_gc
from ttp_lightning.config.schema import ReportSettings, read_settings


def main(config: DictConfig) -> None:
    settings = read_settings(config, ReportSettings)
    with suspend_gc():
        from ttp_lightning.commands.report import run_report

    run_report(settings)


if __name__ == "__main__":
    run_command("report", main)
