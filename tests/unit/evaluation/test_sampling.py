"""Selection of held-out source images."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.data import content_digests
from ttp_lightning.data.starter import list_starter_sources
from ttp_lightning.evaluation.sampling import SourceSelector


@given(st.sets(st.integers(0, 19)), st.none() | st.integers(1, 25), st.integers(0, 9))
def test_source_selector_fills_the_limit_with_held_out_images(training_indices, limit, seed):
    images, target = list_starter_sources(20), get_class_table().resolve(555)
    training = [images.samples[index] for index in training_indices]
    packed = content_digests.pack_digests(content_digests.compute_content_digests(training))
    selector = SourceSelector(images, limit, seed)
    if len(training) == len(images):
        with pytest.raises(UserError, match="trained on every"):
            selector.select(target, packed)
        return
    selection = selector.select(target, packed)
    assert len(selection.names) == min(limit or 20, 20 - len(training))
    assert selection.names.isdisjoint(sample.name for sample in training)
    visited = images.shuffle(seed)[: len(selection.names) + selection.excluded_count]
    assert {sample.name for sample in visited if sample not in training} == selection.names
    if limit is None:
        assert selection.excluded_count == len(training)
