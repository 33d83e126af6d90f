"""Algorithm 1 as a LightningModule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import LRScheduler

from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.hardware import seed_device_and_cpu
from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.data.pairing import PairedBatch
from ttp_lightning.data.views import Warp
from ttp_lightning.losses.objective import Objective, get_clean_key
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.storage.migrations import upgrade_checkpoint
from ttp_lightning.tracking import VALIDATION_RATE_KEY
from ttp_lightning.training.activation_checkpointing import run_checkpointed
from ttp_lightning.training.optimizer import AdamRecipe, SchedulerRecipe
from ttp_lightning.training.schedule import Schedule
from ttp_lightning.training.validation import ValidationBatch, Validator

GRAY_LEVEL = 0.45


@dataclass(frozen=True)
class Recipe:
    """The loss, optimizer and training budget. The paper uses neither `warp` nor `fade_in`.

    `warp` is a random affine transform of the perturbed images. Over the first `fade_in` fraction
    of a run, source contrast rises linearly from zero, so the target's shape is learned first.
    """

    objective: Objective
    optimizer: AdamRecipe
    budget: Budget
    warp: Warp | None = None
    fade_in: float = 0.0
    scheduler: SchedulerRecipe | None = None


class BatchTargets(NamedTuple):
    """For each image: its row of the target outputs, its class and its row of the generator."""

    output_rows: Tensor
    classes: int | Tensor | None
    generator_rows: Tensor | None = None


class GeneratorModule(LightningModule):
    """Trains `perturber` against `discriminator`, the frozen surrogate.

    `target_outputs` has an M × n tensor for each output of the ensemble: its n logits or features
    on M target images. `target_index` is for class terms and the white-box rate; TTP's loss does
    not use it. `seed` and the batch index determine each step's random draws.
    """

    surrogate: Ensemble

    def __init__(
        self,
        perturber: Perturber,
        discriminator: Ensemble,
        target_outputs: Sequence[Tensor],
        recipe: Recipe,
        schedule: Schedule,
        target_index: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.perturber = perturber.train()
        self.set_surrogate(discriminator)
        self.target_outputs = list(target_outputs)
        self.recipe = recipe
        self.schedule = schedule
        self.target_index = target_index
        self.seed = seed
        # If true, only one view's activations are in memory at a time.
        self.checkpoint_activations = False
        # Who reads each step's metrics through `log_dict`, which takes milliseconds of host time.
        # History needs neither, and sends their means to the loggers itself.
        self.step_metric_consumers: Literal["all", "callbacks", "none"] = "all"
        self.validator: Validator | None = None

    @property
    def trained_perturber(self) -> Perturber:
        """The perturber that a step runs and that the optimizer updates."""
        return self.perturber

    def get_calibration_outputs(self, output_index: int) -> Tensor:
        """Return the target outputs on which an int8 surrogate's gradient is calibrated."""
        return self.target_outputs[output_index]

    def set_surrogate(self, surrogate: Ensemble) -> None:
        """Set it without registering a submodule, which keeps it out of checkpoints and DDP."""
        object.__setattr__(self, "surrogate", surrogate)

    def on_fit_start(self) -> None:
        self.surrogate.to(self.device)
        self.target_outputs = [outputs.to(self.device) for outputs in self.target_outputs]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade_checkpoint(checkpoint)

    def configure_optimizers(self) -> Any:
        optimizer = self.recipe.optimizer.build_optimizer(self.trained_perturber.generator)
        if self.recipe.scheduler is None:
            return optimizer
        scheduler = self.recipe.scheduler.build_scheduler(optimizer)
        # Lightning would advance ReduceLROnPlateau with every step, instead of every validation.
        config = {"scheduler": scheduler, "interval": "step", "reduce_on_plateau": False}
        return {"optimizer": optimizer, "lr_scheduler": config}

    def lr_scheduler_step(self, scheduler: LRScheduler, metric: Any) -> None:
        if self.recipe.scheduler and self.recipe.scheduler.monitor is None:
            self.recipe.scheduler.step_scheduler(scheduler)

    def on_train_start(self) -> None:
        self._set_learning_rates()

    def on_train_batch_end(self, *_: Any) -> None:
        self._set_learning_rates()

    def training_step(self, batch: PairedBatch) -> dict[str, Any]:
        seed_device_and_cpu(derive_seed(self.seed, "step", batch["index"]), self.device)
        metrics = self.compute_metrics(batch, self.schedule.get_progress(self.global_step))
        if self.step_metric_consumers != "none":
            logger = None if self.step_metric_consumers == "all" else False
            self.log_dict(metrics, logger=logger, batch_size=1)
        return metrics

    def validation_step(self, batch: ValidationBatch) -> None:
        """Log each victim's target rate in percent, and give callbacks the mean over victims."""
        if self.validator is None or not self.validator.metric_names:
            return
        rates = self.validator.measure_rates(self.perturber, batch)
        rates = self.trainer.strategy.reduce(rates, reduce_op="sum")
        options: dict[str, Any] = {"batch_size": len(batch["classes"]), "sync_dist": True}
        self.log_dict(dict(zip(self.validator.metric_names, rates, strict=True)), **options)
        self.log(VALIDATION_RATE_KEY, rates.mean(), logger=False, **options)
        # Loggers use this key as the x value, which would otherwise be one less than History's.
        self.log("step", float(self.global_step), reduce_fx="max", **options)

    def on_validation_epoch_end(self) -> None:
        recipe, trainer = self.recipe.scheduler, self.trainer
        if recipe and recipe.monitor and not trainer.sanity_checking:
            value = trainer.strategy.reduce(trainer.callback_metrics[recipe.monitor].clone())
            recipe.step_scheduler(trainer.lr_scheduler_configs[0].scheduler, float(value))
            self._set_learning_rates()

    def _set_learning_rates(self) -> None:
        """Set the rates of the next step before it starts, when LearningRateMonitor reads them."""
        progress = self.schedule.get_progress(self.global_step)
        self.recipe.optimizer.set_learning_rates(self.trainer.optimizers[0], progress)

    def compute_metrics(
        self, batch: PairedBatch, progress: float = 1.0, member_indices: list[int] | None = None
    ) -> dict[str, Tensor]:
        """Return `loss`, its detached terms and `white_box_rate`, at `progress` in [0, 1].

        `member_indices` replaces the surrogate's selection for this batch.
        """
        member_seed = derive_seed(self.seed, "member", batch["index"])
        indices = member_indices or self.surrogate.select_members(member_seed)
        targets = self._select_targets(batch)
        outputs_by_view = self._forward_views(batch, progress, indices, targets.generator_rows)
        member_metrics = [
            self._compute_member_metrics(
                {view: outputs[position] for view, outputs in outputs_by_view.items()},
                self.target_outputs[index][targets.output_rows],
                targets.classes,
            )
            for position, index in enumerate(indices)
        ]
        means = {
            name: torch.stack([metrics[name] for metrics in member_metrics]).mean()
            for name in member_metrics[0]
        }
        return {name: mean if name == "loss" else mean.detach() for name, mean in means.items()}

    def _select_targets(self, batch: PairedBatch) -> BatchTargets:
        return BatchTargets(batch["target_rows"], self.target_index)

    def _compute_member_metrics(
        self, outputs: dict[str, Tensor], target: Tensor, classes: int | Tensor | None
    ) -> dict[str, Tensor]:
        metrics = self.recipe.objective(outputs, target, classes)
        if classes is not None:
            predictions = next(iter(outputs.values())).argmax(dim=1)
            metrics["white_box_rate"] = (predictions == classes).float().mean()
        return metrics

    def _forward_views(
        self, batch: PairedBatch, progress: float, member_indices: list[int], rows: Tensor | None
    ) -> dict[str, list[Tensor]]:
        # One pass for each view, as in the authors' code, so BatchNorm normalizes each separately.
        outputs = {}
        forward = partial(
            self._forward_view,
            side=batch["side_length"],
            progress=progress,
            member_indices=member_indices,
            rows=rows,
        )
        for index, (name, pixels) in enumerate(batch["views"].items()):
            # The last view's backward pass runs first, so checkpointing it would save no memory.
            if self.checkpoint_activations and index < len(batch["views"]) - 1:
                outputs[name] = run_checkpointed(forward, pixels, self.trained_perturber)
            else:
                outputs[name] = forward(pixels)
        for name in self.recipe.objective.clean_views:
            outputs[get_clean_key(name)] = forward(batch["views"][name], perturb=False)
        return outputs

    def _forward_view(
        self,
        pixels: Tensor,
        side: int,
        progress: float,
        member_indices: list[int],
        rows: Tensor | None,
        perturb: bool = True,
    ) -> list[Tensor]:
        images = to_unit_range(pixels)
        if progress < self.recipe.fade_in:
            images = GRAY_LEVEL + (images - GRAY_LEVEL) * (progress / self.recipe.fade_in)
        if perturb:
            images = self.trained_perturber(images, self.recipe.budget, rows)
        if self.recipe.warp is not None:
            images = self.recipe.warp(images, side)
        elif images.shape[-1] != side:
            images = functional.interpolate(images, side, mode="bilinear")
        return self.surrogate.compute_outputs(images, member_indices)
