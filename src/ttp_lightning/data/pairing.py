"""Training batches: source images paired with equally many target images (Algorithm 1, line 4)."""

import math
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.source_cache import SourceCache
from ttp_lightning.data.source_decoding import Indices, SourceDecoder
from ttp_lightning.data.transfer import copy_to_device
from ttp_lightning.data.views import SourceBatch, View

# Convolution libraries cache a kernel for each input shape, so window sizes are rounded.
WINDOW_SIZE_MULTIPLE = 8
# Short epochs are shuffled in blocks of this many indices, so that a batch needs no loop over them.
MIN_BLOCK_LENGTH = 4096


class PairedBatch(TypedDict):
    """One training batch of N source images."""

    # The batch index, which seeds all randomness of the step.
    index: int
    # uint8, N × 3 × window size × window size, by view name.
    views: dict[str, Tensor]
    # The side length to which the perturbed views are resized for the surrogate.
    side_length: int
    # N row indices into the surrogate's precomputed outputs on the target images.
    target_rows: Tensor
    # The error messages of the unreadable files that were replaced in decoding this batch.
    decode_errors: list[str]


class InfinitePermutation:
    """An infinite sequence of the indices 0…size−1, with a new seeded permutation each epoch."""

    def __init__(self, size: int, seed: int) -> None:
        self.size = size
        self.seed = seed
        self._epochs_per_block = math.ceil(MIN_BLOCK_LENGTH / size)
        self._block_index = -1
        self._block = np.empty(0, np.int64)

    def __getitem__(self, position: int) -> int:
        return int(self.get_range(position, 1)[0])

    def get_range(self, start: int, count: int) -> Indices:
        """Return the `count` indices from position `start`."""
        parts = []
        while count:
            block_index, offset = divmod(start, self.size * self._epochs_per_block)
            parts.append(self._get_block(block_index)[offset : offset + count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def _get_block(self, block_index: int) -> Indices:
        if block_index != self._block_index:
            rng = np.random.default_rng(derive_seed(self.seed, block_index))
            epochs = np.tile(np.arange(self.size), (self._epochs_per_block, 1))
            self._block_index, self._block = block_index, rng.permuted(epochs, axis=1).ravel()
        return self._block


class PairedBatches:
    """An infinite sequence of batches, in which batch k depends only on `seed` and k.

    A batch holds each of `views` of `batch_size` images from `sources` at the working size `size`,
    and `batch_size` indices below `target_count`.

    With `window` < 1, each view is a random square crop of side `window` · `size`. With `scales`,
    each batch draws a magnification log-uniformly from that range, and is cropped so that it has
    that side once magnified. `reuse` consecutive batches use the same source images.
    """

    def __init__(
        self,
        sources: ImageSet,
        target_count: int,
        views: Mapping[str, View],
        batch_size: int,
        size: int,
        seed: int,
        window: float = 1.0,
        scales: Sequence[float] | None = None,
        reuse: int = 1,
    ) -> None:
        self.sources = sources
        self.views = views
        self.batch_size = batch_size
        self.size = size
        self.seed = seed
        self.side_length = math.ceil(size * window)
        self.scales = scales
        self.reuse = reuse
        self.source_order = InfinitePermutation(len(sources), derive_seed(seed, "sources"))
        self.target_order = InfinitePermutation(target_count, derive_seed(seed, "targets"))
        source_area = max(view.source_area for view in views.values())
        self.decoder = SourceDecoder(sources, math.ceil(source_area * size**2))

    def __getitem__(self, batch_index: int) -> PairedBatch:
        """Decode and render one batch on the CPU. Training uses a BatchStream, which caches."""
        cache = SourceCache(0, self.batch_size, self.decoder.slot_bytes, torch.device("cpu"))
        decoded = self.decoder.decode_sources(self.get_source_indices(batch_index))
        slots = np.arange(self.batch_size)
        cache.store_sources(slots, decoded)
        return self.render_batch(batch_index, cache, slots, decoded.errors)

    def get_source_indices(self, batch_index: int) -> Indices:
        """Return the indices into `sources` of the images of a batch."""
        start = batch_index // self.reuse * self.batch_size
        return self.source_order.get_range(start, self.batch_size)

    def render_batch(
        self, batch_index: int, cache: SourceCache, slots: Indices, decode_errors: list[str]
    ) -> PairedBatch:
        """Return a batch on `cache.device`. `slots` hold the images of `get_source_indices`."""
        rng = np.random.default_rng(derive_seed(self.seed, "views", batch_index))
        batch = SourceBatch(cache, slots, self.size, self._draw_window_size(rng), rng)
        target_rows = self.target_order.get_range(batch_index * self.batch_size, self.batch_size)
        return PairedBatch(
            index=batch_index,
            views={name: view(batch) for name, view in self.views.items()},
            side_length=self.side_length,
            target_rows=copy_to_device(target_rows, cache.device),
            decode_errors=decode_errors,
        )

    def _draw_window_size(self, rng: np.random.Generator) -> int:
        if self.scales is None:
            return self.side_length
        scale = math.exp(rng.uniform(*np.log(self.scales)))
        multiple_count = max(1, round(self.side_length / scale / WINDOW_SIZE_MULTIPLE))
        return min(self.size, WINDOW_SIZE_MULTIPLE * multiple_count)
