"""Resolving the `data.*` options to source, target and validation images."""

from collections.abc import Sized
from dataclasses import dataclass, field
from pathlib import Path

from ttp_lightning.core.classes import IMAGENET_1K, Target
from ttp_lightning.core.errors import Unavailable, UserError
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.layouts import DatasetCache, DatasetReader, find_split
from ttp_lightning.data.starter import list_starter_sources, list_starter_validation

STARTER = "starter"
DERIVED = "derived"
PAPER_SOURCE_COUNT = 50_000


@dataclass
class DataPaths:
    """The `data.*` options. `source` and `val` may be STARTER, and `target` may be DERIVED."""

    root: str | None = None
    source: str | None = None
    target: str | None = None
    val: str | None = None
    dataset_cache: DatasetCache = field(default_factory=dict)
    labels: str = "auto"

    def create_reader(self, class_table: str) -> DatasetReader:
        """Return a reader that labels by `class_table` and uses this object's cache."""
        return DatasetReader(class_table, self.labels == "ignore", self.dataset_cache)


@dataclass(frozen=True)
class TrainingImages:
    """The images of one run. `targets` is None if the target distribution is derived."""

    sources: ImageSet
    targets: ImageSet | None
    validation: ImageSet


def resolve_path(path: str) -> Path:
    """Return the value of a path option as an absolute path, with `~` and links resolved."""
    if not path.strip():
        raise UserError("A path option is empty. Set it to a path, or omit it.")
    return Path(path).expanduser().resolve()


def select_validation_images(paths: DataPaths, class_table: str = IMAGENET_1K) -> ImageSet:
    """Return the images of `data.val`, else of `data.root`, else the held-out starter images."""
    if paths.val == STARTER or (paths.val is None and paths.root is None):
        return list_starter_validation()
    reader = paths.create_reader(class_table)
    if paths.val is not None:
        return reader.read_directory(resolve_path(paths.val), "data.val", "val")
    assert paths.root is not None
    return reader.read_split(resolve_path(paths.root), "val", "data.val")


def select_training_images(
    paths: DataPaths, target: Target, source_limit: int | None, target_limit: int | None, seed: int
) -> TrainingImages:
    """Return the images for `target`, sampled by `seed` to `source_limit` and `target_limit`.

    Sources never include the target class, the target images or the validation images.
    """
    has_validation = paths.val is not None or (
        paths.root is not None and find_split(resolve_path(paths.root), "val") is not None
    )
    class_table = target.class_table
    if has_validation:
        validation = select_validation_images(paths, class_table)
    else:
        validation = list_starter_validation()
    targets = list_target_images(paths, target)
    sources = _list_source_images(paths, class_table, source_limit).exclude_class(target.wnid)
    for excluded_images in (targets, validation):
        sources = _exclude_nested_images(sources, excluded_images)
    if not sources:
        raise UserError(
            f"No source images are left in {sources.origin} after excluding the target class and "
            "the validation images. Set data.source to a directory of other images."
        )
    if not validation.exclude_class(target.wnid):
        raise UserError(
            f"{validation.origin} has no image outside the target class. Set data.val to a "
            "directory of other images, or use data.val=starter."
        )
    return TrainingImages(
        sources.take_sample(source_limit, seed),
        None if targets is None else targets.take_sample(target_limit, seed),
        validation,
    )


def require_per_target_images(images: ImageSet | None, targets: Sized) -> None:
    """Raise UserError if unlabeled target `images` would be used for more than one of `targets`."""
    if (
        len(targets) > 1
        and images is not None
        and images.filter_samples(lambda sample: sample.wnid is None)
    ):
        raise UserError(
            f"data.target: {images.origin} would serve as every one of {len(targets)} targets. "
            "Set one target, or sort the images into class directories such as n03345487/."
        )


def _list_source_images(paths: DataPaths, class_table: str, limit: int | None) -> ImageSet:
    if paths.source == STARTER or (paths.source is None and paths.root is None):
        return list_starter_sources(min(limit or PAPER_SOURCE_COUNT, PAPER_SOURCE_COUNT))
    reader = paths.create_reader(class_table)
    if paths.source is not None:
        return reader.read_directory(resolve_path(paths.source), "data.source", "train")
    assert paths.root is not None
    return reader.read_split(resolve_path(paths.root), "train", "data.source")


def list_target_images(paths: DataPaths, target: Target) -> ImageSet | None:
    """Return the images of the class `target`, or None if its distribution is derived."""
    if paths.target == DERIVED or (paths.target is None and paths.root is None):
        return None
    reader = paths.create_reader(target.class_table)
    if paths.target is not None:
        # data.target may hold many class directories, of which only the target's applies.
        all_images = reader.read_directory(resolve_path(paths.target), "data.target", "train")
        images = all_images.filter_samples(lambda sample: sample.wnid in (None, target.wnid))
        if not images:
            raise UserError(
                f"data.target: the images in {all_images.origin} are labeled with classes other "
                f"than {target}, which is {target.wnid}. Check target= and data.target=."
            )
        return images
    assert paths.root is not None
    split_directory = reader.resolve_split(resolve_path(paths.root), "train", "data.target")
    class_directory = split_directory / target.wnid
    if class_directory.is_dir() and not reader.classes.is_custom:
        return reader.read_directory(class_directory, "data.target", "train")
    all_images = reader.read_directory(split_directory, "data.root", "train")
    if not (images := all_images.filter_samples(lambda sample: sample.wnid == target.wnid)):
        raise Unavailable(
            f"data.root has no images of class {target}: {class_directory} is missing. Set "
            "data.target=DIR, or use data.target=derived, which needs no target images."
        )
    return images


def _exclude_nested_images(images: ImageSet, excluded_images: ImageSet | None) -> ImageSet:
    """Return `images` without `excluded_images`, if their directory is inside that of `images`."""
    if images.directory is None or excluded_images is None or excluded_images.directory is None:
        return images
    if not excluded_images.directory.is_relative_to(images.directory):
        return images
    prefix = "".join(
        f"{name}/" for name in excluded_images.directory.relative_to(images.directory).parts
    )
    excluded_names = {prefix + sample.name for sample in excluded_images.samples}
    return images.filter_samples(lambda sample: sample.name not in excluded_names)
