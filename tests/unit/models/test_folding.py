"""Folding BatchNorm into convolutions."""

import pytest
import timm
import torch
from torch import nn

from ttp_lightning.models.folding import fold_batch_norms


@pytest.mark.slow
@pytest.mark.parametrize("name", ["densenet121", "mobilenetv3_small_050", "test_byobnet"])
def test_fold_batch_norms_preserves_outputs_of_other_architectures(name):
    torch.manual_seed(0)
    model, images = timm.create_model(name), torch.rand(4, 3, 64, 64)
    with torch.no_grad():
        for _ in range(10):
            model(images)
        expected = model.eval()(images)
    fold_batch_norms(model, images)
    torch.testing.assert_close(model(images), expected, atol=1e-3, rtol=1e-3)


def test_fold_batch_norms_skips_convolution_with_second_consumer():
    class SharedOutput(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
            self.norm.running_mean += 1

        def forward(self, images):
            features = self.convolution(images)
            return self.norm(features) + features

    model, images = SharedOutput().eval(), torch.rand(1, 3, 4, 4)
    expected = model(images)
    fold_batch_norms(model, images)
    torch.testing.assert_close(model(images), expected)
