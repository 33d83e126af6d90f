"""Validation during training: its interval, its held-out batches and their scoring."""

import copy
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ttp_lightning.config.schema import require_at_least
from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.errors import UserError
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.training.schedule import Schedule, is_step_complete

VALIDATION_OPTIONS = ("val_check_interval", "check_val_every_n_epoch", "limit_val_batches")
DEFAULT_BATCH_COUNT = 4
DEFAULT_VALIDATION_COUNT = 10
# One default validation costs about as much as 20 steps of ttp_fast.
MIN_DEFAULT_INTERVAL_STEPS = 500

# `pixels` (uint8, N × 3 × H × W) and each image's target: its index in `classes` and its
# row of the generator in `rows`.
type ValidationBatch = dict[str, Tensor]


@dataclass(frozen=True)
class ValidationPlan:
    """`interval_steps=None` selects the default. `batch_limit` is a count or a fraction."""

    interval_steps: int | None
    batch_limit: int | float

    def count_images(self, available_count: int, batch_size: int) -> int:
        """Return how many of `available_count` held-out images each validation scores."""
        if isinstance(self.batch_limit, float):
            return math.ceil(self.batch_limit * available_count)
        return min(available_count, self.batch_limit * batch_size)


def plan_validation(
    options: Mapping[str, Any], steps_per_epoch: float, has_consumer: bool
) -> ValidationPlan | None:
    """Read the validation keys of `trainer.*`, and return None if the run does not validate.

    `has_consumer` is whether the run has victims to score, or callbacks or a scheduler to notify.
    """
    interval, epochs, limit = map(options.get, VALIDATION_OPTIONS)
    require_at_least(1, {"trainer.check_val_every_n_epoch": epochs})
    if limit == 0 or not has_consumer:
        reason = "trainer.limit_val_batches=0 disables it" if has_consumer else "victims is empty"
        for name in filter(options.get, (*VALIDATION_OPTIONS, "num_sanity_val_steps")):
            raise UserError(f"trainer.{name} needs validation, and {reason}.")
        return None
    for name, value in (("val_check_interval", interval), ("limit_val_batches", limit)):
        is_count = type(value) is int and value >= 1
        if not (value is None or is_count or (type(value) is float and 0 < value <= 1)):
            raise UserError(
                f"trainer.{name}={value} must be a batch count, or a fraction up to 1.0."
            )
    if interval and epochs:
        raise UserError("Set trainer.val_check_interval or .check_val_every_n_epoch, not both.")
    steps = None
    if isinstance(interval, int):
        steps, remainder = divmod(interval, options.get("accumulate_grad_batches", 1))
        if remainder:
            raise UserError(
                f"trainer.val_check_interval={interval} counts batches, so it must be a multiple "
                "of trainer.accumulate_grad_batches."
            )
    elif epoch_count := interval or epochs:
        steps = math.ceil(epoch_count * steps_per_epoch)
    return ValidationPlan(steps, limit or DEFAULT_BATCH_COUNT)


class ValidationTrigger(Callback):
    """Validates every `interval_steps`, or by default after every 10% of a run, and at its end.

    Lightning's fixed interval cannot follow a time limit, so this sets it after each batch.
    """

    def __init__(self, schedule: Schedule, interval_steps: int | None) -> None:
        self.schedule = schedule
        self.interval_steps = interval_steps
        self._last_step = 0
        self._last_interval_index = 0

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._last_step, "interval_index": self._last_interval_index}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._last_step = state_dict["step"]
        self._last_interval_index = state_dict["interval_index"]

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step = trainer.global_step
        progress = self.schedule.get_progress(step)
        interval_index = int(DEFAULT_VALIDATION_COUNT * progress + 1e-9)
        if self.interval_steps:
            is_due = step % self.interval_steps == 0
        else:
            is_due = interval_index > self._last_interval_index
            is_due &= step - self._last_step >= MIN_DEFAULT_INTERVAL_STEPS
        is_due = (is_due or step == self.schedule.steps) and is_step_complete(trainer, batch_idx)
        if is_due:
            self._last_step, self._last_interval_index = step, interval_index
        trainer.val_check_batch = 1 if is_due else sys.maxsize


def is_validation_due(trainer: Trainer) -> bool:
    """Return whether ValidationTrigger has scheduled a validation after the current batch."""
    return trainer.enable_validation and trainer.val_check_batch == 1


@dataclass(frozen=True)
class Validator:
    """Scores `victims` at the inference `budget`. `metric_names` has the key of each victim.

    Only global rank 0 loads victims. The other ranks have none, and return rates of zero.
    """

    metric_names: Sequence[str]
    victims: Sequence[Victim]
    budget: Budget

    def measure_rates(self, perturber: Perturber, batch: ValidationBatch) -> Tensor:
        """Return each victim's target rate on `batch`, in percent."""
        pixels, classes = batch["pixels"], batch["classes"]
        rates = torch.zeros(len(self.metric_names), device=pixels.device)
        if not self.victims:
            return rates
        # A copy is not compiled, and a generator that updates its state cannot affect training.
        perturber = copy.deepcopy(perturber).eval()
        (adversarial,) = perturber.perturb_pixels(pixels, [self.budget], batch.get("rows"))
        for index, victim in enumerate(self.victims):
            predictions = victim.predict(to_unit_range(adversarial), classes[:, None])
            rates[index] = 100 * (predictions == classes).float().mean()
        return rates
