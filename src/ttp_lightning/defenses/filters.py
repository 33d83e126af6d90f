"""The paper's three fixed filters. Each maps uint8 NCHW images to float32 in [0, 1]."""

import io
import math
from concurrent.futures import ThreadPoolExecutor

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.models.generators.layers import pad_to_multiple

JPEG_QUALITY = 50
MEDIAN_KERNEL_SIZE = 5
BLOCK_SIZE = 8
# Liu et al.'s quantization steps, for the 4×4 lowest frequencies and for the rest.
LOW_BAND, LOW_STEP, HIGH_STEP = 4, 25, 30


def apply_jpeg(pixels: Tensor) -> Tensor:
    """Encode and decode each image as a JPEG of quality JPEG_QUALITY."""
    # Threads will do: Pillow releases the GIL in its codecs.
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        decoded = torch.stack(list(pool.map(_round_trip_jpeg, pixels.cpu())))
    return to_unit_range(decoded.to(pixels.device))


def apply_jpeg_dnn(pixels: Tensor) -> Tensor:
    """Feature distillation (Liu et al., 2019): quantize 8×8 DCT coefficients, in RGB."""
    height, width = pixels.shape[-2:]
    # In float64, because a coefficient may be close to a rounding boundary.
    padded = pad_to_multiple(pixels.double(), BLOCK_SIZE)
    blocks = padded.unfold(2, BLOCK_SIZE, BLOCK_SIZE).unfold(3, BLOCK_SIZE, BLOCK_SIZE)
    indices = torch.arange(BLOCK_SIZE, dtype=torch.float64, device=pixels.device)
    basis = (math.pi / BLOCK_SIZE * indices.outer(indices + 0.5)).cos() * math.sqrt(2 / BLOCK_SIZE)
    basis[0] /= math.sqrt(2)
    steps = torch.full_like(basis, HIGH_STEP)
    steps[:LOW_BAND, :LOW_BAND] = LOW_STEP
    quantized = (basis @ blocks @ basis.T / steps).round() * steps
    restored = (basis.T @ quantized @ basis).transpose(3, 4).reshape(padded.shape)
    return to_unit_range(restored[..., :height, :width].clamp(0, 255))


def apply_median(pixels: Tensor) -> Tensor:
    """Apply a 5×5 median filter to each channel, with replicate padding.

    A binary search over the 8 bits of the median is much faster than sorting each window.
    """
    (height, width), radius = pixels.shape[-2:], MEDIAN_KERNEL_SIZE // 2
    rows, columns = (torch.arange(-radius, n + radius).clamp(0, n - 1) for n in (height, width))
    padded = pixels[:, :, rows][..., columns].contiguous()
    shifts = [
        padded[..., top : top + height, left : left + width]
        for top in range(MEDIAN_KERNEL_SIZE)
        for left in range(MEDIAN_KERNEL_SIZE)
    ]
    median = pixels.new_zeros(pixels.shape)
    for bit in reversed(range(8)):
        candidate, at_least_count = median | (1 << bit), torch.zeros_like(median)
        for shift in shifts:
            at_least_count += (shift >= candidate).view(torch.uint8)
        median = candidate.where(at_least_count > len(shifts) // 2, median)
    return to_unit_range(median)


def _round_trip_jpeg(pixels: Tensor) -> Tensor:
    encoded = io.BytesIO()
    to_pil_image(pixels).save(encoded, "JPEG", quality=JPEG_QUALITY)
    return pil_to_tensor(Image.open(encoded))
