"""Listing the image files below a directory."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from PIL import Image

from ttp_lightning.core.classes import WNID, ClassTable, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.file_tree import list_files
from ttp_lightning.core.files import get_file_signature
from ttp_lightning.data.decoding import SUFFIXES, read_image
from ttp_lightning.data.generated_files import find_outputs_below
from ttp_lightning.data.image_set import ImageSet

IMAGENET_VAL_NAME = re.compile(r"ILSVRC2012_val_\d{8}(?:_n\d{8})?\.\w+$", re.IGNORECASE)


# frozen=True would triple the construction time, and ImageNet has over a million files.
@dataclass(slots=True)
class ImageFile:
    """A Sample that is the file `directory / name`."""

    directory: Path
    name: str
    wnid: str | None
    # ImageNet's protocol ignores EXIF orientation, so this is False for ImageNet files.
    apply_exif: bool

    def get_signature(self) -> object:
        return get_file_signature(self.directory / self.name)

    def open(self) -> Image.Image:
        return read_image(self.directory / self.name, self.apply_exif)


def read_folder(folder: Path, option: str, classes: ClassTable | None = None) -> ImageSet:
    """List each image below `folder` once, without the outputs of this package's commands.

    An image in a directory named by a WordNet id has that label. Of several paths to one image,
    one in a directory named by one of `classes` (ImageNet's by default) is kept.
    `option` names the argument in error messages.
    """
    require_directory(folder, option)
    exclude = partial(find_outputs_below, folder.resolve())
    names = list_files(folder, SUFFIXES, exclude, _build_class_path_predicate(classes))
    samples: list[ImageFile] = []
    for parent, group in groupby(names, lambda name: name.rpartition("/")[0]):
        wnid = next(filter(WNID.fullmatch, reversed([folder.name, *parent.split("/")])), None)
        samples += [
            ImageFile(folder, name, wnid, not (wnid or IMAGENET_VAL_NAME.search(name)))
            for name in group
        ]
    if samples:
        return ImageSet(samples, str(folder), folder)
    if outputs := list_files(folder, SUFFIXES):
        raise UserError(
            f"{option}: {folder} holds only images that ttp_lightning wrote, such as {outputs[0]}. "
            "Name a directory of input images, or an adversarial/ or clean/ directory itself."
        )
    raise UserError(
        f"{option}: {folder} holds no images. Name a directory with JPEG, PNG or WebP files in "
        "it or below it."
    )


def require_directory(path: Path, option: str) -> None:
    """Raise UserError unless `path`, the value of `option`, is a directory."""
    if not path.is_dir():
        reason = "is a file, not a directory" if path.exists() else "does not exist. Check it"
        raise UserError(f"{option}: the path {path} {reason}.")


def _build_class_path_predicate(classes: ClassTable | None) -> Callable[[str], bool]:
    @cache
    def is_class_directory(directory: str) -> bool:
        table = classes or get_class_table()
        return any(name.isdecimal() or table.find_classes(name) for name in directory.split("/"))

    return lambda name: is_class_directory(name.rpartition("/")[0])
