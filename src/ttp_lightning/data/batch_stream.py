"""One rank's batches: requested in the main process, decoded by workers, rendered on the device."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import torch
from torch.utils.data import Dataset

from ttp_lightning.data.pairing import PairedBatch, PairedBatches
from ttp_lightning.data.source_cache import SlotTable, SourceCache
from ttp_lightning.data.source_decoding import DecodedSources, Indices, SourceDecoder


class BatchRequest(NamedTuple):
    """The cache `slots` of a batch's sources, and the sources that are not in their slots yet."""

    batch_index: int
    slots: Indices
    missing_slots: Indices
    missing_sources: Indices
    # Set by RequestDecoder, if any source is missing.
    decoded: DecodedSources | None = None


@dataclass(frozen=True)
class RequestDecoder(Dataset[BatchRequest]):
    """The dataset of a DataLoader whose sampler is a BatchStream."""

    decoder: SourceDecoder

    def __getitem__(self, request: BatchRequest) -> BatchRequest:
        if not len(request.missing_sources):
            return request
        return request._replace(decoded=self.decoder.decode_sources(request.missing_sources))


class BatchStream:
    """Yields the requests of `rank` from optimizer step `first_step`, and renders them on `device`.

    A step has `world_size` · `accumulation_count` batches, with distinct sources. If a run of
    `max_steps` reads no source in a second epoch, only the current step's sources are cached.
    """

    def __init__(
        self,
        batches: PairedBatches,
        device: torch.device,
        *,
        rank: int = 0,
        world_size: int = 1,
        accumulation_count: int = 1,
        first_step: int = 0,
        max_steps: int | None = None,
    ) -> None:
        self.batches = batches
        self.first_step = first_step
        self._batches_per_step = world_size * accumulation_count
        self._positions_in_step = range(rank, self._batches_per_step, world_size)
        source_count = len(batches.sources)
        if max_steps is not None:
            last_index = self._get_batch_index(max_steps - 1, self._batches_per_step - 1)
            if (last_index // batches.reuse + 1) * batches.batch_size <= source_count:
                source_count = 0
        temporary_count = accumulation_count * batches.batch_size
        self.cache = SourceCache(source_count, temporary_count, batches.decoder.slot_bytes, device)

    def __len__(self) -> int:
        return sys.maxsize

    def __iter__(self) -> Iterator[BatchRequest]:
        # A new table, because an earlier iterator's prefetched requests were never rendered.
        table = SlotTable(self.cache)
        for step in count(self.first_step):
            for accumulation_index, position in enumerate(self._positions_in_step):
                batch_index = self._get_batch_index(step, position)
                sources = self.batches.get_source_indices(batch_index)
                slots, missing = table.assign_slots(sources, accumulation_index * len(sources))
                yield BatchRequest(batch_index, slots, slots[missing], sources[missing])

    def render_request(self, request: BatchRequest) -> PairedBatch:
        """Return the batch of a decoded `request`. Every request must be rendered, in order."""
        errors = []
        if request.decoded is not None:
            self.cache.store_sources(request.missing_slots, request.decoded)
            errors = request.decoded.errors
        return self.batches.render_batch(request.batch_index, self.cache, request.slots, errors)

    def _get_batch_index(self, step: int, position: int) -> int:
        """Give the `reuse` batches that share their sources to consecutive steps of one rank."""
        round_index, repeat_index = divmod(step, self.batches.reuse)
        return (round_index * self._batches_per_step + position) * self.batches.reuse + repeat_index
