"""Selects activation checkpointing, int8 and torch.compile for the training step."""

import os
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from torchvision.transforms.functional import center_crop

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.decoding import crop_center
from ttp_lightning.data.pairing import PairedBatches
from ttp_lightning.data.starter import list_starter_sources
from ttp_lightning.models.branches import scale_branches
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import PAPER_SIZE, FrozenModel
from ttp_lightning.models.int8.resnet import convert_to_int8, supports_int8
from ttp_lightning.training.activation_checkpointing import get_activation_limit
from ttp_lightning.training.module import GeneratorModule
from ttp_lightning.training.plan import TrainingPlan
from ttp_lightning.training.profiling import (
    count_batch_flops,
    measure_activation_bytes,
    measure_batch_seconds,
)

# Compiling takes one to two minutes, which a shorter run does not amortize.
COMPILE_THRESHOLD_SECONDS = 1800


@dataclass(frozen=True)
class StepProfile:
    """`batch_flops` is the mean over steps of the forward and backward pass of one rank's batch."""

    batch_flops: float
    uses_int8: bool
    estimated_run_seconds: float
    estimated_step_count: float


def optimize_step(
    plan: TrainingPlan,
    module: GeneratorModule,
    surrogates: Sequence[FrozenModel],
    batches: PairedBatches,
) -> StepProfile:
    """Profile `module` on the first batch and optimize it in place. Its weights do not change."""
    batch, device = batches[0], plan.hardware.device
    # With fusion=draw, the cost of a step depends on which surrogate it draws.
    trials = [(module, batch, device, indices) for indices in module.surrogate.list_selections()]
    activation_bytes = max(starmap(measure_activation_bytes, trials))
    module.checkpoint_activations = activation_bytes > get_activation_limit(device)
    # Before the int8 conversion, because the FLOP counter ignores int8 operators.
    batch_flops = fmean(starmap(count_batch_flops, trials))
    uses_int8 = _enable_int8(plan, module, surrogates, batches.side_length)
    step_seconds = fmean(starmap(measure_batch_seconds, trials)) * plan.accumulate_grad_batches
    run_seconds = plan.schedule.estimate_seconds(step_seconds)
    if _should_compile(plan, module, run_seconds):
        module.trained_perturber.generator.compile()
    step_count = run_seconds / step_seconds if plan.schedule.seconds else plan.schedule.steps
    assert step_count is not None
    return StepProfile(batch_flops, uses_int8, run_seconds, step_count)


def _enable_int8(
    plan: TrainingPlan, module: GeneratorModule, surrogates: Sequence[FrozenModel], side: int
) -> bool:
    """Convert each surrogate that supports int8, and return whether any was converted."""
    method, members = plan.settings.method, list(module.surrogate.members)
    has_target_logits = plan.has_logits and plan.recipe.objective.needs_distribution
    indices = [index for index, member in enumerate(members) if supports_int8(member)]
    if not (method.int8 and plan.hardware.int8 and has_target_logits and indices):
        return False
    images = _create_calibration_images(plan.recipe.budget.radius, side)
    for index in indices:
        if plan.hardware.bf16:  # Quantize the fp32 weights, not their bf16 rounding.
            fp32 = Hardware(plan.hardware.device, bf16=False)
            members[index] = surrogates[index].optimize_for(fp32)
            scale_branches(members[index], method.branch_scale)
        output_index = 0 if plan.fusion == "outputs" else index
        convert_to_int8(members[index], images, module.get_calibration_outputs(output_index))
    module.set_surrogate(Ensemble(members, plan.fusion))
    return True


def _create_calibration_images(radius: float, side: int) -> Tensor:
    """Return starter crops with sign noise, because a user's first batch might be blank."""
    crops = list_starter_sources(48).samples[::3]
    images = to_unit_range(torch.stack([crop_center(crop.open(), PAPER_SIZE) for crop in crops]))
    images = center_crop(images, min(side, PAPER_SIZE))
    signs = torch.randint(2, images.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return (images + 2 / 3 * radius * signs).clamp(0, 1)


def find_missing_build_tool() -> str | None:
    """Describe what torch.compile lacks here. It builds Python extensions, for a GPU too."""
    if shutil.which(os.environ.get("CXX", "g++")) is None:
        return "a C++ compiler. Install g++"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python's header files. Install python3-dev"
    return None


def _should_compile(plan: TrainingPlan, module: GeneratorModule, run_seconds: float) -> bool:
    missing_tool = find_missing_build_tool()
    if plan.settings.compile is True and missing_tool:
        raise UserError(f"compile=true needs {missing_tool}, or use compile=false.")
    if plan.settings.compile != "auto":
        return bool(plan.settings.compile)
    # In fp32 a CPU spends the step in convolutions, which compiling does not change.
    is_cpu_fp32 = plan.hardware.device.type == "cpu" and not plan.hardware.bf16
    return (
        missing_tool is None
        and module.perturber.generator.benefits_from_compile
        and not is_cpu_fp32
        and run_seconds > COMPILE_THRESHOLD_SECONDS
    )
