"""A ResNet's first convolution, with a faster, mathematically equal input gradient."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def is_supported_stem(layer: nn.Module) -> bool:
    """Return whether `layer` is a 7×7 convolution of stride 2."""
    return type(layer) is nn.Conv2d and (layer.kernel_size, layer.stride) == ((7, 7), (2, 2))


class Stem(nn.Module):
    """Wraps `layer`, and computes the input gradient of each 2×2 block as 12 channels.

    Three channels would leave most SIMD lanes idle.
    """

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer
        phases = functional.pixel_unshuffle(functional.pad(layer.weight, (1, 0, 1, 0)), 2)
        transposed = phases.transpose(0, 1).flip(2, 3)
        self.transposed = transposed.contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return _StemFunction.apply(images, self)


class _StemFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, stem: Stem) -> Tensor:
        context.transposed, context.size = stem.transposed, images.shape[-2:]
        return stem.layer(images)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        height, width = context.size
        phases = functional.conv2d(gradient, context.transposed, padding=2).contiguous()
        return functional.pixel_shuffle(phases, 2)[..., 2 : 2 + height, 2 : 2 + width], None
