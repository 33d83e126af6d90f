"""The description of an audit's plan, and its time estimate from timed passes of the models."""

import time
from statistics import fmean
from typing import NamedTuple

import torch

from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.attacks.transfer import AlternatingLogit
from ttp_lightning.auditing.generator import BATCH_SIZE, METHOD, get_step_count
from ttp_lightning.auditing.plan import AuditPlan
from ttp_lightning.auditing.suite import Suite
from ttp_lightning.auditing.surrogates import VIEW_COUNT, load_backbone
from ttp_lightning.auditing.worst_case import BLACK_BOX_ROLES
from ttp_lightning.evaluation.attacker_loading import build_attack
from ttp_lightning.models.custom.cards import get_display_name
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.registry import format_model_name, load_model
from ttp_lightning.reports.console import format_duration, format_path

# A training step's time, relative to the surrogate's share of it.
TRAINING_OVERHEAD = 1.5
# The mean for a victim without adversarial training, which most images leave after two steps.
WHITE_BOX_STEP_COUNT = 4
# Loading a model, and computing its identity and behavior signature.
MODEL_LOADING_SECONDS = 10
MAX_LISTED_TARGETS = 10


class ImageSeconds(NamedTuple):
    """A model's time for one image: a forward pass, and a forward and a backward pass."""

    forward: float
    gradient: float


def describe_plan(plan: AuditPlan) -> dict[str, object]:
    """Return the labels and values that `audit` prints before it loads any model."""
    images, targets = plan.images, plan.targets
    target_names = [target.lemmas[0] for target in targets[:MAX_LISTED_TARGETS]]
    surrogates = ", ".join(map(get_display_name, plan.surrogate_names))
    if plan.backbone_names:
        backbones = " and ".join(format_model_name([name]) for name in plan.backbone_names)
        surrogates = f"to be fitted from {backbones}"
    holdout = ", held out from training" if images.is_holdout else ""
    attack_names = [f"{METHOD} ({get_step_count(plan):,} steps)", plan.settings.attack["name"]]
    attack_names += ["noise", *["white_box if a victim has gradients"] * plan.settings.white_box]
    return {
        "Victims": ", ".join(map(get_display_name, plan.victim_names)),
        "Surrogates": surrogates,
        "Targets": ", ".join(target_names + ["…"] * (len(targets) > len(target_names))),
        "Attacks": ", ".join(attack_names),
        "Budgets": ", ".join(str(budget.levels) for budget in plan.budgets),
        "Training": images.training or "starter images",
        "Scoring": f"up to {max(plan.image_counts):,} per target of {images.validation}{holdout}",
        "Size": f"{plan.sampling.size} pixels",
        "Precision": plan.hardware,
        "Output": format_path(plan.output_directory),
    }


def describe_estimate(suite: Suite) -> dict[str, object]:
    """Return the printed estimate for an audit that has no stored work."""
    stage_seconds = estimate_stage_seconds(suite)
    stages = [f"{name} {format_duration(value)}" for name, value in stage_seconds.items() if value]
    total = format_duration(sum(stage_seconds.values()))
    return {"Estimate": f"about {total}, less any stored work: {', '.join(stages)}"}


def estimate_stage_seconds(suite: Suite) -> dict[str, float]:
    """Return the seconds of each stage of `suite`. Loads the surrogates or their backbones."""
    plan = suite.plan
    models = [load_model(name, plan.settings.trust) for name in plan.surrogate_names]
    models += [load_backbone(name, plan.sampling.size) for name in plan.backbone_names]
    surrogates = [_time_model(model.optimize_for(plan.hardware), plan, True) for model in models]
    victims = [
        _time_model(victim.bf16_model or victim.fp32_model, plan, name in suite.white_box_names)
        for name, victim in suite.models.items()
    ]
    surrogate_forward = sum(seconds.forward for seconds in surrogates)
    mean_gradient = fmean(seconds.gradient for seconds in surrogates)
    attempt_count, budget_count = sum(plan.image_counts), len(plan.budgets)

    attack, attack_passes = build_attack(plan.settings.attack), 0
    if isinstance(attack, IterativeAttack):
        member_count = 1 if isinstance(attack.goal, AlternatingLogit) else len(surrogates)
        attack_passes = member_count * sum(map(attack.get_step_count, plan.budgets))
    fitted_count = len(plan.fitter.images) if plan.fitter else 0
    victim_forward = budget_count * sum(seconds.forward for seconds in victims)
    victim_gradient = budget_count * sum(seconds.gradient for seconds in victims)
    scoring = attempt_count * len(BLACK_BOX_ROLES) * (victim_forward + surrogate_forward)
    return {
        "surrogates": fitted_count * VIEW_COUNT * surrogate_forward,
        "generator": get_step_count(plan) * BATCH_SIZE * mean_gradient * TRAINING_OVERHEAD,
        "iterative attack": attempt_count * attack_passes * mean_gradient,
        "white-box attack": attempt_count * WHITE_BOX_STEP_COUNT * victim_gradient,
        "scoring": scoring + MODEL_LOADING_SECONDS * (len(victims) + len(surrogates)),
    }


def _time_model(model: FrozenModel, plan: AuditPlan, needs_gradient: bool) -> ImageSeconds:
    size, batch_size = plan.sampling.size, plan.sampling.batch_size or 1
    images = torch.rand(batch_size, 3, size, size, device=plan.hardware.device)

    def measure_pass(requires_grad: bool) -> float:
        start_time = time.perf_counter()
        with torch.set_grad_enabled(requires_grad):
            result = model(images.requires_grad_(requires_grad)).sum()
            if requires_grad:
                result = torch.autograd.grad(result, images)[0].sum()
        result.item()  # Synchronizes with a GPU.
        return (time.perf_counter() - start_time) / batch_size

    # The first pass of each kind also selects kernels.
    forward = min(measure_pass(False), measure_pass(False))
    gradient = min(measure_pass(True), measure_pass(True)) if needs_gradient else 0.0
    return ImageSeconds(forward, gradient)
