"""The training baseline: a method's steps in fp32 eager PyTorch."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

from benchmarks.baseline_models import BaselineClassifier, BaselinePerturber
from ttp_lightning.data.decoding import crop_center
from ttp_lightning.models.registry import load_model
from ttp_lightning.training.builders import build_module, build_perturber
from ttp_lightning.training.datamodule import PairedDataModule, build_datamodule
from ttp_lightning.training.module import GeneratorModule
from ttp_lightning.training.plan import TrainingPlan


class StepResult(NamedTuple):
    seconds: float
    loss: float


def build_module_and_data(plan: TrainingPlan) -> tuple[GeneratorModule, PairedDataModule]:
    """Return the initial module and the data of `plan`, without fitting or writing files."""
    surrogates = [load_model(name, plan.settings.trust) for name in plan.surrogate_names]
    module = build_module(plan, build_perturber(plan), surrogates)
    return module, build_datamodule(plan, module)


def run_baseline_steps(
    plan: TrainingPlan, step_count: int, weight_noise: float = 0.0
) -> Iterator[StepResult]:
    """Train on the batches of `plan`, from its initial weights with relative `weight_noise`."""
    module, datamodule = build_module_and_data(plan)
    batches, device = datamodule.batches, plan.hardware.device
    for weight in module.parameters():
        weight.data *= 1 + weight_noise * torch.randn_like(weight)
    perturber = BaselinePerturber(module.perturber, plan.recipe.budget).to(device)
    surrogate = BaselineClassifier(plan.surrogate_names[0]).to(device)
    adam = plan.recipe.optimizer
    optimizer = torch.optim.Adam(perturber.parameters(), adam.lr, tuple(adam.betas))
    for index in range(step_count):
        batch = batches[index]
        views = {name: pixels.to(device) / 255 for name, pixels in batch["views"].items()}
        samples = [plan.images.targets.samples[row] for row in batch["target_rows"]]
        target_pixels = torch.stack([crop_center(sample.open(), 224) for sample in samples])
        target_images = target_pixels.to(device) / 255
        start = time.perf_counter()
        optimizer.zero_grad()
        outputs = {name: surrogate(perturber(images)) for name, images in views.items()}
        loss = plan.recipe.objective(outputs, surrogate(target_images))["loss"]
        loss.backward()
        optimizer.step()
        loss_value = loss.item()  # Synchronizes with a GPU before the timer is read.
        yield StepResult(time.perf_counter() - start, loss_value)
