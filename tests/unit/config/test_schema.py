from dataclasses import asdict, replace
from operator import attrgetter

import pytest
from hydra import compose, initialize_config_dir

from ttp_lightning.cli.arguments import convert_arguments
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import (
    COMMAND_SCHEMAS,
    GenerateSettings,
    TrainSettings,
    list_forwarded_prefixes,
    list_unhashed_keys,
    read_settings,
)
from ttp_lightning.core.errors import UserError

TRAIN = "train target=555"
EVALUATE = "evaluate generators=outputs"
GENERATE = "generate generator=run images=images"


def parse_command_line(command_line):
    command, *arguments = command_line.split()
    prefixes = list_forwarded_prefixes() if command == "reproduce" else ()
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        config = compose(command, convert_arguments(arguments, False, prefixes))
    return read_settings(config, COMMAND_SCHEMAS[command])


@pytest.mark.parametrize(
    ("command_line", "key", "expected"),
    [
        (TRAIN, "target", ["555"]),
        (TRAIN, "victims", "auto"),
        (f"{TRAIN} victims=resnet18", "victims", ["resnet18"]),
        (f"{TRAIN} eps=16.0", "eps", 16),
        (f"{TRAIN} +eps=8", "eps", 8),
        (f"{TRAIN} seed=${{oc.env:TTP_UNSET,'7'}}", "seed", 7),
        # The run hash distinguishes 1 from 1.0.
        (f"{TRAIN} method.window=1", "method.window", 1.0),
        (f"{TRAIN} preset=ttp_small", "data.size", 64),
        (f"{TRAIN} trust=true", "trust", True),
        (f"{TRAIN} trust=false", "trust", False),
        (f"{TRAIN} trust=yes", "trust", ["yes"]),
        (EVALUATE, "eps", []),
        (f"{EVALUATE} eps=4", "eps", [4]),
        (f"{EVALUATE} per_image=yes", "per_image", True),
        (f"{EVALUATE} fail_above=0.5%", "fail_above", 0.5),
        (f"{GENERATE} crop=none", "crop", None),
        ("reproduce experiment=table1", "eps", None),
        ("reproduce experiment=table1 method=gap data.size=64", "method", "gap"),
        ("reproduce experiment=table1 method=gap data.size=64", "overrides", ["data.size=64"]),
    ],
)
def test_read_settings_normalizes_value(command_line, key, expected):
    settings = parse_command_line(command_line)
    actual = attrgetter(key)(settings)
    assert (type(actual), actual) == (type(expected), expected)
    assert asdict(replace(settings)) == asdict(settings)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        (f"{TRAIN} eps=true", "eps=True is not a budget."),
        (f"{TRAIN} method.train_eps=0.06", "method.train_eps=0.06 looks like a fraction"),
        (f"{TRAIN} seed=true", "seed=true must be an integer."),
        (f"{TRAIN} data.limit=2.0", "data.limit=2.0 must be an integer."),
        (f"{TRAIN} data.size=8", "data.size=8 must be 16 or more."),
        (f"{TRAIN} method.window=nan", "method.window=nan must be above 0."),
        (f"{TRAIN} method.fade_in=true", "method.fade_in=true must be a number."),
        (f"{TRAIN} compile=yes", "compile=yes is unknown. Use auto, true or false."),
        (f"{TRAIN} data.crop=pad", "data.crop=pad is unknown. Use auto, center or resize."),
        (f"{TRAIN} out=[a,b]", "out=[a,b] must be a single name or path."),
        (f"{TRAIN} +data.sise=64", "data.sise=64 is not an option."),
        (f"{TRAIN} ++trust=1", "trust=1 is invalid."),
        (f"{EVALUATE} per_image=t", "per_image=t must be true or false."),
        (f"{EVALUATE} ++fail_above=0.5", "fail_above=0.5 could be a fraction or a percentage."),
        (f"{GENERATE} crop=true", "crop=true is unknown."),
    ],
)
def test_read_settings_reports_invalid_value_in_one_line(command_line, expected):
    with pytest.raises(UserError) as error:
        parse_command_line(command_line)
    (message,) = str(error.value).splitlines()
    assert message.startswith(expected)


def test_list_unhashed_keys_covers_keys_of_stored_directories():
    """Hashing one of these keys would change the name of every stored directory."""
    data_keys = ("root", "source", "target", "val", "limit", "labels", "workers", "crop")
    assert set(list_unhashed_keys(TrainSettings)) >= {
        *("out", "victims", "logger", "trust", "compile", "checkpoint_seconds", "target"),
        *("discriminator", "fusion", "eps", "init", "data.batch_size"),
        *("trainer.accelerator", "trainer.log_every_n_steps"),
        *(f"data.{key}" for key in data_keys),
    }
    generate_keys = {"out", "trust", "device", "generator", "images", "eps"}
    assert set(list_unhashed_keys(GenerateSettings)) >= generate_keys
