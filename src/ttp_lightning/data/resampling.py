"""Cropping and resizing a batch of cached images, each with its own box and scale."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ttp_lightning.data.source_cache import SourceCache
from ttp_lightning.data.source_decoding import Indices
from ttp_lightning.data.transfer import copy_to_device


class SamplingGrid(NamedTuple):
    """Maps N output squares to their sources. Each field is N × 2, (y, x), in original pixels."""

    # The position of the output's top-left corner.
    origins: NDArray
    # The extent of one output pixel. A negative step flips that axis.
    steps: NDArray
    # The filter reads only pixels between these bounds.
    lower_bounds: NDArray
    upper_bounds: NDArray


def resample_sources(cache: SourceCache, slots: Indices, grid: SamplingGrid, side: int) -> Tensor:
    """Return uint8 N × 3 × `side` × `side` on `cache.device`, from the images in `slots`.

    The filter is Pillow's antialiased bilinear one: a triangle that widens with the step.
    """
    sizes = cache.stored_sizes[slots]
    origins, steps, lower, upper = np.stack(grid) * (sizes / cache.original_sizes[slots])
    radii = np.maximum(1, np.abs(steps))
    # Only the patch that the filter reads is converted to float.
    edges = np.stack([origins, origins + side * steps])
    starts = np.floor(np.maximum(lower, edges.min(axis=0) - radii)).astype(np.int64)
    stops = np.minimum(sizes, np.ceil(np.minimum(upper, edges.max(axis=0) + radii)))
    height, width = map(int, (stops - starts).max(axis=0))
    patches = cache.read_patches(slots, starts, height, width).float()

    first_rows = np.arange(len(slots))[:, None] * (height, width)
    parameters = np.stack([origins - starts, steps, radii, stops - starts - 1, first_rows])
    indices, weights = _compute_taps(
        copy_to_device(parameters.transpose(0, 2, 1).copy(), cache.device, torch.float32),
        side,
        tap_count=math.ceil(2 * radii.max()),
    )
    # Each pass resamples the leading axis and moves it to the end: HWC, WCH, then CHW.
    for axis, length in enumerate((height, width)):
        # A weighted sum of gathered rows, with no intermediate tensor for each tap.
        rows = functional.embedding_bag(
            indices[axis],
            patches.reshape(len(slots) * length, -1),
            mode="sum",
            per_sample_weights=weights[axis],
        )
        patches = rows.view(len(slots), side, -1).mT
    pixels = patches.round_().to(torch.uint8, memory_format=torch.contiguous_format)
    return pixels.view(len(slots), 3, side, side)


def _compute_taps(parameters: Tensor, side: int, tap_count: int) -> tuple[Tensor, Tensor]:
    """Return the row indices and the weights of the filter, each 2 × (N · `side`) × `tap_count`."""
    origins, steps, radii, last_taps, first_rows = parameters[..., None]
    # Pixel i has its center at i + 0.5, both in the output and in the patch.
    centers = torch.addcmul(origins - 0.5, steps, torch.arange(0.5, side, device=steps.device))
    # Taps are the outermost axis here, since a CPU vectorizes only a long innermost one.
    tap_offsets = torch.arange(1.0, tap_count + 1, device=steps.device).view(-1, 1, 1, 1)
    taps = (centers - radii).floor_() + tap_offsets
    valid_taps = taps.clamp(min=0).minimum(last_taps)
    weights = (radii - (taps - centers).abs_()).clamp_(min=0).mul_(taps == valid_taps)
    indices, weights = (valid_taps + first_rows).long(), weights.div_(weights.sum(dim=0))
    return indices.flatten(2).permute(1, 2, 0), weights.flatten(2).permute(1, 2, 0)
