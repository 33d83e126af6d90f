"""Augmented views of a source batch, which are the generator's inputs (Algorithm 1, line 5).

Random parameters are drawn on the host, so they are the same for every device. Pixels are touched
only by batched operators on the cache's device.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torchvision import transforms

from ttp_lightning.data.colors import IDENTITY_FACTORS, convert_to_grayscale, jitter_colors
from ttp_lightning.data.decoding import get_resize_side
from ttp_lightning.data.resampling import SamplingGrid, resample_sources
from ttp_lightning.data.source_cache import SourceCache
from ttp_lightning.data.source_decoding import Indices
from ttp_lightning.data.transfer import copy_to_device

# torchvision's values for RandomResizedCrop.
ASPECT_RATIO_RANGE = (3 / 4, 4 / 3)
CROP_ATTEMPT_COUNT = 10
# At a working size of 224, ImageNet's usual 500 × 375 pixels are cached without resampling.
MAX_SOURCE_AREA = 4.0


@dataclass
class SourceBatch:
    """The images in `slots` of `cache`, and the `rng` from which views draw their parameters.

    A view renders each image at `size` pixels, and crops a random square of `window` pixels.
    """

    cache: SourceCache
    slots: Indices
    size: int
    window: int
    rng: np.random.Generator

    @property
    def image_sizes(self) -> Indices:
        """N × 2: the height and width in the file."""
        return self.cache.original_sizes[self.slots]

    def render_windows(self, grid: SamplingGrid) -> Tensor:
        """Resample only a random window of the `size` × `size` square that `grid` describes."""
        offsets = self.rng.integers(self.size - self.window + 1, size=grid.origins.shape)
        grid = grid._replace(origins=grid.origins + offsets * grid.steps)
        return resample_sources(self.cache, self.slots, grid, self.window)


class View(Protocol):
    """A random transform of a SourceBatch to uint8, N × 3 × window × window."""

    @property
    def source_area(self) -> float:
        """The pixel count at which sources are cached, in multiples of the working size squared."""
        return MAX_SOURCE_AREA

    def __call__(self, batch: SourceBatch) -> Tensor: ...


@dataclass
class Plain(View):
    """The paper's resize and center crop. `quarter_turns` adds rotations by multiples of 90°.

    An image that already has the working size is not resampled.
    """

    quarter_turns: bool = False

    def __call__(self, batch: SourceBatch) -> Tensor:
        sizes = batch.image_sizes
        resized = get_resize_side(batch.size) * sizes // sizes.min(axis=1, keepdims=True)
        resized[(sizes == batch.size).all(axis=1)] = batch.size
        steps = sizes / resized
        origins = np.round((resized - batch.size) / 2) * steps
        pixels = batch.render_windows(SamplingGrid(origins, steps, np.zeros_like(sizes), sizes))
        return rotate_quarter_turns(pixels, batch.rng) if self.quarter_turns else pixels


@dataclass
class Augmented(View):
    """RandomResizedCrop with the scale range `area`, and a random horizontal flip.

    Optionally followed by rotations by multiples of 90°, by ColorJitter with the brightness,
    contrast, saturation and hue in `jitter`, and by conversion to grayscale.
    """

    area: Sequence[float] = (0.08, 1.0)
    jitter: Sequence[float] = (0.8, 0.8, 0.8, 0.2)
    jitter_probability: float = 0.0
    greyscale_probability: float = 0.0
    quarter_turns: bool = False

    def __post_init__(self) -> None:
        if not (len(self.area) == 2 and 0 <= self.area[0] <= self.area[1]):
            raise ValueError(f"area={list(self.area)} must be a range, such as [0.08,1.0]")
        for name in ("jitter_probability", "greyscale_probability"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name}={getattr(self, name)} must be between 0 and 1")
        jitter = transforms.ColorJitter(*self.jitter)
        ranges = (jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)
        self._factor_ranges = np.array(
            [
                bounds or (identity, identity)
                for bounds, identity in zip(ranges, IDENTITY_FACTORS, strict=True)
            ]
        )

    @property
    def source_area(self) -> float:
        # With more pixels, even the smallest crop would be shrunk.
        return 1 / max(min(1, self.area[0]), 1 / MAX_SOURCE_AREA)

    def __call__(self, batch: SourceBatch) -> Tensor:
        corners, extents = draw_crop_boxes(batch.image_sizes, self.area, batch.rng)
        is_flipped = batch.rng.random((len(corners), 1)) < (0, 0.5)
        origins = corners + is_flipped * extents
        steps = np.where(is_flipped, -extents, extents) / batch.size
        pixels = batch.render_windows(SamplingGrid(origins, steps, corners, corners + extents))
        if self.quarter_turns:
            pixels = rotate_quarter_turns(pixels, batch.rng)
        return self.augment_colors(pixels, batch.rng)

    def augment_colors(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        """Apply the jitter and the grayscale conversion to each image of uint8 `pixels`."""
        if not (self.jitter_probability or self.greyscale_probability):
            return pixels
        count = len(pixels)
        factors = rng.uniform(*self._factor_ranges.T, size=(count, 4))
        factors[rng.random(count) >= self.jitter_probability] = IDENTITY_FACTORS
        images = jitter_colors(pixels.float(), factors, rng.random((count, 4)).argsort(axis=1))
        images = convert_to_grayscale(images, rng.random(count) < self.greyscale_probability)
        return images.round_().to(torch.uint8)


def draw_crop_boxes(
    image_sizes: Indices, area: Sequence[float], rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return N × 2 (top, left) and N × 2 (height, width), distributed as in RandomResizedCrop."""
    shape = (CROP_ATTEMPT_COUNT, len(image_sizes), 1)
    pixel_counts = image_sizes.prod(axis=1, keepdims=True) * rng.uniform(*area, size=shape)
    ratios = np.exp(rng.uniform(*np.log(ASPECT_RATIO_RANGE), size=shape))
    attempts = np.round(np.sqrt(pixel_counts * ratios ** (-1, 1)))
    fits = ((attempts > 0) & (attempts <= image_sizes)).all(axis=2)
    has_fit = fits.any(axis=0)[:, None]
    # The fallback is the largest centered box whose aspect ratio is in range.
    fallback = np.minimum(image_sizes, np.round(image_sizes[:, ::-1] * ASPECT_RATIO_RANGE[1]))
    extents = np.where(has_fit, attempts[fits.argmax(axis=0), np.arange(shape[1])], fallback)
    margins = image_sizes - extents
    corners = np.where(has_fit, rng.random(margins.shape) * (margins + 1), margins / 2)
    return np.floor(corners), extents


