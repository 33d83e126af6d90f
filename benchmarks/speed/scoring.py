"""The speed of scoring ten of the paper's generators on three victims."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.baseline_models import BaselineClassifier, BaselinePerturber, read_baseline_batches
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import estimate_min_seconds, measure_seconds
from ttp_lightning.storage.generator_loading import find_generators, load_generator

VICTIMS = ("resnet50", "densenet121", "wide_resnet50_2")
IMAGE_COUNTS = (4, 40)


@torch.no_grad()
def measure_scoring(inputs: Inputs) -> Iterator[dict[str, object]]:
    """Seconds for 10 targets × 3 victims. The baseline is timed on one target, times ten."""
    directory = inputs.create_generators("ttp", "paper10")
    paths = find_generators(directory)
    perturber = BaselinePerturber(load_generator(paths[0]).perturber).eval()
    victims = [BaselineClassifier(name) for name in VICTIMS]
    (image,) = read_baseline_batches(inputs.image_paths[:1])
    victim_limit = sum(estimate_min_seconds(partial(victim, image)) for victim in victims)
    generator_limit = estimate_min_seconds(partial(perturber, image))
    # The clean image is classified once for all generators.
    limit_per_image = len(paths) * (generator_limit + victim_limit) + victim_limit

    def run_baseline(image_paths: list[Path]) -> None:
        for victim in victims:
            for images in read_baseline_batches(image_paths):
                victim(perturber(images)).argmax(dim=1)

    overrides = (f"generators={directory}", f"victims=[{','.join(VICTIMS)}]")
    for count in IMAGE_COUNTS:
        baseline = len(paths) * measure_seconds(partial(run_baseline, inputs.image_paths[:count]))
        cost = inputs.run_command(
            "evaluate", *overrides, f"data.val={inputs.create_image_directory(count)}"
        )
        yield {
            "images": count,
            "baseline": baseline,
            "evaluate": cost.seconds,
            "speed-up": baseline / cost.seconds,
            "limit": limit_per_image * count,
        }
