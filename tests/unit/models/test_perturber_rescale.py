"""`bound=rescale`, the projection of GAP."""

import numpy as np
import pytest
import torch

from ttp_lightning.core.budget import Budget
from ttp_lightning.models.perturber import Perturber


@pytest.mark.parametrize("contrast", [1.0, 0.01])
def test_rescale_bound_matches_gap_code_on_normalized_images(contrast):
    mean, std = (np.reshape(v, (3, 1, 1)) for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    proposal, images = np.random.default_rng(0).uniform(0.1, 0.9, size=(2, 2, 3, 4, 4))
    proposal = mean + contrast * (proposal - mean)
    perturbation = (proposal - mean) / std
    max_magnitude = np.abs(perturbation).max(axis=(2, 3), keepdims=True)
    perturbation *= np.minimum(1, 16 / 255 / std / max_magnitude)
    expected = ((images - mean) / std + perturbation) * std + mean
    perturber = Perturber({"architecture": "resnet", "width": 1, "blocks": 0}, None, "rescale")
    actual = perturber.project(torch.tensor(proposal), torch.tensor(images), Budget(16))
    np.testing.assert_allclose(actual, expected, atol=1e-7)
