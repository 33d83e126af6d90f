"""Activation checkpointing, for a step whose activations would not fit in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# With weights and workspace, a step then fits in 12 GB.
CPU_ACTIVATION_BYTES = 7e9
GPU_ACTIVATION_FRACTION = 0.6


def get_activation_limit(device: torch.device) -> float:
    """Return the bytes of activations above which a step is checkpointed."""
    if device.type == "cuda":
        return GPU_ACTIVATION_FRACTION * torch.cuda.get_device_properties(device).total_memory
    return CPU_ACTIVATION_BYTES


def run_checkpointed(
    forward: Callable[[Tensor], list[Tensor]], inputs: Tensor, module: nn.Module
) -> list[Tensor]:
    """Return `forward(inputs)`, which the backward pass recomputes.

    The recomputation does not update the BatchNorm statistics of `module` a second time.
    """

    @contextmanager
    def preserve_buffers() -> Iterator[None]:
        saved_buffers = [buffer.clone() for buffer in module.buffers()]
        try:
            yield
        finally:
            for buffer, saved in zip(module.buffers(), saved_buffers, strict=True):
                # `.data` bypasses autograd's version check on saved tensors.
                buffer.data.copy_(saved)

    return checkpoint(
        forward, inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), preserve_buffers())
    )
