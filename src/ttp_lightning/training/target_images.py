"""The source, target and validation images of a run with one or several targets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ttp_lightning.config.schema import TrainSettings
from ttp_lightning.core.classes import Target, format_targets
from ttp_lightning.core.errors import Unavailable
from ttp_lightning.data.image_set import ImageSet, Sample
from ttp_lightning.data.splits import (
    DERIVED,
    DataPaths,
    DatasetCache,
    TrainingImages,
    require_per_target_images,
    resolve_path,
    select_training_images,
)
from ttp_lightning.training.run_targets import RunTargets

# The surrogate classifies every target image before the first step, so the targets share a limit.
TOTAL_TARGET_IMAGE_COUNT = 2560
MIN_IMAGES_PER_TARGET = 16


def select_run_images(
    settings: TrainSettings,
    targets: RunTargets,
    needs_distribution: bool,
    dataset_cache: DatasetCache,
) -> TrainingImages:
    """Return the images that the `data.*` options select for the trained targets."""
    data = settings.data
    target_path = DERIVED if data.target is None and not needs_distribution else data.target
    paths = DataPaths(data.root, data.source, target_path, data.val, dataset_cache, data.labels)
    limit = min(filter(None, (data.target_limit, settings.method.target_images)), default=None)
    return select_images_for_targets(
        paths, targets.trained, data.source_limit, limit, settings.seed
    )


def select_images_for_targets(
    paths: DataPaths,
    targets: Sequence[Target],
    source_limit: int | None,
    target_limit: int | None,
    seed: int,
) -> TrainingImages:
    """Like `select_training_images`, with up to `target_limit` target images for each target.

    With several targets the sources keep every class, since each is a source for the other targets.
    """
    if len(targets) == 1:
        return select_training_images(paths, targets[0], source_limit, target_limit, seed)
    unmatched_target = create_unmatched_target(targets[0])
    source_paths = replace(paths, target=DERIVED)
    images = select_training_images(source_paths, unmatched_target, source_limit, None, seed)
    if (candidates := _list_candidates(paths, targets[0].class_table)) is None:
        return images
    if paths.target is not None:
        require_per_target_images(candidates, targets)
    image_sets = split_by_target(candidates, targets)
    if missing := [target for target, each in zip(targets, image_sets, strict=True) if not each]:
        raise Unavailable(
            f"{candidates.origin} has no images of {format_targets(missing)}. Set data.target=DIR, "
            "or use data.target=derived, which needs no target images."
        )
    limit = max(MIN_IMAGES_PER_TARGET, TOTAL_TARGET_IMAGE_COUNT // len(targets))
    limit = min(limit, target_limit or limit)
    samples = [sample for each in image_sets for sample in each.take_sample(limit, seed).samples]
    return replace(images, targets=replace(candidates, samples=samples))


def create_unmatched_target(target: Target) -> Target:
    """Return a class of the same table that no image has, so that a selection excludes none."""
    return replace(target, wnid="")


def split_by_target(images: ImageSet, targets: Sequence[Target]) -> list[ImageSet]:
    """Return the images of each target. A single target gets all, since they may be unlabeled."""
    if len(targets) == 1:
        return [images]
    samples_by_wnid: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in images.samples:
        samples_by_wnid[sample.wnid].append(sample)
    return [replace(images, samples=samples_by_wnid[target.wnid]) for target in targets]


def _list_candidates(paths: DataPaths, class_table: str) -> ImageSet | None:
    reader = paths.create_reader(class_table)
    if paths.target not in (None, DERIVED):
        return reader.read_directory(resolve_path(str(paths.target)), "data.target", "train")
    if paths.target is None and paths.root is not None:
        return reader.read_split(resolve_path(paths.root), "train", "data.target")
    return None
