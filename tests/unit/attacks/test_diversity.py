"""The random resizing and padding of DIM."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ttp_lightning.attacks.diversity import ResizeAndPad


def test_resize_and_pad_upscales_and_zero_pads():
    torch.manual_seed(0)
    images = torch.ones(1, 3, 224, 224)
    outputs = [ResizeAndPad(0.7)(images) for _ in range(300)]
    changed = [image for image in outputs if image is not images]
    assert len(changed) == pytest.approx(210, abs=25)
    assert {image.shape[-1] for image in changed} == {247}
    assert {float(image[0, 0].sum().sqrt()) for image in changed} == set(range(224, 247))
    assert ResizeAndPad(1, resize_back=True)(images).shape == images.shape


@given(st.integers(8, 64), st.integers(8, 64))
def test_resize_and_pad_keeps_the_aspect_ratio(height, width):
    torch.manual_seed(0)
    images = torch.ones(1, 3, height, width)
    is_image = ResizeAndPad(1, growth=1.5)(images)[0, 0] > 0
    row_count, column_count = int(is_image.any(dim=1).sum()), int(is_image.any(dim=0).sum())
    assert row_count == pytest.approx(column_count * height / width, abs=1)
    assert ResizeAndPad(1, resize_back=True)(images).shape == images.shape
