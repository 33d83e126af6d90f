"""Decoding source images into fixed-size slots: the only per-image work in training."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ttp_lightning.core.errors import UserError
from ttp_lightning.data.decoding import UnreadableImage
from ttp_lightning.data.image_set import ImageSet

Indices = NDArray[np.int64]


class DecodedSources(NamedTuple):
    """M decoded images. A size is (height, width)."""

    # uint8, M × slot bytes. Each row starts with an image in HWC order; the rest is undefined.
    pixels: Tensor
    # M × 2, in the file.
    original_sizes: Indices
    # M × 2, in `pixels`.
    stored_sizes: Indices
    # Error messages. The main process reports them, because workers would print duplicates.
    errors: list[str]


@dataclass(frozen=True)
class SourceDecoder:
    """Decodes `sources`, and shrinks those that have more than `max_pixel_count` pixels."""

    sources: ImageSet
    max_pixel_count: int

    @property
    def slot_bytes(self) -> int:
        return 3 * self.max_pixel_count

    def decode_sources(self, source_indices: Indices) -> DecodedSources:
        """Decode the images at `source_indices`. The next readable one replaces an unreadable."""
        pixels = torch.empty(len(source_indices), self.slot_bytes, dtype=torch.uint8)
        original_sizes, stored_sizes = np.empty((2, len(source_indices), 2), np.int64)
        errors: list[str] = []
        for row, source_index in enumerate(source_indices.tolist()):
            image = self._open_readable_image(source_index, errors)
            stored = self._shrink_image(image)
            pixels[row, : stored.numel()] = stored.flatten()
            original_sizes[row], stored_sizes[row] = (image.height, image.width), stored.shape[:2]
        return DecodedSources(pixels, original_sizes, stored_sizes, errors)

    def _open_readable_image(self, first_index: int, errors: list[str]) -> Image.Image:
        for offset in range(len(self.sources)):
            try:
                return self.sources.samples[(first_index + offset) % len(self.sources)].open()
            except UnreadableImage as error:
                errors.append(str(error))
        raise UserError(f"None of the {self.sources} can be read, such as {errors[0]}")

    def _shrink_image(self, image: Image.Image) -> Tensor:
        """Return `image` as uint8 HWC with at most `max_pixel_count` pixels."""
        pixels = functional.pil_to_tensor(image)
        scale = math.sqrt(self.max_pixel_count / (image.height * image.width))
        if scale < 1:
            height = min(max(1, int(image.height * scale)), self.max_pixel_count)
            width = max(1, min(int(image.width * scale), self.max_pixel_count // height))
            # Bicubic, because a second bilinear pass would blur the views.
            pixels = functional.resize(pixels, [height, width], InterpolationMode.BICUBIC)
        return pixels.permute(1, 2, 0)
