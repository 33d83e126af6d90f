"""Smoothing, projection and tiled inference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from tests.factories import load_image_batch
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.perturber import Perturber, apply_tiled
from ttp_lightning.models.smoothing import GaussianSmoothing

PATTERN = {
    "architecture": "pattern",
    "tile": 12,
    "chroma": 0.5,
    "gate": True,
    "width": 4,
    "blocks": 1,
}
MIXING = {**PATTERN, "network": "mixing", "levels": [1.0, 1.0, 0.5, 0.5]}
RESNET = {"architecture": "resnet", "width": 4, "blocks": 1}


def create_random_perturber(generator, bound):
    torch.manual_seed(0)
    perturber = Perturber(generator, {"size": 3, "sigma": 1.0}, bound).eval()
    for parameter in perturber.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return perturber


def test_gaussian_smoothing_matches_scipy_with_zero_padding():
    images = load_image_batch("chelsea.png", size=20)
    expected = gaussian_filter(images.numpy(), 1.0, radius=1, mode="constant", axes=(2, 3))
    np.testing.assert_allclose(GaussianSmoothing()(images), expected, atol=1e-6)


def test_perturber_computes_equation_1():
    perturber, images = (
        create_random_perturber(RESNET, "clip"),
        load_image_batch("chelsea.png", size=32),
    )
    with torch.no_grad():
        proposal, actual = perturber.generator(images).numpy(), perturber(images, Budget(16))
    smoothed = gaussian_filter(proposal, 1.0, radius=1, mode="constant", axes=(2, 3))
    x, eps = images.numpy(), 16 / 255
    expected = np.clip(np.minimum(x + eps, np.maximum(smoothed, x - eps)), 0, 1)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("generator", "bound"), [(RESNET, "clip"), (PATTERN, "tanh"), (MIXING, "tanh")]
)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 64), st.booleans())
def test_perturb_pixels_keeps_shape_and_budget(generator, bound, height, width, eps, bf16):
    perturber = create_random_perturber(generator, bound)
    perturber.optimize_in_place(Hardware(torch.device("cpu"), bf16))
    pixels = torch.randint(256, (2, 3, height, width), dtype=torch.uint8)
    (adversarial,) = perturber.perturb_pixels(pixels, [Budget(eps)])
    assert adversarial.shape == pixels.shape
    assert (adversarial.int() - pixels.int()).abs().max() <= eps


@pytest.mark.parametrize(("gate", "width"), [(True, 0), (False, 4), (False, 0)])
def test_propose_depends_on_image_only_with_gate_or_network(gate, width):
    perturber = create_random_perturber({**MIXING, "gate": gate, "width": width}, "tanh")
    first, second = perturber.propose(load_image_batch("chelsea.png", "coffee.png", size=48))
    assert torch.allclose(first, second) != bool(gate or width)


@pytest.mark.parametrize(
    "config",
    [
        {"architecture": "resnet", "width": 2, "blocks": 6},
        {"architecture": "pattern", "tile": 24, "chroma": 1.0, "gate": True}
        | {"width": 4, "blocks": 2, "network": "mixing"},
    ],
    ids=lambda config: config["architecture"],
)
def test_apply_tiled_matches_untiled_output(config, monkeypatch):
    torch.manual_seed(0)
    perturber = Perturber(config, {"size": 3, "sigma": 1.0}, "tanh").double().eval()
    for parameter in perturber.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    images = torch.rand(1, 3, 301, 395).double()
    untiled = perturber.generator(images)
    monkeypatch.setattr("ttp_lightning.models.perturber.INFERENCE_TILE_SIDE", 90)
    monkeypatch.setattr("ttp_lightning.models.perturber.MAX_UNTILED_PIXELS", 0)
    tiled = apply_tiled(perturber.generator, images)
    torch.testing.assert_close(tiled.float(), untiled.float(), atol=1e-6, rtol=1e-6)
