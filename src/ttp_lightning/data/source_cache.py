"""A bounded, direct-mapped cache of decoded source images."""

import os
import shutil
import tempfile
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from ttp_lightning.data.source_decoding import DecodedSources, Indices
from ttp_lightning.data.transfer import copy_to_device

MAX_RAM_BYTES = 2**30
MAX_FILE_BYTES = 64 * 2**30
# Of a GPU's free memory, or of the free space in the temporary directory.
MAX_FREE_FRACTION = 0.5


class SourceCache:
    """Slots of `slot_bytes` for `source_count` images, and `temporary_count` for any others.

    The slots are on `device` if they fit, and otherwise in a memory-mapped temporary file. If that
    is too small too, `capacity` is less than `source_count`. Slot i < `capacity` holds source i.
    """

    def __init__(
        self, source_count: int, temporary_count: int, slot_bytes: int, device: torch.device
    ) -> None:
        self.device = device
        # One more slot, because `read_patches` may read past the end of an image.
        min_count = temporary_count + 1
        self.pixels = _allocate_slots(min_count, min_count + source_count, slot_bytes, device)
        self.capacity = len(self.pixels) - min_count
        # On the host, where crops are drawn.
        self.original_sizes = np.zeros((len(self.pixels), 2), np.int64)
        self.stored_sizes = np.zeros_like(self.original_sizes)

    def store_sources(self, slots: Indices, decoded: DecodedSources) -> None:
        """Write `decoded` to `slots`, which must be distinct."""
        storage_device = self.pixels.device
        self.pixels.index_copy_(
            0, copy_to_device(slots, storage_device), copy_to_device(decoded.pixels, storage_device)
        )
        self.original_sizes[slots] = decoded.original_sizes
        self.stored_sizes[slots] = decoded.stored_sizes

    def read_patches(self, slots: Indices, corners: Indices, height: int, width: int) -> Tensor:
        """Return uint8 N × `height` × `width` × 3 on `device`, from the (top, left) `corners`.

        Pixels outside an image have undefined values.
        """
        image_heights, image_widths = self.stored_sizes[slots].T[..., None]
        rows = np.minimum(corners[:, :1] + np.arange(height), image_heights - 1)
        offsets = slots[:, None] * self.pixels.shape[1] + 3 * (rows * image_widths + corners[:, 1:])
        # A view with one row for each byte offset, so that one operator gathers every patch.
        segments = self.pixels.view(-1).unfold(0, 3 * width, 1)
        patches = segments.index_select(0, copy_to_device(offsets.ravel(), self.pixels.device))
        return copy_to_device(patches, self.device).view(len(slots), height, width, 3)

    def release_pixels(self) -> None:
        """Free the memory or the file. The cache cannot be used afterwards."""
        self.pixels = self.pixels.new_empty(0)


class SlotTable:
    """Tracks the source in each slot of an initially empty `cache`, ahead of the decoding."""

    def __init__(self, cache: SourceCache) -> None:
        self.capacity = cache.capacity
        self.source_by_slot = np.full(len(cache.pixels), -1)

    def assign_slots(
        self, source_indices: Indices, temporary_offset: int
    ) -> tuple[Indices, Indices]:
        """Return each source's slot, and the positions in `source_indices` that need decoding.

        An uncached source at position p uses the temporary slot `temporary_offset` + p.
        """
        temporary_slots = self.capacity + temporary_offset + np.arange(len(source_indices))
        slots = np.where(source_indices < self.capacity, source_indices, temporary_slots)
        _, positions = np.unique(slots, return_index=True)
        missing = positions[self.source_by_slot[slots[positions]] != source_indices[positions]]
        self.source_by_slot[slots] = source_indices
        return slots, missing


def _allocate_slots(
    min_count: int, max_count: int, slot_bytes: int, device: torch.device
) -> Tensor:
    """Return between `min_count` and `max_count` uninitialized rows of `slot_bytes`."""
    if max_count == min_count or max_count * slot_bytes <= _get_memory_limit(device):
        return torch.empty(max_count, slot_bytes, dtype=torch.uint8, device=device)
    with suppress(OSError):  # A quota, or another process has taken the space.
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
        file_bytes = min(MAX_FILE_BYTES, int(MAX_FREE_FRACTION * free_bytes))
        if (count := min(max_count, file_bytes // slot_bytes)) > min_count:
            return _map_temporary_file(count * slot_bytes).view(count, slot_bytes)
    return _allocate_slots(min_count, min_count, slot_bytes, device)


def _get_memory_limit(device: torch.device) -> float:
    if device.type != "cuda":
        return MAX_RAM_BYTES
    # After a trial step, torch's allocator holds the step's memory, so that is not counted as free.
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return MAX_FREE_FRACTION * free_bytes


def _map_temporary_file(byte_count: int) -> Tensor:
    # The file has no name, so its space is released even if the process is killed.
    with tempfile.TemporaryFile() as file:
        # Writing to a sparse mapping on a full disk would end the process with SIGBUS.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, byte_count)
        return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=byte_count))
