"""Checks on the surrogate, and never on a victim, whether each trained pattern has formed."""

from collections.abc import Sequence

import torch

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.classes import Target
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.training.plan import TrainingPlan

# In the generator file's metadata.
SURROGATE_RATES_KEY = "surrogate_rates"
IMAGE_COUNT = 32
# In percent. docs/methods.md gives the measurements behind it.
MIN_SURROGATE_RATE = 50.0
# A shorter run is a trial, and the check would add more than a twentieth to its time.
MIN_IMAGES_PER_TARGET = 1500


def measure_surrogate_rates(
    plan: TrainingPlan, perturber: Perturber, surrogates: Sequence[FrozenModel], step_count: int
) -> dict[str, float]:
    """Return the rate in percent on whole source images by wnid, or nothing if not applicable."""
    targets, hardware = plan.targets.trained, plan.hardware
    is_long_enough = step_count * plan.images_per_step >= MIN_IMAGES_PER_TARGET * len(targets)
    if not (plan.has_logits and perturber.generator.tile_side and is_long_enough):
        return {}
    sources = plan.images.sources.take_sample(IMAGE_COUNT, plan.settings.seed)
    reader = BatchReader(sources.samples, plan.size, hardware.inference_batch_size, "center")
    if not (batches := [batch.pixels.to(hardware.device) for batch in reader]):
        return {}
    ensemble = Ensemble([model.optimize_for(hardware) for model in surrogates])

    @torch.inference_mode()
    def measure_rate(target: Target, row: int) -> float:
        hits = []
        for pixels in batches:
            (perturbed,) = perturber.perturb_pixels(
                pixels, [plan.budget], torch.full((len(pixels),), row)
            )
            hits.append(ensemble(to_unit_range(perturbed)).argmax(dim=1) == target.index)
        return 100 * float(torch.cat(hits).float().mean())

    rows = plan.targets.get_rows(targets)
    return dict(
        zip((target.wnid for target in targets), map(measure_rate, targets, rows), strict=True)
    )
