"""The wall time of a function, and a lower bound on it from its FLOPs."""

import time
from collections.abc import Callable
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from ttp_lightning.core.hardware import Hardware

MATRIX_SIZE = 2048


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call of `function`, including its queued GPU work."""
    start = time.perf_counter()
    function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def estimate_min_seconds(function: Callable[[], object]) -> float:
    """Return the time of the convolutions and matrix products of `function` at peak FLOP/s."""
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops() / measure_peak_flops()


@cache
def measure_peak_flops() -> float:
    """Return the FLOP/s of the fastest of six large matrix products."""
    hardware = Hardware.select()
    dtype = torch.bfloat16 if hardware.bf16 else torch.float32
    matrix = torch.rand(MATRIX_SIZE, MATRIX_SIZE, dtype=dtype, device=hardware.device)
    return 2 * MATRIX_SIZE**3 / min(measure_seconds(lambda: matrix @ matrix) for _ in range(6))
