"""The lightweight generator: a periodic pattern, adapted to each image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ttp_lightning.models.generators.base import BaseGenerator, Locality
from ttp_lightning.models.generators.layers import pad_to_multiple
from ttp_lightning.models.generators.pattern_networks import NETWORKS

# Generator files that store no `levels` depend on this default.
DEFAULT_LEVELS = (1.0, 0.7, 0.4)
BLUR_SIDES = (2, 4, 8, 32)
# Brings the frequency bands of a typical natural image to the magnitude of the pattern.
DETAIL_SCALE = 16.0


class Tile(nn.Module):
    """A learned, seamlessly periodic square of `side` pixels, initialized to zero.

    The tile is a sum of grids with cells of 1, 2, 4, … pixels, weighted by `levels`. Coarse cells
    let one Adam step update a whole region. Cell sizes that do not divide `side` are omitted.
    `chroma` scales chrominance relative to luminance.

    In training mode each image gets a random offset, so that small crops cover the whole tile.
    """

    def __init__(self, side: int, chroma: float, levels: Sequence[float] = DEFAULT_LEVELS) -> None:
        super().__init__()
        if side < 1 or side % 4:
            raise ValueError("tile must be a positive multiple of 4")
        if not levels or min(levels) <= 0:
            raise ValueError("levels must list weights above zero")
        self.side = side
        self.chroma = chroma
        self.cell_weights = {2**n: weight for n, weight in enumerate(levels) if side % 2**n == 0}
        self.levels = nn.ParameterList(
            torch.zeros(1, 3, side // cell, side // cell) for cell in self.cell_weights
        )

    @torch.no_grad()
    def initialize_from(self, image: Tensor, row: int = 0) -> None:
        """Set the finest level of `row` so that its weighted contribution equals `image`."""
        self.levels[0][row].copy_(image / self.cell_weights[1])

    def forward(
        self, batch_size: int, height: int, width: int, rows: Tensor | None = None
    ) -> Tensor:
        """Return the tiling of each of `rows`, shape (batch_size, 3, height, width).

        In eval mode without `rows`, the batch size of the result is 1.
        """
        # The cost depends on the smaller of the row count and the batch size.
        if len(self.levels[0]) <= batch_size:
            tile = _select_rows(self._sum_levels(list(self.levels)), rows)
        else:
            tile = self._sum_levels([_select_rows(level, rows) for level in self.levels])
        if self.training:
            tile = _roll_images(tile, torch.randint(self.side, (batch_size, 2), device=tile.device))
        return _repeat_to_length(_repeat_to_length(tile, width, dim=3), height, dim=2)

    def _sum_levels(self, levels: Sequence[Tensor]) -> Tensor:
        tile = sum(
            weight * _upsample_circular(level, cell)
            for level, (cell, weight) in zip(levels, self.cell_weights.items(), strict=True)
        )
        assert isinstance(tile, Tensor)
        return tile.mean(dim=1, keepdim=True).lerp(tile, self.chroma).contiguous()


class DetailGate(nn.Module):
    """Sums an image's frequency bands, each with learned luminance and chrominance gains.

    Training drives the gains negative, so part of the budget suppresses the image's own detail.
    With `has_rows`, the gains have a leading dimension with one row for each target.
    """

    def __init__(self, has_rows: bool = False) -> None:
        super().__init__()
        gains = torch.zeros(len(BLUR_SIDES), 2)
        self.gains = nn.Parameter(gains.unsqueeze(0) if has_rows else gains)

    def forward(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        gains = _select_rows(self.gains, rows).view(-1, len(BLUR_SIDES), 2).permute(1, 2, 0)
        # A band is the difference of adjacent blurs, so differenced gains weight each blur once.
        weights = DETAIL_SCALE * functional.pad(gains, (0, 0, 0, 0, 1, 1)).diff(dim=0)
        weights = weights[..., None, None, None]
        color = luminance = images.new_zeros(())
        for side, (luma, chroma) in zip((1, *BLUR_SIDES), weights, strict=True):
            blurred = images if side == 1 else _blur_images(images, side)
            color = color.addcmul(blurred, chroma)
            luminance = luminance.addcmul(blurred.mean(dim=1, keepdim=True), luma - chroma)
        return color + luminance


class PatternGenerator(BaseGenerator):
    """Maps (N, 3, H, W) images to an unbounded perturbation, for `bound="tanh"`.

    `tile`, `chroma` and `levels` configure the `Tile`, and `gate` adds a `DetailGate`. `width` and
    `blocks` size the `network`. With `width=0` and `gate=False` the perturbation is universal.

    With `conditioned`, each target has its own row of the tile, of the gate's gains and of
    `conditioning`, which scales and shifts the features of the shared network.
    """

    def __init__(
        self,
        tile: int,
        chroma: float,
        gate: bool,
        width: int,
        blocks: int,
        levels: Sequence[float] = DEFAULT_LEVELS,
        network: str = "shallow",
        conditioned: bool = False,
    ) -> None:
        if network not in NETWORKS:
            raise ValueError(f"network is {' or '.join(NETWORKS)}")
        super().__init__(
            Locality(receptive_radius=80 + 8 * blocks, period=math.lcm(tile, *BLUR_SIDES))
        )
        self.tile = Tile(tile, chroma, levels)
        self.gate = DetailGate(conditioned) if gate else None
        self.network = NETWORKS[network](width, blocks) if width else None
        self.is_conditioned = conditioned
        self.conditioning = None
        if conditioned and self.network is not None:
            self.conditioning = nn.Parameter(torch.zeros(1, 2, sum(self.network.modulated_widths)))

    @property
    def tile_side(self) -> int:
        return self.tile.side

    def get_row_parameters(self) -> dict[str, nn.Parameter]:
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if self.is_conditioned and not name.startswith("network.")
        }

    def initialize_tile(self, image: Tensor, row: int = 0) -> None:
        self.tile.initialize_from(image, row)

    def forward(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        # Channels-last with three channels prevents vectorization of elementwise kernels.
        images = images.contiguous()
        pattern = self.tile(len(images), *images.shape[-2:], rows=rows).expand_as(images)
        detail = images.new_zeros(()) if self.gate is None else self.gate(images, rows)
        if self.network is None:
            return pattern + detail
        conditioning = None if self.conditioning is None else _select_rows(self.conditioning, rows)
        return self.network(images, pattern, detail, conditioning)


def _select_rows(table: Tensor, rows: Tensor | None) -> Tensor:
    # The backward pass of `table[rows]` is nondeterministic on a CPU with several threads.
    return table if rows is None else table.index_select(0, rows)


def _roll_images(tiles: Tensor, offsets: Tensor) -> Tensor:
    """Roll N square `tiles`, or one shared tile, by the (N, 2) `offsets`, in one gather."""
    channels, side = tiles.shape[1:3]
    y, x = ((torch.arange(side, device=tiles.device) - offsets[..., None]) % side).unbind(dim=1)
    indices = (y[:, :, None] * side + x[:, None, :]).flatten(1)[:, None].expand(-1, channels, -1)
    rolled = tiles.flatten(2).expand_as(indices).gather(2, indices)
    return rolled.unflatten(2, (side, side))


def _upsample_circular(level: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return level
    padded = functional.pad(level, (1, 1, 1, 1), mode="circular").contiguous()
    upsampled = functional.interpolate(padded, scale_factor=factor, mode="bilinear")
    return upsampled[..., factor:-factor, factor:-factor]


def _repeat_to_length(tile: Tensor, length: int, dim: int) -> Tensor:
    repeat_count, remainder = divmod(length, tile.shape[dim])
    return torch.cat([*[tile] * repeat_count, tile.narrow(dim, 0, remainder)], dim)


def _blur_images(images: Tensor, side: int) -> Tensor:
    height, width = images.shape[-2:]
    means = functional.avg_pool2d(pad_to_multiple(images, side), side)
    return functional.interpolate(means, scale_factor=side, mode="bilinear")[..., :height, :width]
