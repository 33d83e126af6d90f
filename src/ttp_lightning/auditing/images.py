"""Dividing the user's images into disjoint training and validation sets."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ttp_lightning.config.schema import AuditDataSettings
from ttp_lightning.core.classes import ClassTable, Target
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.content_digests import UNREADABLE, compute_content_digests
from ttp_lightning.data.folders import ImageFile
from ttp_lightning.data.image_set import ImageSet, Sample
from ttp_lightning.data.layouts import find_split
from ttp_lightning.data.shards import ShardImage
from ttp_lightning.data.splits import DataPaths, resolve_path, select_validation_images

HOLDOUT_FRACTION = 1 / 3
# The generator matches a target's output distribution, which a few images do not describe.
MIN_TARGET_IMAGE_LIMIT = 64


@dataclass(frozen=True)
class AuditImages:
    """Labelled images. No file of `training` has the content of one of `validation`.

    `is_holdout` means that the dataset has no validation split, so `validation` is a part of it.
    """

    training: ImageSet | None
    validation: ImageSet
    is_holdout: bool


def read_splits(data: AuditDataSettings, classes: ClassTable, seed: int) -> AuditImages:
    """Return the labelled images of `data`. `training` is not yet sampled or deduplicated."""
    paths = DataPaths(data.root, val=data.val)
    root = None if data.root is None else resolve_path(data.root)
    reader = paths.create_reader(classes.name)
    if root is None or data.val is not None or find_split(root, "val"):
        validation = _select_labelled(select_validation_images(paths, classes.name))
        if root is None or not (data.val or find_split(root, "train")):
            return AuditImages(None, validation, is_holdout=False)
        training = _select_labelled(reader.read_split(root, "train", "data.val"))
        return AuditImages(training, validation, is_holdout=False)
    if find_split(root, "train"):
        images = _select_labelled(reader.read_split(root, "train", "data.val"))
    else:
        images = _select_labelled(select_validation_images(paths, classes.name))
    holdout_names = {
        sample.name
        for samples in _group_by_class(images.shuffle(seed)).values()
        for sample in samples[: round(HOLDOUT_FRACTION * len(samples))]
    }
    if not holdout_names:
        raise UserError(f"data.root: {images.origin} needs two images or more of each class.")
    return AuditImages(
        images.filter_samples(lambda sample: sample.name not in holdout_names),
        images.filter_samples(lambda sample: sample.name in holdout_names),
        is_holdout=True,
    )


def sample_training_images(
    training: ImageSet, validation: ImageSet, targets: Sequence[Target], limit: int, seed: int
) -> ImageSet:
    """Return about `limit` images, equally many per class, without copies of `validation`."""
    samples_by_class = _group_by_class(training.shuffle(seed))
    class_limit = math.ceil(limit / len(samples_by_class))
    target_limit = max(class_limit, min(MIN_TARGET_IMAGE_LIMIT, limit // len(targets)))
    limits = {target.wnid: target_limit for target in targets}
    names = {
        sample.name
        for wnid, samples in samples_by_class.items()
        for sample in samples[: limits.get(wnid, class_limit)]
    }
    sampled = training.filter_samples(lambda sample: sample.name in names)
    excluded_digests = {UNREADABLE, *compute_content_digests(validation.samples).tolist()}
    digests = compute_content_digests(sampled.samples).tolist()
    distinct_names = {
        sample.name
        for sample, digest in zip(sampled.samples, digests, strict=True)
        if digest not in excluded_digests
    }
    return sampled.filter_samples(lambda sample: sample.name in distinct_names)


def link_training_images(images: ImageSet, classes: ClassTable, parent: Path) -> Path:
    """Return a directory below `parent` with a class directory of links for each label.

    `train` reads directories. The bytes are unchanged, so the generator file identifies the
    user's files as its training images. The directory's name digests their content and labels.
    """
    digests = compute_content_digests(images.samples).tolist()
    sample_by_name = {
        f"{_get_class_directory(sample, classes)}/{digest % 2**64:016x}.jpg": sample
        for sample, digest in zip(images.samples, digests, strict=True)
    }
    directory = parent / compute_digest(sorted(sample_by_name))
    for name, sample in sample_by_name.items():
        _link_sample(sample, directory / name)
    return directory


def _select_labelled(images: ImageSet) -> ImageSet:
    labelled = images.filter_samples(lambda sample: sample.wnid is not None)
    if images.is_starter or not labelled:
        raise UserError(
            f"An audit needs your own labelled images, and {images.origin} has none. Sort the "
            "images into directories that are named after the victim's classes."
        )
    return labelled


def _group_by_class(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    samples_by_class = defaultdict(list)
    for sample in samples:
        samples_by_class[str(sample.wnid)].append(sample)
    return samples_by_class


def _get_class_directory(sample: Sample, classes: ClassTable) -> str:
    target = classes.by_wnid[str(sample.wnid)]
    if classes.is_custom:
        is_valid_name = "/" not in target.wnid and not target.wnid.startswith(".")
        return target.wnid if is_valid_name else target.slug
    # EXIF orientation is ignored in a directory that is named by a WordNet id.
    return target.slug if isinstance(sample, ImageFile) and sample.apply_exif else target.wnid


def _link_sample(sample: Sample, path: Path) -> None:
    """Create `path`, or repair it if the dataset has moved. Decoding ignores its suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(sample, ShardImage):
        content = sample.read_bytes()
        if path.is_symlink() or not path.exists() or path.stat().st_size != len(content):
            path.unlink(missing_ok=True)
            path.write_bytes(content)
        return
    assert isinstance(sample, ImageFile)
    source = (sample.directory / sample.name).resolve()
    if path.resolve() == source:
        return
    path.unlink(missing_ok=True)
    try:
        path.symlink_to(source)
    except OSError:  # The file system has no symbolic links.
        shutil.copyfile(source, path)
