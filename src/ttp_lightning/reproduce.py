"""python -m ttp_lightning.reproduce --help"""

from omegaconf import DictConfig

from ttp_lightning.cli.main import run_command, suspend_gc
from ttp_lightning.config.schema import ReproduceSettings, read_settings

PASSED_ON = (
    *("trainer.", "method.", "method=", "attack.", "fusion=", "compile=", "logger="),
    *(
        f"data.{name}="
        for name in ("size", "batch_size", "source_limit", "target_limit", "workers")
    ),
)


def main(config: DictConfig) -> None:
    settings = read_settings(config, ReproduceSettings)
    with suspend_gc():
        from ttp_lightning.commands.reproduce import run_reproduce

    run_reproduce(settings)


if __name__ == "__main__":
    run_command("reproduce", main, passed_on=PASSED_ON)
