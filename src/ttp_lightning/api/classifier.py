"""The models of the Python API: loading by name, frozen copies, and validation of outputs."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from ttp_lightning.api.validation import describe_value, parse_path
from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.classes import IMAGENET_1K, get_class_table
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.hardware import Hardware, disable_tf32
from ttp_lightning.core.trust import Trust, parse_trust
from ttp_lightning.models import registry
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.published import PUBLISHED

# A module, a model's name, or the path of a model card.
type Model = nn.Module | str | Path


def load_model(name: str | Path, trust: Trust = False) -> FrozenModel:
    """Load a pretrained model by `name`, or a model card by path. It takes images in [0, 1]."""
    return registry.load_model(parse_path(name, "name"), parse_trust(trust))


class Classifier:
    """Copies `model`, so that the original keeps its training mode and `requires_grad` flags.

    A name is loaded onto the GPU if there is one. It, or a model from `load_model`, gets the
    inference optimizations and has a known `class_table`. For other modules, `class_count` is None
    until the first `compute_logits`. `argument` is the parameter's name, for error messages.
    """

    def __init__(self, model: object, argument: str, precision: str, trust: Trust = False) -> None:
        self.name, is_name = f"The {argument}", isinstance(model, str | Path)
        if isinstance(model, str | Path):
            self.name += f" {model}"
            model = load_model(model, trust)
        if not isinstance(model, nn.Module):
            raise UserError(
                f"{argument} must be a name or an nn.Module, not {describe_value(model)}."
            )
        self.device = next(chain(model.parameters(), model.buffers()), torch.empty(0)).device
        if is_name:
            self.device = torch.empty(0, device=Hardware.select().device).device  # With its index.
        self.class_table: str | None = None
        self.outputs_features = False
        self._max_batch_size: int | None = None
        if isinstance(model, FrozenModel) and self.device.type in ("cpu", "cuda"):
            hardware = Hardware.select(precision, str(self.device))
            self.model = model.optimize_for(hardware)
            self._max_batch_size = hardware.inference_batch_size
            # A card may have been deleted since its model was loaded.
            with suppress(UserError):
                self.class_table = registry.get_class_table_name(model.name)
                # timm also has classifiers of other datasets, for which there is no table.
                class_count = getattr(model.network, "num_classes", 0)
                has_head = model.name not in PUBLISHED and bool(class_count)
                self.outputs_features = self.class_table is None and not has_head
        else:
            network = copy_argument(model, argument)
            frozen = FrozenModel(network, "model", (0.0,) * 3, (1.0,) * 3, is_optimizable=False)
            self.model = frozen.to(self.device)
        self.class_count = (
            len(get_class_table(self.class_table).targets) if self.class_table else None
        )

    def require_classifier(self) -> None:
        if self.outputs_features:
            raise UserError(f"{self.model.name} outputs features, not logits. Use a classifier.")

    @torch.no_grad()
    def compute_logits(self, images: Tensor) -> Tensor:
        """Return logits of shape (N, classes), or raise UserError if the model does not."""
        try:
            logits = self.model(images)
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # The caller's forward() can raise anything.
            raise UserError(
                f"{self.name} must map float32 images of shape {tuple(images.shape)} on "
                f"{images.device} to a tensor of logits, and it failed: {format_error(error)}"
            ) from error
        if logits.ndim != 2 or len(logits) != len(images) or logits.shape[1] < 2:
            raise UserError(
                f"{self.name} must return logits of shape ({len(images)}, classes) with at least "
                f"2 classes, not {tuple(logits.shape)}. Reshape them in its forward()."
            )
        # argmax takes NaN for the maximum. -inf is a valid way to mask a class.
        if logits.isnan().any():
            raise UserError(f"{self.name} returned NaN logits. Check its weights.")
        self.class_count = logits.shape[1]
        return logits

    def predict(self, pixels: Tensor) -> Tensor:
        """Return the top-1 class of each of the uint8 `pixels`, on their device."""
        chunks = to_unit_range(pixels.to(self.device)).split(self._max_batch_size or len(pixels))
        with disable_tf32(self.device.type == "cuda"):
            logits = torch.cat([self.compute_logits(chunk) for chunk in chunks])
        return logits.argmax(dim=1).to(pixels.device)


def get_shared_classes(classifiers: Sequence[Classifier]) -> tuple[str | None, int | None]:
    """Return the class table and class count, where known. Raise UserError if they differ."""
    tables = {each.class_table for each in classifiers if each.class_table}
    counts = {each.class_count for each in classifiers if each.class_count}
    if len(tables) > 1 or len(counts) > 1:
        descriptions = (f"{each.name} has {each.class_count} classes." for each in classifiers)
        raise UserError(
            f"The models must have the same classes in the same order. {' '.join(descriptions)}"
        )
    return next(iter(tables), None), next(iter(counts), None)


def infer_class_table(class_table: str | None, class_count: int | None) -> str | None:
    """Return the table for class names. A module with 1,000 unnamed classes gets ImageNet's."""
    if class_table is None and class_count == len(get_class_table().targets):
        return IMAGENET_1K
    return class_table


def copy_argument[Value](value: Value, argument: str) -> Value:
    """Deep-copy `value`. `argument` is the parameter's name, for the error message."""
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError) as error:
        raise UserError(
            f"{argument} must support copy.deepcopy(), which failed: {format_error(error)}"
        ) from error
