"""torchvision's ColorJitter and grayscale on a batch, with separate parameters for each image.

Images are float NCHW in [0, 255]. Parameters are NumPy arrays, so no value is read from a device.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ttp_lightning.data.transfer import copy_to_device

# The order of ColorJitter's arguments.
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
IDENTITY_FACTORS = (1.0, 1.0, 1.0, 0.0)


def jitter_colors(images: Tensor, factors: NDArray, orders: NDArray) -> Tensor:
    """Adjust brightness, contrast, saturation and hue by N × 4 `factors`.

    Each row of `orders` is a permutation of these four adjustments.
    """
    # Every order is three blends around one hue shift. Each image gets three blends on either side
    # of the shift, half of them identities, so that all images run the same operators.
    kinds = orders[orders != HUE].reshape(-1, 3)
    blend_factors = np.take_along_axis(factors, kinds, axis=1)
    precedes_hue = np.arange(3) < (orders == HUE).argmax(axis=1, keepdims=True)
    images = _blend_images(images, kinds, np.where(precedes_hue, blend_factors, 1))
    images = _shift_hues(images, factors[:, HUE])
    return _blend_images(images, kinds, np.where(precedes_hue, 1, blend_factors))


def convert_to_grayscale(images: Tensor, is_selected: NDArray[np.bool_]) -> Tensor:
    """Replace the channels by the luma in the images that `is_selected` marks."""
    mask = copy_to_device(is_selected, images.device).view(-1, 1, 1, 1)
    return torch.where(mask, _compute_luma(images), images)


def _blend_images(images: Tensor, kinds: NDArray, factors: NDArray) -> Tensor:
    """For each column of `kinds`, blend with black, with the mean luma or with the luma."""
    complements = 1 - factors
    table = [factors, complements * (kinds == CONTRAST), complements * (kinds == SATURATION)]
    coefficients = copy_to_device(np.stack(table), images.device, torch.float32)
    for image_weight, mean_weight, luma_weight in coefficients[..., None, None, None].unbind(2):
        luma = _compute_luma(images)
        offset = torch.addcmul(mean_weight * luma.mean((2, 3), keepdim=True), luma_weight, luma)
        images = torch.addcmul(offset, image_weight, images).clamp_(0, 255)
    return images


def _shift_hues(images: Tensor, turns: NDArray) -> Tensor:
    """Add `turns` to the HSV hue, where 1 is the whole circle."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    scaled_hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    scaled_hue = torch.where(value == red, green - blue, scaled_hue)
    # In sixths of the circle. 5, 3 and 1 are the phases of red, green and blue.
    offsets = copy_to_device(6 * turns[:, None] + (5, 3, 1), images.device, torch.float32)
    phases = (scaled_hue / chroma.clamp(min=1e-6) + offsets[..., None, None]).remainder_(6)
    return value - chroma * torch.minimum(phases, 4 - phases).clamp_(0, 1)


def _compute_luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return red.mul(0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)
