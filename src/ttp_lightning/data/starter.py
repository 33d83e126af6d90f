"""Starter data: the sample images that scikit-image ships, and seeded crops of them."""

import random
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from PIL import Image

from ttp_lightning.data.decoding import read_image
from ttp_lightning.data.image_set import ImageSet

# Relative crop counts. Scenes with objects are weighted up, since they resemble typical inputs.
TRAINING_IMAGE_WEIGHTS = {
    "astronaut.png": 5,
    "motorcycle_left.png": 5,
    "chelsea.png": 3,
    "ihc.png": 1,
    "grass.png": 1,
    "gravel.png": 1,
    "coins.png": 1,
    "brick.png": 1,
}
HELD_OUT_IMAGES = ("coffee.png", "rocket.jpg", "camera.png")
CROP_SIZE = 256
# Stored in run configs and results, and hashed: do not reword.
SOURCES_ORIGIN = f"starter crops of {len(TRAINING_IMAGE_WEIGHTS)} scikit-image photos"
VALIDATION_ORIGIN = "held-out scikit-image photos"


@dataclass(frozen=True, slots=True)
class StarterCrop:
    """A Sample that is a random 256 × 256 crop of `file_name`, seeded by the sample's name."""

    file_name: str
    index: int
    wnid: None = None

    @property
    def name(self) -> str:
        return f"{self.file_name}#{self.index}"

    def get_signature(self) -> object:
        return self.name

    def open(self) -> Image.Image:
        rng = random.Random(self.name)
        image = _load_skimage_file(self.file_name)
        side_length = min(image.size) * rng.uniform(0.4, 1)
        left, top = (rng.uniform(0, extent - side_length) for extent in image.size)
        box = (left, top, left + side_length, top + side_length)
        crop = image.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR, box)
        # Channel permutations, flips and rotations add diversity to only eight images.
        if rng.random() < 0.5:
            crop = Image.merge("RGB", rng.sample(crop.split(), 3))
        return crop.transpose(rng.choice(list(Image.Transpose))) if rng.random() < 0.6 else crop


@dataclass(frozen=True, slots=True)
class StarterImage:
    """A Sample that is the whole scikit-image file `name`."""

    name: str
    wnid: None = None

    def get_signature(self) -> object:
        return self.name

    def open(self) -> Image.Image:
        return _load_skimage_file(self.name)


@cache
def list_starter_sources(count: int) -> ImageSet:
    """Return `count` crops of the training images."""
    return ImageSet(list_crops(TRAINING_IMAGE_WEIGHTS, count), SOURCES_ORIGIN)


def list_starter_validation() -> ImageSet:
    """Return each held-out image once, because crops of one image are not independent trials."""
    return ImageSet(list(map(StarterImage, HELD_OUT_IMAGES)), VALIDATION_ORIGIN)


def list_crops(weights: dict[str, int], count: int) -> list[StarterCrop]:
    """Return `count` crops, cycling through the file names in proportion to `weights`."""
    cycle = [file_name for file_name, weight in weights.items() for _ in range(weight)]
    return [StarterCrop(cycle[index % len(cycle)], index) for index in range(count)]


@cache
def _load_skimage_file(file_name: str) -> Image.Image:
    # The functions in skimage.data may try to download, so read the packaged file.
    return read_image(Path(str(files("skimage") / "data" / file_name)), apply_exif=False)
