"""Selecting the device and the numeric precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.sweep_state import is_remote_validation


@dataclass(frozen=True)
class Hardware:
    """A device, and whether bf16 autocast and int8 kernels may be used on it."""

    device: torch.device
    bf16: bool
    int8: bool = False

    @classmethod
    def select(cls, precision: str = "auto", device: str = "auto") -> Self:
        """Resolve `device` (auto, cpu, gpu, cuda or cuda:N) and `precision` (auto or fp32).

        `precision="auto"` enables the formats that the device supports natively.
        """
        if precision not in ("auto", "fp32"):
            raise UserError(f"precision={precision} is unknown. Use auto or fp32.")
        torch_device = require_device(parse_device(device))
        if precision == "fp32":
            return cls(torch_device, bf16=False)
        return cls(torch_device, _has_native_bf16(torch_device), _has_native_int8(torch_device))

    def activate_device(self) -> None:
        """Make the device current, so that no library creates a CUDA context on GPU 0."""
        if self.device.type == "cuda" and self.device.index is not None:
            torch.cuda.set_device(self.device)

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    @property
    def inference_batch_size(self) -> int:
        # Small batches fit in a CPU's cache; a GPU needs large ones to be saturated.
        return 64 if self.device.type == "cuda" else 8

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{self.precision} on {torch.cuda.get_device_name(self.device)}"
        return f"{self.precision} on {torch.get_num_threads()} CPU threads"


def parse_device(name: str) -> torch.device:
    """Return the device for auto, cpu, gpu, cuda or cuda:N, which may not exist on this machine."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    name = "cuda" if name == "gpu" else name
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise UserError(f"The device '{name}' is not supported. Use auto, cpu or cuda.")
    return torch.device(name)


def require_device(device: torch.device) -> torch.device:
    """Return `device` if it exists, or the CPU while validating a job for another machine."""
    if is_remote_validation():
        return torch.device("cpu")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"PyTorch finds no GPU '{device}' on this machine. Use cpu or auto.")
    return device


def seed_device_and_cpu(seed: int, device: torch.device) -> None:
    """Like `torch.manual_seed`, which formats a stack trace for each uninitialized backend."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def disable_tf32(condition: bool = True) -> Iterator[None]:
    """If `condition`, run CUDA's fp32 convolutions and matrix products in IEEE fp32.

    From Ampere on, cuDNN defaults to TF32, which has a 10-bit mantissa. The flags are process-wide.
    """
    if not condition:
        yield
        return
    cudnn: Any = torch.backends.cudnn
    operators = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)
    previous = [operator.fp32_precision for operator in operators]

    def set_precisions(precisions: list[str]) -> None:
        # torch.compile reads `allow_tf32`, which raises if it disagrees with `fp32_precision`.
        cudnn.allow_tf32 = precisions[0] == "tf32"
        for operator, precision in zip(operators, precisions, strict=True):
            operator.fp32_precision = precision

    set_precisions(["ieee"] * len(operators))
    try:
        yield
    finally:
        set_precisions(previous)


def _has_native_int8(device: torch.device) -> bool:
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))


def _has_native_bf16(device: torch.device) -> bool:
    # Emulated bf16 is slower than fp32.
    if device.type == "cuda":
        # torch.cuda.is_bf16_supported would query the current device instead of `device`.
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
