"""Target outputs that are derived from a surrogate's classifier head."""

import pytest

from ttp_lightning.core.classes import get_class_table
from ttp_lightning.training.target_outputs import derive_target_outputs


@pytest.mark.slow
def test_derive_target_outputs_peaks_at_each_imagenet_class(resnet18):
    predictions = [
        int(derive_target_outputs(resnet18, t).argmax()) for t in get_class_table().targets
    ]
    assert predictions == list(range(1000))
