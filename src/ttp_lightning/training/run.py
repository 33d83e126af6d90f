"""One training run, from its plan to the saved generator and its final evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager

from ttp_lightning.core.hardware import disable_tf32
from ttp_lightning.models.identity import compute_behavior_signature
from ttp_lightning.models.registry import load_model
from ttp_lightning.reports.console import format_path
from ttp_lightning.storage.output_directory import JobConfig, lock_output_directory
from ttp_lightning.tracking import Tracker, build_grouping_tags, build_tracker
from ttp_lightning.training.builders import (
    build_callbacks,
    build_module,
    build_perturber,
    build_validator,
)
from ttp_lightning.training.checkpoints import read_checkpoint_step
from ttp_lightning.training.console import (
    print_early_stop,
    print_formation,
    print_plan,
    print_step_profile,
    print_stored_run_notes,
    print_untrained_targets,
)
from ttp_lightning.training.datamodule import build_datamodule
from ttp_lightning.training.final_evaluation import FinalEvaluation
from ttp_lightning.training.formation import measure_surrogate_rates
from ttp_lightning.training.history import History, HistoryLogger
from ttp_lightning.training.pattern_search_callback import PatternSearch
from ttp_lightning.training.plan import (
    CHECKPOINT_FILE,
    GENERATOR_FILE,
    METRICS_FILE,
    SAMPLES_FILE,
    TrainingPlan,
)
from ttp_lightning.training.saving import read_sample_images, save_figures, save_trained_generator
from ttp_lightning.training.step_optimization import optimize_step
from ttp_lightning.training.trainer import build_trainer
from ttp_lightning.training.validation_data import RunDataModule, read_validation_batches


def run_training(plan: TrainingPlan) -> None:
    """Train the generator of `plan`, or resume it; then save and evaluate it on global rank 0.

    Weights and images are read before the output directory is created, so an error leaves no files.
    """
    with _use_hardware(plan):
        _train_and_evaluate(plan)


def _train_and_evaluate(plan: TrainingPlan) -> None:
    settings, out = plan.settings, plan.output_directory
    final_evaluation = None
    if plan.is_global_zero:
        print_plan(plan)
        final_evaluation = FinalEvaluation(plan)

    surrogates = [load_model(name, settings.trust) for name in plan.surrogate_names]
    signatures = [[model.name, compute_behavior_signature(model)] for model in surrogates]
    perturber = build_perturber(plan)
    module = build_module(plan, perturber, surrogates)
    module.configure_optimizers()  # Raises now if the optimizer or scheduler is invalid.
    datamodule = build_datamodule(plan, module)
    profile = optimize_step(plan, module, surrogates, datamodule.batches)
    window_side = datamodule.batches.side_length
    search = PatternSearch(plan, module, window_side, profile.estimated_step_count)
    sample_pixels = read_sample_images(plan)
    if final_evaluation:
        final_evaluation.require_held_out_images()
    victims = final_evaluation.victims if final_evaluation else []
    module.validator = build_validator(plan, victims)
    has_consumer = settings.callbacks or plan.recipe.scheduler
    module.step_metric_consumers = "callbacks" if has_consumer else "none"
    run_data = RunDataModule(datamodule, read_validation_batches(plan))

    with _open_run(plan) as tracker:
        resume_step = read_checkpoint_step(out / CHECKPOINT_FILE)
        if plan.is_global_zero:
            print_step_profile(plan, profile, resume_step, search.window_count)
        history = History(out / METRICS_FILE, plan.schedule, plan.images_per_step)
        trainer = build_trainer(
            plan.trainer_options,
            plan.rank,
            plan.schedule.steps,
            build_callbacks(plan, module, history, search),
            # The user's logger is first, because callbacks find it as `trainer.logger`.
            [*([tracker.logger] if tracker.is_enabled else []), HistoryLogger(history)],
            out,
            has_validation=plan.validation is not None,
        )
        checkpoint_path = out / CHECKPOINT_FILE if resume_step else None
        trainer.fit(module, datamodule=run_data, ckpt_path=checkpoint_path)
        if not plan.is_global_zero:
            return

        print_early_stop(plan, trainer)
        print_untrained_targets(plan, trainer.global_step)
        perturber.eval().optimize_in_place(plan.hardware)
        save_figures(plan, perturber, history, sample_pixels)
        rates = measure_surrogate_rates(plan, perturber, surrogates, trainer.global_step)
        # Last, because this file marks the run as finished.
        save_trained_generator(plan, module, history, profile, signatures, search, rates)
        print(f"Saved {format_path(out / GENERATOR_FILE)}", flush=True)
        print_formation(plan)
        tracker.log_image("samples", out / SAMPLES_FILE)
        artifact_name = f"{plan.targets.slug}-{plan.identity.compute_digest()}"
        tracker.log_generator(out / GENERATOR_FILE, artifact_name)

        if final_evaluation and victims:
            tracker.log_results(final_evaluation.run(), trainer.global_step)


def evaluate_finished_run(plan: TrainingPlan) -> None:
    """Print the stored final evaluation, or repeat it if its inputs changed."""
    print(f"This run is finished already: {format_path(plan.output_directory / GENERATOR_FILE)}")
    print_stored_run_notes(plan)
    print_formation(plan)
    if not plan.victims:
        return
    with _use_hardware(plan):
        final_evaluation = FinalEvaluation(plan)
        if final_evaluation.is_stored():
            final_evaluation.run()
            return
        with _open_run(plan) as tracker:
            tracker.log_results(final_evaluation.run())


@contextmanager
def _use_hardware(plan: TrainingPlan) -> Iterator[None]:
    """Make this rank's device current before any model is built, and apply `precision=fp32`."""
    plan.hardware.activate_device()
    with disable_tf32(plan.settings.precision == "fp32"):
        yield


@contextmanager
def _open_run(plan: TrainingPlan) -> Iterator[Tracker]:
    """On global rank 0, lock the output directory, write config.yaml and start the tracker."""
    out = plan.output_directory
    name = f"{plan.targets.slug}/{out.name}"
    if not plan.is_global_zero:
        # Callbacks expect the logger on every rank. Lightning's loggers write only on rank 0.
        yield build_tracker(plan.settings.logger, name, out, resumes=False)
        return
    config = {**plan.identity.config, "identity": plan.identity.inputs}
    with lock_output_directory(out):
        # Another process may have used the directory while the weights were loading.
        plan.check_directory()
        JobConfig("train", config).save(out)
        tracker = build_tracker(plan.settings.logger, name, out, resumes=True)
        tags = build_grouping_tags(plan.settings.method.name, plan.targets.stored, [plan.budget])
        with tracker.open_run({**config, **tags}):
            yield tracker
