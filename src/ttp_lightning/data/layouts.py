"""Locating and reading a dataset's train and val splits, in each supported layout."""

from dataclasses import dataclass
from pathlib import Path

from ttp_lightning.core.classes import WNID, ClassTable, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.folders import IMAGENET_VAL_NAME, read_folder, require_directory
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.assignment import (
    apply_labels,
    detect_benchmark,
    label_validation_images,
)
from ttp_lightning.data.labels.devkit import DEVKIT_NAME
from ttp_lightning.data.labels.directories import are_class_names, label_by_directories
from ttp_lightning.data.labels.search import is_label_file_name
from ttp_lightning.data.shards import find_shards, read_shards

SPLIT_DIRECTORIES = {"train": ("train",), "val": ("val", "validation", "ILSVRC2012_img_val")}
# Relative to data.root, which may be the top of Kaggle's download or the ILSVRC/ inside.
SPLIT_PARENTS = ("", "ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")
# Lets a command that plans many runs list each directory once.
DatasetCache = dict[tuple[object, ...], ImageSet]


@dataclass(frozen=True)
class DatasetReader:
    """Lists and labels images in any layout, with class ids from the table named `class_table`.

    `ignore_labels` applies to validation images only. Results are kept in `dataset_cache`.
    """

    class_table: str
    ignore_labels: bool
    dataset_cache: DatasetCache

    @property
    def classes(self) -> ClassTable:
        return get_class_table(self.class_table)

    def read_directory(self, directory: Path, option: str, split: str) -> ImageSet:
        """Return the images in `directory`, the value of `option`, as the train or val `split`."""
        key = (directory, split, option, self.class_table, self.ignore_labels)
        if key not in self.dataset_cache:
            self.dataset_cache[key] = self._list_images(directory, option, split)
        return self.dataset_cache[key]

    def read_split(self, root: Path, split: str, alternative_option: str) -> ImageSet:
        """Return the images in the directory that `resolve_split` returns."""
        directory = self.resolve_split(root, split, alternative_option)
        return self.read_directory(directory, "data.root", split)

    def resolve_split(self, root: Path, split: str, alternative_option: str) -> Path:
        """Return the directory of `split`, or raise a UserError that suggests `alternative_option`.

        A `root` that directly contains class directories or a label file is itself the split.
        """
        if directory := find_split(root, split):
            return directory
        names = [entry.name for entry in root.iterdir()]
        directories = [name for name in names if name[0] != "." and (root / name).is_dir()]
        has_classes = any(map(WNID.fullmatch, names)) or are_class_names(directories, self.classes)
        is_flat = any(IMAGENET_VAL_NAME.search(name) or is_label_file_name(name) for name in names)
        if has_classes or (split == "val" and (is_flat or root.name.lower() == "images")):
            return root
        raise UserError(
            f"data.root: {root} has no {split}/ directory, no shards and no class directories such "
            f"as {self.classes.targets[-1].wnid}/. Set data.root to a dataset, or pass a directory "
            f"of images as {alternative_option}=DIR."
        )

    def _list_images(self, directory: Path, option: str, split: str) -> ImageSet:
        require_directory(directory, option)
        is_unlabeled = self.ignore_labels and split == "val"
        if find_shards(directory, split):
            return read_shards(directory, split, None if is_unlabeled else self.classes)
        images = read_folder(directory, option, self.classes)
        if split == "train":
            return self._label_training_images(images, option)
        images = detect_benchmark(images)
        if is_unlabeled:
            return apply_labels(images, {})
        images = label_validation_images(images, self.classes)
        if option == "data.root":
            _require_imagenet_labels(images)
        return images

    def _label_training_images(self, images: ImageSet, option: str) -> ImageSet:
        if not self.classes.is_custom and all(sample.wnid for sample in images.samples):
            return images
        labels = label_by_directories(
            images,
            self.classes,
            # An unlabeled image in data.target would count as an image of the target class.
            strict=option == "data.target" and not self.classes.is_custom,
            is_dataset=option == "data.root",
        )
        return apply_labels(images, labels)


def find_split(root: Path, split: str) -> Path | None:
    """Return the directory with the images or shards of `split`, "train" or "val", if any."""
    require_directory(root, "data.root")
    directories = (
        root / parent / name for parent in SPLIT_PARENTS for name in SPLIT_DIRECTORIES[split]
    )
    return next(filter(Path.is_dir, directories), root if find_shards(root, split) else None)


def _require_imagenet_labels(images: ImageSet) -> None:
    """Raise UserError for ImageNet's flat validation directory without a source of labels."""
    is_labeled = any(sample.wnid for sample in images.samples)
    if not is_labeled and IMAGENET_VAL_NAME.search(images.samples[0].name):
        raise UserError(
            f"data.root: the images in {images.origin} have no labels. Put val.txt, "
            f"LOC_val_solution.csv or {DEVKIT_NAME} beside that directory, or add "
            "data.labels=ignore."
        )
