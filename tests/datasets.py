"""Writers that convert the `imagenet` fixture to each supported layout, and listing helpers."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.io import savemat

from tests.factories import FIRE_TRUCK
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.data.folders import read_folder

BY_WNID = get_class_table().by_wnid


def create_files(root, names, contents=None):
    for name, content in {**dict.fromkeys(names, ""), **(contents or {})}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def list_image_names(directory):
    return [sample.name for sample in read_folder(Path(directory), "images").samples]


def list_labeled_files(imagenet, split):
    return [(file, file.parent.name) for file in sorted((imagenet / split).glob("*/*"))]


def write_flat_validation(imagenet, directory):
    directory.mkdir(parents=True)
    stems = {}
    for one_based_index, (file, wnid) in enumerate(list_labeled_files(imagenet, "val"), start=1):
        stems[f"ILSVRC2012_val_{one_based_index:08d}"] = wnid
        shutil.copy(file, directory / f"ILSVRC2012_val_{one_based_index:08d}.JPEG")
    return stems


def write_kaggle(imagenet, root):
    shutil.copytree(imagenet / "train", root / "ILSVRC/Data/CLS-LOC/train")
    stems = write_flat_validation(imagenet, root / "ILSVRC/Data/CLS-LOC/val")
    rows = [f"{stem},{wnid} 1 2 3 4 {wnid} 5 6 7 8 " for stem, wnid in reversed(stems.items())]
    (root / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))


def write_devkit(imagenet, root):
    shutil.copytree(imagenet / "train", root / "train")
    wnids = list(write_flat_validation(imagenet, root / "val").values())
    order = sorted(set(wnids), reverse=True)
    data_directory = root / "ILSVRC2012_devkit_t12/data"
    data_directory.mkdir(parents=True)
    fields = [
        (name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")
    ]
    synsets = [
        (one_based_index, wnid, "a", "b", 0) for one_based_index, wnid in enumerate(order, start=1)
    ]
    savemat(data_directory / "meta.mat", {"synsets": np.array(synsets, fields)})
    ground_truth = "".join(f"{order.index(wnid) + 1}\n" for wnid in wnids)
    (data_directory / "ILSVRC2012_validation_ground_truth.txt").write_text(ground_truth)


def write_devkit_archive(imagenet, root):
    write_devkit(imagenet, root)
    shutil.make_archive(root / "ILSVRC2012_devkit_t12", "gztar", root, "ILSVRC2012_devkit_t12")
    shutil.rmtree(root / "ILSVRC2012_devkit_t12")


def write_parquet(imagenet, root, names=None):
    (root / "data").mkdir(parents=True)
    for split, split_name in (("train", "train"), ("val", "validation")):
        rows = [
            {
                "image": {"bytes": file.read_bytes(), "path": file.name},
                "label": names.index(wnid) if names else BY_WNID[wnid].index,
            }
            for file, wnid in list_labeled_files(imagenet, split)
        ]
        metadata = json.dumps({"info": {"features": {"label": {"names": names}}}})
        table = pa.Table.from_pylist(rows).replace_schema_metadata({"huggingface": metadata})
        parquet.write_table(
            table, root / f"data/{split_name}-00000-of-00001.parquet", row_group_size=4
        )


def write_parquet_subset(imagenet, root):
    write_parquet(imagenet, root, names=["n04485082", FIRE_TRUCK, "n01855672"])


def write_webdataset(imagenet, root):
    root.mkdir()
    for split, split_name in (("train", "train"), ("val", "validation")):
        with tarfile.open(root / f"imagenet1k-{split_name}-00.tar", "w") as shard:
            for key, (file, wnid) in enumerate(list_labeled_files(imagenet, split)):
                index = str(BY_WNID[wnid].index).encode()
                members = {"cls": index, "jpg": file.read_bytes(), "json": b"{}"}
                for suffix, content in members.items():
                    member = tarfile.TarInfo(f"{key}.{suffix}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))


def write_class_name_directories(imagenet, root):
    names = {"n01855672": "goose", FIRE_TRUCK: "Fire_Truck", "n04485082": "tripod"}
    for split in ("train", "val"):
        for wnid, name in names.items():
            shutil.copytree(imagenet / split / wnid, root / split / name)
