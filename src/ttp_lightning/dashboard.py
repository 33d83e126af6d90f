"""python -m ttp_lightning.dashboard --help"""

from omegaconf import DictConfig

from ttp_lightning.cli.main import run_command, suspend_gc
from ttp_lightning.config.schema import DashboardSettings, read_settings


def main(config: DictConfig) -> None:
    settings = read_settings(config, DashboardSettings)
    with suspend_gc():
        from ttp_lightning.commands.dashboard import dashboard

    dashboard(settings)


if __name__ == "__main__":
    run_command("dashboard", main)
