"""Runs on the GPU if there is one, and otherwise on the CPU."""

import pytest
import torch

from tests.factories import load_image_batch
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.registry import load_model

pytestmark = [pytest.mark.cuda, pytest.mark.slow]


def test_optimized_model_matches_unoptimized_model_on_cpu():
    hardware = Hardware.select()
    model, images = load_model("resnet50"), load_image_batch("coffee.png", "chelsea.png")
    with torch.no_grad():
        expected = model(images)
        actual = model.optimize_for(hardware)(images.to(hardware.device)).cpu()
    assert torch.equal(actual.argmax(dim=1), expected.argmax(dim=1))
    assert (actual - expected).norm() < 0.05 * expected.norm()
