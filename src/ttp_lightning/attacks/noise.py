"""The noise control: a random perturbation that uses the whole budget."""

import torch
from torch import Tensor

from ttp_lightning.attacks.aim import ImageAttack
from ttp_lightning.core.budget import Budget


class RandomSigns(ImageAttack):
    """Adds +ε or −ε to each value, with equal probability."""

    needs_model = needs_logits = needs_target_images = False
    supports_per_image_targets = True

    def __call__(
        self, images: Tensor, labels: Tensor, budget: Budget, targets: Tensor | None = None
    ) -> Tensor:
        signs = 2 * torch.randint_like(images, 2) - 1
        return budget.project(images + budget.radius * signs, images)
