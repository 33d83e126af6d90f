"""The parts of attack=transfer, which is built for few steps on an ensemble."""

from dataclasses import dataclass
from itertools import cycle

from torch import Tensor

from ttp_lightning.attacks.goals import Goal, Loss, select_logits
from ttp_lightning.data.views import Warp


class AlternatingLogit(Goal):
    """The negated target logit of one surrogate per step, in turn.

    Momentum sums their normalized gradients, so a step costs one model and none dominates.
    """

    def loss_for(self, clean: Tensor, labels: Tensor, targets: Tensor | None = None) -> Loss:
        indices = self.aim.resolve_targets(targets, labels)
        members = cycle(self.aim.model.members)
        return lambda images: -select_logits(next(members)(images), indices)


@dataclass(frozen=True)
class RandomWarp:
    """Input diversity by a `Warp` of each square image, which keeps its size."""

    zoom: float = 1.0
    radians: float = 0.0
    shift: float = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        return Warp(self.zoom, self.radians, self.shift)(images, images.shape[-1])
