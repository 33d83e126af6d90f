"""Identifying a classifier: exactly by its definition, and approximately by its behavior."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ttp_lightning.core.digest import compute_digest, compute_file_digest
from ttp_lightning.core.model_names import is_custom_model
from ttp_lightning.core.source_code import compute_function_digests, compute_source_digest
from ttp_lightning.models.custom.cards import read_card
from ttp_lightning.models.frozen import FrozenModel

Signature = list[float]

# Generator files store signatures, so these values and `_draw_probe_pair` must never change.
PROBE_SIZE = 224
PROBE_AMPLITUDE = 8 / 255
MAX_PROBE_CLASSES = 64
MIN_PROBE_PAIRS = 4
MIN_INDEPENDENT_VALUES = 32
# Rounding the weights to 8 bits keeps similarity above 0.99; two distinct ResNet-18s have -0.06.
MIN_SIMILARITY = 0.9


def compute_model_identity(model: FrozenModel) -> str:
    """Digest the weights, preprocessing, classes and code of `model`, but no path."""
    preprocessing = [model.size, model.fixed_size, model.mean.tolist(), model.std.tolist()]
    definition = _describe_card(model) if is_custom_model(model.name) else model.name
    return compute_digest([model.weights_digest, preprocessing, definition])


@torch.no_grad()
def compute_behavior_signature(model: FrozenModel) -> Signature:
    """Return the change in the logits of `model` under fixed perturbations of fixed images.

    Accurate models agree on logits, but the response to noise is specific to the weights.
    """
    responses = [_measure_response(model, 0)]
    # With few classes, a chance correlation is ruled out only by more probes.
    pair_count = math.ceil(MIN_INDEPENDENT_VALUES / max(1, len(responses[0]) - 1))
    responses += [_measure_response(model, i) for i in range(1, max(MIN_PROBE_PAIRS, pair_count))]
    return [round(value, 4) for value in _normalize_vector(torch.cat(responses)).tolist()]


def is_same_behavior(first: Sequence[float], second: Sequence[float]) -> bool:
    """Return whether two signatures are those of one model, up to rounding and temperature."""
    return len(first) == len(second) and math.sumprod(first, second) >= MIN_SIMILARITY


def draw_probe_pixels(key: str, size: int) -> Tensor:
    """Return uint8 1 × 3 × `size` × `size` noise that is independent of library versions."""
    content = hashlib.shake_128(key.encode()).digest(3 * size * size)
    return torch.tensor(np.frombuffer(content, np.uint8)).view(1, 3, size, size)


def _describe_card(model: FrozenModel) -> list[object]:
    card = read_card(model.name)
    code: object = None
    if card.factory:
        # A factory may extend sys.path, which hides its imports from the static search.
        layers = compute_function_digests(module.forward for module in model.network.modules())
        code = [compute_source_digest(card.factory, [Path(model.name).parent]), layers]
    elif card.exported:
        code = compute_file_digest(card.exported)
    elif card.hugging_face and (directory := Path(card.hugging_face)).is_dir():
        files = sorted([*directory.glob("*.json"), *directory.glob("*.py")])
        code = {file.name: compute_file_digest(file) for file in files}
    return [card.classes, card.timm or card.factory, code or card.hugging_face]


def _measure_response(model: FrozenModel, index: int) -> Tensor:
    first, second = model(_draw_probe_pair(index).to(model.mean.device))[:, :MAX_PROBE_CLASSES]
    # Centering cancels a softmax in the model, which shifts all log-probabilities alike.
    response = (first - second).double().cpu()
    return response - response.mean()


def _draw_probe_pair(index: int) -> Tensor:
    coarse, fine = (draw_probe_pixels(f"image {index}", size) / 255 for size in (4, 16))
    image = sum(
        weight * functional.interpolate(layer, PROBE_SIZE, mode="bilinear")
        for weight, layer in ((0.5, coarse), (0.4, fine))
    )
    # Blocks of 7 pixels survive the resize in a 32-pixel model.
    signs = (draw_probe_pixels(f"noise {index}", 32) >= 128) * 2.0 - 1
    noise = PROBE_AMPLITUDE * functional.interpolate(signs, PROBE_SIZE)
    return torch.cat([0.05 + image + noise, 0.05 + image - noise])


def _normalize_vector(values: Tensor) -> Tensor:
    return functional.normalize(values.nan_to_num(), dim=0)
