"""Images in Hugging Face parquet shards and WebDataset tar shards."""

import io
import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from PIL import Image

from ttp_lightning.core.classes import WNID, ClassTable, is_imagenet_order
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.extras import require_extra
from ttp_lightning.core.files import (
    create_directory_lock,
    get_cache_directory,
    get_file_signature,
    write_text,
)
from ttp_lightning.core.progress import create_progress_bar
from ttp_lightning.data.decoding import SUFFIXES, UnreadableImage, read_image
from ttp_lightning.data.image_set import ImageSet, Sample

SPLIT_PATTERNS = {"train": "train", "val": "val|validation"}
LABEL_COLUMNS = ("label", "labels", "fine_label", "cls", "class")
# Part of the cached index's path. Increment it when IndexEntry changes.
INDEX_VERSION = 2
# An image's name, the label as stored in the shard, and the two values of `ShardImage.location`.
IndexEntry = tuple[str, int | str | None, int, int]
# Keeps decoding threads from reading the same row group concurrently.
_row_group_lock = Lock()


@dataclass(frozen=True)
class Shard:
    """A tar or parquet file. `signature` digests the path, size and modification time."""

    path: Path
    signature: str

    @property
    def is_tar(self) -> bool:
        return self.path.suffix == ".tar"


@dataclass(frozen=True, slots=True)
class ShardImage:
    """A Sample in `shard`. `location` is (offset, length) in tar, (row group, row) in parquet."""

    shard: Shard
    name: str
    wnid: str | None
    location: tuple[int, int]

    @property
    def unpacked_path(self) -> Path:
        """The cache file that `unpack_samples` writes."""
        file_name = "-".join(map(str, self.location))
        return get_cache_directory() / "unpacked" / self.shard.signature / file_name

    def get_signature(self) -> object:
        return self.shard.signature

    def open(self) -> Image.Image:
        path = self.shard.path.parent / self.name
        try:
            content = self.read_bytes()
        except (OSError, ValueError) as error:
            raise UnreadableImage(path, format_error(error)) from error
        return read_image(path, apply_exif=False, content=io.BytesIO(content))

    def read_bytes(self) -> bytes:
        """Return the encoded image."""
        if self.shard.is_tar:
            offset, length = self.location
            with self.shard.path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        if self.unpacked_path.exists():
            return self.unpacked_path.read_bytes()
        group_index, row_index = self.location
        with _row_group_lock:
            return _read_row_group(self.shard, group_index)[row_index]["bytes"].as_py() or b""


def find_shards(root: Path, split: str) -> list[Path]:
    """Return the shards of `split`, such as data/train-00000-of-00294.parquet below `root`."""
    pattern = re.compile(rf"([^.].*[-_])?({SPLIT_PATTERNS[split]})[-_]\d.*\.(parquet|tar)")
    directories = filter(Path.is_dir, (root, root / "data"))
    paths = (path for directory in directories for path in directory.iterdir())
    return sorted(path for path in paths if pattern.fullmatch(path.name))


def read_shards(root: Path, split: str, classes: ClassTable | None) -> ImageSet:
    """List the images in the shards of `split`, labeled by `classes`, or unlabeled if None."""
    samples, paths = [], find_shards(root, split)
    resolve_label = cache(partial(_resolve_label, classes=classes, root=root))
    with create_progress_bar("Listing", len(paths), is_visible=len(paths) > 8) as bar:
        for path in paths:
            shard = Shard(path, compute_digest([path, get_file_signature(path)]))
            for name, label, *location in _load_index(shard):
                wnid_match = WNID.search(name) if classes and not classes.is_custom else None
                wnid = resolve_label(wnid_match[0] if wnid_match else label)
                samples.append(ShardImage(shard, f"{path.name}/{name}", wnid, tuple(location)))
            bar.update()
    if not samples:
        raise UserError(f"The {split} shards in {root} hold no images.")
    return ImageSet(samples, f"the {split} shards of {root}", root)


