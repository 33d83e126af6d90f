"""Decoding image files to RGB, and resizing and cropping them to the working size."""

import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps
from torch import Tensor
from torchvision.transforms import functional

from ttp_lightning.core.errors import UserError, format_error

MAX_PIXEL_COUNT = 64_000_000
# Resizing by the short side would otherwise need unbounded memory.
MAX_ASPECT_RATIO = 100
# Detected by content, so a PNG named .JPEG opens.
# Formats that run external programs are omitted.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
# HEIC is listed so that such files are reported as unreadable, and not overlooked.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif"),
)


class UnreadableImage(UserError):
    """The file at `path` cannot be decoded. Batch readers report and skip it."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")


def read_image(path: Path, apply_exif: bool, content: BinaryIO | None = None) -> Image.Image:
    """Return the image in 8-bit RGB, composited on white, and oriented by EXIF if `apply_exif`.

    If `content` is set, it is decoded instead, and `path` is used only in error messages.
    """
    try:
        # Pillow warns about damaged EXIF, which ImageNet has, and about oversized images.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(content or path, formats=FORMATS) as image,
        ):
            _check_size(*image.size)
            _rescale_color_key(image)
            if apply_exif:
                ImageOps.exif_transpose(image, in_place=True)
            return _convert_to_rgb(image)
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage(path, f"not an image in any of {', '.join(FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImage(path, format_error(error)) from error


def get_resize_side(size: int) -> int:
    """Return the length of the short side before the paper's center crop to `size`."""
    return round(size * 256 / 224)


def crop_center(image: Image.Image, size: int | None) -> Tensor:
    """Resize the short side to `size` · 256 / 224 and center-crop to uint8 3 × `size` × `size`.

    This is the paper's preprocessing. With `size=None`, the image keeps every pixel.
    """
    if size is not None:
        image = functional.center_crop(functional.resize(image, get_resize_side(size)), size)
    return functional.pil_to_tensor(image)


def fit_image(image: Image.Image, size: int | None, crop: str) -> Tensor:
    """Return `image` as uint8 3 × `size` × `size`, by the `data.crop` mode `crop`.

    With `size=None`, the image keeps every pixel.
    """
    if size is None or (crop == "auto" and image.size == (size, size)):
        return functional.pil_to_tensor(image)
    if crop == "resize":
        return functional.pil_to_tensor(functional.resize(image, [size, size]))
    return crop_center(image, size)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXEL_COUNT:
        megapixels = MAX_PIXEL_COUNT // 10**6
        raise ValueError(f"{width}×{height} is over the limit of {megapixels} megapixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(f"{width}×{height} is over the aspect ratio limit of {MAX_ASPECT_RATIO}:1")


def _rescale_color_key(image: ImageFile.ImageFile) -> None:
    """Pillow decodes 16-bit RGB PNGs to 8 bits, but leaves their tRNS color at 16."""
    key = image.info.get("transparency")
    if isinstance(key, tuple) and any(tile.args == "RGB;16B" for tile in image.tile):
        image.info["transparency"] = tuple(value >> 8 for value in key)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's conversion clips 16-bit samples at 255 instead of scaling them.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        samples = np.asarray(image)
        levels = np.where(samples == image.info.get("transparency", -1), 255, samples >> 8)
        image = Image.fromarray(levels.astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit samples have no defined range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
