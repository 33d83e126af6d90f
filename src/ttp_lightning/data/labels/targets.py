"""Per-image target classes, as the NIPS 2017 and TransferAttack label files list them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ttp_lightning.core.classes import Target, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.image_set import ImageSet, Sample
from ttp_lightning.data.labels.assignment import merge_label_files
from ttp_lightning.data.labels.files import TARGET_COLUMNS
from ttp_lightning.data.labels.search import LabelSearch


@dataclass(frozen=True, eq=False)
class PerImageTargets:
    """The target of each image, by sample name. All are classes of `class_table`."""

    class_table: str
    by_name: Mapping[str, Target]

    @cached_property
    def classes(self) -> list[Target]:
        """The distinct targets, in index order."""
        return sorted(set(self.by_name.values()), key=lambda target: target.index)

    def __str__(self) -> str:
        return "per-image targets"


# One class for all images, or one for each.
TargetSpec = Target | PerImageTargets


def get_sample_target(target: TargetSpec, sample: Sample) -> Target:
    """Return the class that `target` assigns to `sample`."""
    return target if isinstance(target, Target) else target.by_name[sample.name]


def get_target_name(target: TargetSpec) -> str:
    """Return a short name for records and progress bars."""
    return target.lemmas[0] if isinstance(target, Target) else str(target)


def read_per_image_targets(images: ImageSet, class_table: str) -> PerImageTargets:
    """Read the target of each of `images` from their label file, or raise UserError."""
    matches = [] if images.is_starter else LabelSearch(images).match_columns(TARGET_COLUMNS)
    if not matches:
        raise UserError(
            f"target=per_image: the {images} have no label file with a TargetClass column (NIPS "
            "2017, from 1) or a targeted_label column (TransferAttack, from 0). Add one to "
            "labels.csv, or set a target class."
        )
    classes = get_class_table(class_table)
    class_ids = merge_label_files(matches, classes)
    if missing_names := [sample.name for sample in images.samples if sample.name not in class_ids]:
        raise UserError(
            f"target=per_image: {matches[0].file.path} has no target for {len(missing_names):,} "
            f"of the {images}, such as {missing_names[0]}."
        )
    targets = {name: classes.by_wnid[class_id] for name, class_id in class_ids.items()}
    return PerImageTargets(class_table, targets)
