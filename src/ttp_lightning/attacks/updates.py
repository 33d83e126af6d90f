"""The rules by which an iterative attack turns a gradient into its next iterate."""

import math

import torch
from torch import Tensor

from ttp_lightning.core.budget import Budget

# The latent step size of a one-step refinement. It was chosen for 20 steps of `cfm`.
LATENT_STEP_SIZE = 0.22
# Keeps atanh finite for values at the bound.
MAX_TANH = 0.98


class SignUpdate:
    """v ← `momentum` · v + g, x ← Π(x − `step_size` · sign(v)), within `budget` of `images`."""

    def __init__(self, images: Tensor, budget: Budget, step_size: float, momentum: float) -> None:
        self.images = images
        self.budget = budget
        self.step_size = step_size
        self.momentum = momentum
        self._velocity = torch.zeros_like(images)

    def __call__(self, adversarial: Tensor, gradient: Tensor) -> Tensor:
        self._velocity = gradient.add(self._velocity, alpha=self.momentum)
        proposal = adversarial - self.step_size * self._velocity.sign()
        return self.budget.project(proposal, self.images)


class LatentUpdate:
    """Refines x = `images` + ε · tanh(u) from `start`, by u ← u − η · g / mean |g|.

    Sign steps would erase a generator's pattern, because noise moves every value off the bound.
    η falls with the square root of `step_count`, so that the accumulated noise stays constant.
    """

    def __init__(self, images: Tensor, budget: Budget, start: Tensor, step_count: int) -> None:
        self.images = images
        self.budget = budget
        self.step_size = LATENT_STEP_SIZE / math.sqrt(step_count)
        self._radius = budget.radius / MAX_TANH
        self._latent = ((start - images) / self._radius).atanh()

    def __call__(self, adversarial: Tensor, gradient: Tensor) -> Tensor:
        magnitude = gradient.abs().mean(dim=(1, 2, 3), keepdim=True)
        direction = gradient / magnitude.clamp(min=torch.finfo(magnitude.dtype).tiny)
        self._latent = self._latent - self.step_size * direction
        return self.budget.project(self.images + self._radius * self._latent.tanh(), self.images)
