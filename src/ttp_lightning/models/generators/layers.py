"""Faster equivalents of two layers of the paper's generator, and padding to a stride."""

import torch
from torch import Tensor, nn
from torch.nn import functional

BLOCK_SIDE = 4


class PackedDropout(nn.Dropout):
    """Dropout that, on a CPU, splits each 64-bit random draw into four 16-bit samples.

    CPU random number generation is sequential, so it dominates the cost of `nn.Dropout`.
    """

    def forward(self, features: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 1 or features.device.type != "cpu":
            return super().forward(features)
        batch_size, channels, height, width = features.shape
        draws = torch.randint(-(2**63), 2**63 - 1, (-(-features.numel() // 4),))
        samples = draws.view(torch.int16)[: features.numel()]
        samples = samples.view(batch_size, height, width, channels).permute(0, 3, 1, 2)
        keep_mask = samples >= int(self.p * 2**16) - 2**15
        return features * keep_mask.to(features.dtype).div_(1 - self.p)


class BlockwiseConv2d(nn.Conv2d):
    """A reflection-padded convolution that computes each 4×4 output block as channels.

    Three output channels would leave most SIMD lanes idle. Height and width must be multiples of 4.
    """

    def forward(self, features: Tensor) -> Tensor:
        shifted_kernels = [
            functional.pad(self.weight, (left, BLOCK_SIDE - 1 - left, top, BLOCK_SIDE - 1 - top))
            for top in range(BLOCK_SIDE)
            for left in range(BLOCK_SIDE)
        ]
        weight = torch.stack(shifted_kernels, dim=1).flatten(0, 1)
        bias = None if self.bias is None else self.bias.repeat_interleave(BLOCK_SIDE**2)
        padded = functional.pad(features, (self.kernel_size[0] // 2,) * 4, mode="reflect")
        blocks = functional.conv2d(padded, weight, bias, BLOCK_SIDE)
        return functional.pixel_shuffle(blocks, BLOCK_SIDE)


def pad_to_multiple(images: Tensor, multiple: int, min_side: int = 0) -> Tensor:
    """Replicate the right and bottom edges up to a multiple of `multiple`, and to `min_side`."""
    height, width = images.shape[-2:]
    right, bottom = (max(-side % multiple, min_side - side) for side in (width, height))
    if not right and not bottom:
        return images
    return functional.pad(images, (0, right, 0, bottom), mode="replicate")
