"""Objectives of IterativeAttack: the base class, and the goals computed from logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ttp_lightning.attacks.aim import NO_LABEL, AttackContext
from ttp_lightning.models.ensemble import Ensemble

# Maps adversarial images, N × 3 × H × W, to losses of shape (N,).
Loss = Callable[[Tensor], Tensor]
# Keeps the one-hot target strictly inside the Poincaré ball.
POINCARE_EPSILON = 1e-5


class Goal(ABC):
    """The per-image loss that an attack minimizes. `self.aim` has the surrogate and target."""

    needs_logits = True
    needs_target_images = False

    def check(self, model: Ensemble) -> None:  # noqa: B027
        """Raise UserError if the goal is not defined for the architecture of `model`."""

    def prepare(self, aim: AttackContext) -> None:
        """Bind the surrogate and the target. Called once, before the first batch."""
        self.aim = aim

    @abstractmethod
    def loss_for(self, clean: Tensor, labels: Tensor) -> Loss:
        """Return the loss function of one `clean` batch. Called with gradients disabled.

        To support per-image targets, also take `targets=None`: class indices of shape (N,).
        """


def select_logits(logits: Tensor, indices: Tensor) -> Tensor:
    """Return logits[i, indices[i]] for each row i of `logits`, N × classes."""
    return logits.gather(1, indices[:, None])[:, 0]


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return −log softmax(logits)[i, targets[i]] for each row i of `logits`, N × classes."""
    return -select_logits(logits.log_softmax(dim=1), targets)


class CrossEntropy(Goal):
    """The cross-entropy of the surrogate's logits with the target class."""

    def loss_for(self, clean: Tensor, labels: Tensor, targets: Tensor | None = None) -> Loss:
        indices = self.aim.resolve_targets(targets, clean)
        return lambda images: compute_cross_entropy(self.aim.model(images), indices)


class Logit(Goal):
    """The negated target logit (Zhao et al., 2021). Its gradient does not vanish on success."""

    def loss_for(self, clean: Tensor, labels: Tensor, targets: Tensor | None = None) -> Loss:
        indices = self.aim.resolve_targets(targets, clean)
        return lambda images: -select_logits(self.aim.model(images), indices)


@dataclass
class PoincareTriplet(Goal):
    """Po-TRIP (Li et al., 2020): d(z / ‖z‖₁, target) + `weight` · triplet, for logits z.

    d is the Poincaré distance, and triplet = max(0, (|z_label| − |z_target|) / ‖z‖₂ + `margin`).
    The surrogate's clean prediction replaces a missing label.
    """

    weight: float = 0.01
    margin: float = 0.007

    def loss_for(self, clean: Tensor, labels: Tensor, targets: Tensor | None = None) -> Loss:
        indices = self.aim.resolve_targets(targets, clean)
        if (labels == NO_LABEL).any():
            labels = labels.where(labels != NO_LABEL, self.aim.model(clean).argmax(dim=1))
        return lambda images: self.compute_loss(self.aim.model(images), labels, indices)

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        """Return the float64 loss of each row of `logits`, for the class indices `targets`."""
        # 1 − ‖one_hot‖² is about 2e-5, of which float32 would keep two digits.
        logits = logits.double()
        point = functional.normalize(logits, p=1, dim=1)
        one_hot = torch.zeros_like(logits).scatter_(1, targets[:, None], 1 - POINCARE_EPSILON)
        denominator = (1 - point.square().sum(dim=1)) * (1 - one_hot.square().sum(dim=1))
        distance = torch.arccosh(1 + 2 * (point - one_hot).square().sum(dim=1) / denominator)
        cosines = functional.normalize(logits, dim=1).abs()
        cosine_difference = select_logits(cosines, labels) - select_logits(cosines, targets)
        return distance + self.weight * (cosine_difference + self.margin).clamp(min=0)
