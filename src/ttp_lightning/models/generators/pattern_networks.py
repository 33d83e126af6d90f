"""Networks that adapt the pattern to each image. Each initially returns pattern + detail.

`conditioning`, shape (N or 1, 2, sum of `modulated_widths`), holds a scale and a shift for each
channel of the modulated feature maps (FiLM). Zeros leave the features unchanged.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ttp_lightning.models.generators.layers import pad_to_multiple

STRIDE = 4
# The preview always uses the paper's budget, so that the output is independent of eps.
PREVIEW_RADIUS = 16 / 255


class ShallowNetwork(nn.Module):
    """Adds a residual correction, computed from the image and the perturbation at stride 4."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.read = nn.Conv2d(6, width, 2 * STRIDE, STRIDE, STRIDE // 2)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(blocks))
        self.write = nn.Conv2d(width, 3 * STRIDE**2, 3, padding=1, bias=False)
        nn.init.zeros_(self.write.weight)
        self.modulated_widths: Sequence[int] = (width,)

    def forward(
        self, images: Tensor, pattern: Tensor, detail: Tensor, conditioning: Tensor | None = None
    ) -> Tensor:
        height, width = images.shape[-2:]
        perturbation = detail + pattern
        inputs = torch.cat([4 * images - 2, perturbation.detach().tanh()], dim=1)
        features = _modulate_features(self.read(pad_to_multiple(inputs, STRIDE)), conditioning)
        for block in self.blocks:
            features = features + block(features.relu())
        correction = functional.pixel_shuffle(self.write(features.relu()), STRIDE)
        return perturbation + correction[..., :height, :width]


class MixingNetwork(nn.Module):
    """Predicts per-pixel gains for the pattern and the detail, and an additive correction.

    The input includes a high-pass preview of the perturbed image. Features have strides 4 and 8.
    """

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        coarse_width = 2 * width
        self.read = nn.Conv2d(9, width, 2 * STRIDE, STRIDE, STRIDE // 2)
        self.down = nn.Conv2d(width, coarse_width, 3, 2, 1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(coarse_width, coarse_width, 3, padding=1) for _ in range(blocks)
        )
        self.up = nn.Conv2d(coarse_width, width, 1)
        self.merge = nn.Conv2d(width, width, 3, padding=1)
        self.write = nn.Conv2d(width, 9 * STRIDE**2, 1, bias=False)
        nn.init.zeros_(self.write.weight)
        self.modulated_widths: Sequence[int] = (width, coarse_width, width)

    def forward(
        self, images: Tensor, pattern: Tensor, detail: Tensor, conditioning: Tensor | None = None
    ) -> Tensor:
        height, width = images.shape[-2:]
        after_read, after_down, before_write = (
            (None,) * 3 if conditioning is None else conditioning.split(self.modulated_widths, 2)
        )
        features = self.read(self._build_inputs(images, pattern + detail))
        features = _modulate_features(features, after_read)
        coarse = _modulate_features(self.down(functional.silu(features)), after_down)
        for block in self.blocks:
            coarse = coarse + block(functional.silu(coarse))
        coarse = self.up(functional.silu(coarse))
        features = features + functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        features = features + self.merge(functional.silu(features))
        features = _modulate_features(features, before_write)
        outputs = functional.pixel_shuffle(
            self.write(functional.silu(features)).contiguous(), STRIDE
        )
        correction, pattern_gain, detail_gain = outputs[..., :height, :width].chunk(3, dim=1)
        mixed = pattern * (1 + pattern_gain.tanh()) + detail * (1 + detail_gain.tanh())
        return mixed.add(correction, alpha=4)

    @torch.no_grad()
    def _build_inputs(self, images: Tensor, perturbation: Tensor) -> Tensor:
        images, perturbation = (
            pad_to_multiple(x, 2 * STRIDE) for x in (images, perturbation.tanh())
        )
        perturbed = images.add(perturbation, alpha=PREVIEW_RADIUS)
        means = functional.avg_pool2d(perturbed, STRIDE)
        high_pass = perturbed - functional.interpolate(means, scale_factor=STRIDE, mode="bilinear")
        stacked = torch.cat([4 * images - 2, 2 * (10 * high_pass).tanh(), perturbation], dim=1)
        return stacked.contiguous(memory_format=torch.channels_last)


def _modulate_features(features: Tensor, conditioning: Tensor | None) -> Tensor:
    if conditioning is None:
        return features
    scale, shift = conditioning.to(features.dtype)[..., None, None].unbind(dim=1)
    return (features + shift).addcmul(features, scale)


NETWORKS: dict[str, type[ShallowNetwork | MixingNetwork]] = {
    "shallow": ShallowNetwork,
    "mixing": MixingNetwork,
}
