"""A white-box attack that spends its steps only on the images that need them."""

from copy import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from ttp_lightning.attacks.goals import select_logits
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.core.budget import Budget

INITIAL_STEP_COUNT = 2
# In logits. It allows for rounding the image to 8 bits.
SUCCESS_MARGIN = 0.5


@dataclass
class StagedAttack(IterativeAttack):
    """Takes two steps of ε / 2, then `steps` more on the images that are not yet the target."""

    def __call__(
        self,
        images: Tensor,
        labels: Tensor,
        budget: Budget,
        targets: Tensor | None = None,
        start: Tensor | None = None,
    ) -> Tensor:
        targets = self.goal.aim.resolve_targets(targets, labels)
        initial_stage = copy(self)
        initial_stage.steps, initial_stage.stride = INITIAL_STEP_COUNT, 0
        adversarial = IterativeAttack.__call__(
            initial_stage, images, labels, budget, targets, start
        )
        if (rows := self._compute_margins(adversarial, targets) < SUCCESS_MARGIN).any():
            adversarial[rows] = super().__call__(
                images[rows], labels[rows], budget, targets[rows], adversarial[rows]
            )
        return adversarial

    @torch.no_grad()
    def _compute_margins(self, images: Tensor, targets: Tensor) -> Tensor:
        logits = self.model(images)
        other_logits = logits.scatter(1, targets[:, None], -torch.inf)
        return select_logits(logits, targets) - other_logits.amax(dim=1)
