"""Builds the generator, LightningModule and callbacks of a training plan."""

from collections.abc import Sequence

import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ProgressBar

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.models.branches import scale_branches
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.input_size import adapt_to_window, supports_windows
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.tracking import format_validation_key
from ttp_lightning.training.callbacks import instantiate_callbacks
from ttp_lightning.training.checkpoints import Checkpointer
from ttp_lightning.training.history import History
from ttp_lightning.training.initial_weights import load_initial_weights
from ttp_lightning.training.module import GeneratorModule
from ttp_lightning.training.multi_target_module import MultiTargetModule
from ttp_lightning.training.pattern_search_callback import PatternSearch
from ttp_lightning.training.plan import CHECKPOINT_FILE, TrainingPlan
from ttp_lightning.training.progress_bar import ScheduleProgressBar
from ttp_lightning.training.target_image_loading import DeferredTargetLoading, TargetImageLoader
from ttp_lightning.training.target_outputs import derive_target_outputs
from ttp_lightning.training.validation import ValidationTrigger, Validator


def build_perturber(plan: TrainingPlan) -> Perturber:
    """Build the generator and its projection, with seeded weights or those of `plan.init`."""
    settings, method = plan.settings, plan.settings.method
    torch.manual_seed(derive_seed(settings.seed, "weights"))
    row_count = len(plan.targets.stored)
    perturber = Perturber(method.generator, method.smoothing, method.bound, row_count)
    if not any(parameter.requires_grad for parameter in perturber.parameters()):
        raise UserError(f"method.generator={method.generator} has no trainable parameter.")
    if plan.init is not None:
        load_initial_weights(perturber, plan.init, f"init={settings.init}")
    perturber.optimize_in_place(plan.hardware)
    return perturber


def build_module(
    plan: TrainingPlan, perturber: Perturber, surrogates: Sequence[FrozenModel]
) -> GeneratorModule:
    """Build the LightningModule, which gets optimized copies of `surrogates`.

    With target images, it holds the outputs and initial tiles of the first group of targets only.
    """
    method, seed, targets = plan.settings.method, plan.settings.seed, plan.targets.trained
    ensemble = Ensemble([model.optimize_for(plan.hardware) for model in surrogates], plan.fusion)
    output_counts = [1] * len(targets)
    if plan.images.targets is not None:
        loader = TargetImageLoader(plan, plan.images.targets, perturber.generator)
        outputs, output_counts = loader.load_first_group(ensemble), loader.output_counts
    elif plan.recipe.objective.needs_distribution:
        derived = [derive_target_outputs(member, *targets) for member in ensemble.members]
        outputs = ensemble.fuse_outputs(derived)
    else:
        empty = torch.empty(len(targets), 0, device=plan.hardware.device)
        outputs = ensemble.fuse_outputs([empty] * len(surrogates))

    # Only now, because the target outputs come from the unmodified surrogates.
    scale_branches(ensemble, method.branch_scale)
    for model in (*surrogates, *ensemble.members):
        model.set_working_size(plan.size)
    if method.resize_transformers and all(map(supports_windows, ensemble.members)):
        for member in ensemble.members:
            adapt_to_window(member, method.window)
    arguments = (perturber, ensemble, outputs, plan.recipe, plan.schedule)
    if not perturber.is_conditioned:
        return GeneratorModule(*arguments, targets[0].index if plan.has_logits else None, seed)
    return MultiTargetModule(
        *arguments,
        seed=seed,
        targets=plan.targets,
        groups=plan.target_groups,
        output_counts=output_counts,
        has_logits=plan.has_logits,
        world_size=plan.world_size,
    )


def build_validator(plan: TrainingPlan, victims: Sequence[Victim]) -> Validator:
    """`victims` are those of `plan` on global rank 0, and empty on the other ranks."""
    return Validator(list(map(format_validation_key, plan.victims)), victims, plan.budget)


def build_callbacks(
    plan: TrainingPlan, module: GeneratorModule, history: History, search: PatternSearch
) -> list[Callback]:
    """Return the run's own callbacks and the user's, in the order in which they must run."""
    user_callbacks = list(instantiate_callbacks(plan.settings.callbacks).values())
    callbacks: list[Callback] = [plan.schedule.timer, history, search]
    if plan.images.targets is not None:
        callbacks.append(DeferredTargetLoading(plan, plan.images.targets, module))
    if plan.validation:
        callbacks.append(ValidationTrigger(plan.schedule, plan.validation.interval_steps))
    has_user_bar = any(isinstance(callback, ProgressBar) for callback in user_callbacks)
    if plan.trainer_options.get("enable_progress_bar") is not False and not has_user_bar:
        callbacks.append(ScheduleProgressBar(history, len(plan.target_groups)))
    path = plan.output_directory / CHECKPOINT_FILE
    checkpointer = Checkpointer(path, history, plan.settings.checkpoint_seconds)
    search.check_signals = checkpointer.exit_if_signaled
    return [*callbacks, *user_callbacks, checkpointer]
