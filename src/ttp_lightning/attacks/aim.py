"""The protocol of per-image attacks, and the context that they are prepared with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.splits import TrainingImages
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import PAPER_SIZE

NO_LABEL = -1


@dataclass(frozen=True)
class AttackContext:
    """The surrogate `model` and the `target` class of an attack, which goals read as `self.aim`.

    `images` is None unless the attack needs target images. `size` is the side length of the
    attacked images, to which `images` are cropped too. With per-image targets, `target` and
    `images` are None, and `images_by_class` has the target images by class index.
    """

    model: Ensemble
    target: Target | None
    images: TrainingImages | None = None
    seed: int = 0
    size: int = PAPER_SIZE
    images_by_class: Mapping[int, ImageSet] = field(default_factory=dict)

    def resolve_targets(self, targets: Tensor | None, images: Tensor) -> Tensor:
        """Return `targets`, or if it is None, the index of `self.target` for each of `images`."""
        if targets is not None:
            return targets
        if self.target is None:
            raise UserError("The attack was prepared without a target class. Pass targets=.")
        return torch.full((len(images),), self.target.index, device=images.device)


class ImageAttack(Protocol):
    """An attack that optimizes each image separately.

    It draws from torch's global random generator. Evaluation enforces the budget on its output.
    If it sets `supports_per_image_targets = True`, it also takes `targets=`, class indices of shape
    (N,) that override the context's target.
    """

    needs_model: bool
    needs_logits: bool
    needs_target_images: bool

    def check(self, model: Ensemble) -> None:
        """Raise UserError if the attack is not defined for the architecture of `model`."""
        return

    def prepare(self, aim: AttackContext) -> None:
        """Bind the surrogate and the target. Called once, before the first batch."""
        return

    def __call__(self, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
        """Perturb `images`, N × 3 × H × W in [0, 1]. `labels` (N,) is NO_LABEL where unknown."""
        ...


def require_per_image_support(attack: ImageAttack, description: str) -> None:
    """Raise UserError unless `attack` takes `targets=`. `description` names it in the message."""
    if not getattr(attack, "supports_per_image_targets", False):
        raise UserError(
            f"{description} is defined for one target class at a time, so it does not support "
            "per-image targets (target=per_image). Set one class or a list, or use an attack such "
            "as logit. A custom goal needs a targets parameter in loss_for."
        )
