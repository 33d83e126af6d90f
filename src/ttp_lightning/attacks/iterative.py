"""The gradient loop shared by all iterative attacks. conf/attack/ configures each of them."""

import inspect
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from ttp_lightning.attacks.aim import AttackContext, ImageAttack
from ttp_lightning.attacks.goals import Goal
from ttp_lightning.attacks.model_changes import ModelChange
from ttp_lightning.attacks.updates import LatentUpdate, SignUpdate
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.smoothing import GaussianSmoothing


@dataclass
class IterativeAttack(ImageAttack):
    """Projected sign-gradient descent on `goal`: v ← `momentum` · v + g, x ← Π(x − s · sign(v)).

    The step size s is max(`stride`, ε / `steps`) 8-bit levels, and `steps=None` means
    min(ε + 4, 1.25 ε). The gradient g is computed on `diversity(x)`, through the surrogate as
    modified by `change`, then smoothed by a Gaussian kernel of size `blur` and, if `normalise`,
    scaled to unit L1 norm. With `random_start`, x starts uniformly within the budget.
    If the call passes `start`, the adversarial images to refine, `LatentUpdate` replaces the step.
    """

    goal: Goal
    steps: int | None = 10
    stride: float = 0.0
    momentum: float = 0.0
    normalise: bool = True
    random_start: bool = False
    diversity: Callable[[Tensor], Tensor] | None = None
    blur: int | None = None
    change: ModelChange | None = None

    def __post_init__(self) -> None:
        if isinstance(self.goal, type) or not hasattr(self.goal, "loss_for"):
            raise UserError(f"goal must be a Goal instance, such as Logit(), not {self.goal!r}.")
        if self.steps is not None and not (type(self.steps) is int and self.steps >= 1):
            raise UserError(f"steps must be an integer, 1 or more, not {self.steps!r}.")
        for name, value in (("stride", self.stride), ("momentum", self.momentum)):
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise UserError(f"{name} must be a number, 0 or more, not {value!r}.")
        if self.blur is not None and not (
            type(self.blur) is int and self.blur >= 3 and self.blur % 2
        ):
            raise UserError(f"blur must be an odd integer, 3 or more, not {self.blur!r}.")
        if self.diversity is not None and (
            isinstance(self.diversity, type) or not callable(self.diversity)
        ):
            raise UserError(
                "diversity must be a function of a batch, such as ResizeAndPad(0.5), not "
                f"{self.diversity!r}."
            )
        if self.change is not None and (
            isinstance(self.change, type) or not hasattr(self.change, "modify_model")
        ):
            raise UserError(f"change must be a ModelChange instance, not {self.change!r}.")
        self.needs_model = True
        self.needs_logits = self.goal.needs_logits
        self.needs_target_images = self.goal.needs_target_images
        goal_parameters = inspect.signature(self.goal.loss_for).parameters
        self.supports_per_image_targets = "targets" in goal_parameters

    def get_step_count(self, budget: Budget) -> int:
        return self.steps or min(budget.levels + 4, math.ceil(1.25 * budget.levels))

    def check(self, model: Ensemble) -> None:
        self.goal.check(model)
        if self.change is not None:
            self.change.check(model)

    def prepare(self, aim: AttackContext) -> None:
        self.model = aim.model
        self.goal.prepare(aim)

    @torch.enable_grad()
    def __call__(
        self,
        images: Tensor,
        labels: Tensor,
        budget: Budget,
        targets: Tensor | None = None,
        start: Tensor | None = None,
    ) -> Tensor:
        steps = self.get_step_count(budget)
        step_size = max(self.stride, budget.levels / steps) / 255
        smoothing = GaussianSmoothing(self.blur, (self.blur - 1) / 6) if self.blur else None
        goal_arguments = {} if targets is None else {"targets": targets}
        with torch.no_grad():
            compute_loss = self.goal.loss_for(images, labels, **goal_arguments)
        adversarial = images
        if start is not None:
            adversarial = budget.project(start, images)
        elif self.random_start:
            offsets = torch.empty_like(images).uniform_(-budget.radius, budget.radius)
            adversarial = budget.project(images + offsets, images)
        update = (
            SignUpdate(images, budget, step_size, self.momentum)
            if start is None
            else LatentUpdate(images, budget, adversarial, steps)
        )
        with self.change.modify_model(self.model, images) if self.change else nullcontext():
            for _ in range(steps):
                current = adversarial.detach().requires_grad_()
                transformed = self.diversity(current) if self.diversity else current
                (gradient,) = torch.autograd.grad(compute_loss(transformed).sum(), current)
                if smoothing is not None:
                    gradient = smoothing.to(images.device)(gradient)
                if self.normalise:
                    l1_norm = gradient.abs().sum(dim=(1, 2, 3), keepdim=True)
                    gradient = gradient / l1_norm.clamp(min=torch.finfo(l1_norm.dtype).tiny)
                adversarial = update(adversarial, gradient)
        return adversarial
