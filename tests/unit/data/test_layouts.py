"""ImageNet in each published layout, including parquet and tar shards."""

import sys

import pytest

from tests.datasets import (
    BY_WNID,
    write_class_name_directories,
    write_devkit,
    write_devkit_archive,
    write_flat_validation,
    write_kaggle,
    write_parquet,
    write_parquet_subset,
    write_webdataset,
)
from tests.factories import FIRE_TRUCK
from ttp_lightning.core.errors import Unavailable, UserError
from ttp_lightning.data.splits import DataPaths, select_training_images, select_validation_images

INSTALL_HINT = r"00001\.parquet requires pyarrow.*pip install '\.\[parquet\]'"


def read_contents(root):
    images = select_training_images(DataPaths(root=str(root)), BY_WNID[FIRE_TRUCK], None, None, 0)
    return [
        sorted((sample.wnid, sample.open().tobytes()) for sample in image_set.samples)
        for image_set in (images.sources, images.targets, images.validation)
    ]


@pytest.mark.parametrize(
    "write_layout",
    [
        write_kaggle,
        write_devkit,
        write_devkit_archive,
        write_parquet,
        write_parquet_subset,
        write_webdataset,
        write_class_name_directories,
    ],
)
def test_layout_yields_same_pixels_and_labels(imagenet, tmp_path, write_layout):
    write_layout(imagenet, tmp_path / "root")
    assert read_contents(tmp_path / "root") == read_contents(imagenet)
    # The second read uses the shard indices that the first one cached.
    assert read_contents(tmp_path / "root") == read_contents(imagenet)


def test_flat_validation_requires_labels(imagenet, tmp_path):
    write_flat_validation(imagenet, tmp_path / "val")
    with pytest.raises(UserError, match="ILSVRC2012_devkit_t12"):
        select_validation_images(DataPaths(root=str(tmp_path)))
    assert len(select_validation_images(DataPaths(root=str(tmp_path), labels="ignore"))) == 6


def test_read_shards_reports_truncated_shard(imagenet, tmp_path):
    write_webdataset(imagenet, tmp_path / "root")
    shard = tmp_path / "root/imagenet1k-validation-00.tar"
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"validation-00\.tar is damaged"):
        select_validation_images(DataPaths(root=str(shard.parent)))


def test_parquet_labels_follow_permuted_class_names(imagenet, tmp_path):
    write_parquet(imagenet, tmp_path / "root", names=list(reversed(BY_WNID)))
    assert read_contents(tmp_path / "root") == read_contents(imagenet)


def test_parquet_without_pyarrow_reports_install_command(imagenet, tmp_path, monkeypatch):
    write_parquet(imagenet, tmp_path / "root")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(Unavailable, match=INSTALL_HINT):
        select_validation_images(DataPaths(root=str(tmp_path / "root")))


def test_parquet_with_cached_index_reports_install_command(imagenet, tmp_path, monkeypatch):
    write_parquet(imagenet, tmp_path / "root")
    images = select_validation_images(DataPaths(root=str(tmp_path / "root")))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(Unavailable, match=INSTALL_HINT):
        images.samples[0].open()


def test_webdataset_does_not_require_pyarrow(imagenet, tmp_path, monkeypatch):
    write_webdataset(imagenet, tmp_path / "root")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert read_contents(tmp_path / "root") == read_contents(imagenet)
