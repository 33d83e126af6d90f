"""The fixed smoothing operator W of Eq. 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ttp_lightning.core.errors import UserError


class GaussianSmoothing(nn.Module):
    """A normalized `size`×`size` Gaussian filter on each RGB channel, with zero padding."""

    kernel: Tensor

    def __init__(self, size: int = 3, sigma: float = 1.0) -> None:
        super().__init__()
        if size < 1 or size % 2 == 0 or sigma <= 0:
            raise UserError("method.smoothing needs an odd size and a sigma above zero.")
        offsets = torch.arange(size) - size // 2
        kernel_1d = (-(offsets**2) / (2 * sigma**2)).softmax(dim=0)
        self.register_buffer(
            "kernel", kernel_1d.outer(kernel_1d).repeat(3, 1, 1, 1), persistent=False
        )

    def forward(self, images: Tensor) -> Tensor:
        return functional.conv2d(images, self.kernel, padding=self.kernel.shape[-1] // 2, groups=3)
