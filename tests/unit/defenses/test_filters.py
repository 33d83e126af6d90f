"""The filters against SciPy and Pillow."""

import io

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import fft, ndimage

from tests.factories import load_image_batch
from ttp_lightning.defenses.filters import apply_jpeg, apply_jpeg_dnn, apply_median

PIXELS = (255 * load_image_batch("astronaut.png", "coffee.png", size=40)).round().to(torch.uint8)
SIDE_LENGTHS = st.integers(1, 9)


@given(arrays(np.uint8, st.tuples(st.integers(1, 2), st.just(3), SIDE_LENGTHS, SIDE_LENGTHS)))
def test_median_matches_scipy(pixels):
    expected = ndimage.median_filter(pixels, size=(1, 1, 5, 5), mode="nearest")
    assert np.array_equal((255 * apply_median(torch.from_numpy(pixels))).round(), expected)


def test_jpeg_matches_pillow_at_quality_50():
    for pixels, defended in zip(PIXELS, apply_jpeg(PIXELS), strict=True):
        file = io.BytesIO()
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=50)
        assert np.array_equal((255 * defended).round().permute(1, 2, 0), Image.open(file))


def test_jpeg_dnn_matches_quantized_scipy_dct():
    table = np.full((8, 8), 30)
    table[:4, :4] = 25
    defended, compared_count = apply_jpeg_dnn(PIXELS), 0
    for image, channel, row, column in np.ndindex(2, 3, 5, 5):
        block = (image, channel, slice(8 * row, 8 * row + 8), slice(8 * column, 8 * column + 8))
        steps = fft.dctn(PIXELS[block].double().numpy(), norm="ortho") / table
        # An exact tie may round either way.
        if not np.isclose(steps % 1, 0.5, atol=1e-9).any():
            expected = fft.idctn(steps.round() * table, norm="ortho").clip(0, 255) / 255
            np.testing.assert_allclose(defended[block], expected, atol=1e-6)
            compared_count += 1
    assert compared_count > 140
    assert apply_jpeg_dnn(PIXELS[..., :13, :9]).shape == (2, 3, 13, 9)
