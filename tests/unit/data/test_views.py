"""The batched geometric transforms, against torchvision's per-image ones."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from tests.factories import load_image, load_image_batch
from tests.unit.data.sources import create_noise_image, create_source_batch
from ttp_lightning.data.views import Augmented, Plain, Warp, draw_crop_boxes, rotate_quarter_turns

IMAGE_SIZES = st.lists(st.tuples(st.integers(1, 100), st.integers(1, 100)), min_size=1, max_size=4)


def compute_window_error(window, image):
    """The largest pixel error of `window` at its best position in the PIL `image`."""
    side = window.shape[-1]
    squares = functional.pil_to_tensor(image).int().unfold(1, side, 1).unfold(2, side, 1)
    return (squares.movedim(0, 2) - window).abs().amax(dim=(2, 3, 4)).min()


def crop_like_torchvision(images, size, area, seed):
    """The crops of an Augmented view whose generator has `seed`, before the flip."""
    sizes = np.array([image.size[::-1] for image in images])
    boxes = np.hstack(draw_crop_boxes(sizes, area, np.random.default_rng(seed))).astype(int)
    return [
        functional.resized_crop(image, *box, [size, size])
        for image, box in zip(images, boxes.tolist(), strict=True)
    ]


@given(IMAGE_SIZES, st.integers(0, 99), st.integers(4, 16))
def test_augmented_matches_torchvision_resized_crop(sizes, seed, window):
    # Noise would show any aliasing.
    images = [create_noise_image(*size, seed) for size in sizes]
    windows = Augmented()(create_source_batch(images, 16, window, seed))
    for actual, crop in zip(
        windows, crop_like_torchvision(images, 16, (0.08, 1), seed), strict=True
    ):
        assert min(compute_window_error(pixels, crop) for pixels in (actual, actual.flip(2))) <= 1


@given(IMAGE_SIZES, st.integers(4, 21))
def test_plain_matches_torchvision_resize_and_center_crop(sizes, window):
    images = [create_noise_image(*size) for size in sizes if size != (21, 21)]
    images.append(create_noise_image(24, 27))
    preprocess = transforms.Compose([transforms.Resize(24), transforms.CenterCrop(21)])
    for actual, image in zip(Plain()(create_source_batch(images, 21, window)), images, strict=True):
        assert compute_window_error(actual, preprocess(image)) <= 1


def test_plain_does_not_resample_a_source_of_the_working_size():
    image = create_noise_image(32, 32)
    (actual,) = Plain()(create_source_batch([image], 32, 32))
    assert torch.equal(actual, functional.pil_to_tensor(image))


@pytest.mark.parametrize("area", [(0.08, 1), (0.5, 1)])
def test_augmented_crops_of_a_shrunk_source_stay_close_to_those_of_the_original(area):
    images, view = [load_image("coffee.png").reduce(2)] * 16, Augmented(area)
    batch = create_source_batch(images, 112, 112, max_pixel_count=int(view.source_area * 112**2))
    assert (batch.cache.stored_sizes[0] < batch.image_sizes[0]).all()
    for actual, crop in zip(view(batch), crop_like_torchvision(images, 112, area, 0), strict=True):
        expected = functional.pil_to_tensor(crop).float()
        assert min((expected - pixels).abs().mean() for pixels in (actual, actual.flip(2))) < 2


def test_paper_views_cache_a_typical_imagenet_image_at_full_resolution():
    assert min(Augmented().source_area, Plain().source_area) * 224**2 >= 500 * 375


@pytest.mark.parametrize(
    ("size", "area"), [((375, 500), (0.08, 1)), ((90, 60), (0.5, 1)), ((20, 150), (0.15, 1))]
)
def test_crop_boxes_have_the_distribution_of_random_resized_crop(size, area):
    torch.manual_seed(0)
    image, get_params = torch.empty(1, *size), transforms.RandomResizedCrop.get_params
    expected = np.array([get_params(image, area, (3 / 4, 4 / 3)) for _ in range(1500)])
    actual = np.hstack(draw_crop_boxes(np.tile(size, (20_000, 1)), area, np.random.default_rng(0)))

    def list_statistics(boxes):
        top, left, height, width = boxes.T
        return [
            top,
            left,
            height,
            width,
            height * width,
            width / height,
            top + height,
            left + width,
        ]

    assert ks_2samp(list_statistics(actual), list_statistics(expected), axis=1).pvalue.min() > 0.002


def test_augmented_flips_half_of_the_images_horizontally():
    ramp = functional.to_pil_image((torch.arange(16)[:, None] + torch.arange(16)).byte() * 8)
    pixels = Augmented((0.5, 1))(create_source_batch([ramp.convert("RGB")] * 400, 8, 8))[:, 0]
    assert (pixels[:, 0, 0] > pixels[:, 0, -1]).float().mean() == pytest.approx(0.5, abs=0.07)
    assert (pixels[:, 0, 0] < pixels[:, -1, 0]).all()


def test_windows_cover_every_position():
    image = functional.to_pil_image(torch.arange(64).byte().view(1, 8, 8).expand(3, -1, -1))
    corners = Plain()(create_source_batch([image] * 200, 8, 6))[:, 0, 0, 0]
    assert corners.unique().tolist() == [8 * top + left for top in range(3) for left in range(3)]


@pytest.mark.parametrize(
    "arguments", [{"area": [1, 0.5]}, {"jitter_probability": 2}, {"jitter": [0, 0, 0, 0.7]}]
)
def test_augmented_rejects_invalid_arguments(arguments):
    with pytest.raises(ValueError, match=r"area|jitter_probability|hue"):
        Augmented(**arguments)


def test_quarter_turns_are_balanced_within_batch():
    image = torch.arange(12).view(3, 2, 2)
    rotated = rotate_quarter_turns(image.expand(20, 3, 2, 2), np.random.default_rng(0))
    counts = [(rotated == image.rot90(k, (1, 2))).flatten(1).all(dim=1).sum() for k in range(4)]
    assert counts == [5] * 4


def test_warp_defaults_to_identity():
    images = load_image_batch("chelsea.png", size=32)
    torch.testing.assert_close(Warp()(images, images.shape[-1]), images, atol=1e-5, rtol=0)
