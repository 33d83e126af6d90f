"""The effect of bf16 on a victim's predictions, with and without the fp32 recheck."""

from pathlib import Path

import torch
from tabulate import tabulate

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.splits import DataPaths, select_validation_images
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.registry import load_model
from ttp_lightning.storage.generator_loading import find_one_generator, load_generator

IMAGE_COUNT = 500


@torch.inference_mode()
def compare_precisions(victim: Victim, pixels: torch.Tensor, target: int) -> torch.Tensor:
    """Return N × 3: the margin of `target` in fp32 and in bf16, and 1 if `victim` predicts it."""
    assert victim.bf16_model is not None
    images, margins = to_unit_range(pixels), []
    for model in (victim.fp32_model, victim.bf16_model):
        logits = model(images)
        other_logits = logits.index_fill(1, torch.tensor([target]), -torch.inf)
        margins.append(logits[:, target] - other_logits.amax(dim=1))
    is_hit = victim.predict(images, torch.full((len(pixels), 1), target)) == target
    return torch.stack([*margins, is_hit.float()], dim=1)


def measure_bf16_errors(generators: Path, data: Path, victim_name: str = "densenet121") -> str:
    """Return a table for the one generator in `generators`, on the validation images in `data`."""
    trained = load_generator(find_one_generator(generators))
    target = trained.target
    assert target is not None
    images = select_validation_images(DataPaths(root=str(data)))
    images = images.exclude_class(target.wnid).take_sample(IMAGE_COUNT, seed=0)
    # Emulated bf16 is slow, but its rounding is that of native bf16.
    victim = Victim(load_model(victim_name), Hardware(torch.device("cpu"), bf16=True))
    batches = []
    for _, pixels in BatchReader(images.samples, PAPER_SIZE, batch_size=8):
        (perturbed,) = trained.perturber.perturb_pixels(pixels, [trained.budget])
        batches.append(compare_precisions(victim, perturbed, target.index))
    fp32_margins, bf16_margins, is_hit = torch.cat(batches).unbind(dim=1)
    fields = {
        "victim": victim_name,
        "n": len(is_hit),
        "max error of the target's margin": f"{(fp32_margins - bf16_margins).abs().max():.2f}",
        "predictions changed by bf16": int(((fp32_margins > 0) != (bf16_margins > 0)).sum()),
        "after the fp32 recheck": int(((fp32_margins > 0) != is_hit.bool()).sum()),
    }
    return tabulate(fields.items())
