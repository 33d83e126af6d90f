"""The status lines before and after a training run."""

import sys
from statistics import mean

from pytorch_lightning import Trainer

from ttp_lightning.core.classes import format_targets
from ttp_lightning.reports.console import format_duration, format_path, print_fields
from ttp_lightning.storage.generator_file import read_training_metadata
from ttp_lightning.training.formation import MIN_SURROGATE_RATE, SURROGATE_RATES_KEY
from ttp_lightning.training.plan import CHECKPOINT_FILE, GENERATOR_FILE, TrainingPlan
from ttp_lightning.training.step_optimization import StepProfile


def print_plan(plan: TrainingPlan) -> None:
    """Print the run's method, data, surrogates, budget, precision and output directory."""
    init_note = f", from {plan.settings.init}" if plan.init else ""
    fusion_note = f"; fusion={plan.fusion}" if len(plan.surrogate_names) > 1 else ""
    train_budget = plan.recipe.budget
    budget_note = f", trained at {train_budget.levels}" if train_budget != plan.budget else ""
    target_fallback = "derived from the surrogate's classifier weights"
    if not plan.recipe.objective.needs_distribution:
        target_fallback = "none: the loss uses only the class index"
    print_fields(
        {
            "Method": plan.settings.method.name + init_note,
            "Target": plan.targets,
            "Sources": plan.images.sources,
            "Target data": plan.images.targets or target_fallback,
            "Weights": f"{', '.join(plan.surrogate_names)}, frozen{fusion_note}",
            "Budget": f"eps={plan.budget.levels} of 255{budget_note}",
            "Precision": plan.hardware,
            "Output": format_path(plan.output_directory),
        }
    )
    print_stored_run_notes(plan)


def print_stored_run_notes(plan: TrainingPlan) -> None:
    """Print how the stored run that `plan` continues differs from a new one."""
    if plan.has_earlier_revision:
        print(
            f"This run keeps the earlier {plan.settings.method.name} defaults that it began with. "
            f"To train with those of revision {plan.current_revision}, give a new out=."
        )
    reads_files = plan.images.targets is not None or not plan.images.sources.is_starter
    if plan.stored_config and "identity" not in plan.stored_config and reads_files:
        print(
            "An earlier release recorded only the names of this run's images. If their content "
            "has changed, give a new out=."
        )
    if (plan.output_directory / GENERATOR_FILE).exists() and not plan.is_finished:
        has_checkpoint = (plan.output_directory / CHECKPOINT_FILE).exists()
        recovery = f"rebuilt from {CHECKPOINT_FILE}" if has_checkpoint else "trained again"
        print(f"{GENERATOR_FILE} is truncated or damaged, so it is {recovery}.")


def print_early_stop(plan: TrainingPlan, trainer: Trainer) -> None:
    """Print the step and the reason if a callback ended the run before its limit."""
    if plan.schedule.get_progress(trainer.global_step) < 1:
        reasons = [getattr(item, "stopping_reason_message", None) for item in trainer.callbacks]  # type: ignore[attr-defined]
        reason = next(filter(None, reasons), "A callback set trainer.should_stop.")
        print(f"Stopped early at step {trainer.global_step:,}. {reason}")


def print_untrained_targets(plan: TrainingPlan, step_count: int) -> None:
    """Print how many targets a run of `step_count` steps has not trained, if any."""
    groups = plan.target_groups
    if untrained_count := groups.count_untrained_targets(step_count):
        print(
            f"{untrained_count:,} of {groups.target_count:,} targets got no training step. "
            f"Training each once takes {len(groups):,} steps at this batch size."
        )


def print_formation(plan: TrainingPlan) -> None:
    """Print the surrogate's rate that the saved generator records, and any failed pattern."""
    metadata = read_training_metadata(plan.output_directory / GENERATOR_FILE)
    if not (rates := metadata.get(SURROGATE_RATES_KEY)):
        return
    print(f"Target rate on the surrogate, for source images: {mean(rates.values()):.0f}%")
    if failed := [item for item in plan.targets.trained if rates[item.wnid] < MIN_SURROGATE_RATE]:
        print(
            f"WARNING: the pattern failed to form for {format_targets(failed)}. Its rate on "
            f"the surrogate is below {MIN_SURROGATE_RATE:.0f}%, so a low rate on a victim says "
            "nothing about robustness. Train longer, with another seed, or with data.target=DIR.",
            file=sys.stderr,
        )


def print_step_profile(
    plan: TrainingPlan, profile: StepProfile, resume_step: int, search_window_count: int
) -> None:
    """Print whether the surrogate runs in int8, and the estimated duration."""
    if profile.uses_int8:
        print_fields({"Surrogate": "in int8 (precision=fp32 disables it)"})
    steps = f"{plan.schedule.steps:,} steps" if plan.schedule.steps else "steps"
    seconds = profile.estimated_run_seconds
    if not plan.schedule.seconds:  # A time limit includes the pattern search.
        seconds *= 1 + search_window_count / (profile.estimated_step_count * plan.images_per_step)
    duration = format_duration(seconds)
    resume_note = f"; resuming from step {resume_step:,}" if resume_step else ""
    print_fields(
        {"Time": f"about {duration} for {steps} of {plan.images_per_step} images{resume_note}"}
    )
