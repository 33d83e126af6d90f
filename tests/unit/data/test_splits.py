"""Selecting source, target and validation images."""

import pytest

from tests.factories import FIRE_TRUCK, save_image
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.splits import DataPaths, select_training_images
from ttp_lightning.data.starter import HELD_OUT_IMAGES, TRAINING_IMAGE_WEIGHTS


def select_images(target=555, **paths):
    paths = DataPaths(**{name: str(path) for name, path in paths.items()})
    return select_training_images(paths, get_class_table().resolve(target), 50, 50, seed=0)


def list_names(images):
    return [sample.name for sample in images.samples]


def test_sources_exclude_target_class(imagenet):
    images = select_images(root=imagenet)
    assert {sample.wnid for sample in images.sources.samples} == {"n01855672", "n04485082"}
    assert [sample.wnid for sample in images.targets.samples] == [FIRE_TRUCK] * 2
    assert images.validation.directory == imagenet / "val"


def test_sources_exclude_nested_target_and_validation_directories(tmp_path):
    for name in ("a.jpg", "trucks/b.jpg", "held out/c.jpg", "._a.jpg"):
        save_image("coins.png", tmp_path / name)
    images = select_images(source=tmp_path, target=555, val=tmp_path / "held out")
    assert list_names(images.sources) == ["a.jpg", "trucks/b.jpg"]
    paths = DataPaths(source=str(tmp_path), target=str(tmp_path / "trucks"))
    images = select_training_images(paths, get_class_table().resolve(555), None, None, 0)
    assert list_names(images.sources) == ["a.jpg", "held out/c.jpg"]


def test_root_without_target_class_is_rejected(imagenet):
    with pytest.raises(UserError, match="n03888257 is missing"):
        select_images("parachute", root=imagenet)


def test_starter_validation_is_disjoint_from_sources():
    assert not TRAINING_IMAGE_WEIGHTS.keys() & set(HELD_OUT_IMAGES)
    images = select_images()
    assert {sample.file_name for sample in images.sources.samples} == TRAINING_IMAGE_WEIGHTS.keys()
    assert tuple(sample.name for sample in images.validation.samples) == HELD_OUT_IMAGES
