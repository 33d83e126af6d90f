"""Reading per-image targets from label files."""

import pytest

from ttp_lightning.core.classes import IMAGENET_1K
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.folders import read_folder
from ttp_lightning.data.labels.targets import read_per_image_targets


@pytest.fixture
def read_targets(tmp_path):
    def read_targets(file_name, text, directory=""):
        (tmp_path / "images").mkdir()
        for name in ("a.png", "b.png"):
            (tmp_path / "images" / name).touch()
        (tmp_path / file_name).write_text(text)
        targets = read_per_image_targets(read_folder(tmp_path / directory, "images"), IMAGENET_1K)
        return [target.index for _, target in sorted(targets.by_name.items())]

    return read_targets


@pytest.mark.parametrize("directory", ["", "images"])
@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("images.csv", "ImageId,TrueLabel,TargetClass\nb,5,1000\na,7,1\n"),
        ("labels.csv", "filename,label,targeted_label\nb.png,5,999\na.png,7,0\n"),
        ("val_rs.csv", "filename,label,targeted_label\nb.png,5,999\na.png,7,0\n"),
        ("labels.csv", "filename,targeted_label\nb.png,toilet tissue\na.png,tench\n"),
    ],
)
def test_target_column_determines_the_first_index(read_targets, file_name, text, directory):
    assert read_targets(file_name, text, directory) == [0, 999]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filename,label\na.png,1\nb.png,2", "no label file with a TargetClass"),
        ("filename,label,targeted_label\na.png,1,2", "no target for 1 of the 2 images"),
        ("ImageId,TrueLabel,TargetClass\na,1,0\nb,1,2", "line 2: '0' is not a class.*off by one"),
        ("filename,label,targeted_label\na.png,1,2\nb.png,1,", "line 3: '' is not a class"),
    ],
)
def test_unusable_targets_are_an_error(read_targets, text, message):
    with pytest.raises(UserError, match=message):
        read_targets("labels.csv", text)
