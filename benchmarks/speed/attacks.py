"""The speed of an iterative attack, and of scoring from Python."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.baseline_models import BaselineClassifier, read_baseline_batches
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import estimate_min_seconds, measure_seconds
from ttp_lightning import Attack, load_model, measure_transfer
from ttp_lightning.attacks.goals import CrossEntropy
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.storage.records import RESULTS_FILE, read_records

TARGET, STEPS, EPS = 555, 10, 16
IMAGE_COUNTS = (1, 8)


def run_baseline_mim(model: BaselineClassifier, images: Tensor, steps: int = STEPS) -> Tensor:
    """Return `images` (NCHW in [0, 1]) after `steps` steps of MIM with momentum 1."""
    radius = EPS / 255
    targets = torch.full((len(images),), TARGET, device=images.device)
    adversarial, velocity = images, torch.zeros_like(images)
    for _ in range(steps):
        adversarial = adversarial.detach().requires_grad_()
        loss = functional.cross_entropy(model(adversarial), targets)
        (gradient,) = torch.autograd.grad(loss, adversarial)
        velocity = velocity + gradient / gradient.abs().sum(dim=(1, 2, 3), keepdim=True)
        adversarial = adversarial - radius / steps * velocity.sign()
        adversarial = adversarial.clamp(images - radius, images + radius).clamp(0, 1)
    return adversarial


@torch.no_grad()
def run_baseline_scoring(model: BaselineClassifier, images: Tensor) -> None:
    """Classify `images`, and their mirror images in place of perturbed ones."""
    for batch in (images, images.flip(3)):
        model(batch).argmax(dim=1)


def measure_attacks(inputs: Inputs) -> Iterator[dict[str, object]]:
    """Seconds per image on ResNet-50, for ten steps of MIM and then for scoring alone."""
    baseline_model = BaselineClassifier("resnet50")
    (images,) = read_baseline_batches(inputs.image_paths[: max(IMAGE_COUNTS)])
    model = load_model("resnet50").to(images.device)
    attack = Attack(IterativeAttack(CrossEntropy(), STEPS, momentum=1.0), model, TARGET)
    run_baseline_mim(baseline_model, images[:1], steps=1)  # Warm-up.
    # Two forward passes, which have the FLOPs of one forward pass and its input gradient.
    step_limit = estimate_min_seconds(partial(run_baseline_scoring, baseline_model, images[:1]))

    for count in IMAGE_COUNTS:
        batch, out = images[:count], inputs.create_directory()
        baseline = measure_seconds(partial(run_baseline_mim, baseline_model, batch))
        overrides = ("attack=mim", f"target={TARGET}", "victims=[resnet18]", f"out={out}")
        inputs.run_command(
            "evaluate", *overrides, f"data.val={inputs.create_image_directory(count)}"
        )
        (record,) = read_records(out / RESULTS_FILE)
        assert record.seconds is not None
        yield _build_row("evaluate", count, baseline, record.seconds, STEPS * step_limit)
        optimized = measure_seconds(partial(attack, batch))
        yield _build_row("Attack", count, baseline, optimized, STEPS * step_limit)
    repeated = torch.cat([images] * 8)
    baseline = sum(
        measure_seconds(partial(run_baseline_scoring, baseline_model, batch))
        for batch in repeated.split(16)
    )
    optimized = measure_seconds(
        lambda: measure_transfer(lambda x: x.flip(3), model, repeated, TARGET, EPS)
    )
    yield _build_row("measure_transfer", len(repeated), baseline, optimized, step_limit)


def _build_row(
    interface: str, image_count: int, baseline: float, optimized: float, limit_per_image: float
) -> dict[str, object]:
    return {
        "interface": interface,
        "images": image_count,
        "baseline": baseline / image_count,
        "optimized": optimized / image_count,
        "speed-up": baseline / optimized,
        "limit": limit_per_image,
    }
