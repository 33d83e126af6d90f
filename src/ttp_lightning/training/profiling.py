"""The memory, FLOPs and time of a batch's forward and backward pass, from a few of its images."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ttp_lightning.data.pairing import PairedBatch
from ttp_lightning.training.module import GeneratorModule

# On a CPU the time is linear in the batch size, so a few images predict it.
CPU_TRIAL_IMAGE_COUNT = 4
TRIAL_SECONDS = 0.2
MAX_TRIAL_COUNT = 5


def measure_activation_bytes(
    module: GeneratorModule, batch: PairedBatch, device: torch.device, member_indices: list[int]
) -> int:
    """Return the size of the tensors that autograd saves for `batch`, parameters excluded."""
    bytes_by_address = {}

    def record_storage(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, nn.Parameter):
            storage = tensor.untyped_storage()
            bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor)
    with _preserve_state(module), hooks:
        module.compute_metrics(_slice_batch(batch, 1, device), member_indices=member_indices)
    return sum(bytes_by_address.values()) * len(batch["target_rows"])


def count_batch_flops(
    module: GeneratorModule, batch: PairedBatch, device: torch.device, member_indices: list[int]
) -> float:
    """Count the FLOPs of the convolutions and matrix products."""
    trial_batch = _slice_batch(batch, 1, device)
    with _preserve_state(module), FlopCounterMode(display=False) as counter:
        module.compute_metrics(trial_batch, member_indices=member_indices)["loss"].backward()
    return counter.get_total_flops() * len(batch["target_rows"])


def measure_batch_seconds(
    module: GeneratorModule, batch: PairedBatch, device: torch.device, member_indices: list[int]
) -> float:
    """Return the fastest of a few timed passes, after one warm-up pass."""
    batch_size = len(batch["target_rows"])
    image_count = batch_size if device.type == "cuda" else min(batch_size, CPU_TRIAL_IMAGE_COUNT)
    trial_batch = _slice_batch(batch, image_count, device)

    def time_pass() -> float:
        start = time.perf_counter()
        module.compute_metrics(trial_batch, member_indices=member_indices)["loss"].backward()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    with _preserve_state(module):
        time_pass()
        durations = [time_pass()]
        while sum(durations) < TRIAL_SECONDS and len(durations) < MAX_TRIAL_COUNT:
            durations.append(time_pass())
    return min(durations) * batch_size / image_count


def _slice_batch(batch: PairedBatch, image_count: int, device: torch.device) -> PairedBatch:
    sliced = batch.copy()
    sliced["views"] = {name: pixels[:image_count] for name, pixels in batch["views"].items()}
    sliced["target_rows"] = batch["target_rows"][:image_count]
    return move_data_to_device(sliced, device)


@contextmanager
def _preserve_state(module: GeneratorModule) -> Iterator[None]:
    """Undo a trial pass's gradients and BatchNorm updates."""
    state = copy.deepcopy(module.state_dict())
    yield
    module.zero_grad()
    module.load_state_dict(state)