def rotate_quarter_turns(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Rotate each square image by a multiple of 90°, using the four angles equally often."""
    turns = (rng.permutation(len(pixels)) + rng.integers(4)) % 4
    masks = copy_to_device(np.stack([turns % 2 == 1, turns >= 2]), pixels.device)
    for turn_count, mask in enumerate(masks[..., None, None, None], start=1):
        pixels = torch.where(mask, pixels.rot90(turn_count, (2, 3)), pixels)
    return pixels.contiguous()


@dataclass(frozen=True)
class Warp:
    """A differentiable random affine transform of each image.

    It keeps a perturbation from overfitting one model's pixel grid. Each field is the maximum in
    either direction: `zoom` a factor, `radians` an angle, `shift` a fraction of the side length.
    """

    zoom: float = 1.0
    radians: float = 0.0
    shift: float = 0.0

    def __post_init__(self) -> None:
        if self.zoom < 1:
            raise ValueError("zoom is at least 1")

    def __call__(self, images: Tensor, side: int) -> Tensor:
        """Warp the square float NCHW `images`, and resample them to `side` × `side`."""
        zoom, angle, x, y = torch.empty(4, len(images), device=images.device).uniform_(-1, 1)
        scale = (zoom * math.log(self.zoom)).exp()
        cos, sin = scale * (angle * self.radians).cos(), scale * (angle * self.radians).sin()
        max_offset = 2 * self.shift  # Grid coordinates scale −1 to 1.
        affine = torch.stack([cos, -sin, x * max_offset, sin, cos, y * max_offset], dim=1).view(
            -1, 2, 3
        )
        grid = nn.functional.affine_grid(
            affine, [*images.shape[:2], side, side], align_corners=False
        )
        return nn.functional.grid_sample(
            images, grid, padding_mode="reflection", align_corners=False
        )
