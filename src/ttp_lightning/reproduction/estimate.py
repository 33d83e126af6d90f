"""Listing a reproduction's jobs and estimating its time from FLOPs, without loading weights."""

import json
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import torch
from tabulate import tabulate
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.defenses.registry import PURIFIERS
from ttp_lightning.evaluation.attacker_loading import build_attack
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.generators import build_generator
from ttp_lightning.models.registry import (
    build_untrained_model,
    describe_missing_weights,
    format_model_name,
)
from ttp_lightning.reports.console import format_duration
from ttp_lightning.reproduction.comparison import list_deviations, list_missing_jobs
from ttp_lightning.reproduction.plan import ReproductionPlan
from ttp_lightning.reproduction.row_plan import Job, RowPlan
from ttp_lightning.training.plan import TrainingPlan

# Whole networks reach about this fraction of one large convolution's FLOP/s.
EFFICIENCY = 0.6
# A fully convolutional network's FLOPs are proportional to the area, so a small input suffices.
PROBE_SIZE = 32


def format_estimate(plan: ReproductionPlan) -> str:
    """Return the work and time of each row, the missing inputs, and the total time."""
    flops_per_second = EFFICIENCY * _measure_flops_per_second(plan.hardware)
    table_rows, total_seconds = [], 0.0
    counted_runs: set[Path] = set()
    for row in (row for row in plan.rows if not row.is_published):
        jobs = row.runnable_jobs
        runs = {
            job.training_plan.output_directory: job.training_plan
            for job in jobs
            if job.training_plan
        }
        pending = [
            run for out, run in runs.items() if not run.is_finished and out not in counted_runs
        ]
        counted_runs.update(runs)
        seconds = sum(_estimate_training_seconds(run, flops_per_second) for run in pending)
        seconds += sum(_estimate_scoring_flops(plan, row, job) for job in jobs) / flops_per_second
        total_seconds += seconds
        score_count = len(jobs) * len(row.victims) * len(plan.defenses)
        run_counts = f"{len(pending)} of {len(runs)}" if runs else ""
        duration = format_duration(seconds) if jobs else ""
        table_rows.append([row.source, row.label, run_counts, score_count, duration])
    headers = ["Source", "Attack", "Generators to train", "Scores", "Time"]
    total = (
        f"Estimated time: about {format_duration(total_seconds)} in {plan.hardware}, from FLOPs."
    )
    if plan.stored_record_count:
        total += f" Reusing any of the {plan.stored_record_count:,} stored results reduces it."
    lines = [
        plan.experiment.title,
        tabulate(table_rows, headers, disable_numparse=True),
        *_list_missing_weights(plan),
        *(f"Missing data: {reason}" for reason in plan.missing_data),
        *list_missing_jobs(plan),
        *list_deviations(plan),
        total,
    ]
    return "\n".join(lines)


def _list_missing_weights(plan: ReproductionPlan) -> Iterator[str]:
    names = dict.fromkeys(name for row in plan.rows for name in (*row.surrogates, *row.victims))
    trust = plan.settings.trust
    reasons = {format_model_name([name]): describe_missing_weights(name, trust) for name in names}
    for name in plan.defenses:
        if name in PURIFIERS:
            reasons[name] = PURIFIERS[name][1].describe_missing(trust, [name])
    return (f"Missing weights of {name}: {reason}" for name, reason in reasons.items() if reason)


def _estimate_training_seconds(run: TrainingPlan, flops_per_second: float) -> float:
    surrogate_flops = sum(map(_count_model_flops, run.surrogate_names))
    if run.fusion == "draw":
        surrogate_flops /= len(run.surrogate_names)
    # Backward costs one forward pass for the input gradient, and one more for weight gradients.
    view_flops = 3 * _count_generator_flops(run) + 2 * surrogate_flops
    clean_flops = len(run.recipe.objective.clean_views) * surrogate_flops
    image_flops = len(run.views) * view_flops + clean_flops
    relative_area = (run.settings.method.window * run.size / PAPER_SIZE) ** 2
    step_flops = run.images_per_step / run.world_size * image_flops * relative_area
    return run.schedule.estimate_seconds(step_flops / flops_per_second)


def _estimate_scoring_flops(plan: ReproductionPlan, row: RowPlan, job: Job) -> float:
    attack_flops = _count_generator_flops(job.training_plan) if job.training_plan else 0.0
    if job.attack_config and isinstance(attack := build_attack(job.attack_config), IterativeAttack):
        surrogate_flops = sum(map(_count_model_flops, row.surrogates))
        attack_flops = 2 * attack.get_step_count(job.budget) * surrogate_flops
    victim_flops = len(plan.defenses) * sum(map(_count_model_flops, row.victims))
    defense_flops = sum(_count_purifier_flops(name) for name in plan.defenses if name in PURIFIERS)
    return plan.count_scored_images(job.target) * (attack_flops + victim_flops + defense_flops)


@cache
def _count_model_flops(name: str) -> float:
    return _count_flops(lambda: build_untrained_model(name), PAPER_SIZE)


@cache
def _count_purifier_flops(name: str) -> float:
    return _count_flops(PURIFIERS[name][0], PROBE_SIZE)


def _count_generator_flops(run: TrainingPlan) -> float:
    return _count_architecture_flops(json.dumps(run.settings.method.generator))


@cache
def _count_architecture_flops(config_json: str) -> float:
    return _count_flops(lambda: build_generator(json.loads(config_json)).eval(), PROBE_SIZE)


def _count_flops(build_module: Callable[[], nn.Module], input_size: int) -> float:
    """Return the FLOPs of one forward pass at `input_size`, scaled to an image of PAPER_SIZE."""
    # Zero weights are faster to create than random ones.
    with torch.device("meta"):
        module = build_module()
    module.to_empty(device="cpu").requires_grad_(False)
    # The state dict omits non-persistent buffers, such as Swin's position indices.
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.zero_()
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, 3, input_size, input_size))
    return counter.get_total_flops() * (PAPER_SIZE / input_size) ** 2


@torch.no_grad()
def _measure_flops_per_second(hardware: Hardware) -> float:
    """Return the rate of the fastest of four runs of one large convolution."""
    dtype = torch.bfloat16 if hardware.bf16 else torch.float32
    weight = torch.ones(256, 256, 3, 3, device=hardware.device, dtype=dtype)
    weight = weight.contiguous(memory_format=torch.channels_last)
    features = weight.new_ones(hardware.inference_batch_size, 256, 30, 30)
    durations = []
    for _ in range(4):
        start = time.perf_counter()
        output = torch.conv2d(features, weight)
        output[0, 0, 0, 0].item()  # Synchronizes with a GPU.
        durations.append(time.perf_counter() - start)
    return 2 * output.numel() * weight[0].numel() / min(durations)