def unpack_samples(samples: Sequence[Sample]) -> None:
    """Copy the parquet rows among `samples` to the cache: random access reads whole row groups."""
    missing_samples = [
        sample
        for sample in samples
        if isinstance(sample, ShardImage)
        and not (sample.shard.is_tar or sample.unpacked_path.exists())
    ]
    if not missing_samples:
        return
    title = f"Copying images to {get_cache_directory() / 'unpacked'}"
    with (
        create_directory_lock(get_cache_directory()),
        create_progress_bar(title, len(missing_samples)) as bar,
    ):
        for sample in missing_samples:
            # Not atomic_write, which would fsync each of 50,000 files.
            sample.unpacked_path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = sample.unpacked_path.with_suffix(".partial")
            temporary_path.write_bytes(sample.read_bytes())
            temporary_path.replace(sample.unpacked_path)
            bar.update()


def _resolve_label(label: int | str | None, classes: ClassTable | None, root: Path) -> str | None:
    if classes is None or label is None or label == -1:
        return None
    if isinstance(label, str) and (target := classes.find_class(label)):
        return target.wnid
    if str(label).isdecimal() and int(label) < len(classes.targets):
        return classes.targets[int(label)].wnid
    raise UserError(
        f"The shards in {root} have the label '{label}', which identifies no single class of "
        f"{classes}. Correct it, or add data.labels=ignore."
    )


def _load_index(shard: Shard) -> list[Any]:
    """Return an IndexEntry for each image. Cached, because indexing scans the whole shard."""
    index_path = get_cache_directory() / "shards" / f"{shard.signature}-v{INDEX_VERSION}.json"
    if index_path.exists():
        return json.loads(index_path.read_bytes())
    try:
        entries = list(_index_tar(shard.path) if shard.is_tar else _index_parquet(shard.path))
    except (tarfile.TarError, OSError, ValueError, KeyError) as error:
        raise UserError(
            f"{shard.path} is damaged or is not a dataset shard ({format_error(error)})."
        ) from error
    with create_directory_lock(get_cache_directory()):
        write_text(index_path, json.dumps(entries))
    return entries


def _index_tar(path: Path) -> Iterator[IndexEntry]:
    image_members, labels = {}, {}
    with tarfile.open(path, "r:") as archive:
        for member in archive:
            key, _, suffix = member.name.rpartition(".")
            if not member.isfile() or Path(member.name).name.startswith("."):
                continue
            if suffix == "cls" and (file := archive.extractfile(member)):
                labels[key] = int(file.read())
            elif member.name.lower().endswith(SUFFIXES):
                image_members[key] = member
    for key, member in image_members.items():
        yield member.name, labels.get(key), member.offset_data, member.size


def _index_parquet(path: Path) -> Iterator[IndexEntry]:
    with _open_parquet(path) as file:
        schema = file.schema_arrow
        if "image" not in schema.names:
            raise ValueError("the column 'image' is missing")
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        column = next((name for name in LABEL_COLUMNS if name in schema.names), "label")
        class_names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
        # ImageNet's class names are not unique, so labels in ImageNet's order stay indices.
        if class_names and is_imagenet_order(class_names):
            class_names = None
        for group_index in range(file.num_row_groups):
            rows = file.read_row_group(group_index, ["image.path", column]).to_pylist()
            for row_index, row in enumerate(rows):
                label = row.get(column)
                if class_names and label is not None and label >= 0:
                    label = class_names[label]
                image_path = (row.get("image") or {}).get("path") or "image"
                yield f"{group_index}/{row_index}/{image_path}", label, group_index, row_index


@lru_cache(2)
def _read_row_group(shard: Shard, group_index: int) -> Any:
    with _open_parquet(shard.path) as file:
        return file.read_row_group(group_index, ["image.bytes"])["image"]


def _open_parquet(path: Path) -> Any:
    require_extra("parquet", "pyarrow", f"Reading {path}")
    from pyarrow import parquet

    return parquet.ParquetFile(path)
