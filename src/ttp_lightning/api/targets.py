"""Conversion of the API's target arguments, by name or index, to class indices."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ttp_lightning.api.validation import describe_value, parse_integer
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import UserError

# One class for all images, or one for each image.
type Targets = int | str | Sequence[int | str] | Tensor | np.ndarray


def parse_target(target: object, class_table: str | None) -> int:
    """Return the index of one class. A name is resolved in the table named `class_table`."""
    if not isinstance(target, str):
        hint = " Pass a class name or index, or targets= for one class per image."
        return parse_integer(target, "target", 0, hint)
    if class_table is None:
        raise UserError(
            f"target={target} cannot be resolved, because the class names are unknown. Pass a "
            "class index, or describe the model in a card that lists its classes."
        )
    return get_class_table(class_table).resolve(target).index


def parse_target_list(targets: object, class_table: str | None) -> list[int]:
    """Return the class index of each item of a sequence, tensor or array."""
    values = targets.tolist() if isinstance(targets, Tensor | np.ndarray) else targets
    if not isinstance(values, Sequence) or isinstance(values, str | bytes):
        raise UserError(
            f"targets must be a list or tensor with one class for each image, not "
            f"{describe_value(targets)}."
        )
    return [parse_target(value, class_table) for value in values]


def parse_batch_targets(targets: object, image_count: int, class_table: str | None) -> Tensor:
    """Return class indices of shape (`image_count`,), from one class or from one per image."""
    if isinstance(targets, str | int) or getattr(targets, "ndim", None) == 0:
        return torch.full((image_count,), parse_target(targets, class_table))
    indices = parse_target_list(targets, class_table)
    if len(indices) != image_count:
        raise UserError(f"targets has {len(indices)} items, but there are {image_count} images.")
    return torch.tensor(indices)
