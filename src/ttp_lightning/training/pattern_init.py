"""`method.photo_start`: initializes the pattern from a target image, so it forms a whole object."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import gaussian_blur

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.losses.matching import compute_cosine_similarities
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.training.module import GRAY_LEVEL

MAX_CANDIDATE_COUNT = 256
# A perturbation has low contrast, so candidates are scored at this relative contrast.
CANDIDATE_CONTRAST = 0.25
# Some networks reject an input as small as a tile may be.
MIN_INPUT_SIDE = 96
OUTLINE_SIGMA = 2.2
COLOR_WEIGHT = 0.6


@torch.no_grad()
def select_initial_image(
    model: FrozenModel, has_logits: bool, images: ImageSet, target_outputs: Tensor, side: int
) -> Tensor:
    """Return the image, 3 × `side` × `side`, that best matches `target_outputs` at low contrast."""
    samples = images.take_sample(MAX_CANDIDATE_COUNT, seed=0).samples
    pixels = torch.cat([batch.pixels for batch in BatchReader(samples, side, 16, "center")])
    candidates = to_unit_range(pixels).to(target_outputs.device)
    inputs = GRAY_LEVEL + CANDIDATE_CONTRAST * (candidates - GRAY_LEVEL)
    inputs = functional.interpolate(inputs, max(side, MIN_INPUT_SIDE))
    outputs = torch.cat([model(chunk) for chunk in inputs.split(16)])
    if has_logits:
        scores = outputs @ target_outputs.softmax(dim=1).mean(dim=0)
    else:
        scores = compute_cosine_similarities(outputs, target_outputs).mean(dim=1)
    return candidates[scores.argmax()]


def extract_outlines(image: Tensor) -> Tensor:
    """Return the standardized high-pass of `image` (3 × H × W) plus a weaker copy of the image."""
    padded = functional.pad(image, (6,) * 4, mode="replicate")
    outlines = image - gaussian_blur(padded, 13, OUTLINE_SIGMA)[:, 6:-6, 6:-6]
    return _standardize(outlines) + COLOR_WEIGHT * _standardize(image)


def _standardize(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=1e-3)
