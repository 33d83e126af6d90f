"""The held-out batches of a run, and the LightningDataModule that serves them."""

from collections.abc import Sequence
from typing import Any

import torch

from ttp_lightning.core.errors import UserError
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.evaluation.sampling import SourceSelector
from ttp_lightning.training.datamodule import PairedDataModule
from ttp_lightning.training.plan import TrainingPlan
from ttp_lightning.training.target_images import create_unmatched_target
from ttp_lightning.training.validation import ValidationBatch


def read_validation_batches(plan: TrainingPlan) -> list[ValidationBatch]:
    """Decode the first images of the final evaluation's sample, which has no training image."""
    if plan.validation is None or not plan.victims:
        # Callbacks such as EarlyStopping act only after a validation loop, which needs a batch.
        return [{"pixels": torch.empty(0, dtype=torch.uint8), "classes": torch.empty(0).long()}]
    settings, images = plan.settings, plan.images.validation
    batch_size = plan.hardware.inference_batch_size
    available_count = min(len(images), settings.data.limit or len(images))
    image_count = plan.validation.count_images(available_count, batch_size)
    selector = SourceSelector(images, image_count, settings.seed)
    targets = plan.targets.scored
    excluded_class = targets[0] if len(targets) == 1 else create_unmatched_target(targets[0])
    names = selector.select(excluded_class, plan.pack_training_images()).names
    samples = images.filter_samples(lambda sample: sample.name in names).samples
    crop = images.resolve_crop(settings.data.crop)
    assigned_targets = plan.targets.assign_targets([sample.wnid for sample in samples])
    targets_by_name = {s.name: target for s, target in zip(samples, assigned_targets, strict=True)}
    batches = []
    for batch in BatchReader(samples, plan.scoring_size, batch_size, crop):
        batch_targets = [targets_by_name[sample.name] for sample in batch.samples]
        classes = torch.tensor([target.index for target in batch_targets])
        rows = torch.tensor(plan.targets.get_rows(batch_targets))
        batches.append({"pixels": batch.pixels, "classes": classes, "rows": rows})
    if not batches:
        raise UserError(f"data.val: none of the {len(samples)} sampled images can be read.")
    return batches


class RunDataModule(PairedDataModule):
    """The batches and workers of `training`, and `validation_batches`."""

    def __init__(
        self, training: PairedDataModule, validation_batches: Sequence[ValidationBatch]
    ) -> None:
        super().__init__(training.batches, training.workers)
        self.validation_batches = validation_batches

    def val_dataloader(self) -> Any:
        # A DataLoader draws a seed, which must not advance the global generator.
        batches: Any = self.validation_batches
        return torch.utils.data.DataLoader(batches, batch_size=None, generator=torch.Generator())
