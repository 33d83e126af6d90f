"""The cached stream of training batches: its content, its decoding work and its storage."""

import errno
import os
import tempfile
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from tests.unit.data.sources import CPU, create_image_set, create_noise_image
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data import source_cache
from ttp_lightning.data.batch_stream import BatchStream, RequestDecoder
from ttp_lightning.data.pairing import PairedBatches
from ttp_lightning.data.views import Augmented, Plain

VIEWS = {
    "plain": Plain(quarter_turns=True),
    "augmented": Augmented(jitter_probability=0.8, greyscale_probability=0.2),
}
SLOT_BYTES = 3 * 4 * 16**2


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.append(operator)
        return operator(*args, **kwargs or {})


def create_batches(source_count, batch_size=2, reuse=1):
    images = [create_noise_image(9 + i % 40, 50 - i % 30, i) for i in range(source_count)]
    return PairedBatches(create_image_set(images), 3, VIEWS, batch_size, 16, 0, 0.5, reuse=reuse)


def read_stream(stream, count):
    """Like a DataLoader, this requests and decodes batches before earlier ones are rendered."""
    dataset = RequestDecoder(stream.batches.decoder)
    requests = [dataset[request] for request in islice(stream, count)]
    return [stream.render_request(request) for request in requests]


def list_open_counts(batches):
    return [sample.open_count for sample in batches.sources.samples]


def assert_match_uncached_batches(actual_batches, batches, tolerance=0):
    for actual in actual_batches:
        expected = batches[actual["index"]]
        torch.testing.assert_close(
            (actual["views"], actual["target_rows"]),
            (expected["views"], expected["target_rows"]),
            atol=tolerance,
            rtol=0,
            check_device=False,
        )


@given(st.integers(1, 9), st.integers(1, 3), st.integers(1, 2), st.integers(0, 9), st.booleans())
def test_stream_matches_uncached_batches(source_count, reuse, accumulation, first_step, is_short):
    batches = create_batches(source_count, reuse=reuse)
    stream = BatchStream(
        batches,
        CPU,
        accumulation_count=accumulation,
        first_step=first_step,
        max_steps=1 if is_short else None,
    )
    assert_match_uncached_batches(read_stream(stream, 5), batches)


@pytest.mark.parametrize(("world_size", "accumulation_count"), [(4, 1), (2, 2), (1, 4)])
def test_batches_of_one_step_have_distinct_sources(world_size, accumulation_count):
    batches, indices_by_step = create_batches(32, reuse=4), [[] for _ in range(16)]
    for rank in range(world_size):
        stream = BatchStream(
            batches,
            CPU,
            rank=rank,
            world_size=world_size,
            accumulation_count=accumulation_count,
            max_steps=16,
        )
        for position, batch in enumerate(read_stream(stream, 16 * accumulation_count)):
            indices_by_step[position // accumulation_count].append(batch["index"])
    assert list_open_counts(batches) == [1] * 32
    assert sorted(index for indices in indices_by_step for index in indices) == list(range(64))
    for indices in indices_by_step:
        assert len({source for k in indices for source in batches.get_source_indices(k)}) == 8


def test_stream_decodes_each_source_once_and_only_on_demand():
    batches = create_batches(7, reuse=2)
    stream = BatchStream(batches, CPU)
    read_stream(stream, 2)
    assert sum(list_open_counts(batches)) == 2
    batches = create_batches(7, reuse=2)
    views = [batch["views"]["augmented"] for batch in read_stream(BatchStream(batches, CPU), 30)]
    assert list_open_counts(batches) == [1] * 7
    assert len(torch.stack(views).unique(dim=0)) == 30


def test_stream_can_be_iterated_again_after_dropped_requests():
    batches = create_batches(6)
    stream = BatchStream(batches, CPU)
    list(islice(stream, 3))
    assert_match_uncached_batches(read_stream(stream, 3), batches)


@pytest.mark.parametrize(("max_steps", "capacity"), [(12, 0), (13, 6), (None, 6)])
def test_stream_caches_sources_only_if_a_second_epoch_begins(max_steps, capacity):
    stream = BatchStream(create_batches(6, reuse=4), CPU, max_steps=max_steps)
    assert stream.cache.capacity == capacity


@pytest.mark.parametrize(("file_slot_count", "capacity"), [(100, 8), (8, 5), (1, 0)])
def test_cache_overflows_to_a_bounded_unnamed_file(
    monkeypatch, tmp_path, file_slot_count, capacity
):
    monkeypatch.setattr(source_cache, "MAX_RAM_BYTES", SLOT_BYTES)
    monkeypatch.setattr(source_cache, "MAX_FILE_BYTES", file_slot_count * SLOT_BYTES)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    batches = create_batches(8)
    stream = BatchStream(batches, CPU)
    three_epochs = read_stream(stream, 12)
    assert stream.cache.capacity == capacity
    assert list_open_counts(batches)[:capacity] == [1] * capacity
    assert not list(tmp_path.iterdir())
    assert_match_uncached_batches(three_epochs, batches)


def test_stream_works_without_a_cache_if_the_disk_is_full(monkeypatch):
    def fail_allocation(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(source_cache, "MAX_RAM_BYTES", 0)
    monkeypatch.setattr(os, "posix_fallocate", fail_allocation, raising=False)
    batches = create_batches(4)
    stream = BatchStream(batches, CPU)
    assert stream.cache.capacity == 0
    assert_match_uncached_batches(read_stream(stream, 4), batches)


def test_rendering_runs_the_same_operators_at_any_batch_size_and_reads_no_value():
    operators_by_size = {}
    for batch_size in (2, 64):
        # A meta tensor has no values, so reading one would raise.
        stream = BatchStream(create_batches(64, batch_size), torch.device("meta"))
        request = RequestDecoder(stream.batches.decoder)[next(iter(stream))]
        with OperatorRecorder() as recorder:
            batch = stream.render_request(request)
        assert all(tensor.is_meta for tensor in (*batch["views"].values(), batch["target_rows"]))
        operators_by_size[batch_size] = recorder.operators
    assert operators_by_size[2] == operators_by_size[64]


@pytest.mark.cuda
@pytest.mark.parametrize("memory_limit", [2**30, 0])
def test_device_renders_the_batches_of_the_cpu(monkeypatch, memory_limit):
    monkeypatch.setattr(source_cache, "_get_memory_limit", lambda device: memory_limit)
    batches, device = create_batches(40, batch_size=20), Hardware.select().device
    stream = BatchStream(batches, device)
    read_stream(stream, 1)
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        actual = read_stream(stream, 4)
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    # The jitter amplifies a difference in the rounding of a resampled pixel.
    assert_match_uncached_batches(actual, batches, tolerance=8)
