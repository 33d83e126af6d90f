"""`method.scales` and `method.warp`, which resample a window after it is perturbed."""

import numpy as np
import pytest
import torch

from ttp_lightning.data.pairing import PairedBatches
from ttp_lightning.data.starter import list_starter_sources
from ttp_lightning.data.views import Plain, Warp


def test_paired_batches_draw_log_uniform_scales_for_one_output_side():
    dataset = PairedBatches(list_starter_sources(4), 1, {"v": Plain()}, 1, 224, 0, 0.5, [0.5, 2.0])
    batches = [dataset[index] for index in range(100)]
    assert {batch["side_length"] for batch in batches} == {112}
    log_scales = np.log2([112 / batch["views"]["v"].shape[-1] for batch in batches])
    quartiles = np.quantile(log_scales, [0, 0.25, 0.5, 0.75, 1])
    assert quartiles == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=0.2)


def test_warp_to_half_side_averages_2x2_blocks():
    images = torch.rand(2, 3, 16, 16)
    expected = images.view(2, 3, 8, 2, 8, 2).mean(dim=(3, 5))
    torch.testing.assert_close(Warp()(images, 8), expected)
