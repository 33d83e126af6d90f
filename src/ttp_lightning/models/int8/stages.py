"""The residual blocks of a timm ResNet, with forward and backward passes in int8."""

from dataclasses import replace
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ttp_lightning.models.branches import Scale
from ttp_lightning.models.int8.convolution import (
    SIGNED_ZERO_POINT,
    Int8Convolution,
    QuantizedTensor,
    compute_scale,
)


def is_supported_block(block: nn.Module) -> bool:
    """Return whether `block` has only ReLUs and ungrouped convolutions with BatchNorm folded."""
    if type(block) not in (BasicBlock, Bottleneck):
        return False
    return all(
        layer.groups == 1 and layer.dilation == (1, 1) and layer.bias is not None
        if type(layer) is nn.Conv2d
        else type(layer) in (type(block), nn.Sequential, nn.ReLU, nn.Identity, Scale)
        for layer in block.modules()
    )


class Int8Block:
    """The int8 form of a `block` that satisfies `is_supported_block`."""

    def __init__(self, block: nn.Module) -> None:
        *inner, last = (layer for layer in block.children() if isinstance(layer, nn.Conv2d))
        factor = block.drop_path.factor if isinstance(block.drop_path, Scale) else 1.0
        self.inner = [Int8Convolution(layer, relu=True) for layer in inner]
        self.last = Int8Convolution(last, relu=True, factor=factor)
        self.shortcut = None
        if isinstance(block.downsample, nn.Sequential):
            (projection,) = (layer for layer in block.downsample if isinstance(layer, nn.Conv2d))
            self.shortcut = Int8Convolution(projection, relu=False)

    def forward(self, inputs: QuantizedTensor) -> list[QuantizedTensor]:
        """Return `inputs` followed by the output of each ReLU. The last is the block's output."""
        activations = [inputs]
        for layer in self.inner:
            activations.append(layer.forward(activations[-1]))
        if self.shortcut is None:
            shortcut = replace(inputs, values=inputs.values.clone())
        else:
            shortcut = self.shortcut.forward(inputs)
        return [*activations, self.last.forward(activations[-1], addend=shortcut)]

    def backward(
        self, gradient: QuantizedTensor, activations: list[QuantizedTensor]
    ) -> QuantizedTensor:
        """Return the input gradient, from the output `gradient` and the result of `forward`."""
        inputs, *hidden, output = activations
        shortcut_gradient = gradient = gradient.apply_relu_mask(output)
        first_layer, *later_layers = *self.inner, self.last
        for layer, layer_input in zip(reversed(later_layers), reversed(hidden), strict=True):
            gradient = layer.backward(gradient, layer_input).apply_relu_mask(layer_input)
        if self.shortcut is not None:
            shortcut_gradient = self.shortcut.backward(shortcut_gradient, inputs)
        return first_layer.backward(gradient, inputs, addend=shortcut_gradient)


class Int8Stages(nn.Module):
    """Runs `blocks` in int8 on float NCHW features, and returns float32.

    The first forward pass and the first backward pass calibrate the scales.
    """

    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.blocks = [Int8Block(block) for block in blocks]
        self.input_scale: float | None = None

    def forward(self, features: Tensor) -> Tensor:
        if self.input_scale is None:
            self.input_scale = compute_scale(features.detach(), zero_point=0)
        return _BlocksFunction.apply(features, self.input_scale, self.blocks)


class _BlocksFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, scale: float, blocks: list[Int8Block]) -> Tensor:
        quantized = QuantizedTensor.quantize(features.float(), scale, zero_point=0)
        context.saved_activations = []
        for block in blocks:
            activations = block.forward(quantized)
            context.saved_activations.append((block, activations))
            quantized = activations[-1]
        return quantized.dequantize()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Normalize each image's gradient to unit RMS, so that the calibrated scales suit any loss.
        rms = gradient.square().mean(dim=(1, 2, 3), keepdim=True).sqrt().clamp(min=1e-30)
        normalized = gradient / rms
        scale = compute_scale(normalized, SIGNED_ZERO_POINT)
        quantized = QuantizedTensor.quantize(normalized, scale, SIGNED_ZERO_POINT)
        while context.saved_activations:
            block, activations = context.saved_activations.pop()
            quantized = block.backward(quantized, activations)
        return quantized.dequantize() * rms, None, None
