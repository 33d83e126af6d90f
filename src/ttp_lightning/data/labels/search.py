"""Finding the label files of a directory of images, and matching their rows to the images."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import read_text
from ttp_lightning.data.folders import IMAGENET_VAL_NAME
from ttp_lightning.data.generated_files import find_outputs
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.files import (
    IMAGE_SUFFIX,
    LabelFile,
    normalize_name,
    read_header,
    read_label_file,
    starts_with_labels,
)

# Beside the images, a file with one of these names must hold their labels.
STANDARD_FILE_NAMES = ("labels.csv", "images.csv", "dev_dataset.csv")
LABEL_STEM = re.compile(
    r"label|annot|truth|solution|dev_dataset|(?<![a-z])(val|valid|validation|test|gt)(?![a-z])"
)
SPLIT_NAMES = frozenset({"train", "val", "validation", "test"})
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
JSON_SUFFIXES = (".json", ".jsonl")
BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".mat", ".npy")
# Kaggle keeps its labels this far above ILSVRC/Data/CLS-LOC/val.
IMAGENET_PARENT_COUNT = 4
SUFFIX_AT_END = re.compile(rf"({IMAGE_SUFFIX})$", re.IGNORECASE)
CONVERSION_HINT = "Save the labels as labels.csv with the columns filename and label"


@dataclass(frozen=True)
class LabelMatch:
    """`row_names` maps the name of each image that `file` lists to its name in that file."""

    file: LabelFile
    row_names: dict[str, str]


def is_label_file_name(name: str) -> bool:
    """Return whether `name` suggests a label file, as val.txt and test_labels.csv do."""
    stem, suffix = posixpath.splitext(name.lower())
    return suffix in TEXT_SUFFIXES and (
        name.lower() in STANDARD_FILE_NAMES or bool(LABEL_STEM.search(stem))
    )


class LabelSearch:
    """Searches the directories that hold `images`, their parent, and a `meta/` directory."""

    def __init__(self, images: ImageSet) -> None:
        assert images.directory is not None
        self.images, self.root = images, images.directory

    @property
    def has_standard_file(self) -> bool:
        return any(map(self._is_standard, self._candidate_paths))

    @cached_property
    def matches(self) -> list[LabelMatch]:
        """The label files that list some of the images. Those with standard names take priority."""
        if standard_paths := list(filter(self._is_standard, self._candidate_paths)):
            return [
                self._match_rows(_require_header(read_label_file(path))) for path in standard_paths
            ]
        matches = []
        for path in filter(self._has_label_name, self._candidate_paths):
            if (match := self._read_and_match(path)) is not None:
                if path.suffix.lower() == ".csv":
                    _require_header(match.file)
                matches.append(match)
        return matches

    def match_columns(self, columns: Sequence[str]) -> list[LabelMatch]:
        """Return the label files that have one of `columns`, with that column as the label."""
        paths = list(filter(self._is_standard, self._candidate_paths)) or [
            path
            for path in self._candidate_paths
            if self._has_label_name(path) and self._read_and_match(path)
        ]
        return [
            self._match_rows(read_label_file(path, columns))
            for path in paths
            if read_header(path, columns)
        ]

    def require_no_unread_labels(self) -> None:
        """Raise UserError if a file evidently holds labels, although `matches` is empty."""
        for path in self._candidate_paths:
            is_text = path.suffix.lower() in TEXT_SUFFIXES
            if is_text and starts_with_labels(path) and self._read_and_match(path):
                reason = "lists the images with classes, but is not named like a label file"
            elif self._is_related(path) and self._has_unsupported_labels(path):
                reason = "appears to hold the images' labels, in a format that cannot be read"
            elif self._is_related(path) and self._must_list_images(path):
                reason = f"lists none of the images, such as {self.images.samples[0].name}"
            else:
                continue
            raise UserError(f"{path} {reason}. {CONVERSION_HINT}, or add data.labels=ignore.")

    def list_directories(self) -> list[Path]:
        """Return the directories to search, without the subdirectories of `root`."""
        parents = self.root.parents[: IMAGENET_PARENT_COUNT if self.is_imagenet else 1]
        return [self.root, *parents, self.root / "meta", self.root.parent / "meta"]

    @cached_property
    def is_imagenet(self) -> bool:
        return any(IMAGENET_VAL_NAME.search(sample.name) for sample in self.images.samples)

    @cached_property
    def _candidate_paths(self) -> list[Path]:
        parents = {posixpath.dirname(sample.name) for sample in self.images.samples}
        subdirectories = {
            self.root / path for name in parents for path in (Path(name), *Path(name).parents)
        }
        # A text file named like an image is that image's caption or boxes.
        stems = {
            f"{self.root}/{posixpath.splitext(sample.name)[0]}" for sample in self.images.samples
        }
        return [
            path
            for directory in sorted({*subdirectories, *self.list_directories()})
            for path in _list_candidates(directory)
            if self._is_standard(path)
            or not (str(path.with_suffix("")) in stems or self._is_for_sibling(path))
        ]

    def _is_standard(self, path: Path) -> bool:
        is_beside = path.parent == self.root.parent and self.root.name.lower() == "images"
        return path.name.lower() in STANDARD_FILE_NAMES and (path.parent == self.root or is_beside)

    def _has_label_name(self, path: Path) -> bool:
        if path.suffix.lower() not in TEXT_SUFFIXES:
            return False
        # Hugging Face's metadata.csv may hold captions instead.
        is_metadata = path.name.lower() == "metadata.csv" and read_header(path) is not None
        return is_label_file_name(path.name) or path.stem == self.root.name or is_metadata

    def _is_related(self, path: Path) -> bool:
        """Return whether the location or the name of `path` ties it to the images."""
        if path.is_relative_to(self.root):
            return True
        if path.stem.lower().startswith(("ilsvrc2012_val", "imagenet_2012_val")):
            return self.is_imagenet
        is_beside = path.parent in (self.root.parent, self.root.parent / "meta")
        name = self.root.name
        return is_beside and (name.lower() == "images" or _is_named_after(path, name))

    def _is_for_sibling(self, path: Path) -> bool:
        """`train.txt` describes `train/`, even if `val/` uses the same file names."""
        if path.is_relative_to(self.root) or _is_named_after(path, self.root.name):
            return False
        splits = SPLIT_NAMES.intersection(re.split(r"[\W_]", path.stem.lower()))
        return any((self.root.parent / split).is_dir() for split in splits - {self.root.name})

    def _read_and_match(self, path: Path) -> LabelMatch | None:
        """An unrelated file counts only if it is readable and lists most of the images."""
        if self._is_related(path):
            match = self._match_rows(read_label_file(path))
            return match if match.row_names else None
        with suppress(UserError):
            match = self._match_rows(read_label_file(path))
            return match if len(match.row_names) > len(self.images) / 2 else None
        return None

    def _match_rows(self, file: LabelFile) -> LabelMatch:
        row_names = {row.image for row in file.rows}
        prefix = _find_stale_prefix(row_names, self.root.parent, self.root, file.path.parent)
        by_path = {name.removeprefix(prefix).lstrip("/"): name for name in row_names}
        # Images are often converted to another format after their list was written.
        by_stem = defaultdict(list)
        for path, name in by_path.items():
            by_stem[SUFFIX_AT_END.sub("", path)].append(name)
        # A file in one subdirectory says nothing about the images in another.
        is_inner = file.path.is_relative_to(self.root) and file.path.parent.name != "meta"
        scope = f"{file.path.parent if is_inner else self.root}/"
        matched_rows = {}
        for sample in self.images.samples:
            if not (path := f"{self.root}/{sample.name}").startswith(scope):
                continue
            components = normalize_name(path).split("/")
            for start in range(len(components)):
                tail = "/".join(components[start:])
                names = [by_path[tail]] if tail in by_path else []
                if len(names := names or by_stem.get(SUFFIX_AT_END.sub("", tail), [])) == 1:
                    matched_rows[sample.name] = names[0]
                    break
        return LabelMatch(file, matched_rows)

    def _must_list_images(self, path: Path) -> bool:
        if path.name.lower() in ("val_rs.csv", "val_annotations.txt"):
            return True
        if not is_label_file_name(path.name):
            return False
        # A class list such as "tench 0" has no image suffixes.
        file = read_label_file(path)
        return bool(file.header) or any(SUFFIX_AT_END.search(row.image) for row in file.rows)

    def _has_unsupported_labels(self, path: Path) -> bool:
        stem, suffix = path.stem.lower(), path.suffix.lower()
        if suffix in BINARY_SUFFIXES:
            return bool(re.search("label|annot|truth", stem))
        if not LABEL_STEM.search(stem) and path.name != "metadata.jsonl":
            return False
        text = read_text(path)
        if path.name == "metadata.jsonl" and '"label"' not in text:
            return False
        lines = [
            tokens for line in text.split("\n") if (tokens := re.findall(r"[^\s,;:\"']+", line))
        ]
        if all(len(tokens) == 1 for tokens in lines):
            # One label on each line, in an unknown image order.
            is_label_list = all(re.fullmatch(r"n?\d+", tokens[0]) for tokens in lines)
            return is_label_list and (len(lines) == len(self.images) or "truth" in stem)
        file_names = {posixpath.basename(sample.name) for sample in self.images.samples}
        return any(
            len(tokens) > 1 and not file_names.isdisjoint(map(posixpath.basename, tokens))
            for tokens in lines
        )


def _list_candidates(directory: Path) -> Iterator[Path]:
    # A parent directory need not exist or be readable.
    with suppress(OSError):
        names = os.listdir(directory)  # noqa: PTH208 (a Path for each of 50,000 images is slow)
        outputs = find_outputs(directory, names)
        for name in sorted(names):
            is_candidate = name.lower().endswith((*TEXT_SUFFIXES, *JSON_SUFFIXES, *BINARY_SUFFIXES))
            if is_candidate and not name.startswith((".", "~$")) and name not in outputs:
                path = directory / name
                is_standard = name.lower() in STANDARD_FILE_NAMES
                if path.is_file() and (is_standard or os.access(path, os.R_OK)):
                    yield path


def _is_named_after(path: Path, directory_name: str) -> bool:
    """Examples: `val_map.txt` and `val/`, or `val.txt` and `ILSVRC2012_img_val/`."""
    stem, name = path.stem.lower(), directory_name.lower()
    return bool(re.match(rf"{re.escape(name)}([\W_]|$)", stem)) or name.endswith(f"_{stem}")


def _find_stale_prefix(row_names: Collection[str], *directories: Path) -> str:
    """Return the common directory of `row_names` if it is in none of `directories`.

    That happens when a dataset was moved after its label file was written.
    """
    prefix = posixpath.commonprefix(list(row_names)).rpartition("/")[0]
    paths = (directory / prefix for directory in directories)
    is_local = not prefix.startswith("/") and any(map(Path.is_dir, paths))
    return "" if is_local else f"{prefix}/"


def _require_header(file: LabelFile) -> LabelFile:
    if file.header is None:
        raise UserError(
            f"{file.path} has no header with the columns filename and label, or ImageId and "
            "TrueLabel. Add one, or add data.labels=ignore."
        )
    return file
