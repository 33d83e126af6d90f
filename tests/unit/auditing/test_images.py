"""The separation of training and validation images."""

import shutil
from collections import Counter

import pytest
from PIL import Image

from tests.unit.auditing.factories import CLASSES
from ttp_lightning.auditing.images import link_training_images, read_splits, sample_training_images
from ttp_lightning.config.schema import AuditDataSettings
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.content_digests import compute_content_digests
from ttp_lightning.data.splits import DataPaths


def write_images(directory, count, blue=0):
    for label, name in enumerate(["cat", "dog", "a b"]):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            Image.new("RGB", (4, 4), (label, index, blue)).save(directory / name / f"{index}.png")


def select_images(root, limit=1000):
    images = read_splits(AuditDataSettings(root=str(root)), CLASSES, 0)
    training = sample_training_images(images.training, images.validation, CLASSES.targets, limit, 0)
    return training, images


def get_labels_by_digest(images):
    digests = compute_content_digests(images.samples).tolist()
    return {digest: sample.wnid for digest, sample in zip(digests, images.samples, strict=True)}


@pytest.mark.parametrize("subdirectory", ["", "train"])
def test_dataset_without_validation_split_holds_out_third_of_each_class(tmp_path, subdirectory):
    write_images(tmp_path / subdirectory, 9)
    training, images = select_images(tmp_path)
    assert images.is_holdout
    assert list(Counter(sample.wnid for sample in images.validation.samples).values()) == [3] * 3
    assert len(training) == 18
    assert get_labels_by_digest(training).keys().isdisjoint(get_labels_by_digest(images.validation))


def test_copy_of_validation_image_is_not_trained_on(tmp_path):
    write_images(tmp_path / "train", 4)
    write_images(tmp_path / "val", 2, blue=1)
    shutil.copy(tmp_path / "val/cat/0.png", tmp_path / "train/dog/copy.png")
    training, images = select_images(tmp_path)
    assert (len(training), len(images.validation), images.is_holdout) == (12, 6, False)
    assert "dog/copy.png" not in {sample.name for sample in training.samples}
    assert Counter(sample.wnid for sample in select_images(tmp_path, 6)[0].samples)["cat"] == 2


def test_links_keep_content_and_labels_after_dataset_moves(tmp_path):
    write_images(tmp_path / "old", 6)
    first = link_training_images(select_images(tmp_path / "old")[0], CLASSES, tmp_path / "out")
    training, _ = select_images((tmp_path / "old").rename(tmp_path / "new"))
    assert link_training_images(training, CLASSES, tmp_path / "out") == first
    linked = DataPaths().create_reader(CLASSES.name).read_directory(first, "data.target", "train")
    assert get_labels_by_digest(linked) == get_labels_by_digest(training)


def test_unlabelled_images_raise_user_error(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "image.png")
    with pytest.raises(UserError, match="labelled images"):
        read_splits(AuditDataSettings(val=str(tmp_path)), CLASSES, 0)
