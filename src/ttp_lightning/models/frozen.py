"""A pretrained network with frozen weights and built-in preprocessing."""

import copy
from collections.abc import Container, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ttp_lightning.core.digest import compute_weights_digest
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.folding import CONVOLUTIONS, fold_batch_norms
from ttp_lightning.models.output_adapter import OutputAdapter

PAPER_SIZE = 224
# ITU-R BT.601, as in Pillow's convert("L") and torchvision's Grayscale.
LUMA_WEIGHTS = (0.299, 0.587, 0.114)


class FrozenModel(nn.Module):
    """Maps (N, 3, H, W) images in [0, 1] to (N, D) float32 outputs, always in eval mode.

    `size` is the side length that `network` was trained at. Images are resized to exactly `size`
    if `fixed_size`, and otherwise as `get_input_shape` describes, then normalized with `mean` and
    `std`. A one-element `mean` denotes a grayscale network. Inference optimizations apply only if
    `is_optimizable`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        name: str,
        mean: tuple[float, ...],
        std: tuple[float, ...],
        size: int = PAPER_SIZE,
        fixed_size: bool = False,
        is_optimizable: bool = True,
    ) -> None:
        super().__init__()
        self.name = name
        self.weights_digest = compute_weights_digest(network.state_dict())
        self.size = size
        self.fixed_size = fixed_size
        # Whether a fixed `size` is that of a window, and not of a whole image.
        self.is_window_sized = False
        # The working sizes at which `set_working_size` clears `fixed_size`.
        self.window_working_sizes: Container[int] = ()
        self.working_size: int | None = None
        self.is_optimizable = is_optimizable
        self.output_adapter = OutputAdapter()
        # Whether to subtract the mean of each image's outputs. Softmax is invariant to this.
        self.center_outputs = False
        self.bf16 = False
        self.network = network.requires_grad_(False)
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1))
        self.eval()

    @property
    def channels(self) -> int:
        """The network's number of input channels: 1 or 3."""
        return self.mean.shape[1]

    def set_preprocessing(
        self, size: int | None, mean: Sequence[float] | None, std: Sequence[float] | None
    ) -> None:
        """Replace those of the constructor's values that are not None."""
        self.size = size or self.size
        if mean is not None:
            self.mean = self.mean.new_tensor(mean).view(1, -1, 1, 1)
        if std is not None:
            self.std = self.std.new_tensor(std).view(1, -1, 1, 1)

    def set_working_size(self, side_length: int) -> None:
        """Declare the side length of whole images, so that windows of them keep their scale."""
        self.working_size = side_length
        self.fixed_size = self.fixed_size and side_length not in self.window_working_sizes

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def optimize_for(self, hardware: Hardware) -> Self:
        """Return a copy with BatchNorm folded, channels-last, and bf16 weights if `hardware.bf16`.

        A model that is not `is_optimizable` is only moved to the device, in place.
        """
        if not self.is_optimizable:
            return self.to(hardware.device)
        optimized = copy.deepcopy(self).cpu()
        fold_batch_norms(
            optimized.network, torch.zeros(1, optimized.channels, self.size, self.size)
        )
        optimized.bf16 = hardware.bf16
        if hardware.bf16:
            # Autocast would convert frozen weights again on every pass. Norms stay in float32.
            for module in optimized.modules():
                if type(module) in (*CONVOLUTIONS, nn.Linear):
                    for parameter in module.parameters(recurse=False):
                        parameter.data = parameter.data.bfloat16()
        optimized.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return optimized.requires_grad_(False).eval()

    def get_input_shape(self, height: int, width: int) -> list[int]:
        """Return the height and width at which the network receives an image.

        Whole images from 224 pixels to `size` are resized to `size`. Beyond either end of that
        range its scale factor applies, so a window or a padded image keeps its scale.
        """
        if self.fixed_size:
            return [self.size, self.size]
        lower, upper = sorted((self.size, PAPER_SIZE))
        reference = min(max(self.working_size or min(height, width), lower), upper)
        return [length * self.size // reference for length in (height, width)]

    def preprocess(self, images: Tensor) -> Tensor:
        """Return the network's input for RGB `images` in [0, 1]."""
        shape = self.get_input_shape(*images.shape[-2:])
        if shape != list(images.shape[-2:]):
            images = functional.interpolate(images, shape, mode="bilinear", antialias=True)
        if self.channels == 1:
            images = (images * images.new_tensor(LUMA_WEIGHTS).view(3, 1, 1)).sum(1, keepdim=True)
        layout = torch.channels_last if self.is_optimizable else torch.contiguous_format
        return ((images - self.mean) / self.std).contiguous(memory_format=layout)

    def forward(self, images: Tensor) -> Tensor:
        inputs = self.preprocess(images)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.network(inputs)
        outputs = self.output_adapter(outputs, len(images))
        return outputs - outputs.mean(dim=1, keepdim=True) if self.center_outputs else outputs
