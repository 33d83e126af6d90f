"""Method options that depend on the generator, the input size and the device."""

from dataclasses import asdict, replace

import pytest
import torch
from hydra import compose, initialize_config_dir

from tests.custom_task import write_card
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import TrainSettings, read_settings
from ttp_lightning.core.errors import UserError
from ttp_lightning.storage import migrations
from ttp_lightning.training.method_defaults import (
    resolve_run_length,
    resolve_settings,
    select_batch_size,
)

TINY_NET = f"{__name__}.TinyNet"


class TinyNet(torch.nn.Sequential):
    def __init__(self, width=4, kernel_size=3):
        super().__init__(
            torch.nn.Conv2d(3, width, kernel_size, padding="same"), torch.nn.Conv2d(width, 3, 1)
        )


def compose_settings(*overrides):
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        return read_settings(compose("train", ["target=0", *overrides]), TrainSettings)


@pytest.fixture
def resolve_geometry(tmp_path):
    def resolve_geometry(size, *overrides, stored=None):
        card = write_card(tmp_path / f"{size}.yaml", factory="mine:build", size=size)
        settings = compose_settings(f"discriminator={card}", *overrides)
        method = resolve_settings(settings, None, stored or {}).method
        return method.generator["tile"], method.window

    return resolve_geometry


@pytest.mark.parametrize(
    ("size", "expected"),
    [(32, (16, 1)), (96, (48, 1)), (160, (80, 0.7)), (224, (96, 0.5)), (448, (192, 0.5))],
)
def test_tile_and_window_follow_custom_input_size(resolve_geometry, size, expected):
    assert resolve_geometry(size) == pytest.approx(expected)


def test_scaling_keeps_overrides_and_stored_runs(resolve_geometry):
    assert resolve_geometry(96, "method.generator.tile=64", "method.window=0.75") == (64, 0.75)
    assert resolve_geometry(96, "+method.auto_scale=false") == (96, 0.5)
    stored_method = asdict(compose_settings().method)
    assert resolve_geometry(96, stored={"method": stored_method}) == (96, 0.5)
    assert resolve_geometry(96, stored={"method": stored_method | {"auto_scale": False}}) == (48, 1)
    settings = compose_settings("data.size=96")
    assert resolve_settings(settings, None, {}).method.generator == settings.method.generator


@pytest.mark.parametrize(
    ("override", "arguments"),
    [
        (f"+method.generator={{_target_:{TINY_NET},width:8}}", {"width": 8}),
        (f"+method.generator={{_target_:{TINY_NET},width:null,kernel_size:5}}", {"kernel_size": 5}),
    ],
)
def test_custom_generator_drops_inherited_keys(override, arguments):
    method = resolve_settings(compose_settings(override), None, {}).method
    assert (method.generator, method.photo_start) == ({"_target_": TINY_NET, **arguments}, None)
    with pytest.raises(UserError, match="class-conditioned"):
        resolve_settings(compose_settings("method=ttp_multi", override), None, {})


def test_stored_config_cannot_supply_generator_code():
    settings = compose_settings()
    stored = asdict(settings.method) | {"revision": 1, "generator": {"_target_": "evil.Net"}}
    assert resolve_settings(settings, None, {"method": stored}).method.generator["tile"] == 96


def test_ttp_multi_inherits_ttp_fast_and_its_archived_defaults():
    fast, multi = (
        asdict(compose_settings(f"method={n}").method) for n in ("ttp_fast", "ttp_multi")
    )
    changed = {"name", "generator", "optimizer", "cuda_batch_size", "steps", "steps_per_target"}
    assert {key for key in fast if fast[key] != multi[key]} == changed
    assert multi["steps_per_target"] == fast["steps"]
    defaults = migrations.read_current_defaults("ttp_multi")
    assert defaults == {key: multi[key] for key in defaults}
    assert migrations.read_archived_defaults("ttp_multi", 3)["generator"]["conditioned"]


@pytest.mark.parametrize(
    ("is_cuda", "target_count", "rank_count", "expected"),
    [
        (False, 1000, 1, 4),
        (True, 1000, 1, 256),
        (True, 10, 1, 160),
        (True, 10, 4, 40),
        (True, 1, 8, 4),
    ],
)
def test_default_batch_keeps_images_per_target(is_cuda, target_count, rank_count, expected):
    method = compose_settings("method=ttp_multi").method
    assert select_batch_size(method, is_cuda, target_count, rank_count) == expected
    images_per_step = expected * rank_count
    steps = resolve_run_length(method, target_count, images_per_step).steps
    assert steps * images_per_step == 6000 * 4 * target_count
    assert resolve_run_length(replace(method, steps=7), target_count, images_per_step).steps == 7
