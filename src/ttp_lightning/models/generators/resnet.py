"""The paper's generator: two stride-2 stages, residual blocks, two upsampling stages."""

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from ttp_lightning.models.generators.base import BaseGenerator, Locality
from ttp_lightning.models.generators.layers import BlockwiseConv2d, PackedDropout, pad_to_multiple


def _append_batch_norm(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm2d(convolution.out_channels)]


def _build_stage(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(*_append_batch_norm(convolution), nn.ReLU(inplace=True))


def _build_reflect_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
    padding = kernel_size // 2
    return nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=padding, padding_mode="reflect", bias=False
    )


class Normalize(nn.Module):
    """ImageNet normalization with buffers; torchvision's synchronizes with the GPU per call."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions with batch normalization, dropout and an identity shortcut."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.first = _build_stage(_build_reflect_conv(channels, channels, 3))
        self.dropout = PackedDropout(dropout)
        self.second = nn.Sequential(*_append_batch_norm(_build_reflect_conv(channels, channels, 3)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(self.dropout(self.first(features)))


class ResNetGenerator(BaseGenerator):
    """Maps (N, 3, H, W) images to unbounded adversarial images in [0, 1].

    The defaults are the paper's. GAP's variant normalizes its input (`standardised`) and draws its
    initial weights from a normal distribution with `initial_std`.
    """

    benefits_from_compile = True

    def __init__(
        self,
        width: int = 64,
        blocks: int = 6,
        dropout: float = 0.5,
        standardised: bool = False,
        initial_std: float | None = None,
    ) -> None:
        super().__init__(Locality(receptive_radius=24 + 8 * blocks, period=4))
        self.prepare = Normalize() if standardised else nn.Identity()
        self.stem = _build_stage(_build_reflect_conv(3, width, 7))
        self.down = nn.Sequential(
            *(_build_stage(nn.Conv2d(c, 2 * c, 3, 2, 1, bias=False)) for c in (width, 2 * width))
        )
        self.blocks = nn.Sequential(*(ResidualBlock(4 * width, dropout) for _ in range(blocks)))
        self.up = nn.Sequential(
            *(
                _build_stage(nn.ConvTranspose2d(2 * c, c, 3, 2, 1, output_padding=1, bias=False))
                for c in (2 * width, width)
            )
        )
        self.output = BlockwiseConv2d(width, 3, 7)
        if initial_std is not None:
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.BatchNorm2d):
                    nn.init.normal_(layer.weight, isinstance(layer, nn.BatchNorm2d), initial_std)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        # Reflection padding needs two pixels at the quarter resolution of the blocks.
        features = self.down(self.stem(pad_to_multiple(self.prepare(images), 4, min_side=8)))
        output = self.output(self.up(self.blocks(features)))
        return (output[..., :height, :width].float().tanh() + 1) / 2
