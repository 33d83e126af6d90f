"""Validation of the Python API's arguments. Each function raises UserError for a bad value."""

import operator
import os
import reprlib
from contextlib import suppress
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ttp_lightning.attacks.aim import NO_LABEL
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.errors import UserError

# Resizing and arithmetic can leave a pixel this far outside [0, 1].
RANGE_TOLERANCE = 1e-3
MAX_INTEGER = 2**31 - 1


def describe_value(value: object) -> str:
    """Return a short description of `value` for an error message."""
    if isinstance(value, Tensor) and value.numel() > 4:
        return f"a {value.dtype} tensor of shape {tuple(value.shape)}"
    if isinstance(value, Tensor | Number | str | list | tuple | type | None):
        return reprlib.repr(value)
    return f"a value of type {type(value).__name__}"


def unwrap_scalar(value: object) -> Any:
    """Convert a tensor or NumPy value with one element to a Python number."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        with suppress(RuntimeError, ValueError):
            return value.item()
    return value


def parse_integer(value: object, name: str, minimum: int, hint: str = "") -> int:
    """Return the argument `name` as an int of at least `minimum`. `hint` ends the error."""
    scalar = unwrap_scalar(value)
    with suppress(TypeError):
        if not isinstance(scalar, bool) and minimum <= operator.index(scalar) <= MAX_INTEGER:
            return operator.index(scalar)
    raise UserError(
        f"{name} must be one integer, {minimum} or more, not {describe_value(value)}.{hint}"
    )


def parse_eps(eps: object) -> Budget:
    """Return the budget of `eps`, in 8-bit levels."""
    return Budget.parse(unwrap_scalar(eps))


def parse_label(label: object) -> int:
    """Return `label` as a class index, or NO_LABEL."""
    scalar = unwrap_scalar(label)
    if isinstance(scalar, float) and scalar.is_integer():
        scalar = int(scalar)
    hint = f" Use a class index, or {NO_LABEL} for an unlabelled image."
    return parse_integer(scalar, "A label", NO_LABEL, hint)


def parse_labels(labels: Any, images: Tensor) -> Tensor:
    """Return one class index for each image, on the images' device."""
    if labels is None:
        return torch.full((len(images),), NO_LABEL, device=images.device)
    values = labels.tolist() if isinstance(labels, Tensor | np.ndarray) else labels
    if not isinstance(values, list | tuple) or len(values) != len(images):
        raise UserError(
            f"labels must have shape ({len(images)},), one for each image, not "
            f"{describe_value(labels)}."
        )
    return torch.tensor([parse_label(value) for value in values], device=images.device)


def parse_path(path: object, name: str) -> str:
    """Return `path` as a non-empty str. Errors call the argument `name`."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise UserError(f"{name} must be a non-empty str or Path, not {describe_value(path)}.")
    return text


def parse_file_path(path: object, name: str) -> Path:
    """Like `parse_path`, and expand a leading "~"."""
    # Unlike Path.expanduser, this does not raise for "~name" if no such user exists.
    return Path(os.path.expanduser(parse_path(path, name)))  # noqa: PTH111


def parse_images(images: object) -> Tensor:
    """Return a batch in float32, clamped to [0, 1]."""
    if not (
        isinstance(images, Tensor)
        and images.is_floating_point()
        and images.ndim == 4
        and images.shape[1] == 3
    ):
        raise UserError(
            f"Images must be a float tensor, N × 3 × H × W, not {describe_value(images)}."
        )
    if not images.numel():
        raise UserError(f"The batch of images is empty: its shape is {tuple(images.shape)}.")
    minimum, maximum = map(float, images.detach().aminmax())
    if not -RANGE_TOLERANCE <= minimum <= maximum <= 1 + RANGE_TOLERANCE:
        raise UserError(
            f"Images must be in [0, 1], and these are in [{minimum:.2f}, {maximum:.2f}]. "
            "Normalise inside the model, not in the dataset."
        )
    return images.float().clamp(0, 1)


def require_class_indices(
    model_name: str, class_count: int, max_target: int, max_label: int
) -> None:
    """Raise UserError unless `max_target` and `max_label` are below `class_count`."""
    for name, index in (("target", max_target), ("label", max_label)):
        if index >= class_count:
            raise UserError(
                f"{model_name} has {class_count} classes, so {name}={index} is out of range. "
                f"Class indices run from 0 to {class_count - 1}."
            )
