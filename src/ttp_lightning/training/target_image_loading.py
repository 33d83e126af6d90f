"""Turns each target's images into target outputs and an initial tile, when first needed.

Classifying the images of every target before training would delay a many-target run by an hour.
"""

from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.generators.base import BaseGenerator
from ttp_lightning.models.registry import load_model
from ttp_lightning.training.module import GeneratorModule
from ttp_lightning.training.pattern_init import extract_outlines
from ttp_lightning.training.plan import TrainingPlan
from ttp_lightning.training.target_images import split_by_target
from ttp_lightning.training.target_outputs import TargetData, precompute_target_data


class TargetImageLoader:
    """Fills tables of target outputs, which have a row for each of `images`, and initializes tiles.

    A target index is an index into `plan.targets.trained`.
    """

    def __init__(self, plan: TrainingPlan, images: ImageSet, generator: BaseGenerator) -> None:
        self.plan = plan
        self.generator = generator
        self.image_sets = split_by_target(images, plan.targets.trained)
        self.output_counts = list(map(len, self.image_sets))
        self._first_output_rows = [0, *accumulate(self.output_counts)]
        self._generator_rows = plan.targets.get_rows(plan.targets.trained)

    def load_first_group(self, ensemble: Ensemble) -> list[Tensor]:
        """Return the tables, with zeros for the targets of the other groups."""
        tables: list[Tensor] = []
        for target_index in self.plan.target_groups.get_members(0):
            outputs, initial_image = self.compute_target_data(ensemble, target_index)
            self.initialize_tile(target_index, initial_image)
            # A single target's table needs no fixed size, so unreadable images get no row.
            if len(self.image_sets) == 1:
                return outputs
            row_count = self._first_output_rows[-1]
            tables = tables or [table.new_zeros(row_count, table.shape[1]) for table in outputs]
            self.write_outputs(tables, target_index, outputs)
        return tables

    def compute_target_data(self, ensemble: Ensemble, target_index: int) -> TargetData:
        """Return the fused outputs of `ensemble`, whose members must be unmodified surrogates."""
        plan = self.plan
        is_new_row = self._generator_rows[target_index] >= plan.first_new_row
        side = self.generator.tile_side if plan.settings.method.photo_start and is_new_row else None
        data = precompute_target_data(ensemble, self.image_sets[target_index], side, plan.hardware)
        return data._replace(outputs=ensemble.fuse_outputs(data.outputs))

    def write_outputs(self, tables: list[Tensor], target_index: int, outputs: list[Tensor]) -> None:
        """Fill the target's rows. `outputs` repeat if some of its images were unreadable."""
        start, end = self._first_output_rows[target_index : target_index + 2]
        for table, rows in zip(tables, outputs, strict=True):
            table[start:end] = rows[torch.arange(end - start) % len(rows)]

    def initialize_tile(self, target_index: int, image: Tensor | None) -> None:
        """Apply `method.photo_start` to the target's tile, if it has an initial `image`."""
        if image is not None and (strength := self.plan.settings.method.photo_start):
            row = self._generator_rows[target_index]
            self.generator.initialize_tile(strength * extract_outlines(image), row)


class DeferredTargetLoading(Callback):
    """Loads each group except the first before its first step, outside the run's time limit."""

    def __init__(self, plan: TrainingPlan, images: ImageSet, module: GeneratorModule) -> None:
        self.plan = plan
        self.module = module
        self.loader = TargetImageLoader(plan, images, module.perturber.generator)
        self._pending_groups = set(range(1, len(plan.target_groups)))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        groups, loader = self.plan.target_groups, self.loader
        group_index = groups.get_group_index(trainer.global_step)
        if group_index not in self._pending_groups:
            return
        self._pending_groups.remove(group_index)
        with self.plan.schedule.pause_timer():
            for target_index in groups.get_members(group_index):
                outputs, image = loader.compute_target_data(self._ensemble, target_index)
                loader.write_outputs(self.module.target_outputs, target_index, outputs)
                # After the first cycle, the run has been resumed and the tile is trained.
                if image is not None and trainer.global_step < len(groups):
                    # A GPU's results are not reproducible, and the replicas must be equal.
                    loader.initialize_tile(target_index, trainer.strategy.broadcast(image.cpu()))
        if not self._pending_groups:
            del self._ensemble

    @cached_property
    def _ensemble(self) -> Ensemble:
        # The module's surrogates have scaled branches, and may be quantized.
        plan = self.plan
        models = (load_model(name, plan.settings.trust) for name in plan.surrogate_names)
        return Ensemble([model.optimize_for(plan.hardware) for model in models], plan.fusion)
