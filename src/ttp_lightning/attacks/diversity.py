"""Input diversity (Xie et al., 2019)."""

from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor
from torch.nn import functional

from ttp_lightning.core.errors import UserError


@dataclass(frozen=True)
class ResizeAndPad:
    """With `probability`, upscales a batch by a random factor and zero-pads it at a random offset.

    The padded size is `growth` times the input's. `resize_back` resizes the result to the input's.
    """

    probability: float
    growth: float = 330 / 299
    resize_back: bool = False

    def __post_init__(self) -> None:
        is_numeric = all(isinstance(value, Real) for value in (self.probability, self.growth))
        if not (is_numeric and 0 <= self.probability <= 1 and 1 < self.growth <= 2):
            raise UserError(
                f"probability must be in [0, 1] and growth in (1, 2], not {self.probability!r} "
                f"and {self.growth!r}."
            )

    def __call__(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        padded_width = max(width + 1, int(width * self.growth))
        if torch.rand(()) >= self.probability:
            return images
        resized_width = int(torch.randint(width, padded_width, ()))
        left, top = torch.randint(padded_width - resized_width, (2,)).tolist()
        # Vertical lengths are scaled, so that a non-square image keeps its aspect ratio.
        padded_height, resized_height, top = (
            size * height // width for size in (padded_width, resized_width, top)
        )
        resized = functional.interpolate(images, (resized_height, resized_width))
        right, bottom = padded_width - resized_width - left, padded_height - resized_height - top
        padded = functional.pad(resized, (left, right, top, bottom))
        return functional.interpolate(padded, (height, width)) if self.resize_back else padded
