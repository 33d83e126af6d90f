"""The batched color transforms, against torchvision's per-image ones."""

from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import v2

from tests.factories import load_image_batch
from ttp_lightning.data.colors import convert_to_grayscale, jitter_colors
from ttp_lightning.data.views import Augmented

ADJUSTMENTS = (
    v2.functional.adjust_brightness,
    v2.functional.adjust_contrast,
    v2.functional.adjust_saturation,
    v2.functional.adjust_hue,
)


@pytest.mark.parametrize("seed", range(3))
def test_jitter_colors_matches_torchvision_in_every_order(seed):
    rng, orders = np.random.default_rng(seed), np.array(list(permutations(range(4))))
    factors = rng.uniform((0.2, 0.2, 0.2, -0.5), (1.8, 1.8, 1.8, 0.5), (24, 4))
    # Few levels, so that gray, black and tied channels occur.
    images = torch.from_numpy(rng.integers(6, size=(24, 3, 12, 12)) / 5).float()
    actual = jitter_colors(255 * images, factors, orders)
    for index, expected in enumerate(images):
        for kind in orders[index]:
            expected = ADJUSTMENTS[kind](expected, factors[index, kind])
        torch.testing.assert_close(actual[index], 255 * expected, atol=0.01, rtol=0)


def test_convert_to_grayscale_changes_only_selected_images():
    images = 255 * load_image_batch("coffee.png", "chelsea.png", size=8)
    expected = torch.stack([images[0], v2.functional.rgb_to_grayscale(images[1], 3)])
    torch.testing.assert_close(convert_to_grayscale(images, np.array([False, True])), expected)


def test_augment_colors_has_the_distribution_of_torchvision():
    image = (255 * load_image_batch("coffee.png", size=4)).byte()
    view = Augmented(jitter_probability=0.8, greyscale_probability=0.2)
    actual = view.augment_colors(image.expand(5000, -1, -1, -1), np.random.default_rng(0))
    torch.manual_seed(0)
    jitter = v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)
    transform = v2.Compose([jitter, v2.RandomGrayscale(0.2)])
    expected = torch.cat([255 * transform(image / 255) for _ in range(600)]).round()

    def list_statistics(images):
        red, green, blue = images.double().flatten(2).unbind(1)
        channels = (red, green, blue, red - green, green - blue)
        return torch.stack([*(values.mean(1) for values in channels), red.diff().abs().mean(1)])

    assert ks_2samp(list_statistics(actual), list_statistics(expected), axis=1).pvalue.min() > 0.002
    is_unchanged = (actual == image).flatten(1).all(dim=1)
    is_gray = (actual == actual[:, :1]).flatten(1).all(dim=1)
    assert is_unchanged.float().mean() == pytest.approx(0.2 * 0.8, abs=0.02)
    assert is_gray.float().mean() == pytest.approx(0.2, abs=0.02)
