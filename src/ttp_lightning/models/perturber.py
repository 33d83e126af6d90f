"""Eq. 1 of the paper: generator, smoothing and projection onto the budget."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch
from timm.data import IMAGENET_DEFAULT_MEAN
from torch import Tensor, nn

from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.generators import build_generator
from ttp_lightning.models.generators.base import BaseGenerator
from ttp_lightning.models.smoothing import GaussianSmoothing

BOUNDS = ("clip", "tanh", "rescale")
INFERENCE_TILE_SIDE = 768
MAX_UNTILED_PIXELS = 1200**2
# The activations of larger batches exceed the CPU cache.
MAX_CPU_BATCH_PIXELS = 4 * 224**2


class Perturber(nn.Module):
    """Maps (N, 3, H, W) images in [0, 1] to adversarial images within an L∞ budget.

    `generator` is the config for `build_generator`, and `smoothing` holds the arguments of
    `GaussianSmoothing`, or None. `bound` selects the projection of the generator's proposal:

    - "clip": the proposal is an image, clipped to the budget as in the paper.
    - "tanh": the proposal is a perturbation, bounded by eps·tanh so every pixel has a gradient.
    - "rescale": as in GAP, the perturbation is the proposal minus ImageNet's mean color, with each
      channel scaled down to the budget.

    A class-conditioned generator has `row_count` rows, one for each target. The `rows` argument of
    the methods, shape (N,), selects the row for each image. Other generators ignore it.
    """

    mean_color: Tensor

    def __init__(
        self,
        generator: Mapping[str, Any],
        smoothing: Mapping[str, Any] | None,
        bound: str,
        row_count: int = 1,
    ) -> None:
        super().__init__()
        if bound not in BOUNDS:
            raise UserError(f"method.bound={bound} is unknown. Use {', '.join(BOUNDS)}.")
        # The constructor arguments. Generator files store them, and generator digests hash them.
        self.design: dict[str, Any] = {
            "generator": dict(generator),
            "smoothing": smoothing,
            "bound": bound,
        }
        self.generator = build_generator(generator)
        self.row_count = row_count
        row_parameters = self.generator.get_row_parameters()
        self.is_conditioned = bool(row_parameters)
        if row_count != 1 and not self.is_conditioned:
            raise UserError(
                f"The generator {dict(generator)} is not class-conditioned, so it cannot have "
                f"{row_count} targets."
            )
        for parameter in row_parameters.values():
            parameter.data = parameter.data.repeat_interleave(row_count, dim=0)
        self.smoothing = GaussianSmoothing(**smoothing) if smoothing else nn.Identity()
        self.bound = bound
        self.bf16 = False
        mean_color = torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
        self.register_buffer("mean_color", mean_color, persistent=False)

    def optimize_in_place(self, hardware: Hardware) -> None:
        """Move to `hardware.device` in channels-last layout, and autocast if `hardware.bf16`."""
        self.bf16 = hardware.bf16
        self.to(hardware.device)
        if self.generator.supports_channels_last:
            self.to(memory_format=torch.channels_last)

    def copy_rows(self, rows: Sequence[int], share_parameters: bool = False) -> Self:
        """Return a copy with only `rows`. With `share_parameters`, only the rows are copied."""
        memo = {id(parameter): parameter for parameter in self.parameters() if share_parameters}
        memo |= {
            id(parameter): nn.Parameter(parameter.detach()[list(rows)])
            for parameter in self.generator.get_row_parameters().values()
        }
        perturber = copy.deepcopy(self, memo)
        perturber.row_count = len(rows)
        return perturber

    def propose(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return the generator's smoothed fp32 output, which is independent of the budget."""
        if rows is None and self.row_count > 1:
            raise UserError(f"This generator has {self.row_count} targets. Select one of them.")
        rows = rows.to(images.device) if rows is not None and self.is_conditioned else None
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bf16):
            if self.training:
                output = _call_generator(self.generator, images, rows)
            else:
                output = apply_tiled(self.generator, images, rows)
        return self.smoothing(output.float())

    def project(self, proposal: Tensor, images: Tensor, budget: Budget) -> Tensor:
        """Turn `proposal` into adversarial images in [0, 1] within `budget` of `images`."""
        if self.bound == "tanh":
            return images.add(proposal.tanh(), alpha=budget.radius).clamp(0, 1)
        if self.bound == "rescale":
            perturbation = proposal - self.mean_color
            norms = perturbation.detach().abs().amax(dim=(2, 3), keepdim=True)
            return (images + perturbation * (budget.radius / norms).clamp(max=1)).clamp(0, 1)
        return budget.project(proposal, images)

    def forward(self, images: Tensor, budget: Budget, rows: Tensor | None = None) -> Tensor:
        return self.project(self.propose(images, rows), images, budget)

    @torch.inference_mode()
    def perturb_pixels(
        self, pixels: Tensor, budgets: list[Budget], rows: Tensor | None = None
    ) -> list[Tensor]:
        """Perturb uint8 `pixels` for each of `budgets`, with one generator pass. Returns uint8."""
        images = to_unit_range(pixels)
        proposal = self.propose(images, rows)
        return [
            budget.quantize(self.project(proposal, images, budget), pixels) for budget in budgets
        ]

    @torch.inference_mode()
    def render_unbounded(self, pixels: Tensor, rows: Tensor | None = None) -> Tensor:
        """Render the proposal in [0, 1]; a perturbation appears at full contrast around gray."""
        proposal = self.propose(to_unit_range(pixels), rows)
        return (proposal.tanh() + 1) / 2 if self.bound == "tanh" else proposal.clamp(0, 1)


def apply_tiled(generator: BaseGenerator, images: Tensor, rows: Tensor | None = None) -> Tensor:
    """Compute `generator(images)` with bounded memory: large images run in overlapping tiles."""
    height, width = images.shape[-2:]
    if height * width <= MAX_UNTILED_PIXELS or generator.locality is None:
        batch_size = len(images) if images.is_cuda else MAX_CPU_BATCH_PIXELS // (height * width)
        chunks = images.split(max(1, batch_size))
        row_chunks = [None] * len(chunks) if rows is None else rows.split(max(1, batch_size))
        return torch.cat(list(map(partial(_call_generator, generator), chunks, row_chunks)))
    receptive_radius, period = generator.locality
    side, margin = (
        period * math.ceil(length / period) for length in (INFERENCE_TILE_SIDE, receptive_radius)
    )
    output = images.new_empty(images.shape)
    for top in range(0, height, side):
        for left in range(0, width, side):
            top_margin, left_margin = min(margin, top), min(margin, left)
            y_slice = slice(top - top_margin, top + side + margin)
            x_slice = slice(left - left_margin, left + side + margin)
            padded = _call_generator(generator, images[..., y_slice, x_slice], rows)
            interior = padded[..., top_margin : top_margin + side, left_margin : left_margin + side]
            output[..., top : top + side, left : left + side] = interior
    return output


def _call_generator(generator: BaseGenerator, images: Tensor, rows: Tensor | None) -> Tensor:
    return generator(images) if rows is None else generator(images, rows)
