"""Quantized tensors, and a frozen int8 convolution with its input gradient, on oneDNN."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

# Signed values are stored as uint8 with this zero point. ReLU outputs use 0.
SIGNED_ZERO_POINT = 128
# Quantization ranges as multiples of the RMS. Clipping outliers leaves a finer scale for the rest.
UNSIGNED_RANGE_RMS = 7.0
SIGNED_RANGE_RMS = 28.0
HAS_VNNI = any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))
# Without VNNI, oneDNN sums pairs of products in int16, which 8-bit weights would overflow.
MAX_QUANTIZED_WEIGHT = 127 if HAS_VNNI else 63


@dataclass(frozen=True)
class QuantizedTensor:
    """Represents `scale` × (`values` − `zero_point`). `values` is NCHW uint8, channels-last."""

    values: Tensor
    scale: float
    zero_point: int

    @classmethod
    def quantize(cls, tensor: Tensor, scale: float, zero_point: int) -> Self:
        """Round a float `tensor` to the nearest level, saturating at 0 and 255."""
        levels = (tensor / scale).add_(zero_point + 0.5).clamp_(0, 255)
        # PyTorch vectorizes the cast through int32, but not the direct one.
        values = levels.int().to(torch.uint8, memory_format=torch.channels_last)
        return cls(values, scale, zero_point)

    def dequantize(self) -> Tensor:
        """Return the represented values as float32."""
        return self.values.float().sub_(self.zero_point).mul_(self.scale)

    def apply_relu_mask(self, relu_output: Self) -> Self:
        """Zero this gradient, in place, wherever `relu_output` is zero."""
        mask = relu_output.values.clamp(max=1)
        self.values.sub_(self.zero_point).mul_(mask).add_(self.zero_point)
        return self

    def dilate_and_pad(self, size: torch.Size, stride: int, padding: int) -> Self:
        """Scatter the values at `stride` into zeros of spatial `size`, then add zero `padding`."""
        if stride == 1 and padding == 0:
            return self
        height, width = size
        shape = (*self.values.shape[:2], height + 2 * padding, width + 2 * padding)
        grid = torch.empty(shape, dtype=torch.uint8, memory_format=torch.channels_last)
        grid.fill_(self.zero_point)
        rows, columns = (slice(padding, padding + length, stride) for length in (height, width))
        grid[..., rows, columns] = self.values
        return type(self)(grid, self.scale, self.zero_point)


def compute_scale(tensor: Tensor, zero_point: int) -> float:
    """Calibrate a scale on `tensor`. With `zero_point=0` the RMS is that of the nonzero values."""
    active_count = tensor.numel() if zero_point else int(tensor.count_nonzero())
    rms = tensor.norm() / max(1, active_count) ** 0.5
    range_rms = SIGNED_RANGE_RMS if zero_point else UNSIGNED_RANGE_RMS
    max_value = min(range_rms * rms, 1.5 * tensor.abs().max())
    return float(max_value) / (255 - zero_point) or 1.0


class QuantizedKernel:
    """A uint8-to-uint8 convolution with per-channel int8 weights and an optional fused ReLU.

    The first call calibrates the output scale.
    """

    def __init__(self, weight: Tensor, bias: Tensor, stride: int, padding: int, relu: bool) -> None:
        self.weight_scales = (
            weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-12) / MAX_QUANTIZED_WEIGHT
        )
        levels = (weight / self.weight_scales.view(-1, 1, 1, 1)).round()
        self.weight_sums = levels.sum(dim=(1, 2, 3)) * self.weight_scales
        self.weight = levels.to(torch.int8)
        self.weight_zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = bias
        # Stride, padding, dilation and groups.
        self.geometry = ([stride] * 2, [padding] * 2, [1, 1], 1)
        self.activation = "relu" if relu else "none"
        self.zero_point = 0 if relu else SIGNED_ZERO_POINT
        self.scale: float | None = None
        self._packed_weights: dict[torch.Size, Tensor] = {}

    def __call__(
        self, inputs: QuantizedTensor, addend: QuantizedTensor | None = None
    ) -> QuantizedTensor:
        """Convolve `inputs` and add `addend`, which is overwritten, before the activation.

        Signed `inputs` require `padding=0`, because oneDNN pads with 0 and not the zero point.
        """
        # With a nonzero input zero point oneDNN repacks the weights per call, so it joins the bias.
        bias = self.bias.add(self.weight_sums, alpha=-inputs.zero_point * inputs.scale)
        weight = self._pack_weight(inputs.values.shape)
        operands = (
            inputs.values,
            inputs.scale,
            0,
            weight,
            self.weight_scales,
            self.weight_zero_points,
        )
        convolve = torch.ops.onednn.qconv2d_pointwise
        if self.scale is None:
            output = convolve(
                *operands, bias, *self.geometry, 1.0, 0, torch.float32, "none", [], None
            )
            output = output if addend is None else output + addend.dequantize()
            self.scale = compute_scale(
                output if self.zero_point else output.relu(), self.zero_point
            )
        output_args = (*self.geometry, self.scale, self.zero_point, None)
        activation_args: tuple[object, ...] = (self.activation, [], None)
        if addend is None:
            values = convolve(*operands, bias, *output_args, *activation_args)
        else:
            bias -= addend.zero_point * addend.scale
            sum_args = (addend.scale, 0, "sum", None)
            values = convolve.binary(
                *operands, addend.values, bias, *output_args, *sum_args, *activation_args
            )
        return QuantizedTensor(values, self.scale, self.zero_point)

    def _pack_weight(self, input_shape: torch.Size) -> Tensor:
        if input_shape not in self._packed_weights:
            self._packed_weights[input_shape] = torch.ops.onednn.qconv_prepack(
                self.weight, self.weight_scales, 1.0, 0, *self.geometry, list(input_shape)
            )
        return self._packed_weights[input_shape]


class Int8Convolution:
    """The forward pass and input gradient of `factor` × `layer`, with an optional fused ReLU.

    `layer` has a bias, a square kernel and padding of half the kernel size.
    """

    def __init__(self, layer: nn.Conv2d, relu: bool, factor: float = 1.0) -> None:
        assert layer.bias is not None
        weight = layer.weight * factor
        self.stride, self.padding = layer.stride[0], layer.kernel_size[0] // 2
        self.forward = QuantizedKernel(weight, layer.bias * factor, self.stride, self.padding, relu)
        transposed = weight.transpose(0, 1).flip(2, 3).contiguous()
        self._transpose = QuantizedKernel(
            transposed, torch.zeros(len(transposed)), 1, 0, relu=False
        )

    def backward(
        self,
        gradient: QuantizedTensor,
        inputs: QuantizedTensor,
        addend: QuantizedTensor | None = None,
    ) -> QuantizedTensor:
        """Return `addend` plus the gradient for `inputs`, from the pre-activation `gradient`."""
        size = inputs.values.shape[-2:]
        if self.padding == 0 and addend is None:
            return self._transpose(gradient).dilate_and_pad(size, self.stride, 0)
        return self._transpose(gradient.dilate_and_pad(size, self.stride, self.padding), addend)
