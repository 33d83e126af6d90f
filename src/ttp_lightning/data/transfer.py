"""Host-to-device copies that do not synchronize."""

import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_to_device(
    values: Tensor | NDArray, device: torch.device, dtype: torch.dtype | None = None
) -> Tensor:
    """Return `values` on `device`, without waiting for the work that is queued there."""
    tensor = torch.as_tensor(values, dtype=dtype)
    # A copy from pageable memory may block until the stream is idle.
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
