"""Labels from directory names and label files. Listing decodes no image, so most are empty."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import create_files
from tests.factories import save_image
from ttp_lightning.core.classes import IMAGENET_1K, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.splits import DataPaths, select_training_images, select_validation_images

TARGETS = get_class_table().targets
CUSTOM_TABLE = json.dumps(["dog", "cat", "bird"])
VAL_IMAGES = ("ILSVRC2012_val_00000001.JPEG", "ILSVRC2012_val_00000002.JPEG")


def read_indices(directory, table=IMAGENET_1K, option="val"):
    """Return the class index, or None, of each image by its name."""
    images = select_validation_images(DataPaths(**{option: str(directory)}), table)
    by_wnid = get_class_table(table).by_wnid
    return {
        sample.name: by_wnid[sample.wnid].index if sample.wnid else None
        for sample in images.samples
    }


def read_benchmark_indices(directory, name, content):
    for image in ("a.png", "é.png"):
        save_image("coins.png", directory / "images" / image)
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    indices = list(read_indices(directory).values())
    assert list(read_indices(directory / "images").values()) == indices
    return indices


@pytest.mark.parametrize(
    "expected",
    [
        {"tench": 0, "harp": 594, "harmonica": 593, "missile": 657, "tub": 876},
        {"crane bird": 134, "crane": 517, "maillot": 638, "maillot_tank_suit": 639},
        {"Cardigan Welsh corgi": 264, "cardigan": 474},
        {"134_crane": 134, "0517-crane": 517, "tench, Tinca tinca": 0},
        {"n02012849-crane": 134, "n01440764": 0, "parachute": 701},
        {"0": 0, "10": 10, "2": 2, "0701": 701, "999": 999},
        {
            "imagenetv2-matched-frequency-format-val/10": 10,
            "imagenetv2-matched-frequency-format-val/2": 2,
        },
        {"day/goose": 99, "night/goose": 99, "night/parachute": 701},
        {"library/goose": 99, "library/parachute": 701},
        {"parachute": 701},
        {"n01440764": 0, "unsorted": None},
        {"holiday": None, "desk": None, "family": None},
        {"2024/05": None, "2024/06": None},
        {"2023": None, "2024": None},
    ],
)
def test_class_directories_provide_labels(tmp_path, expected):
    expected = {f"{directory}/a.jpg": index for directory, index in expected.items()}
    create_files(tmp_path, expected)
    assert read_indices(tmp_path) == expected


def test_class_directories_cover_imagenet_by_first_lemmas(tmp_path):
    """Two pairs of classes have the same first lemma; WordNet ids in file names separate them."""
    expected = {f"{target.lemmas[0]}/{target.wnid}_1.JPEG": target.index for target in TARGETS}
    create_files(tmp_path, expected)
    assert read_indices(tmp_path) == expected


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["tench", "crane"], "'crane', which is ambiguous.*134_crane or 517_crane"),
        (["tench", "maillot"], "638_maillot or 639_maillot"),
        (["tench", "goose", "parachutes"], "'parachutes', which is not among"),
        (["1", "2", "1000"], "'1000'.*from 0 to 999"),
    ],
)
def test_class_directories_reject_unresolved_name(tmp_path, directories, message):
    create_files(tmp_path, [f"{directory}/a.jpg" for directory in directories])
    with pytest.raises(UserError, match=message):
        read_indices(tmp_path)
    images = select_validation_images(DataPaths(val=str(tmp_path), labels="ignore"))
    assert [sample.wnid for sample in images.samples] == [None] * len(directories)


@pytest.mark.parametrize("option", ["val", "root"])
@pytest.mark.parametrize("table", [IMAGENET_1K, CUSTOM_TABLE])
def test_numbered_directories_are_indices(tmp_path, option, table):
    create_files(tmp_path, expected := {"0/a.jpg": 0, "2/a.jpg": 2})
    assert read_indices(tmp_path, table, option) == expected


def test_training_images_use_class_name_directories(tmp_path):
    create_files(tmp_path, [f"{name}/a.jpg" for name in ("goose", "harp", "tench")])
    for paths in (DataPaths(str(tmp_path)), DataPaths(None, str(tmp_path), str(tmp_path))):
        images = select_training_images(paths, TARGETS[594], None, None, 0)
        assert [sample.name for sample in images.targets.samples] == ["harp/a.jpg"]
        assert [sample.name for sample in images.sources.samples] == ["goose/a.jpg", "tench/a.jpg"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("val.txt", "a 1.jpg 0\nb.jpg 999\n"),
        ("val/val.txt", "\ufeffImages\r\n\r\na 1.jpg\t0\r\nb.jpg   999.0 \r\n"),
        ("val.txt", '"a 1.jpg","0"\n"b.jpg","999"'),
        ("meta/val.txt", "val/a 1.jpg 0\nval/b.jpg 999\n"),
        ("val_map.txt", "/mnt/old/a 1.jpg 0\n/mnt/old/b.jpg 999\n"),
        ("val_list.txt", ".\\val\\a 1.JPEG tench\n.\\val\\b.JPEG toilet tissue\n"),
        ("labels.txt", "a 1.jpg n01440764 0 0 9 9\nb n15075141\n"),
        ("val_rs.csv", "filename,label\na 1.jpg,1\nb.jpg,1000\n"),
        ("val/metadata.csv", "file_name,label\na 1.jpg,tench\nb.jpg,999\n"),
        ("val/annotations.tsv", "id\timage\tclass\n7\ta 1.jpg\t0\n8\tb.jpg\t999\n"),
    ],
)
def test_label_file_provides_labels(tmp_path, name, content):
    expected = {"a 1.jpg": 0, "b.jpg": 999}
    create_files(tmp_path, [f"val/{image}" for image in expected], {name: content})
    assert read_indices(tmp_path / "val") == expected
    assert read_indices(tmp_path, option="root") == expected
    assert list(read_indices(tmp_path).values()) == [0, 999]


@given(
    st.dictionaries(
        st.from_regex(r"[a-z0-9][a-z0-9 _.]{0,5}", fullmatch=True), st.integers(0, 999), min_size=1
    ),
    st.sampled_from([" ", "\t", ",", ";", "  ", ", "]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_label_list_round_trips(indices, separator, newline):
    expected = {f"{stem}.jpg": index for stem, index in indices.items()}
    text = newline.join(f"{name}{separator}{index}" for name, index in expected.items())
    with tempfile.TemporaryDirectory() as directory:
        create_files(Path(directory, "val"), expected, {"val.txt": text})
        assert read_indices(Path(directory, "val")) == expected


@pytest.mark.parametrize("table", [IMAGENET_1K, json.dumps(["n03444034", "n04067472"])])
def test_tiny_imagenet_is_labeled(tmp_path, table):
    wnids = ["n04067472", "n03444034"]
    rows = [f"val_{index}.JPEG\t{wnid}\t0\t32\t44\t62\n" for index, wnid in enumerate(wnids)]
    create_files(
        tmp_path,
        [f"val/images/val_{index}.JPEG" for index in range(2)]
        + [f"train/{wnid}/images/{wnid}_0.JPEG" for wnid in wnids],
        {"val/val_annotations.txt": "".join(rows), "wnids.txt": "\n".join(wnids)},
    )
    for directory in ("val", "val/images"):
        images = select_validation_images(DataPaths(val=str(tmp_path / directory)), table)
        assert [sample.wnid for sample in images.samples] == wnids
    target = get_class_table(table).resolve("go-kart")
    images = select_training_images(DataPaths(root=str(tmp_path)), target, None, None, 0)
    image_sets = (images.sources, images.targets, images.validation)
    actual = [[sample.wnid for sample in image_set.samples] for image_set in image_sets]
    assert actual == [wnids[:1], wnids[1:], wnids]


def test_label_files_are_selected_by_split_and_must_agree(tmp_path):
    label_files = {"train_labels.txt": "a.jpg 1", "test.txt": "a.jpg 2", "val.txt": "a.jpg 3"}
    create_files(tmp_path, ["train/a.jpg", "test/a.jpg", "val/a.jpg"], label_files)
    indices = [read_indices(tmp_path / split)["a.jpg"] for split in ("train", "test", "val")]
    assert indices == [1, 2, 3]
    create_files(tmp_path, [], {"val_rs.csv": "filename,label\na.jpg,3"})
    with pytest.raises(UserError, match=r"val\.txt and .*val_rs\.csv assign a\.jpg different"):
        read_indices(tmp_path / "val")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("val.txt", "{a} 1\n{b} 1000", "line 2.*off by one: renumber them from 0"),
        ("val_rs.csv", "filename,label\n{a},0\n{b},5", "line 2.*off by one: renumber them from 1"),
        ("val.txt", "other.jpg 1", "lists none of the images"),
        ("val_rs.csv", "label\n1\n2", "lists none of the images"),
        ("val.txt", "{a} 1", "no label for ILSVRC2012_val_00000002"),
        ("val.txt", "{a} 1\n{b} crane", "line 2.*134_crane or 517_crane"),
        ("val.txt", "1 {a}\n2 {b}", "cannot be read"),
        ("val.txt", "65\n970\n", "cannot be read"),
        ("val.txt", "a 1".encode("utf-16"), "UTF-8"),
        ("val.csv", "x,y\n{a},1\n{b},2", "no header"),
        ("ILSVRC2012_validation_ground_truth.txt", "490\n361\n171\n", "cannot be read"),
        ("val/labels.json", '{{"{a}": 1, "{b}": 2}}', "cannot be read"),
        ("val/labels.xlsx", b"PK", "cannot be read"),
        ("val/predictions.csv", "filename,label\n{a},1\n{b},2", "not named like a label file"),
        ("list.txt", "{a} 1\n{b} 2", "not named like a label file"),
    ],
)
def test_label_file_rejects_unusable_labels(tmp_path, name, content, message):
    if isinstance(content, str):
        content = content.format(a=VAL_IMAGES[0], b=VAL_IMAGES[1])
    create_files(tmp_path, [f"val/{image}" for image in VAL_IMAGES], {name: content})
    with pytest.raises(UserError, match=message):
        read_indices(tmp_path / "val")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "filename,label,targeted_label\na.png,0,5\né.png,999,6\n"),
        ("Labels.CSV", "\ufeffLABEL; File Name \r\n;\r\n0.0;a.png\r\n\r\n999,00; é.png\r\n;\r\n"),
        ("labels.csv", 'sep=,\nMy images\n"filename"\t"label"\ra.png\ttench\ré.png\tn15075141'),
        (
            "images.csv",
            "ImageId,URL,TrueLabel,TargetClass\né,x,1\u202f000,3\na,y,1,4\nmissing,z,7,7",
        ),
    ],
)
def test_label_table_accepts_spreadsheet_dialects(tmp_path, name, content):
    assert read_benchmark_indices(tmp_path, name, content) == [0, 999]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.png,0\né.png,1", "no header"),
        ("filename,label\na.png,0\né.png,1000", "line 3: '1000'.*0 to 999"),
        ("ImageId,TrueLabel\na,0\né,1", "line 2: '0'.*1 to 1000"),
        ("filename,label\na.png,0\né.png,", "line 3"),
        ("filename,label\na.png,0\na.png,1", "another label"),
        ("filename,label\na.png,0", "no label for .*é.png"),
        ("filename,label\né.png,0".encode("cp1252"), "UTF-8"),
    ],
)
def test_label_table_rejects_invalid_content(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_benchmark_indices(tmp_path, "labels.csv", content)


def test_label_search_ignores_files_without_labels(tmp_path):
    contents = {
        "val.txt": "a.jpg\ntest.jpg\n",
        "labels.csv": "filename,label\nother.jpg,1",
        "test_notes.txt": "é".encode("cp1252"),
        "val/labels.txt": "tench\ngoldfish\n",
        "val/test.txt": "0 0.5 0.5 0.1 0.1",
        "val/metadata.csv": "file_name,width\na.jpg,5\ntest.jpg,7",
        "val/README.txt": "a.jpg shows a goose",
    }
    create_files(tmp_path, ["val/a.jpg", "val/test.jpg"], contents)
    assert read_indices(tmp_path / "val") == {"a.jpg": None, "test.jpg": None}


def test_file_names_with_wnids_provide_labels(tmp_path):
    expected = {"n01443537_goldfish.JPEG": 1, "ILSVRC2012_val_00000293_n01440764.JPEG": 0}
    create_files(tmp_path, expected)
    assert read_indices(tmp_path) == expected


@pytest.mark.parametrize("labels", ["auto", "ignore"])
@pytest.mark.parametrize(
    ("image", "name", "content", "expected"),
    [
        ("images/a.png", "images.csv", "ImageId,TrueLabel,TargetClass\na,1,2", "resize"),
        ("a.png", "dev_dataset.csv", "ImageId,URL,TrueLabel\na,x,1", "resize"),
        ("images/a.png", "labels.csv", "filename,label\na.png,1", "resize"),
        ("a.png", "labels.csv", "filename,label,targeted_label\na.png,1,2", "resize"),
        ("a.png", "labels.csv", "filename,label\na.png,1", "auto"),
        ("val_rs/a.png", "val_rs.csv", "filename,label\na.png,1", "auto"),
        ("images/a.png", "val_annotations.txt", "a.png\tn01440764", "auto"),
    ],
)
def test_auto_crop_resizes_only_benchmark_layouts(tmp_path, labels, image, name, content, expected):
    create_files(tmp_path, [image], {name: content})
    for directory in (tmp_path, (tmp_path / image).parent):
        images = select_validation_images(DataPaths(val=str(directory), labels=labels))
        assert (images.resolve_crop("auto"), images.resolve_crop("center")) == (expected, "center")
