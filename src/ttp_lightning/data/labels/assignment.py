"""Selecting the source of an image directory's labels, and recognizing benchmark layouts."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ttp_lightning.core.classes import WNID, ClassTable
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.folders import ImageFile
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.devkit import DEVKIT_FILE_NAMES, read_devkit
from ttp_lightning.data.labels.directories import has_named_directories, label_by_directories
from ttp_lightning.data.labels.files import read_header
from ttp_lightning.data.labels.search import STANDARD_FILE_NAMES, LabelMatch, LabelSearch


def detect_benchmark(images: ImageSet) -> ImageSet:
    """Set `resizes_whole_image` for the NIPS 2017 and TransferAttack layouts. Reads no label."""
    assert images.directory is not None
    directories = {posixpath.dirname(sample.name) for sample in images.samples}
    image_directory = images.directory / posixpath.commonpath(directories)
    is_in_images = image_directory.name.lower() == "images"
    is_benchmark = any(
        _is_benchmark_table(path, is_in_images and directory == image_directory.parent)
        for directory in {images.directory, image_directory, image_directory.parent}
        if is_in_images or directory.is_relative_to(images.directory)
        for path in directory.glob("*.csv", case_sensitive=False)
    )
    return replace(images, resizes_whole_image=is_benchmark)


def label_validation_images(images: ImageSet, classes: ClassTable) -> ImageSet:
    """Return `images` with their labels. Raises UserError for labels that cannot be used."""
    unlabeled_images = (
        images if classes.is_custom else images.filter_samples(lambda sample: not sample.wnid)
    )
    if not unlabeled_images:
        return images
    search = LabelSearch(unlabeled_images)
    # Class names need no index convention, so they take priority over a list that repeats them.
    if not search.has_standard_file and has_named_directories(images, classes):
        labels = label_by_directories(images, classes, strict=True)
    elif search.matches:
        labels = {sample.name: sample.wnid for sample in images.samples if sample.wnid}
        listed_labels = merge_label_files(search.matches, classes)
        _require_all_labeled(unlabeled_images, listed_labels, search.matches[0].file.path)
        labels |= listed_labels
    else:
        labels = _label_by_devkit(unlabeled_images, search, classes)
        labels |= label_by_directories(
            images.filter_samples(lambda sample: sample.name not in labels), classes, strict=True
        )
        labels = _label_by_file_names(unlabeled_images, classes) | labels
    if not labels:
        search.require_no_unread_labels()
    return apply_labels(images, labels)


def apply_labels(images: ImageSet, labels: Mapping[str, str]) -> ImageSet:
    """Return `images` with exactly the class ids in `labels`, which is keyed by image name."""
    samples = []
    for sample in images.samples:
        assert isinstance(sample, ImageFile)
        samples.append(
            ImageFile(sample.directory, sample.name, labels.get(sample.name), sample.apply_exif)
        )
    return replace(images, samples=samples)


def _is_benchmark_table(path: Path, is_beside_images: bool) -> bool:
    if path.name.lower() not in STANDARD_FILE_NAMES or not (header := read_header(path)):
        return False
    columns = (header.image_column, header.label_column)
    # A user's labels.csv among the images has the same two columns as TransferAttack's.
    is_transfer_attack = is_beside_images or "targetedlabel" in header.columns
    return columns == ("imageid", "truelabel") or (
        columns == ("filename", "label") and is_transfer_attack
    )


def merge_label_files(matches: Sequence[LabelMatch], classes: ClassTable) -> dict[str, str]:
    """Return the class id by image name. Raises UserError if two files disagree."""
    labels: dict[str, str] = {}
    label_paths: dict[str, Path] = {}
    for match in matches:
        class_ids = match.file.resolve_labels(classes)
        for name, row_name in match.row_names.items():
            label_paths.setdefault(name, match.file.path)
            if labels.setdefault(name, class_ids[row_name]) != class_ids[row_name]:
                raise UserError(
                    f"{label_paths[name]} and {match.file.path} assign {name} different labels. "
                    "Remove one of the files."
                )
    return labels


def _label_by_file_names(images: ImageSet, classes: ClassTable) -> dict[str, str]:
    """Read WordNet ids from names such as n01440764_10026.JPEG and *_n01440764.JPEG."""
    labels = {}
    for sample in images.samples:
        wnid = WNID.search(posixpath.basename(sample.name))
        if wnid and (target := classes.find_class(wnid[0])):
            labels[sample.name] = target.wnid
    return labels


def _label_by_devkit(images: ImageSet, search: LabelSearch, classes: ClassTable) -> dict[str, str]:
    if classes.is_custom or not search.is_imagenet:
        return {}
    paths = (parent / name for parent in search.list_directories() for name in DEVKIT_FILE_NAMES)
    if (path := next(filter(Path.exists, paths), None)) is None:
        return {}
    by_stem = read_devkit(path)
    stems = {
        sample.name: WNID.sub("", Path(sample.name).stem).rstrip("_") for sample in images.samples
    }
    labels = {name: by_stem[stem] for name, stem in stems.items() if stem in by_stem}
    _require_all_labeled(images, labels, path)
    return labels


def _require_all_labeled(images: ImageSet, labels: Mapping[str, str], path: Path) -> None:
    for sample in images.samples:
        if sample.name not in labels:
            raise UserError(
                f"{path} has no label for {sample.name}. Add one, remove the image, or add "
                "data.labels=ignore."
            )
