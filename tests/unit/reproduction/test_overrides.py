import pytest
from hydra import compose, initialize_config_dir

from ttp_lightning.cli.arguments import convert_arguments
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import (
    ReproduceSettings,
    TrainSettings,
    list_forwarded_prefixes,
    read_settings,
)
from ttp_lightning.core.budget import Budget
from ttp_lightning.reproduction.experiment import Row
from ttp_lightning.reproduction.overrides import RowComposer


@pytest.fixture(autouse=True)
def hydra_context():
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        yield


def parse_argv(command, schema, argv, forwarded_prefixes=()):
    return read_settings(
        compose(command, convert_arguments(argv, False, forwarded_prefixes)), schema
    )


def create_composer(*argv):
    argv = ["experiment=table1", *argv]
    return RowComposer(parse_argv("reproduce", ReproduceSettings, argv, list_forwarded_prefixes()))


@pytest.mark.parametrize("trust", ["false", "true", "[resnet50_sin,my weights.pth]"])
def test_train_arguments_give_equal_settings_in_process_and_as_argv(trust):
    root = "/data/it's [a,b] = c"
    composer = create_composer(f"data.root={root}", f"trust={trust}", "trainer.devices=2", "seed=3")
    row = Row("Ours", ["resnet18", "resnet50"], method="ttp", options=["method.epochs=1"])
    arguments = composer.compose_training(row, Budget(8)).replace_values(target=555, out="1e3")
    settings = arguments.build_settings()
    assert settings == parse_argv("train", TrainSettings, arguments.format_argv())
    assert (settings.data.root, settings.seed, settings.eps, settings.out) == (root, 3, 8, "1e3")
    assert (settings.trainer["devices"], settings.method.epochs) == (2, 1)
    assert (settings.discriminator, settings.victims) == (["resnet18", "resnet50"], [])


def test_compose_training_prefers_user_overrides_to_row_options_and_device():
    composer = create_composer("method.epochs=2", "trainer.accelerator=cpu", "attack.steps=1")
    row = Row("Ours", method="ttp", options=["method.epochs=1"])
    settings = composer.compose_training(row, Budget(16)).replace_values(target=1).build_settings()
    assert (settings.method.epochs, settings.trainer["accelerator"]) == (2, "cpu")
    assert composer.unused_overrides == ["attack.steps=1"]
    assert composer.compose_attack(Row("MIM", attack="mim"))["steps"] == 1
    assert composer.unused_overrides == []
