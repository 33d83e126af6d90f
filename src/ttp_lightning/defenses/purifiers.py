"""The Neural Representation Purifier (Naseer et al., 2020). Layer names match its weight files."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

CHANNEL_COUNT, GROWTH_RATE, BLOCK_COUNT = 64, 32, 23
RESIDUAL_SCALE = 0.2


def _build_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


class ResidualDenseBlock(nn.ModuleDict):
    """Five densely connected convolutions, added to the input at RESIDUAL_SCALE."""

    def __init__(self) -> None:
        widths = [*[GROWTH_RATE] * 4, CHANNEL_COUNT]
        super().__init__(
            {
                f"conv{n + 1}": _build_conv(CHANNEL_COUNT + n * GROWTH_RATE, w)
                for n, w in enumerate(widths)
            }
        )

    def forward(self, features: Tensor) -> Tensor:
        *hidden_layers, output_layer = self.values()
        stacked = features
        for layer in hidden_layers:
            stacked = torch.cat([stacked, leaky_relu(layer(stacked), 0.2, inplace=True)], dim=1)
        return features.add(output_layer(stacked), alpha=RESIDUAL_SCALE)


class ResidualInResidualBlock(nn.ModuleDict):
    """Three residual dense blocks, added to the input at RESIDUAL_SCALE."""

    def __init__(self) -> None:
        super().__init__({f"RDB{n}": ResidualDenseBlock() for n in (1, 2, 3)})

    def forward(self, features: Tensor) -> Tensor:
        branch = features
        for block in self.values():
            branch = block(branch)
        return features.add(branch, alpha=RESIDUAL_SCALE)


class DensePurifier(nn.Module):
    """`nrp`: maps images, N × 3 × H × W in [0, 1], to unclipped images of the same shape."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_first = _build_conv(3, CHANNEL_COUNT)
        self.RRDB_trunk = nn.Sequential(*(ResidualInResidualBlock() for _ in range(BLOCK_COUNT)))
        self.trunk_conv = _build_conv(CHANNEL_COUNT, 3)

    def forward(self, images: Tensor) -> Tensor:
        return self.trunk_conv(self.RRDB_trunk(self.conv_first(images)))


class ResidualBlock(nn.Module):
    """x + conv2(relu(conv1(x))), without normalization."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = _build_conv(CHANNEL_COUNT, CHANNEL_COUNT)
        self.conv2 = _build_conv(CHANNEL_COUNT, CHANNEL_COUNT)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv2(self.conv1(features).relu_())


class ResidualPurifier(nn.Module):
    """`nrp_resg`: the smaller purifier, with the same input and output as DensePurifier."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_first = _build_conv(3, CHANNEL_COUNT)
        self.recon_trunk = nn.Sequential(*(ResidualBlock() for _ in range(BLOCK_COUNT)))
        self.conv_last = _build_conv(CHANNEL_COUNT, 3)

    def forward(self, images: Tensor) -> Tensor:
        return self.conv_last(self.recon_trunk(leaky_relu(self.conv_first(images), 0.1)))
