"""Runs the pattern search for each target, just before the target's first training step.

Searching for every target before training would delay the start of a many-target run by hours.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.progress import create_progress_bar
from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.data.decoding import crop_center
from ttp_lightning.data.starter import list_starter_sources
from ttp_lightning.losses.matching import compute_expected_logits, compute_runner_up_logits
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.training.module import GeneratorModule
from ttp_lightning.training.pattern_init import extract_outlines
from ttp_lightning.training.pattern_search import (
    STEPS_PER_CANDIDATE,
    CandidateTrainer,
    count_candidates,
)
from ttp_lightning.training.plan import TrainingPlan

MARGIN_WEIGHT = 0.5
# Half of the candidates start from the outlines of these crops that best resemble the target.
CROP_COUNT = 96
OUTLINE_STRENGTH = 0.5
# Larger batches exceed the CPU cache.
CPU_BATCH_SIZE = 4


class PatternSearch(Callback):
    """Initializes the new tiles of `module`, in a run of about `step_count` steps.

    Every rank runs the same search, so that all of them reach each collective operation.
    """

    def __init__(
        self, plan: TrainingPlan, module: GeneratorModule, window_side: int, step_count: float
    ) -> None:
        self.plan = plan
        self.module = module
        self.window_side = window_side
        # Called between two passes of the surrogate. It may raise SystemExit.
        self.check_signals: Callable[[Trainer], None] = lambda trainer: None
        self.rows = plan.targets.get_rows(plan.targets.trained)
        has_derived_targets = (
            plan.images.targets is None and plan.recipe.objective.needs_distribution
        )
        self.candidate_count = 0
        if has_derived_targets and module.perturber.generator.tile_side:
            images_per_target = step_count * plan.images_per_step / len(self.rows)
            fraction = plan.settings.method.pattern_search or 0.0
            self.candidate_count = count_candidates(fraction * images_per_target)

    @property
    def window_count(self) -> int:
        """The number of windows that the searches of all targets pass through the surrogate."""
        new_row_count = sum(row >= self.plan.first_new_row for row in self.rows)
        return new_row_count * self.candidate_count * STEPS_PER_CANDIDATE

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Under a time limit, each rank has its own estimate of the step count.
        self.candidate_count = trainer.strategy.broadcast(self.candidate_count)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        groups, step = self.plan.target_groups, trainer.global_step
        is_first_batch = step < len(groups) and batch_idx % trainer.accumulate_grad_batches == 0
        if not (self.candidate_count and is_first_batch):
            return
        members = groups.get_members(groups.get_group_index(step))
        if indices := [index for index in members if self.rows[index] >= self.plan.first_new_row]:
            # A GPU's results are not reproducible, and the replicas must be equal.
            tiles = trainer.strategy.broadcast(self.search_tiles(indices).cpu())
            for index, tile in zip(indices, tiles, strict=True):
                self.module.perturber.generator.initialize_tile(tile, self.rows[index])

    def search_tiles(self, target_indices: Sequence[int]) -> Tensor:
        """Return the best candidate for each index into the run's trained targets."""
        count = self.candidate_count
        target_logits = self.module.target_outputs[0][list(target_indices)]
        initial_tiles = torch.cat(list(map(self._create_initial_tiles, target_logits)))
        batch_size = CPU_BATCH_SIZE
        if initial_tiles.is_cuda:
            batch_size = max(self.plan.batch_size, count)
        batches = zip(
            initial_tiles.split(batch_size),
            target_logits.repeat_interleave(count, dim=0).split(batch_size),
            strict=True,
        )
        torch.manual_seed(derive_seed(self.plan.settings.seed, "search", *target_indices))
        is_visible = self.plan.is_global_zero and len(self.plan.target_groups) == 1
        total = len(initial_tiles) * STEPS_PER_CANDIDATE
        with create_progress_bar("Pattern search", total, is_visible=is_visible) as progress_bar:
            results = [self._train_batch(*batch, progress_bar.update) for batch in batches]
        tiles, scores = (torch.cat(parts) for parts in zip(*results, strict=True))
        best_indices = scores.view(-1, count).argmax(dim=1)
        return tiles.unflatten(0, (-1, count))[range(len(best_indices)), best_indices]

    def _train_batch(
        self, initial_tiles: Tensor, target_logits: Tensor, report_progress: Callable[[int], object]
    ) -> tuple[Tensor, Tensor]:
        def compute_scores(images: Tensor) -> Tensor:
            self.check_signals(self.module.trainer)
            report_progress(len(images))
            logits = self._surrogate(images)
            runner_up_logits = compute_runner_up_logits(logits, target_logits)
            return compute_expected_logits(logits, target_logits) - MARGIN_WEIGHT * runner_up_logits

        trainer = CandidateTrainer(compute_scores, self.window_side, self.plan.recipe.budget.radius)
        return trainer.train_candidates(initial_tiles)

    def _create_initial_tiles(self, target_logits: Tensor) -> Tensor:
        crops, crop_logits = self._crops_and_logits
        scores = compute_expected_logits(crop_logits, target_logits[None])
        tiles = crops.new_zeros(self.candidate_count, *crops.shape[1:])
        for position, index in enumerate(scores.topk((len(tiles) + 1) // 2).indices):
            tiles[position] = OUTLINE_STRENGTH * extract_outlines(crops[index])
        return tiles

    @property
    def _surrogate(self) -> FrozenModel:
        return self.module.surrogate.members[0]

    @cached_property
    @torch.no_grad()
    def _crops_and_logits(self) -> tuple[Tensor, Tensor]:
        side = self.module.perturber.generator.tile_side
        assert side is not None
        samples = list_starter_sources(CROP_COUNT).samples
        pixels = torch.stack([crop_center(sample.open(), side) for sample in samples])
        crops = to_unit_range(pixels.to(self.module.device))
        inputs = torch.nn.functional.interpolate(crops, self.window_side, mode="bilinear")
        return crops, torch.cat([self._surrogate(batch) for batch in inputs.split(CPU_BATCH_SIZE)])
