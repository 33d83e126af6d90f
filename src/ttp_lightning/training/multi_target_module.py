"""The LightningModule that trains many targets in one class-conditioned generator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ttp_lightning.data.pairing import PairedBatch
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.training.active_rows import ActiveRows
from ttp_lightning.training.module import BatchTargets, GeneratorModule
from ttp_lightning.training.run_targets import RunTargets
from ttp_lightning.training.target_groups import TargetGroups

CHECKPOINT_KEY = "row_optimizer_states"


class MultiTargetModule(GeneratorModule):
    """Each step trains one of `groups` of `targets.trained`, with the same group on every rank.

    `target_outputs` concatenates the rows of all targets, `output_counts[i]` for target i. The
    shared network is frozen if the generator has other targets, whose output must not change.
    """

    # One column for each trained target: its generator row, class index, first output row and
    # output row count.
    target_table: Tensor

    def __init__(
        self,
        *arguments: Any,
        targets: RunTargets,
        groups: TargetGroups,
        output_counts: Sequence[int],
        has_logits: bool,
        world_size: int = 1,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.groups = groups
        self.has_logits = has_logits
        self.world_size = world_size
        self.first_output_count = output_counts[0]
        if targets.frozen_count:
            self.perturber.requires_grad_(False)
        self.active_rows = ActiveRows(self.perturber, len(groups.get_members(0)))

        rows = torch.tensor(targets.get_rows(targets.trained))
        classes = torch.tensor([target.index for target in targets.trained])
        counts = torch.tensor(output_counts)
        table = torch.stack([rows, classes, counts.cumsum(0) - counts, counts])
        # Not a buffer, because DDP would broadcast it in every step.
        self.target_table = table.to(self.target_outputs[0].device)
        self._load_group(0)

    @property
    def trained_perturber(self) -> Perturber:
        return self.active_rows.perturber

    def get_calibration_outputs(self, output_index: int) -> Tensor:
        # A mean over all classes would not resemble the gradient of any of them.
        return self.target_outputs[output_index][: self.first_output_count]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.target_table = self.target_table.to(self.device)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = self.active_rows.get_optimizer_states()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.active_rows.set_optimizer_states(checkpoint[CHECKPOINT_KEY], self.target_table.device)

    def on_train_batch_start(self, *_: Any) -> None:
        group_index = self.groups.get_group_index(self.global_step)
        self._load_group(group_index)
        self.active_rows.select_optimizer_state(self.trainer.optimizers[0], group_index)

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        super().optimizer_step(*arguments, **keywords)
        self.active_rows.store_rows(self._group_table[0])

    def _load_group(self, group_index: int) -> None:
        members = self.groups.get_members(group_index)
        self._group_table = self.target_table[:, members.start :: members.step].contiguous()
        self.active_rows.load_rows(self._group_table[0])

    def _select_targets(self, batch: PairedBatch) -> BatchTargets:
        draws = batch["target_rows"]
        # Positions continue over ranks and cycles, so that the members of a group get equally many
        # images even if its size does not divide the batch size.
        cycle_index = self.global_step // len(self.groups)
        start = (cycle_index * self.world_size + self.global_rank) * len(draws)
        positions = torch.arange(start, start + len(draws), device=draws.device)
        active_rows = positions % self._group_table.shape[1]
        _, classes, first_output_rows, output_counts = self._group_table[:, active_rows]
        output_rows = first_output_rows + draws % output_counts
        return BatchTargets(output_rows, classes if self.has_logits else None, active_rows)
