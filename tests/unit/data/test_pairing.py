"""Order and determinism of training batches."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from ttp_lightning.data.pairing import InfinitePermutation, PairedBatches
from ttp_lightning.data.starter import list_starter_sources
from ttp_lightning.data.views import Augmented


@given(st.integers(1, 40), st.integers(0, 1000))
def test_infinite_permutation_yields_each_index_once_per_epoch(size, seed):
    order = InfinitePermutation(size, seed)
    for epoch in (2, 0, 1):
        assert sorted(order[epoch * size + offset] for offset in range(size)) == list(range(size))


@given(st.sampled_from([1, 7, 5000]), st.integers(0, 10**5), st.integers(1, 9000))
def test_infinite_permutation_range_is_independent_of_its_start(size, start, count):
    expected = InfinitePermutation(size, 0).get_range(0, start + count)[start:]
    assert InfinitePermutation(size, 0).get_range(start, count).tolist() == expected.tolist()


def test_infinite_permutation_reshuffles_each_epoch():
    epochs = InfinitePermutation(100, 0).get_range(0, 100 * 90).reshape(90, 100)
    assert len(set(map(tuple, epochs))) == 90


def test_batch_depends_only_on_index():
    def create_batches():
        return PairedBatches(list_starter_sources(10), 3, {"view": Augmented()}, 4, 32, seed=0)

    batches = create_batches()
    first, later = batches[0], batches[7]
    assert torch.equal(later["views"]["view"], create_batches()[7]["views"]["view"])
    assert not torch.equal(later["views"]["view"], first["views"]["view"])
    assert len(later["target_rows"]) == 4
