"""python -m ttp_lightning.export --help"""

from omegaconf import DictConfig

from ttp_lightning.cli.main import run_command, suspend_gc
from ttp_lightning.config.schema import ExportSettings, read_settings


def main(config: DictConfig) -> None:
    settings = read_settings(config, ExportSettings)
    with suspend_gc():
        from ttp_lightning.commands.export import export

    export(settings)


if __name__ == "__main__":
    run_command("export", main)
