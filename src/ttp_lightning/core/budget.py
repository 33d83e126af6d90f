"""The L∞ budget, and conversions between uint8 images and float images in [0, 1]."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ttp_lightning.core.eps import parse_eps
from ttp_lightning.core.errors import UserError


def to_unit_range(pixels: Tensor) -> Tensor:
    """Convert uint8 (N, C, H, W) to float32 in [0, 1], channels-last for faster convolutions."""
    return pixels.to(torch.float32, memory_format=torch.channels_last) / 255


@dataclass(frozen=True)
class Budget:
    """The L∞ bound on a perturbation: ε = `levels` / 255."""

    levels: int

    @classmethod
    def parse(cls, eps: object) -> Self:
        """Return the budget for an unvalidated `eps`, or raise UserError."""
        return cls(parse_eps(eps))

    @property
    def radius(self) -> float:
        """ε on the [0, 1] scale."""
        return self.levels / 255

    def project(self, candidate: Tensor, clean: Tensor) -> Tensor:
        """Clip `candidate` to [`clean` − ε, `clean` + ε] ∩ [0, 1] (Eq. 1). Both are (N, C, H, W).

        The result is float32, because bf16 would round past the bound.
        """
        lower_bound = (clean - self.radius).clamp(min=0)
        upper_bound = (clean + self.radius).clamp(max=1)
        return candidate.float().clamp(lower_bound, upper_bound)

    def quantize(self, adversarial: Tensor, clean_pixels: Tensor) -> Tensor:
        """Round `adversarial`, in [0, 1], to uint8 within `levels` of the uint8 `clean_pixels`.

        Clipping in integers makes the bound exact.
        """
        if not adversarial.isfinite().all():
            raise UserError("A perturbed image is not finite. Check the generator or attack.")
        clean = clean_pixels.to(torch.int16)
        rounded = (adversarial.clamp(0, 1) * 255).round().to(torch.int16)
        return rounded.clamp(clean - self.levels, clean + self.levels).to(torch.uint8)


PAPER_BUDGET = Budget(16)


def compute_linf_distance(adversarial_pixels: Tensor, clean_pixels: Tensor) -> int:
    """Return the L∞ distance between two uint8 images, in 8-bit levels."""
    return int((adversarial_pixels.to(torch.int16) - clean_pixels.to(torch.int16)).abs().max())
