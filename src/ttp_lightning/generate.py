"""python -m ttp_lightning.generate --help"""

from omegaconf import DictConfig

from ttp_lightning.cli.main import run_command, suspend_gc
from ttp_lightning.config.schema import GenerateSettings, read_settings


def main(config: DictConfig) -> None:
    settings = read_settings(config, GenerateSettings)
    with suspend_gc():
        from ttp_lightning.commands.generate import generate

    generate(settings)


if __name__ == "__main__":
    run_command("generate", main)
