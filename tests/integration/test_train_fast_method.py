"""ttp_fast: the pattern's initialization, other surrogates, and the cache of target outputs."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import timm
from PIL import Image
from safetensors.torch import load_file

from tests.factories import SMALL_OVERRIDES, has_same_weights, load_image, save_image
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.training import target_outputs

ZERO_LR_OVERRIDES = (*SMALL_OVERRIDES, "trainer.max_steps=1", "method.optimizer.lr=0")


def load_tile(directory):
    tile = load_generator(Path(directory, "generator.safetensors")).perturber.generator.tile
    return tile(1, tile.side, tile.side)[0].detach()


def test_photo_start_selects_most_typical_target_image(run_command):
    for index in range(3):
        save_image("motorcycle_left.png", Path(f"targets/{index}.png"), margin=index)
    save_image("coins.png", Path("targets/0_outlier.png"))
    Image.new("RGB", (300, 300)).save("targets/blank.png")
    run_command("train", "target=moped", *ZERO_LR_OVERRIDES, "data.target=targets", "out=run")
    image = load_image("motorcycle_left.png")
    side, (width, height) = image.height * 224 / 256, image.size
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    tile = load_tile("run").permute(1, 2, 0)
    expected = np.asarray(image.resize(tile.shape[:2], box=box))
    assert np.corrcoef(tile.flatten(), expected.flatten())[0, 1] > 0.6

    run_command(
        "train",
        "target=moped",
        *ZERO_LR_OVERRIDES,
        "data.target=targets",
        "method.photo_start=0",
        "out=blank",
    )
    run_command(
        "train", "target=moped", *ZERO_LR_OVERRIDES, "data.target=targets", "init=blank", "out=warm"
    )
    assert not load_tile("blank").any()
    assert not load_tile("warm").any()


def test_photo_start_from_blank_image_gives_zero_tile(run_command):
    Path("targets").mkdir()
    Image.new("RGB", (300, 300), "white").save("targets/blank.png")
    run_command("train", "target=555", *ZERO_LR_OVERRIDES, "data.target=targets", "out=run")
    assert load_tile("run").abs().max() < 0.01


@pytest.mark.parametrize(
    "name", ["test_vit.r160_in1k", "test_convnext.r160_in1k", "test_efficientnet.r160_in1k"]
)
def test_ttp_fast_trains_against_other_architectures(run_command, monkeypatch, imagenet, name):
    # Random weights suffice, so nothing is downloaded.
    create_model = timm.create_model
    monkeypatch.setattr("ttp_lightning.models.registry.fetch_weights", lambda config: {})
    monkeypatch.setattr(timm, "create_model", lambda name, **arguments: create_model(name))
    overrides = (f"discriminator={name}", f"data.root={imagenet}", "method.photo_start=0.01")
    run_command(
        "train",
        "target=555",
        *SMALL_OVERRIDES,
        *overrides,
        "data.size=224",
        "trainer.max_steps=3",
        "out=run",
    )
    assert load_tile("run").abs().mean() > 0.05


def test_target_outputs_are_cached_until_images_change(run_command, monkeypatch):
    for index in range(3):
        save_image("motorcycle_left.png", Path(f"targets/{index}.png"), margin=9 * index)
    compute_spy = Mock(wraps=target_outputs.compute_target_outputs)
    monkeypatch.setattr(target_outputs, "compute_target_outputs", compute_spy)

    def train_weights(out, *overrides):
        run_command(
            "train",
            "target=moped",
            *SMALL_OVERRIDES,
            "trainer.max_steps=2",
            "data.target=targets",
            *overrides,
            f"out={out}",
        )
        return load_file(f"{out}/generator.safetensors")

    first = train_weights("first")
    assert has_same_weights(train_weights("repeated"), first)
    assert compute_spy.call_count == 1
    save_image("coffee.png", Path("targets/1.png"))
    assert not has_same_weights(train_weights("changed"), first)
    train_weights("fewer", "method.target_images=2")
    assert [len(call.args[1]) for call in compute_spy.call_args_list] == [3, 3, 2]
