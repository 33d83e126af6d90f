"""Per-image outputs of an evaluation: gallery examples and the rows of per_image.csv."""

import io
from collections.abc import Sequence

import torch
from torchvision.transforms.functional import to_pil_image

from ttp_lightning.core.classes import ClassTable
from ttp_lightning.core.digest import compute_weights_digest
from ttp_lightning.core.files import format_csv
from ttp_lightning.evaluation.cases import EvaluationCase
from ttp_lightning.evaluation.counts import BatchPredictions
from ttp_lightning.evaluation.outcomes import list_outcomes

GALLERY_DIRECTORY = "gallery"
PER_IMAGE_HEADER = (
    *("image", "attack", "generator", "target", "victim", "defense", "eps"),
    *("label", "clean", "attacked", "hit"),
)


def create_example(
    predictions: BatchPredictions, image_names: Sequence[str], classes: ClassTable, prefer_hit: bool
) -> tuple[dict[str, str], bytes]:
    """Return the record entry of one image of the batch, and a PNG of it clean and perturbed.

    It is the first image, or with `prefer_hit`, the first that the attack moved to the target.
    """
    outcomes = list_outcomes(predictions)
    hit_rows = (row for row, each in enumerate(outcomes) if each.is_hit and each.is_eligible)
    row = next(hit_rows, 0) if prefer_hit else 0
    images = [predictions.pixels[row], predictions.adversarial[row]]
    pair = torch.cat(images, dim=2).cpu().contiguous()
    png = io.BytesIO()
    to_pil_image(pair).save(png, "PNG", compress_level=1)
    entry = {
        "picture": compute_weights_digest({"pair": pair}),
        "image": image_names[row],
        "clean": classes.get_name(outcomes[row].clean),
        "attacked": classes.get_name(outcomes[row].attacked),
    }
    return entry, png.getvalue()


def format_per_image_rows(
    case: EvaluationCase, predictions: BatchPredictions, image_names: Sequence[str]
) -> str:
    """Return one CSV line per image, with the columns of PER_IMAGE_HEADER."""
    attack = (case.attacker.name, case.attacker.file)
    conditions = (case.victim, case.defense, case.budget.levels)
    return format_csv(
        (name, *attack, o.target, *conditions, o.label, o.clean, o.attacked, int(o.is_hit))
        for name, o in zip(image_names, list_outcomes(predictions), strict=True)
    )
